//! Either side of a product, in one form for every format.

use crate::gguf::{self, Encoding, Role};
use crate::quant::{Blocks, Element, Format, Outer, Quantized, Zero};
use crate::refusal::{Refusal, require_blocks, require_finite, require_shape};

/// What the codes of one group of one row share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    /// `s`.
    pub scale: f64,
    /// `z`.
    pub zero: f64,
    /// `min`.
    pub minimum: f64,
}

impl Scaling {
    /// It leaves a number as it is.
    pub const NONE: Self = Self { scale: 1.0, zero: 0.0, minimum: 0.0 };
}

/// One number of an operand, in its parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    /// `q`: what the code stands for before it is scaled.
    pub code: f64,
    /// Its group's scale, zero point and minimum.
    pub scaling: Scaling,
}

impl Term {
    /// `(q − z)·s − min`.
    #[inline]
    pub fn value(self) -> f64 {
        (self.code - self.scaling.zero) * self.scaling.scale - self.scaling.minimum
    }
}

/// A matrix of [`Term`]s.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Operand {
    /// Each `q`, row by row.
    pub codes: Vec<f32>,
    /// The group of each column.
    pub group_of: Vec<usize>,
    /// The groups in a row.
    pub groups: usize,
    /// One for each group of each row.
    pub scalings: Vec<Scaling>,
    /// Where a kernel may count codes from: 4-bit codes may be taken as 0 to 15, or as −8 to 7.
    pub origins: Vec<f64>,
    /// The least normal code, if they are narrow floats.
    pub least_normal: Option<f64>,
    /// Whether it has scales at all.
    pub is_scaled: bool,
    /// The outer scale, or for inverse scales 1. It costs a kernel one more rounding.
    pub outer: Option<f64>,
}

impl Operand {
    /// Values with no scales, in rows of `columns`.
    pub fn plain(values: Vec<f32>, columns: usize) -> Self {
        Self {
            scalings: vec![Scaling::NONE; values.len() / columns.max(1)],
            codes: values,
            group_of: vec![0; columns],
            groups: 1,
            origins: vec![0.0],
            least_normal: None,
            is_scaled: false,
            outer: None,
        }
    }

    /// A described format's items. Each row of `blocks` must be one of the operand.
    pub fn described(format: &Format, blocks: &Blocks, items: &Quantized) -> Result<Self, Refusal> {
        require_shape("codes", &items.codes, &blocks.shape())?;
        require_shape("scales", &items.scales, &blocks.counts())?;
        if format.has_zeros() {
            require_shape("zeros", &items.zeros, &blocks.counts())?;
        }
        let [rows, columns] = blocks.shape();
        let groups = blocks.counts()[1];
        let outer = f64::from(items.outer.unwrap_or(1.0));
        let scaling = |block: usize| {
            let own = f64::from(format.scale.value(items.scales[block]));
            let scale = match format.outer {
                _ if format.inverse => 1.0 / own,
                Outer::Divides => own / outer,
                _ => own * outer,
            };
            let (zero, bias) = match format.zero {
                Zero::None => (0, 0.0),
                Zero::Constant(zero) => (zero, 0.0),
                Zero::Stored => (items.zeros[block], 0.0),
                Zero::Bias => (0, format.scale.value(items.zeros[block])),
            };
            Scaling { scale, zero: zero.into(), minimum: -f64::from(bias) }
        };
        let mut group_of = vec![0; columns];
        for group in 0..groups {
            let in_first_row = blocks.places(group).take_while(|&place| place < columns);
            in_first_row.for_each(|column| group_of[column] = group);
        }
        let block_of = |index: usize| index / groups / blocks.block()[0] * groups + index % groups;
        let origins = match format.element {
            Element::Int { lowest, highest } if format.zero != Zero::None || highest < 16 => {
                vec![lowest.into(), f64::from(lowest + highest + 1) / 2.0]
            }
            _ => vec![0.0],
        };
        Ok(Self {
            codes: items.codes.iter().map(|&code| format.element.value(code)).collect(),
            group_of,
            groups,
            scalings: (0..rows * groups).map(|index| scaling(block_of(index))).collect(),
            origins,
            least_normal: match format.element {
                Element::Float(float) => Some(super::power_of_two(float.least_exponent())),
                _ => None,
            },
            is_scaled: true,
            outer: (format.inverse || format.outer != Outer::None).then_some(outer),
        })
    }

