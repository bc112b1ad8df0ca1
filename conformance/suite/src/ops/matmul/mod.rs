//! `quant.matmul` and `gguf.matmul`. Both become the oracle's `Product`, so they share everything.

mod activations;
mod classes;
mod contracts;
mod declaration;
mod faults;
mod generate;
mod legal;
mod locate;
mod matrix;
mod model;
mod palette;
mod probes;
mod setting;
mod shapes;
mod steps;
#[cfg(test)]
mod tests;
mod weights;
mod workloads;

use bitexact_api::matmul::unfit_for_weights;
use bitexact_api::{Attrs, Case, Container, Dtype, Offer, Tensors};
use bitexact_oracle::float::Format;
use bitexact_oracle::gguf::Type;

use self::activations::Aim;
use self::contracts::MatmulContract;
use self::setting::{Parts, Setting, extents_of};
use super::quant::{Scheme, names, precision};
use crate::compare::Difference;
use crate::judge::{Failed, Verdict};
use crate::op::{
    Answer, Axis, Class, Contract, Draw, Form, Kernel, Level, Limits, OfferedValues, Op, Scope,
    Signature, Tiling, Trial, Variant, Workload, refused,
};

pub(super) const OPS: &[&dyn Op] = &[&Matmul::Described, &Matmul::Gguf];

