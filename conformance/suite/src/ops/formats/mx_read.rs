//! `mx.dequantize`.

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::float::Format;
use bitexact_oracle::mx::{self, Element};

use super::blocks::{BLOCK, of_blocks, relabelled, shortened};
use super::mx::{ELEMENTS, MIDDLE, Quantize, element};
use super::settings::{Fill, Settings, names};
use super::{both_nan, mx_faults, on_encoded_weights};
use crate::compare::Difference;
use crate::op::variant::edited;
use crate::op::{
    Answer, Axis, Class, Draw, Effort, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Without, Workload, refused,
};
use crate::ops::invalid::with_element;
use crate::ops::staged;

pub(super) struct Dequantize;

fn elements(scope: &Scope) -> Settings<Element> {
    Settings::new(&Dequantize, scope, BLOCK, element)
}

/// The `scales` and `codes` inputs, with the shape of the codes.
type Stored<'a> = (&'a [u8], &'a [u8], &'a [usize]);

pub(super) fn stored(case: &Case) -> Result<Stored<'_>, BackendError> {
    let (codes, rows) = case.blocked::<u8>("codes", BLOCK, 1)?;
    Ok((case.shaped("scales", &rows)?, codes.values, codes.shape))
}

/// Any finite codes, under scales that keep every value normal.
fn numbers(draw: &mut Draw, case: Case, element: Element, shape: &[usize]) -> Case {
    let format = element.format();
    let codes = draw.vec(shape.iter().product::<usize>() * BLOCK, |draw| {
        let word = draw.bits();
        (((word >> 8) % (format.largest() + 1)) | (word & format.sign_bit())) as u8
    });
    let scales = draw.tensor(shape, |draw| (draw.int(MIDDLE) + 127) as u8);
    case.with_input("scales", scales).with_input("codes", of_blocks(shape, BLOCK, codes))
}

/// Under each of these scales, every code, and then blocks that each hold one zero or other code.
fn every_code(first: u8, last: u8) -> impl Fill<Element> {
    move |_: &mut Draw, case: Case, element: Element, _: &[usize]| {
        let (sign, largest) = (element.format().sign_bit() as usize, element.format().largest());
        let mut row =
            Vec::from_iter((0..BLOCK.max(2 * sign)).map(|index| (index % (2 * sign)) as u8));
        row.extend([0, sign as u8, 1, largest as u8].iter().flat_map(|&code| [code; BLOCK]));
        let shape = [usize::from(last - first) + 1, row.len() / BLOCK];
        let scales = (first..=last).flat_map(|scale| vec![scale; shape[1]]);
        case.with_input("scales", Tensor::new(&shape, scales.collect()))
            .with_input("codes", of_blocks(&shape, BLOCK, row.repeat(shape[0])))
    }
}

impl Op for Dequantize {
    fn name(&self) -> &'static str {
        "mx.dequantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("codes", Dtype::U8), ("scales", Dtype::U8)], &[("values", Dtype::F32)])
            .choice("element", names(&ELEMENTS))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (element, (scales, codes, shape)) = (element(case)?, stored(case)?);
        Ok(Tensors::one(
            "values",
            Tensor::new(shape, mx::dequantize(scales, codes, element).map_err(refused)?),
        ))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let all = elements(scope);
        let every = |name, first, last| {
            all.once().aimed(name, every_code(first, last)).with_effort(Effort::Fixed)
        };
        vec![
            all.aimed("ordinary", numbers),
            every("every-code", 17, 238),
            every("tiny", 0, 16),
            every("huge", 239, 254),
            every("nan-scale", 255, 255),
            all.sizes(numbers),
            all.views(numbers),
            all.invalid(
                &[
                    |_, case| shortened(case, "codes", BLOCK / 2),
                    |_, case| shortened(case, "scales", 1),
                    |_, case| relabelled(case, "codes", Dtype::I8),
                    |_, case| case.with_attr("element", "e9m9"),
                    |_, case| with_element(case, "codes", 0, 16u8),
                    |_, case| with_element(case, "codes", 6 * BLOCK - 1, 0x80u8),
                ],
                |case| Self.oracle(case).is_ok(),
                numbers,
            ),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        mx_faults::of_dequantize()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(mx_faults::of_reading(), mx_faults::read, [first, second])
    }

    fn workloads(&self) -> Vec<Workload> {
        elements(&Scope::usual(self)).workloads("element", numbers)
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        on_encoded_weights(self, &Quantize, scope, weights, draw)
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(BLOCK, &[("codes", BLOCK), ("scales", 1)])
    }

    fn code_format(&self, case: &Case, tensor: &str) -> Option<Format> {
        element(case).ok().filter(|_| tensor == "codes").map(Element::format)
    }

    /// Scale 255 is NaN, and scale 0 is subnormal as an f32. Each becomes its neighbour.
    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(scales) = case.inputs.get("scales") else { return case };
        let (least, most) = (u8::from(without.subnormal), 255 - u8::from(without.nan));
        let kept = edited(scales, |scales, _| {
            scales.iter_mut().for_each(|scale| *scale = (*scale).clamp(least, most))
        });
        case.with_input("scales", kept)
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let (Ok(element), Ok((scales, codes, _))) = (element(case), stored(case)) else {
            return false;
        };
        let value = element.format().widen(codes[difference.index].into());
        let product = value * mx::scale_value(scales[difference.index / BLOCK]);
        both_nan(difference) || (value.is_finite() && product.is_infinite())
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("block", case, &[("scales", 1), ("codes", BLOCK)])
    }
}