    /// GGUF blocks, in rows of `columns` values. A group is the values that share a sub-scale.
    pub fn gguf(blocks: &[u8], stored: gguf::Type, columns: usize) -> Result<Self, Refusal> {
        require_blocks("blocks", blocks, stored.block_bytes())?;
        let count = |role| stored.field(role).map_or(1, |field| field.count);
        let parts = count(Role::Scale).max(count(Role::SubScale));
        let size = stored.block_values() / parts;
        let mut operand = Self::plain(Vec::new(), columns);
        for bytes in blocks.chunks(stored.block_bytes()) {
            let mut block = stored.unpack(bytes);
            let has_codes = !block[Role::Code].is_empty();
            for part in 0..parts {
                let at = |role| block[role].get(part * count(role) / parts).copied().map(f64::from);
                // A grid's sub-scale is not a plain factor, so it stays in the code.
                let sub_scale = at(Role::SubScale).filter(|_| has_codes).unwrap_or(1.0);
                let scale = at(Role::Scale).unwrap_or(1.0) * sub_scale;
                let minimum =
                    at(Role::Minimum).unwrap_or(0.0) * at(Role::SubMinimum).unwrap_or(-1.0);
                operand.scalings.push(Scaling { scale, zero: 0.0, minimum });
            }
            if has_codes {
                operand.codes.extend(&block[Role::Code]);
            } else {
                block[Role::Scale].fill(1.0);
                operand.codes.extend(stored.values(&block));
            }
        }
        if let Some(Encoding::Offset(offset)) = stored.field(Role::Code).map(|field| field.encoding)
        {
            operand.origins.push(-f64::from(offset));
        }
        operand.group_of = (0..columns).map(|column| column / size).collect();
        operand.groups = columns / size;
        operand.is_scaled = true;
        Ok(operand)
    }

    /// The same numbers in rows of `columns`, for a format whose blocks run on across rows. Each
    /// row must be whole groups.
    #[must_use]
    pub fn folded(mut self, columns: usize) -> Self {
        self.group_of.truncate(columns);
        self.groups = self.group_of.last().map_or(0, |last| last + 1);
        self
    }

    /// K.
    pub fn columns(&self) -> usize {
        self.group_of.len()
    }

    /// M or N.
    pub fn rows(&self) -> usize {
        self.codes.len() / self.columns().max(1)
    }

    /// The terms of a row.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn row(&self, row: usize) -> impl Iterator<Item = Term> {
        let codes = &self.codes[row * self.columns()..][..self.columns()];
        let scalings = self.scalings_of(row);
        let term =
            |(&code, &group): (&f32, &usize)| Term { code: code.into(), scaling: scalings[group] };
        codes.iter().zip(&self.group_of).map(term)
    }

    /// One term.
    ///
    /// # Panics
    /// If there is no such term.
    #[inline]
    pub fn term(&self, row: usize, column: usize) -> Term {
        let code = self.codes[row * self.columns() + column].into();
        Term { code, scaling: self.scalings_of(row)[self.group_of[column]] }
    }

    pub(super) fn scalings_of(&self, row: usize) -> &[Scaling] {
        &self.scalings[row * self.groups..][..self.groups]
    }

    /// `|q| + |z|`, counted from the origin that makes it largest.
    #[inline]
    pub(super) fn reach(&self, term: Term) -> f64 {
        let from = |origin: &f64| (term.code - origin).abs() + (term.scaling.zero - origin).abs();
        self.origins.iter().map(from).fold(0.0, f64::max)
    }

    /// `A`: how much a term may add to a partial sum, since a kernel may subtract `z` and `min`
    /// only after it has summed.
    #[inline]
    pub fn size(&self, term: Term) -> f64 {
        self.reach(term) * term.scaling.scale.abs() + term.scaling.minimum.abs()
    }

    /// The magnitude that decides where a tensor core aligns a code. A subnormal has the exponent
    /// of the least normal.
    #[inline]
    pub fn aligned(&self, code: f64) -> f64 {
        if code == 0.0 { 0.0 } else { code.abs().max(self.least_normal.unwrap_or(0.0)) }
    }

    pub(super) fn check(&self, name: &str) -> Result<(), Refusal> {
        if self.codes.is_empty() || self.group_of.iter().any(|&group| group >= self.groups) {
            return Err(Refusal::new(name, "a matrix with a group for each column", "none"));
        }
        require_shape(name, &self.codes, &[self.rows(), self.columns()])?;
        require_shape(name, &self.scalings, &[self.rows(), self.groups])?;
        require_finite(name, &self.codes)?;
        match self.scalings.iter().find(|own| !(own.scale + own.minimum).is_finite()) {
            Some(own) => Err(Refusal::new(name, "finite scales", own.scale + own.minimum)),
            None => Ok(()),
        }
    }
}