/// M, N and K.
type Extents = [usize; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Matmul {
    Described,
    Gguf,
}

impl Matmul {
    fn of(case: &Case) -> Self {
        if case.op == Self::Gguf.name() { Self::Gguf } else { Self::Described }
    }
}

impl Op for Matmul {
    fn name(&self) -> &'static str {
        match self {
            Self::Described => "quant.matmul",
            Self::Gguf => "gguf.matmul",
        }
    }

    fn signature(&self) -> Signature {
        let outputs = &[("y", Dtype::F32)];
        let signature = match self {
            Self::Described => Signature::new(
                &[("x", Dtype::F32), ("codes", Dtype::U8), ("scales", Dtype::F32)],
                outputs,
            )
            .taking_halves()
            .open("format")
            .optional::<&str>("x_format", [])
            .choice("dtype", ["F32"])
            .when_offered(["BF16", "F16"])
            .choice("bias", [false])
            .when_offered([true]),
            Self::Gguf => Signature::new(&[("x", Dtype::F32), ("blocks", Dtype::U8)], outputs)
                .choice("type", Type::ALL.iter().map(|stored| stored.name())),
        };
        signature.optional::<&str>("precision", []).form(Form::Axes(&shapes::AXES))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let parts = Parts::of(case)?;
        Ok(parts.outputs(&parts.product(&[])?.nearest().map_err(refused)?))
    }

    fn settings(&self, offered: &OfferedValues) -> Result<Vec<Attrs>, String> {
        let mut offered = offered.clone();
        if *self == Self::Described && names::offered(&offered, "format").is_none() {
            let mut listed = names::formats(&offered, "format")?;
            listed.retain(|(_, format)| unfit_for_weights(format).is_none());
            offered.push(("format".to_owned(), listed.into_iter().map(|(name, _)| name).collect()));
        }
        let checked = |attrs: Attrs| {
            Setting::new(*self, &attrs, Dtype::F32).map_err(|reason| format!("attrs.{reason}"))?;
            Ok(names::described(attrs))
        };
        self.signature().combinations(&offered).into_iter().map(checked).collect()
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        classes::all(*self, scope)
    }

    fn variants(&self) -> Vec<Variant> {
        [faults::all(*self), legal::all(*self)].concat()
    }

    fn catalogue_offers(&self) -> Vec<Offer> {
        faults::offers(*self)
    }

    fn workloads(&self) -> Vec<Workload> {
        workloads::usual(*self)
    }

    fn workloads_for(&self, scope: &Scope) -> Vec<Workload> {
        workloads::of_setting(*self, &scope.settings[0], scope.dtype)
    }

    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        extents_of(case).ok().map(Vec::from)
    }

    fn extents(&self, shape: &[usize]) -> Vec<(&'static str, usize)> {
        shapes::extents(shape)
    }

    fn fit(
        &self,
        case: &Case,
        wanted: &[usize],
        limits: &Limits,
        _: &mut Draw,
    ) -> Option<Vec<usize>> {
        Setting::of(case).ok()?.fit(wanted.try_into().ok()?, limits).map(Vec::from)
    }

    fn large_shapes(&self, level: Level) -> Vec<Vec<usize>> {
        shapes::large(level)
    }

    /// Exact cases cannot be tiled, so it is made anew. A rounded output hides a small error in a
    /// long sum, and twins hide an offset that wraps, so some shapes get each.
    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let extents @ [_, n, k] = tiling.shape.try_into().ok()?;
        let has_twins = k.is_power_of_two() && k > 256 && n * k <= 1 << 24;
        let aim = if has_twins { Aim::Cancel } else { Aim::Dense };
        Some(Setting::of(tiling.sources.first()?).ok()?.exact(extents, aim, draw)?.case())
    }

    fn code_format(&self, case: &Case, tensor: &str) -> Option<Format> {
        let (attr, tensor) =
            tensor.strip_prefix("x_").map_or(("format", tensor), |own| ("x_format", own));
        Scheme::of(&case.attrs, attr)?.code_format(tensor)
    }

    /// The weights alone, since they are what decoding waits for.
    fn traffic(&self, case: &Case, _: &Tensors) -> usize {
        let weights = case.inputs.iter().filter(|(name, _)| setting::is_stored(name));
        weights.map(|(_, tensor)| tensor.bytes().len()).sum()
    }

    fn operations(&self, case: &Case) -> Option<u64> {
        Some(2 * extents_of(case).ok()?.iter().product::<usize>() as u64)
    }

    /// The order of a sum decides the sign of a zero.
    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let dtype = case.attrs.get("dtype").and_then(|name| Dtype::from_name(name.as_str()?));
        let output = precision(dtype.unwrap_or(Dtype::F32));
        [difference.expected, difference.got].iter().all(|&bits| output.value(bits as u32) == 0.0)
    }

    fn locate(&self, failed: &Failed, kernel: &mut Kernel<'_>) -> Vec<String> {
        locate::locate(failed, kernel).into_iter().collect()
    }

    fn measure(&self, scope: &Scope, kernel: &mut Kernel<'_>) -> Option<String> {
        let setting = Setting::new(*self, &scope.settings[0], scope.dtype).ok()?;
        Some(probes::accumulator(&setting, &scope.limits, kernel))
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let Ok(parts) = Parts::of(case) else { return Vec::new() };
        let axis = |(index, name): (usize, &'static str)| {
            let (parts, view) = (parts.clone(), case.view);
            Axis::new(name, parts.extents()[index], move |gone| {
                let mut kept = parts.extents().map(|extent| Vec::from_iter(0..extent));
                kept[index].drain(gone);
                let mut case = parts.selected(kept.each_ref().map(Vec::as_slice))?.case();
                case.view = view;
                Some(case)
            })
        };
        ["row", "column", "term"].into_iter().enumerate().map(axis).collect()
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(contracts::judge(*self, trial, kernel))
    }

    fn read_contract(&self, file: &Container, _: &Case) -> Result<Contract, String> {
        MatmulContract::read(file)
    }

    fn keeps_contract(&self, trial: &Trial) -> bool {
        let is_exact = |legal: Vec<_>| {
            legal.iter().all(|own: &bitexact_oracle::matmul::Legal| own.low == own.high)
        };
        !matches!(trial.contract, Contract::Oracle)
            || contracts::legal(&trial.case).is_some_and(is_exact)
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        Some(contracts::alike(*self, case, model, got))
    }
}
