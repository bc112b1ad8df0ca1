//! `state.pack_nibbles`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::state;

use super::codec::nibble_order;
use crate::op::variant::block_edge;
use crate::op::{
    Answer, Axis, Class, Draw, Effort, Law, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Workload, refused, sizes,
};
use crate::ops::invalid::Spoilers;

pub(super) struct PackNibbles;

fn case(codes: Tensor) -> Case {
    Case::new(PackNibbles.name()).with_input("codes", codes)
}

fn any_codes(draw: &mut Draw, shape: &[usize]) -> Case {
    case(draw.tensor(shape, |draw| draw.bits() as i8))
}

fn int4_codes(draw: &mut Draw, shape: &[usize]) -> Case {
    case(draw.tensor(shape, |draw| draw.int(-8..=7) as i8))
}

fn packing(pack: impl Fn(&[i8]) -> u8) -> impl Fn(&Case) -> Answer {
    move |case| {
        let (codes, shape) = case.blocked::<i8>("codes", 2, 1)?;
        Ok(Tensors::one("packed", Tensor::new(&shape, codes.chunks(2).map(&pack).collect())))
    }
}

static ROUND_TRIP: Law = Law {
    name: "law-round-trip",
    holds: |case, outputs| {
        let unpacked = outputs["packed"]
            .bytes()
            .iter()
            .flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
        let codes = case.inputs["codes"].bytes().iter().map(|&code| code as i8);
        let lost =
            codes.zip(unpacked).position(|(code, back)| (-8..8).contains(&code) && code != back);
        lost.map_or(Ok(()), |index| {
            Err(format!("codes[{index}] does not come back from its nibble"))
        })
    },
};

impl Op for PackNibbles {
    fn name(&self) -> &'static str {
        "state.pack_nibbles"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("codes", Dtype::I8)], &[("packed", Dtype::U8)])
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (codes, shape) = case.blocked("codes", 2, 1)?;
        Ok(Tensors::one(
            "packed",
            Tensor::new(&shape, state::pack_nibbles(&codes).map_err(refused)?),
        ))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let mut shapes = sizes::shapes();
        shapes.retain_mut(|shape| shape.last_mut().map(|pairs| *pairs *= 2).is_some());
        vec![
            Class::random("ordinary", 8, |draw| int4_codes(draw, &[5, 24])),
            Class::random("every-pair", 1, |_| {
                case(Tensor::vector(
                    (0..=u16::MAX).flat_map(u16::to_le_bytes).map(|byte| byte as i8).collect(),
                ))
            })
            .with_effort(Effort::Fixed),
            Class::each("sizes", shapes, |draw, shape| any_codes(draw, shape)),
            Class::law(&ROUND_TRIP, [2, 30, 514], |draw, &width| int4_codes(draw, &[3, width])),
            Spoilers::default()
                .shorter("codes")
                .dtype("codes", Dtype::U8)
                .with(|_, _| case(Tensor::scalar(1i8)))
                .class(|draw| any_codes(draw, &[4, 6])),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        vec![
            nibble_order()
                .variant(|case, _| packing(|pair| (pair[1] & 15 | pair[0] << 4) as u8)(case)),
            Variant::fault(
                "low-nibble-unmasked",
                "lets the high bits of the even code spill into the odd one",
                "Mask the even code with 15 before combining.",
                packing(|pair| (pair[0] | pair[1] << 4) as u8),
            ),
            Variant::fault(
                "offset-binary",
                "stores code + 8; this format stores the low four bits",
                "Store the two's complement bits with no offset.",
                packing(|pair| (pair[0] & 15 | pair[1] << 4) as u8 ^ 0x88),
            ),
            block_edge("packed", 256),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(int4_codes)
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(
            case(Tensor::vector(bytemuck::pod_collect_to_vec::<u8, i8>(weights.stored.bytes())))
                .into(),
        )
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(2, &[("codes", 2)])
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("pair", case, &[("codes", 2)])
    }
}
