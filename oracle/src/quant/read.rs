//! The dequantiser, and the change of numbers that goes with a change of layout.

use super::{Blocks, Element, Format, Outer, Precision, Quantized, Zero};
use crate::refusal::{Refusal, require_shape};

/// The scales that share one of [`Nested::scales`].
const NESTED_BLOCK: usize = 256;

/// bitsandbytes' second level, under which each scale's item is an index into a table.
#[derive(Clone, Copy, Debug)]
pub struct Nested<'a> {
    /// The 256 entries.
    pub table: &'a [f32],
    /// One for every 256 blocks.
    pub scales: &'a [f32],
    /// What is added last.
    pub offset: f32,
}

/// The stages of a [`Reader`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReadStages {
    /// The value of a scale's item.
    pub scale: fn(&Reader, i32) -> f32,
    /// The same for a nested one, given its block's number.
    pub nested: fn(&Nested<'_>, i32, usize) -> f32,
    /// `S`, from the block's scale and the outer scale.
    pub combine: fn(&Reader, f32, f32) -> f32,
    /// The value of a code.
    pub element: fn(&Reader, i32) -> f32,
    /// A value, from the element, `S`, and the zero point or bias.
    pub value: fn(&Reader, f32, f32, f32) -> f32,
    /// That value in the output's precision.
    pub narrow: fn(&Reader, f32) -> f32,
}

impl ReadStages {
    /// The stages as they are specified.
    pub const RIGHT: Self = Self {
        scale: |reader, item| reader.format.scale.value(item),
        nested,
        combine,
        element: |reader, code| reader.format.element.value(code),
        value,
        narrow: |reader, value| reader.output.round(value),
    };
}

fn nested(nested: &Nested<'_>, item: i32, block: usize) -> f32 {
    nested.table[usize::from(item as u8)] * nested.scales[block / NESTED_BLOCK] + nested.offset
}

fn combine(reader: &Reader, scale: f32, outer: f32) -> f32 {
    match reader.format.outer {
        Outer::None => scale,
        Outer::Multiplies => scale * outer,
        Outer::Divides => scale / outer,
    }
}

fn value(reader: &Reader, element: f32, scale: f32, zero: f32) -> f32 {
    let format = &reader.format;
    match format.zero {
        Zero::Bias => format.scale.round(format.scale.round(element * scale) + zero),
        // With no zero point `zero` is +0, and −0 less +0 is still −0.
        _ if format.inverse => (element - zero) / scale,
        _ => (element - zero) * scale,
    }
}

/// A dequantiser.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reader {
    /// What it reads.
    pub format: Format,
    /// The type that its values are rounded to.
    pub output: Precision,
    /// Its stages.
    #[doc(hidden)]
    pub stages: ReadStages,
}

impl Reader {
    /// A reader whose stages are all right.
    pub fn new(format: Format, output: Precision) -> Self {
        Self { format, output, stages: ReadStages::RIGHT }
    }

    /// `quant.dequantize`, once the layout is undone.
    pub fn dequantize(
        &self,
        blocks: &Blocks,
        quantized: &Quantized,
        nested: Option<&Nested<'_>>,
    ) -> Result<Vec<f32>, Refusal> {
        self.check(blocks, quantized, nested)?;
        let stages = &self.stages;
        let mut values = vec![0.0; quantized.codes.len()];
        for (block, &item) in quantized.scales.iter().enumerate() {
            let own = match nested {
                Some(nested) => (stages.nested)(nested, item, block),
                None => (stages.scale)(self, item),
            };
            let scale = (stages.combine)(self, own, quantized.outer.unwrap_or(1.0));
            let zero = match self.format.zero {
                Zero::None => 0.0,
                Zero::Constant(zero) => zero as f32,
                Zero::Stored => quantized.zeros[block] as f32,
                Zero::Bias => (stages.scale)(self, quantized.zeros[block]),
            };
            blocks.places(block).for_each(|place| {
                let element = (stages.element)(self, quantized.codes[place]);
                values[place] = (stages.narrow)(self, (stages.value)(self, element, scale, zero));
            });
        }
        Ok(values)
    }

    fn check(
        &self,
        blocks: &Blocks,
        quantized: &Quantized,
        nested: Option<&Nested<'_>>,
    ) -> Result<(), Refusal> {
        require_shape("codes", &quantized.codes, &blocks.shape())?;
        require_shape("scales", &quantized.scales, &blocks.counts())?;
        if self.format.has_zeros() {
            require_shape("zeros", &quantized.zeros, &blocks.counts())?;
        }
        if self.format.outer != Outer::None && quantized.outer.is_none() {
            return Err(Refusal::new("outer", "a scale", "none"));
        }
        if let Some(nested) = nested {
            let groups = blocks.count().div_ceil(NESTED_BLOCK);
            require_shape("nested_table", nested.table, &[256])?;
            require_shape("nested_scales", nested.scales, &[groups])?;
        }
        Ok(())
    }
}

/// `quant.repack`, between undoing one layout and applying another. Integer codes and their zero
/// points keep their distance from the lowest code, so that the values stay the same.
pub fn repack(mut quantized: Quantized, from: &Format, to: &Format) -> Quantized {
    if let (Element::Int { lowest: old, .. }, Element::Int { lowest: new, .. }) =
        (from.element, to.element)
    {
        let shift = |item: &mut i32| *item = item.wrapping_add(new - old);
        quantized.codes.iter_mut().for_each(shift);
        if from.zero == Zero::Stored {
            quantized.zeros.iter_mut().for_each(shift);
        }
    }
    quantized
}
