//! `quant.dequantize`.

use bitexact_api::quant as api;
use bitexact_api::{Attrs, Case, Dtype, Offer, Tensor};
use bitexact_oracle::float::Format;
use bitexact_oracle::quant::{Nested, Reader};

use super::convert::precision;
use super::names;
use super::scheme::Scheme;
use super::stored::{self, Aim, Stored};
use crate::compare::Difference;
use crate::op::floats::narrowed;
use crate::op::{
    Answer, Axis, Class, Draw, Limits, OfferedValues, Op, Scope, Signature, Steps, Tiling, Trial,
    Variant, Weights, Without, Workload, with_attrs,
};
use crate::ops::staged::{Change, Reading, combined, read_faults};

/// The formats that are benchmarked.
const BENCHMARKS: [&str; 6] =
    ["fp8_128x128", "int8_row", "nvfp4", "mxfp4", "awq4_1x128", "gptq4_1x128"];

/// Those that are benchmarked as a real layer, read to BF16.
const LAYERS: [&str; 3] = ["fp8_128x128", "nvfp4", "gptq4_1x128"];

/// Formats among which each fault shows.
const OF_CATALOGUE: [&str; 8] = [
    "fp8_1x128",
    "int8_row",
    "nvfp4_swizzled",
    "mxfp4",
    "awq4_1x32",
    "gptq4_1x32_gidx",
    "ct4_1x128",
    "nf4_nested",
];

pub(super) struct Dequantize;

fn read(case: &Case, changes: &[&Change]) -> Answer {
    read_grouped(case, changes, true)
}

fn read_grouped(case: &Case, changes: &[&Change], heeds_g_idx: bool) -> Answer {
    let case = names::spelt_out(case);
    let api::Dequantize { from, dtype, .. } = api::Dequantize::of(&case)?;
    let scheme = Scheme::new(from.format);
    let nested = from.nested.and_then(|[scales, table, offset]| {
        let offset = *offset.values()?.first()?;
        Some(Nested { table: table.values()?, scales: scales.values()?, offset })
    });
    let reading = Reading {
        reader: Reader::new(scheme.format, precision(dtype)),
        blocks: scheme.blocks(&from.shape, from.g_idx.filter(|_| heeds_g_idx))?,
        bytes: scheme.bytes(&case.inputs),
        layouts: scheme.layouts,
        nested,
    };
    // The values have been rounded already, so narrowing them is exact.
    let values = Tensor::new(&from.shape, reading.read(changes)?);
    let outputs = narrowed(Case::new("").with_input("values", values), "values", dtype);
    Ok(outputs.inputs)
}

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "quant.dequantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("codes", Dtype::U8), ("scales", Dtype::F32)], &[("values", Dtype::F32)])
            .described()
            .open("format")
            .optional("dtype", ["F32", "BF16", "F16"])
    }

    fn oracle(&self, case: &Case) -> Answer {
        read(case, &[])
    }

    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        let mut offered = offered.clone();
        let formats = names::formats(&offered, "format")?;
        offered.retain(|(name, _)| name != "format");
        offered.push(("format".to_owned(), formats.into_iter().map(|(name, _)| name).collect()));
        Ok(self.signature().combinations(&offered).into_iter().map(names::described).collect())
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let aims = [
            ("ordinary", Aim::Ordinary),
            ("every-code", Aim::EveryCode),
            ("tiny", Aim::Tiny),
            ("huge", Aim::Huge),
            ("non-finite-scales", Aim::NonFinite),
        ];
        stored::classes(self.name(), scope, &aims)
    }

    fn catalogue_offers(&self) -> Vec<Offer> {
        let offer = Offer::new(self.name()).with_attr("format", OF_CATALOGUE).with_ranks(2..=5);
        vec![offer.with_attr("dtype", ["F32", "BF16"])]
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        combined(read_faults(), read, [first, second])
    }

    fn variants(&self) -> Vec<Variant> {
        let staged = read_faults().into_iter().map(|fault| fault.variant(read));
        let ungrouped = Variant::fault(
            "g-idx-ignored",
            "takes each column's group from its position, not from g_idx",
            "Column k uses the scale and zero point of group g_idx[k].",
            |case| read_grouped(case, &[], false),
        );
        staged.chain([ungrouped]).collect()
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload =
            |format: &'static str, name: &str, dtype: &'static str, shape: [usize; 2]| {
                Workload::new(&format!("{format}-{name}"), move |draw| {
                    let like = Case::new(Self.name())
                        .with_attr("format", format)
                        .with_attr("dtype", dtype);
                    stored::case_like(&like, &shape, Aim::Ordinary, draw).unwrap_or(like)
                })
            };
        let square = |format| workload(format, "2048x2048", "F32", [2048, 2048]);
        let layer = |format| workload(format, "bf16-2048x7168", "BF16", [2048, 7168]);
        BENCHMARKS.map(square).into_iter().chain(LAYERS.map(layer)).collect()
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let like = with_attrs(&Case::new(self.name()), &scope.settings[0]);
        Stored::trial_of_weights(&like, &stored::schemes(&like.attrs), scope, weights, draw)
    }

    fn steps(&self, case: &Case) -> Steps {
        stored::steps(case)
    }

    fn code_format(&self, case: &Case, tensor: &str) -> Option<Format> {
        Scheme::of(&case.attrs, "format")?.code_format(tensor)
    }

    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        case.attrs.shape("shape").ok()
    }

    fn fit(
        &self,
        case: &Case,
        wanted: &[usize],
        limits: &Limits,
        draw: &mut Draw,
    ) -> Option<Vec<usize>> {
        stored::fit_all(&stored::schemes(&case.attrs), wanted, limits, draw)
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        stored::case_like(tiling.sources.first()?, tiling.shape, Aim::Ordinary, draw)
    }

    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        stored::case_like(tiling.sources.first()?, tiling.shape, Aim::Anything, draw)
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        stored::scrubbed(case, without)
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let dtype = case.attrs.text("dtype").ok().and_then(Dtype::from_name);
        let output = precision(dtype.unwrap_or(Dtype::F32));
        [difference.expected, difference.got].iter().all(|&bits| output.value(bits as u32).is_nan())
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        stored::axes(case)
    }
}
