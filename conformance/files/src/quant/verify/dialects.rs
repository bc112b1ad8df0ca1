//! Finds a library whose rounding of the original gives exactly a layer's bytes.

use std::sync::atomic::{AtomicBool, Ordering};

use bitexact_api::quant::{Catalogue, Dialect, Outer, Rounding, ScaleType, Static};
use bitexact_api::{Case, Dtype, Tensor};
use bytemuck::cast_slice;

use super::measure::Trial;
use crate::Result;
use crate::cast::cast;
use crate::quant::layer::{Described, Storage};
use crate::quant::window::Window;
use crate::work::Buffer;

/// The values on which every writer is tried before any is tried on the whole layer.
const PROBE: usize = 1 << 12;

/// The dialects of `gguf.quantize`, for the types that have more than the reference.
const GGUF_DIALECTS: [(&str, &[&str]); 2] = [("q8_0", &["neon", "avx"]), ("q4_0", &["fma"])];

/// One way to quantise the original.
struct Writer {
    name: String,
    /// The case, but for its inputs.
    case: Case,
    /// The dtype that the model was loaded in.
    dtype: Dtype,
}

/// The name of the first writer that gives these bytes. The library of `method` is tried first.
pub(super) fn find(trial: &Trial<'_>, method: &str) -> Result<Option<String>> {
    let Some(probe) = trial.layer.windows(PROBE).next() else { return Ok(None) };
    for writer in writers(trial, method) {
        if !writer.wrote(trial, &probe)? {
            continue;
        }
        let holds = AtomicBool::new(true);
        trial.each_window(
            |window| Ok(holds.load(Ordering::Relaxed) && writer.wrote(trial, &window)?),
            |same| _ = holds.fetch_and(same, Ordering::Relaxed),
        )?;
        if holds.into_inner() {
            let loaded = (writer.dtype != trial.original.dtype() && writer.dtype != Dtype::F32)
                .then(|| format!(", by way of {}", writer.dtype));
            return Ok(Some(writer.name + &loaded.unwrap_or_default()));
        }
    }
    Ok(None)
}

fn writers(trial: &Trial<'_>, method: &str) -> Vec<Writer> {
    let cases = match &trial.layer.storage {
        Storage::Plain => Vec::new(),
        Storage::Gguf(blocks) => {
            let case = Case::new("gguf.quantize").with_attr("type", blocks.name);
            let others = GGUF_DIALECTS.iter().filter(|(name, _)| *name == blocks.name);
            let others = others.flat_map(|(_, dialects)| *dialects);
            let named = |name: &&str| (name.to_string(), case.clone().with_attr("dialect", *name));
            [("reference".to_owned(), case.clone())].into_iter().chain(others.map(named)).collect()
        }
        Storage::Described(described) => libraries(described, method),
    };
    let mut dtypes = vec![Dtype::F32, Dtype::F16, Dtype::BF16];
    dtypes.sort_by_key(|&dtype| dtype != trial.original.dtype());
    let in_dtype = |dtype| {
        cases.iter().map(move |(name, case)| Writer {
            name: name.clone(),
            case: case.clone(),
            dtype,
        })
    };
    dtypes.into_iter().flat_map(in_dtype).collect()
}

fn libraries(
    Described { description, format, .. }: &Described,
    method: &str,
) -> Vec<(String, Case)> {
    if format.scale == ScaleType::Nested {
        return Vec::new();
    }
    // Layers that are fused at run time share an outer scale, so it is taken as given.
    let given = if format.outer == Outer::None { Static::None } else { Static::Outer };
    let catalogue = Catalogue::built_in();
    let mut libraries = catalogue.libraries(format, Some(given));
    libraries.sort_by_key(|library| !library.name.starts_with(method));
    libraries.extend(catalogue.library(&"plain".into(), format, Some(given)));

    let mut seen: Vec<Dialect> = Vec::new();
    let mut cases = Vec::new();
    for library in libraries {
        if library.dialect.rounding == Rounding::Stochastic || seen.contains(&library.dialect) {
            continue;
        }
        seen.push(library.dialect);
        let case = Case::new("quant.quantize").with_attr("format", description.clone());
        let case = case.with_attr("dialect", library.name.as_str());
        let case = if given == Static::Outer { case.with_attr("static", "outer") } else { case };
        cases.push((library.name, case));
    }
    cases
}

impl Writer {
    /// Whether it gives the window's stored bytes. A case that the backend declines does not.
    fn wrote(&self, trial: &Trial<'_>, window: &Window) -> Result<bool> {
        let stored = trial.layer.case(window)?.inputs;
        let mut values = trial.wanted(window)?;
        let mut shape = window.shape();
        // One more row carries the extremes of all the other windows.
        if let Some(extremes) = trial.extremes {
            values.extend(extremes.iter().cycle().take(shape[1]));
            shape[0] += 1;
        }
        let [mut middle, mut narrow] = [Buffer::default(), Buffer::default()];
        let loaded =
            cast((Dtype::F32, self.dtype), cast_slice(&values), [&mut middle, &mut narrow]);
        let values = match trial.layer.storage {
            Storage::Gguf(_) => Tensor::vector(
                crate::cast::to_f32(self.dtype, loaded, &mut Buffer::default()).to_vec(),
            ),
            _ => Tensor::from_bytes(self.dtype, &shape, loaded).expect("the shape is the window's"),
        };
        let mut case = self.case.clone().with_input("values", values);
        for given in ["outer", "g_idx"] {
            if let Some(tensor) = stored.get(given) {
                case.inputs.insert(given, tensor.clone());
            }
        }
        let Ok(written) = (trial.arithmetic)(&case) else { return Ok(false) };
        let is_same = |(name, stored): (&str, &Tensor)| {
            written.get(name).is_some_and(|written| written.bytes().starts_with(stored.bytes()))
        };
        Ok(stored.iter().all(is_same))
    }
}
