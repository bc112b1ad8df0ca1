//! `quant.repack`.

use bitexact_api::quant as api;
use bitexact_api::{Attrs, Case, Dtype, Offer, Tensors};
use bitexact_oracle::quant::repack;

use super::names;
use super::scheme::Scheme;
use super::stored::{self, Aim, Stored};
use crate::judge::{self, Verdict};
use crate::op::sizes::cross;
use crate::op::{
    Answer, Axis, Class, Draw, Kernel, Limits, OfferedValues, Op, Scope, Signature, Steps, Tiling,
    Trial, Variant, Weights, Without, Workload, with_attrs,
};
use crate::ops::staged::{Change, combined, layout_faults};

const STORED: &[(&str, Dtype)] = &[("codes", Dtype::U8), ("scales", Dtype::F32)];

/// The pairs of formats that are benchmarked.
const BENCHMARKS: [[&str; 2]; 2] = [["awq4_1x128", "gptq4_1x128"], ["nvfp4", "nvfp4_swizzled"]];

pub(super) struct Repack;

/// A fault of layout is in the writing, unless it concerns only the format that is read.
fn moved(case: &Case, changes: &[&Change]) -> Answer {
    let case = names::spelt_out(case);
    let api::Repack { from, to, .. } = api::Repack::of(&case)?;
    let source = Scheme::new(from.format);
    let target = Scheme::new(to);
    let (writing, reading): (Vec<&Change>, Vec<&Change>) =
        changes.iter().partition(|change| target.layouts.changed(&[change]) != target.layouts);
    let blocks = source.blocks(&from.shape, None)?;
    let items = source.layouts.changed(&reading).unpack(&source.bytes(&case.inputs), &blocks)?;
    let items = repack(items, &source.format, &target.format);
    let bytes = target.layouts.changed(&writing).pack(&items, &blocks)?;
    target.tensors(&from.shape, &bytes, &case.inputs)
}

fn without_padding(case: &Case, got: Tensors) -> Tensors {
    let clean = || {
        let target = Scheme::of(&case.attrs, "to")?;
        let shape = case.attrs.shape("shape").ok()?;
        target.has_signature(&shape, &got).then(|| target.without_padding(&shape, &got).ok())?
    };
    clean().unwrap_or(got)
}

impl Op for Repack {
    fn name(&self) -> &'static str {
        "quant.repack"
    }

    fn signature(&self) -> Signature {
        Signature::new(STORED, STORED).described().open("format").open("to")
    }

    fn oracle(&self, case: &Case) -> Answer {
        moved(case, &[])
    }

    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        let sources = names::formats(offered, "format")?;
        let targets = names::formats(offered, "to")?;
        let mut pairs = cross(&sources, &targets);
        pairs.retain(|((_, from), (_, to))| from.repacks_to(to));
        if pairs.iter().any(|((_, from), (_, to))| from != to) {
            pairs.retain(|((_, from), (_, to))| from != to);
        }
        if pairs.is_empty() {
            return Err(
                "attrs.to: expected another layout of the same numbers as a `format`".into()
            );
        }
        let setting = |((from, _), (to, _))| {
            names::described(Case::new("").with_attr("format", from).with_attr("to", to).attrs)
        };
        Ok(pairs.into_iter().map(setting).collect())
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let aims =
            [("ordinary", Aim::Ordinary), ("every-code", Aim::EveryCode), ("tiny", Aim::Tiny)];
        stored::classes(self.name(), scope, &aims)
    }

    fn catalogue_offers(&self) -> Vec<Offer> {
        let offer = |[from, to]: [&str; 2]| {
            Offer::new(self.name()).with_attr("format", [from]).with_attr("to", [to])
        };
        let pairs = [["mxfp4", "mxfp4_unpacked"], ["int4_1x32_bf16", "ct4_1x32"]];
        pairs.into_iter().chain(BENCHMARKS).map(|pair| offer(pair).with_ranks(2..=5)).collect()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        combined(layout_faults(), moved, [first, second])
    }

    fn variants(&self) -> Vec<Variant> {
        layout_faults().into_iter().map(|fault| fault.variant(moved)).collect()
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload = |[from, to]: [&'static str; 2]| {
            Workload::new(&format!("{from}-to-{to}-2048x2048"), move |draw| {
                let like = Case::new(Self.name()).with_attr("format", from).with_attr("to", to);
                stored::case_like(&like, &[2048, 2048], Aim::Ordinary, draw).unwrap_or(like)
            })
        };
        BENCHMARKS.map(workload).into()
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let like = with_attrs(&Case::new(self.name()), &scope.settings[0]);
        Stored::trial_of_weights(&like, &stored::schemes(&like.attrs), scope, weights, draw)
    }

    fn steps(&self, case: &Case) -> Steps {
        stored::steps(case)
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

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        stored::scrubbed(case, without)
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        stored::axes(case)
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(judge::against_oracle(self, trial, &mut |case| {
            Ok(without_padding(case, kernel(case)?))
        }))
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        Some(without_padding(case, model.clone()) == without_padding(case, got.clone()))
    }
}
