//! The ops that take a description of a format.

mod description;
mod matmul;

use bitexact_api::quant::{
    Dequantize, Element, Grid, Quantize, Repack, Stored, StoredInputs, Zero,
};
use bitexact_api::{BackendError, Case, Dtype, Tensor};
use bytemuck::{Pod, bytes_of};

use self::description::{Dialect, Format, Plane, float_type};
pub(super) use self::matmul::{matmul, matmul_offers};
use super::{Launched, WARP};
use crate::call::{Call, VECTOR, Word};

type Address = Result<Word, BackendError>;

const NULL: Word = 0;
/// The sizes of the kernels' `Affine` and `Keys`.
const AFFINE_BYTES: usize = 8;
const KEYS_BYTES: usize = 16;
/// The most values that one lane looks at for a block's extremes.
const LANE_VALUES: usize = 8;

fn describe(call: &mut Call, description: &impl Pod) -> Address {
    call.input(bytes_of(description))
}

fn optional(call: &mut Call, tensor: Option<&Tensor>) -> Address {
    tensor.map_or(Ok(NULL), |tensor| call.input(tensor.bytes()))
}

/// The output of this name, or null if the format has none.
fn output(call: &mut Call, stored: &[Stored], name: &str) -> Address {
    let found = stored.iter().find(|stored| stored.name == name);
    found.map_or(Ok(NULL), |stored| call.output(stored.name, stored.dtype, &stored.shape))
}

/// Copies an input to its output, and gives the address of that.
fn pass_through(call: &mut Call, case: &Case, stored: &[Stored], name: &str) -> Address {
    let target = output(call, stored, name)?;
    if target != NULL {
        let bytes = case.inputs[name].bytes();
        let arguments = [call.input(bytes)?, target, bytes.len() as Word];
        call.launch("quant_copy", bytes.len().div_ceil(VECTOR), &arguments)?;
    }
    Ok(target)
}

/// Puts a quantised tensor on the device, and reads each block's scale and zero. Gives the kernels'
/// parameters `format`, `codes`, `affines` and `g_idx`.
fn open(call: &mut Call, from: &StoredInputs) -> Result<[Word; 4], BackendError> {
    let blocks = from.grid.down * from.grid.across;
    let format = describe(call, &Format::new(&from.format, &from.grid)?)?;
    let affines = call.scratch(blocks * AFFINE_BYTES)?;
    let nested = from.nested.map_or([None; 3], |tensors| tensors.map(Some));
    let mut arguments = vec![format];
    for tensor in [Some(from.scales), from.zeros, from.outer].into_iter().chain(nested) {
        arguments.push(optional(call, tensor)?);
    }
    arguments.push(affines);
    call.launch("quant_read_blocks", blocks, &arguments)?;

    let g_idx = from.g_idx.map_or(Ok(NULL), |g_idx| call.input(g_idx))?;
    Ok([format, call.input(from.codes.bytes())?, affines, g_idx])
}

fn dequantize_into(call: &mut Call, from: &StoredInputs, values: Word, dtype: Dtype) -> Launched {
    let arguments = [&open(call, from)?[..], &[values, float_type(dtype)?.into()]].concat();
    call.launch("quant_dequantize", from.grid.rows * from.grid.columns, &arguments)
}

pub(super) fn dequantize(case: &Case, call: &mut Call) -> Launched {
    let Dequantize { from, dtype, .. } = Dequantize::of(case)?;
    let values = call.output("values", dtype, &from.shape)?;
    dequantize_into(call, &from, values, dtype)
}

pub(super) fn repack(case: &Case, call: &mut Call) -> Launched {
    let Repack { from, to, stored, .. } = Repack::of(case)?;
    let old = Format::new(&from.format, &from.grid)?;
    let new = Format::new(&to, &from.grid)?;
    let shift = (to.element.range().0 - from.format.element.range().0) as i32;
    let has_integer_codes = matches!(to.element, Element::Int { .. });
    for &Stored { name, .. } in &stored {
        let (old, new, are_integers, bits) = match name {
            "codes" => (&old.codes, &new.codes, has_integer_codes, to.element.bits()),
            "scales" => (&old.scales, &new.scales, false, u32::BITS),
            "zeros" => (&old.zeros, &new.zeros, to.zero == Zero::Stored, u32::BITS),
            _ => {
                pass_through(call, case, &stored, name)?;
                continue;
            }
        };
        let arguments = [
            describe(call, old)?,
            call.input(case.inputs[name].bytes())?,
            describe(call, new)?,
            output(call, &stored, name)?,
            are_integers.into(),
            shift.cast_unsigned().into(),
            (1 << bits) - 1,
        ];
        call.launch("quant_repack", new.words as usize, &arguments)?;
    }
    Ok(())
}

