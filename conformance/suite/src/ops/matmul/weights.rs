//! Generated weights.

use bitexact_api::{Dtype, Tensor, Tensors};
use bitexact_oracle::float::Format;
use bitexact_oracle::gguf::{Encoding, Field, Role, Type};
use bitexact_oracle::quant::{Quantized, Zero};

use super::matrix::{Matrix, Storage};
use super::palette::{self, Palette};
use super::setting::Setting;
use crate::op::Draw;
use crate::op::values::power_of_two;
use crate::ops::quant::{Scheme, Stored};

/// What the numbers are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fill {
    /// Random codes under scales that are powers of two.
    Plain,
    /// The same with only the least and the greatest code.
    Extreme,
    /// Every code, under any scales.
    Arbitrary,
}

/// The weights of one case.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) setting: &'a Setting,
    pub(super) shape: [usize; 2],
    pub(super) fill: Fill,
    /// The columns from here to twice this repeat those before them.
    pub(super) twins: usize,
}

/// Repeats the first `count` items of each row straight after them.
pub(super) fn repeat<T: Copy>(items: &mut [T], width: usize, count: usize) {
    items.chunks_mut(width).for_each(|row| row.copy_within(..count, count));
}

impl Plan<'_> {
    pub(super) fn make(self, draw: &mut Draw) -> Option<Matrix> {
        // With the unit of x, this keeps outputs among the normal numbers of f16.
        let exponent = draw.int(-8..=-7);
        match &self.setting.w {
            Storage::Plain(dtype) => Some(self.plain(*dtype, exponent, draw)),
            Storage::Described(scheme) => self.described(scheme, exponent, draw),
            Storage::Gguf(stored) => Some(self.gguf(*stored, exponent, draw)),
        }
    }

    /// The most steps in a weight that leave a narrow sum room for a few terms.
    fn most_steps(self) -> i32 {
        (1 << (self.setting.freedom.sum_bits - 5)).min(255)
    }

    /// The size of a weight, in its units, at which a row of x can still be dense.
    fn room(self) -> usize {
        let least_x = if self.setting.anchored_run().is_some() { 6 } else { 2 };
        (1 << self.setting.freedom.sum_bits) / (least_x * self.shape[1])
    }

    fn plain(self, dtype: Dtype, exponent: i32, draw: &mut Draw) -> Matrix {
        let most = self.most_steps();
        let mut values = draw.vec(self.shape[0] * self.shape[1], |draw| match self.fill {
            Fill::Plain => draw.int(-most..=most) as f32 * power_of_two(exponent),
            Fill::Extreme => draw.signed(most as f32 * power_of_two(exponent)),
            Fill::Arbitrary => draw.normal(),
        });
        repeat(&mut values, self.shape[1], self.twins);
        Matrix::plain(dtype, self.shape, &values)
    }

    fn described(self, scheme: &Scheme, exponent: i32, draw: &mut Draw) -> Option<Matrix> {
        let [rows, columns] = self.shape;
        let count = scheme.blocks(&self.shape, None).ok()?.count();
        let size = scheme.described.block.columns;
        let across = size.map_or(1, |size| columns.div_ceil(size));
        let mut items = match self.fill {
            Fill::Arbitrary => palette::arbitrary(scheme, rows * columns, count, draw),
            _ => self.plain_items(scheme, [count / across, across], exponent, draw),
        };
        repeat(&mut items.codes, columns, self.twins);
        let twin_groups = size.map_or(0, |size| self.twins / size);
        repeat(&mut items.scales, across, twin_groups);
        repeat(&mut items.zeros, across, twin_groups);

        let mut others = Tensors::new();
        if let Some(size) = size.filter(|_| scheme.described.g_idx) {
            let mut g_idx = Vec::from_iter((0..columns).map(|column| (column / size) as i32));
            draw.shuffle(&mut g_idx[..self.twins]);
            for column in 0..self.twins {
                g_idx[self.twins + column] = g_idx[column] + twin_groups as i32;
            }
            draw.shuffle(&mut g_idx[2 * self.twins..]);
            others.insert("g_idx", Tensor::vector(g_idx));
        }
        Matrix::described(&Stored {
            scheme: scheme.clone(),
            shape: self.shape.into(),
            items,
            others,
        })
    }

    fn plain_items(
        self,
        scheme: &Scheme,
        counts: [usize; 2],
        exponent: i32,
        draw: &mut Draw,
    ) -> Quantized {
        let mut palette = match self.fill {
            Fill::Extreme => Palette::extremes(scheme, draw),
            _ => Palette::new(scheme, draw),
        };
        let is_small = |&(steps, _): &(i32, i32)| steps.abs() <= self.most_steps();
        if scheme.format.zero == Zero::None && palette.steps.iter().any(is_small) {
            palette.steps.retain(is_small);
        }
        let mut items = Quantized::default();
        items.codes = draw.vec(self.shape[0] * self.shape[1], |draw| draw.pick(&palette.steps).1);
        let spread = if self.setting.freedom.sum_bits < 16 { 2 } else { 3 };
        let factors =
            Vec::from_iter(palette::powers(counts, spread, draw).into_iter().map(power_of_two));
        palette::set_scales(scheme, &factors, exponent - palette.exponent, 1.0, &mut items);
        let (least, most) = palette::zero_range(scheme);
        palette::set_zeros(scheme, || draw.int(least..=most) as f32, &mut items);
        items
    }

    fn gguf(self, stored: Type, exponent: i32, draw: &mut Draw) -> Matrix {
        let [rows, columns] = self.shape;
        let size = stored.block_bytes();
        let across = columns / stored.block_values();
        let words =
            draw.vec((rows * across * size).div_ceil(8), |draw| draw.bits64().to_le_bytes());
        let mut bytes = words.into_flattened();
        bytes.truncate(rows * across * size);

        let blocks = Blocks::new(self, stored);
        let scales = stored.field(Role::Scale).map_or(1, |field| field.count);
        let powers = palette::powers([rows, across * scales], blocks.spread, draw);
        for (block, powers) in bytes.chunks_mut(size).zip(powers.chunks(scales)) {
            for field in stored.fields() {
                blocks.fill(block, field, powers, exponent, draw);
            }
        }
        repeat(&mut bytes, across * size, self.twins / stored.block_values() * size);
        let codes = Tensor::new(&[rows, across * size], bytes);
        Matrix {
            storage: Storage::Gguf(stored),
            shape: self.shape,
            tensors: Tensors::one("codes", codes),
        }
    }
}

