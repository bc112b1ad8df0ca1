//! Typed views of the three ops' cases. They check attributes, dtypes and shapes.

use serde_json::Value;

use super::{Catalogue, Dialect, Format, Grid, Rounding, ScaleType, Static, Stored};
use crate::{BackendError, Case, Dtype, Tensor, Tensors};

const FLOATS: [(&str, Dtype); 3] =
    [("F32", Dtype::F32), ("BF16", Dtype::BF16), ("F16", Dtype::F16)];

/// A quantised tensor among a case's inputs. Every tensor has the format's dtype and shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredInputs<'a> {
    /// The format.
    pub format: Format,
    /// The shape of the values.
    pub shape: Vec<usize>,
    /// How they are cut into blocks.
    pub grid: Grid,
    /// `codes`.
    pub codes: &'a Tensor,
    /// `scales`.
    pub scales: &'a Tensor,
    /// `zeros`.
    pub zeros: Option<&'a Tensor>,
    /// `outer`.
    pub outer: Option<&'a Tensor>,
    /// `g_idx`. Each is the index of a block in a row.
    pub g_idx: Option<&'a [i32]>,
    /// `nested_scales`, `nested_table` and `nested_offset`.
    pub nested: Option<[&'a Tensor; 3]>,
}

impl<'a> StoredInputs<'a> {
    /// Reads the inputs whose names start with `prefix`, such as `""` or `"x_"`.
    pub fn of(
        case: &'a Case,
        prefix: &str,
        format: Format,
        shape: Vec<usize>,
    ) -> Result<Self, BackendError> {
        let grid = format.grid(&shape)?;
        let stored = format.stored(&shape)?;
        let read = |name| stored_input(case, prefix, &stored, name);
        let nested = match (read("nested_scales")?, read("nested_table")?, read("nested_offset")?) {
            (Some(scales), Some(table), Some(offset)) => Some([scales, table, offset]),
            _ => None,
        };
        Ok(Self {
            codes: input(case, prefix, &stored[0])?,
            scales: input(case, prefix, &stored[1])?,
            zeros: read("zeros")?,
            outer: read("outer")?,
            g_idx: format.g_idx.then(|| g_idx(case, prefix, &grid)).transpose()?,
            nested,
            format,
            shape,
            grid,
        })
    }

    /// Reads the attributes `format` and `shape`, and the inputs that they call for.
    pub fn of_case(case: &'a Case) -> Result<Self, BackendError> {
        Self::of(case, "", format_attribute(case, "format")?, case.attrs.shape("shape")?)
    }
}

/// A case of `quant.quantize`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantize<'a> {
    /// The format to write.
    pub format: Format,
    /// The dialect. If the case names none this is `guarded`, though any legal one will do.
    pub dialect: Dialect,
    /// `values`: F32, BF16 or F16.
    pub values: &'a Tensor,
    /// How they are cut into blocks.
    pub grid: Grid,
    /// The outputs.
    pub stored: Vec<Stored>,
    /// `scales`, if they are given.
    pub scales: Option<&'a Tensor>,
    /// `zeros`, if they are given.
    pub zeros: Option<&'a Tensor>,
    /// `outer`, if it is given.
    pub outer: Option<&'a Tensor>,
    /// `g_idx`, if the format has it. Each is the index of a block in a row.
    pub g_idx: Option<&'a [i32]>,
    /// `random`, one for each value, if rounding is stochastic. Only its low bits count.
    pub random: Option<&'a [u16]>,
}

impl<'a> Quantize<'a> {
    /// Reads the attributes and inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let format = format_attribute(case, "format")?;
        if format.scale == ScaleType::Nested {
            return Err(case.attrs.refuse("format", "one whose scales are not nested"));
        }
        let guarded = Value::from("guarded");
        let description = case.attrs.get("dialect").unwrap_or(&guarded);
        let given = case.attrs.get("static").map(Static::parse).transpose()?;
        let dialect = Catalogue::built_in().library(description, &format, given)?.dialect;