pub(super) fn quantize(case: &Case, call: &mut Call) -> Launched {
    let view = Quantize::of(case)?;
    let Quantize { grid, stored, .. } = &view;
    let blocks = grid.down * grid.across;
    let description = Format::new(&view.format, grid)?;
    let writer = Writer {
        view: &view,
        format: describe(call, &description)?,
        dialect: describe(call, &Dialect::new(&view.format, &view.dialect, view.values.dtype())?)?,
        values: call.input(view.values.bytes())?,
        g_idx: pass_through(call, case, stored, "g_idx")?,
        outer: match view.outer {
            Some(_) => pass_through(call, case, stored, "outer")?,
            None => output(call, stored, "outer")?,
        },
        affines: call.scratch(blocks * AFFINE_BYTES)?,
    };
    let Writer { format, dialect, values, g_idx, outer, affines, .. } = writer;
    if view.scales.is_some() {
        let scales = pass_through(call, case, stored, "scales")?;
        let zeros = pass_through(call, case, stored, "zeros")?;
        call.launch("quant_adopt", blocks, &[format, dialect, scales, zeros, outer, affines])?;
    } else {
        writer.choose(call, &description)?;
    }
    let random = view.random.map_or(Ok(NULL), |random| call.input(random))?;
    let codes = output(call, stored, "codes")?;
    let arguments = [format, dialect, values, affines, g_idx, random, codes];
    call.launch("quant_codes", description.codes.words as usize, &arguments)
}

/// The addresses that a quantiser's launches share.
#[derive(Clone, Copy)]
struct Writer<'a> {
    view: &'a Quantize<'a>,
    format: Word,
    dialect: Word,
    values: Word,
    g_idx: Word,
    outer: Word,
    affines: Word,
}

impl Writer<'_> {
    /// Writes the scales, the zeros and the outer scale, and fills `affines`.
    fn choose(self, call: &mut Call, description: &Format) -> Launched {
        let Self { view, format, dialect, outer, affines, .. } = self;
        let blocks = view.grid.down * view.grid.across;
        let keys = self.extremes(call)?;
        if outer != NULL && view.outer.is_none() {
            let whole = call.all_ones(KEYS_BYTES)?;
            call.launch("quant_merge", blocks, &[keys, blocks as Word, whole])?;
            call.launch("quant_outer", 1, &[dialect, whole, outer])?;
        }
        let scales = call.scratch(blocks * size_of::<u32>())?;
        let zeros = call.scratch(blocks * size_of::<u32>())?;
        call.launch(
            "quant_choose",
            blocks,
            &[format, dialect, keys, outer, scales, zeros, affines],
        )?;
        self.pack(call, "scales", &description.scales, scales)?;
        if view.format.has_zeros() {
            self.pack(call, "zeros", &description.zeros, zeros)?;
        }
        Ok(())
    }

    fn extremes(self, call: &mut Call) -> Address {
        let Grid { rows, columns, block_columns, down, across, .. } = self.view.grid;
        let keys = call.all_ones(down * across * KEYS_BYTES)?;
        let (spans, span_columns) = match self.view.g_idx {
            Some(_) => (columns, 1),
            None => (across, block_columns.min(columns)),
        };
        let lanes = span_columns.div_ceil(LANE_VALUES).next_power_of_two().min(WARP);
        let piece = lanes * LANE_VALUES;
        let pieces = span_columns.div_ceil(piece);
        let input = float_type(self.view.values.dtype())?.into();
        let buffers = [self.format, self.values, input, self.g_idx, keys];
        let counts = [spans, pieces, piece, lanes].map(|count| count as Word);
        let threads = rows * spans * pieces * lanes;
        call.launch("quant_extremes", threads, &[&buffers[..], &counts].concat())?;
        Ok(keys)
    }

    fn pack(self, call: &mut Call, name: &str, plane: &Plane, slots: Word) -> Launched {
        let arguments = [describe(call, plane)?, slots, output(call, &self.view.stored, name)?];
        call.launch("quant_pack", plane.words as usize, &arguments)
    }
}