/// How the fields of GGUF's blocks are filled in, over random bits.
struct Blocks {
    stored: Type,
    fill: Fill,
    /// The largest magnitude of a code, from any origin.
    top: f32,
    /// The number of different powers of two among the scales.
    spread: i32,
    /// The bits that a sub-scale, a sub-minimum and an extreme code may have.
    sub_scales: Vec<u32>,
    sub_minimums: Vec<u32>,
    ends: Vec<u32>,
}

/// The bits of a field whose numbers pass a test.
fn bits_where(field: Option<&Field>, is_kept: impl Fn(f32) -> bool) -> Vec<u32> {
    let all =
        field.into_iter().flat_map(|field| (0..1 << field.width()).map(move |bits| (field, bits)));
    all.filter(|(field, bits)| is_kept(field.encoding.number(*bits)))
        .map(|(_, bits)| bits)
        .collect()
}

fn scale_bits(field: &Field, scale: f32) -> u32 {
    match field.encoding {
        Encoding::HalfE8M0 => (libm::ilogbf(scale) + 128) as u32,
        Encoding::HalfE4M3 => Format::E4M3FN.narrow(2.0 * scale.abs()),
        _ => Format::F16.narrow(scale),
    }
}

impl Blocks {
    fn new(plan: Plan<'_>, stored: Type) -> Self {
        let codes = stored.field(Role::Code);
        let numbers = codes
            .into_iter()
            .flat_map(|field| (0..1 << field.width()).map(|bits| field.encoding.number(bits)));
        let (least, most) = numbers.fold((0.0, 0.0), |(a, b): (f32, f32), q| (a.min(q), b.max(q)));
        let (top, size) = match codes.map(|field| field.encoding) {
            Some(Encoding::Offset(_)) => (most - least, most - 2.0 * least),
            Some(_) => (most.max(-least), most.max(-least)),
            // A grid's entries go up to 62, and its sub-scale s stands for 2s + 1.
            None => (186.0, 186.0),
        };
        let room = plan.room() as f32;
        let spread = if 8.0 * size <= room { 3 } else { 2 };
        // A sub-scale times a code must have 8 bits at most.
        let largest = (room / size / 8.0).max(2.0).min(255.0 / top);
        let is_small = |number: f32| number.abs() <= largest && (number != 0.0 || codes.is_none());
        Self {
            stored,
            fill: plan.fill,
            top,
            spread,
            sub_scales: bits_where(stored.field(Role::SubScale), is_small),
            sub_minimums: bits_where(stored.field(Role::SubMinimum), |number| {
                number <= 4.0 * largest
            }),
            ends: bits_where(codes, |number| number == least || number == most),
        }
    }

    fn fill(
        &self,
        block: &mut [u8],
        field: &Field,
        powers: &[i32],
        exponent: i32,
        draw: &mut Draw,
    ) {
        let is_arbitrary = self.fill == Fill::Arbitrary;
        let has_sub_scales = self.stored.field(Role::SubScale).is_some();
        let choices = match field.role {
            Role::Scale | Role::Minimum => None,
            Role::SubScale if !is_arbitrary => Some(&self.sub_scales),
            Role::SubMinimum if !is_arbitrary => Some(&self.sub_minimums),
            Role::Code if self.fill == Fill::Extreme => Some(&self.ends),
            _ => return,
        };
        for item in 0..field.count {
            let power = power_of_two(exponent.max(-7) + powers[item % powers.len()]);
            let bits = match (choices, field.role) {
                (Some(choices), _) => draw.pick(choices),
                (_, role) if is_arbitrary => {
                    let factor = match role {
                        _ if has_sub_scales => 1.0 / 16.0,
                        Role::Minimum => self.top,
                        _ => 1.0,
                    };
                    let scale = power * factor * draw.uniform(1.0, 2.0);
                    scale_bits(field, draw.signed(scale))
                }
                // With a sub-minimum, a negative scale would make the weight too long.
                (_, Role::Scale) if self.sub_minimums.is_empty() => {
                    scale_bits(field, draw.signed(power))
                }
                _ if has_sub_scales => scale_bits(field, power),
                _ => scale_bits(field, power * draw.uniform(-self.top, self.top).round()),
            };
            field.write(block, item, bits);
        }
    }
}