        let is_float = |values: &&Tensor| FLOATS.iter().any(|(_, dtype)| *dtype == values.dtype());
        let values = case.inputs.get("values").filter(is_float);
        let values = values.ok_or_else(|| case.refuse("values", "F32, BF16 or F16"))?;
        let grid = format.grid(values.shape())?;
        let stored = format.stored(values.shape())?;
        let read = |name, is_given| match is_given {
            true => stored_input(case, "", &stored, name),
            false => Ok(None),
        };
        let is_random = dialect.rounding == Rounding::Stochastic;
        Ok(Self {
            scales: read("scales", dialect.given == Static::All)?,
            zeros: read("zeros", dialect.given == Static::All)?,
            outer: read("outer", dialect.given != Static::None)?,
            g_idx: format.g_idx.then(|| g_idx(case, "", &grid)).transpose()?,
            random: is_random.then(|| case.shaped("random", values.shape())).transpose()?,
            format,
            dialect,
            values,
            grid,
            stored,
        })
    }
}

/// A case of `quant.dequantize`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dequantize<'a> {
    /// What to read.
    pub from: StoredInputs<'a>,
    /// The dtype of the output `values`.
    pub dtype: Dtype,
}

impl<'a> Dequantize<'a> {
    /// Reads the attributes and inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let dtype = case.attrs.choice_or("dtype", &FLOATS)?;
        Ok(Self { from: StoredInputs::of_case(case)?, dtype })
    }
}

/// A case of `quant.repack`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repack<'a> {
    /// What to read.
    pub from: StoredInputs<'a>,
    /// The format to write.
    pub to: Format,
    /// The outputs.
    pub stored: Vec<Stored>,
}

impl<'a> Repack<'a> {
    /// Reads the attributes and inputs.
    pub fn of(case: &'a Case) -> Result<Self, BackendError> {
        let from = StoredInputs::of_case(case)?;
        let to = format_attribute(case, "to")?;
        if !from.format.repacks_to(&to) {
            return Err(case.attrs.refuse("to", "another layout of the same numbers"));
        }
        Ok(Self { stored: to.stored(&from.shape)?, from, to })
    }
}

impl Stored {
    /// Outputs made of the bytes that `bytes` gives for each of `stored`.
    ///
    /// # Panics
    /// If a buffer's length does not match.
    pub fn outputs(stored: &[Self], mut bytes: impl FnMut(&str) -> Vec<u8>) -> Tensors {
        let tensors = stored.iter().map(|Self { name, dtype, shape }| {
            let tensor = Tensor::from_bytes(*dtype, shape, &bytes(name));
            (*name, tensor.unwrap_or_else(|| panic!("{name} is not {dtype} {shape:?}")))
        });
        tensors.collect()
    }
}

fn format_attribute(case: &Case, name: &str) -> Result<Format, BackendError> {
    let description = case.attrs.get(name).ok_or_else(|| case.attrs.refuse(name, "a format"))?;
    Ok(Format::resolve(description)?)
}

fn input<'a>(case: &'a Case, prefix: &str, stored: &Stored) -> Result<&'a Tensor, BackendError> {
    let name = format!("{prefix}{}", stored.name);
    let fits = |tensor: &&Tensor| tensor.dtype() == stored.dtype && tensor.shape() == stored.shape;
    let refuse = || case.refuse(&name, &format!("{} {:?}", stored.dtype, stored.shape));
    case.inputs.get(&name).filter(fits).ok_or_else(refuse)
}

/// The input of this name, if the format has such a tensor.
fn stored_input<'a>(
    case: &'a Case,
    prefix: &str,
    stored: &[Stored],
    name: &str,
) -> Result<Option<&'a Tensor>, BackendError> {
    let stored = stored.iter().find(|stored| stored.name == name);
    stored.map(|stored| input(case, prefix, stored)).transpose()
}

/// Checked here, unlike other values, because a kernel uses it as an address.
fn g_idx<'a>(case: &'a Case, prefix: &str, grid: &Grid) -> Result<&'a [i32], BackendError> {
    let name = format!("{prefix}g_idx");
    let groups = case.shaped::<i32>(&name, &[grid.columns])?;
    match groups.iter().position(|&group| !usize::try_from(group).is_ok_and(|g| g < grid.across)) {
        None => Ok(groups),
        Some(at) => Err(BackendError::Rejects(format!(
            "input {name}[{at}]: expected one of {} groups, found {}",
            grid.across, groups[at]
        ))),
    }
}
