//! Other ways to compute a matmul that must pass.

use bitexact_oracle::matmul::{Operand, Product, Term};
use bitexact_oracle::quant::Precision;

use super::Matmul;
use super::model::{Model, Pair, fused, groups, in_f32, map_values, requantize, tiles};
use crate::op::Variant;

/// Each is slow, so above this many products it is the oracle.
const MOST_PRODUCTS: usize = 1 << 19;

fn pairwise(pairs: &[Pair]) -> f32 {
    match pairs.split_at(pairs.len() / 2) {
        ([], one) => in_f32(one),
        (first, second) => pairwise(first) + pairwise(second),
    }
}

/// Rounds the scaled code, and then the difference, to the narrowest type that is allowed.
fn round_operands(product: &mut Product) {
    let narrow = product.freedom.operands.first().copied().unwrap_or(Precision::F32);
    let round = |value: f64| f64::from(narrow.round(value as f32));
    let rounded = |term: Term| {
        let scaled = round((term.code - term.scaling.zero) * term.scaling.scale);
        round(scaled - term.scaling.minimum) as f32
    };
    map_values(&mut product.x, rounded);
    map_values(&mut product.w, rounded);
}

/// Adds the codes of each group, and only then takes away the zero point and the minimum.
fn late_zero(product: &Product, pairs: &[Pair]) -> f32 {
    let of_group = |group: &[Pair]| {
        let scaling = group[0].w.scaling;
        let of_x: f32 = group.iter().map(|pair| pair.x.value() as f32).sum();
        let of_codes: f32 =
            group.iter().map(|pair| pair.x.value() as f32 * pair.w.code as f32).sum();
        (of_codes - scaling.zero as f32 * of_x) * scaling.scale as f32
            - scaling.minimum as f32 * of_x
    };
    groups(product, pairs).map(of_group).sum()
}

fn tensor_core(pairs: &[Pair], width: usize, bits: i32) -> f32 {
    tiles(pairs, width).fold(0.0, |sum, tile| fused(sum, tile.iter().map(Pair::product), bits))
        as f32
}

/// Hopper's FP8 units add 32 codes at a time in 14 bits. Each group's sum is then scaled in f32.
fn hopper_fp8(product: &Product, pairs: &[Pair]) -> f32 {
    if !product.has_float_codes() {
        return in_f32(pairs);
    }
    let of_group = |group: &[Pair]| {
        let step = |sum, tile: &[Pair]| fused(sum, tile.iter().map(Pair::of_codes), 13);
        tiles(group, 32).fold(0.0, step) as f32 * group[0].scale() as f32
    };
    groups(product, pairs).map(of_group).sum()
}

fn to_q8(x: &mut Operand, declared: &[usize], index: usize) {
    declared.get(index).into_iter().for_each(|&block| requantize(x, block));
}

pub(super) fn all(op: Matmul) -> Vec<Variant> {
    let late_bias = |output: Precision, sum, bias| output.round(output.round(sum) + bias);
    let mut models = vec![
        ("in-order", "adds in order, in f32", Model::summing(|_, pairs| in_f32(pairs))),
        ("pairwise", "adds the two halves of each sum", Model::summing(|_, pairs| pairwise(pairs))),
        (
            "split-k",
            "adds tiles of 96 terms, and then the tiles from the last",
            Model::summing(|_, pairs| {
                Vec::from_iter(tiles(pairs, 96).map(in_f32)).iter().rev().sum()
            }),
        ),
        (
            "fma",
            "fuses each product with its addition",
            Model::summing(|_, pairs| {
                let add = |sum, pair: &Pair| {
                    libm::fmaf(pair.x.value() as f32, pair.w.value() as f32, sum)
                };
                pairs.iter().fold(0.0, add)
            }),
        ),
        ("16-bit-operands", "rounds its operands to 16 bits", Model::before(round_operands)),
        ("late-zero-point", "subtracts zero points after summing", Model::summing(late_zero)),
        (
            "q8-activations",
            "quantises x to int8 in the first of the declared blocks",
            Model::before(|product| to_q8(&mut product.x, &product.freedom.requantized, 0)),
        ),
        (
            "volta",
            "adds 4 products at a time and truncates, as Volta's tensor cores do",
            Model {
                before: round_operands,
                ..Model::summing(|_, pairs| tensor_core(pairs, 4, 23))
            },
        ),
        (
            "hopper",
            "adds 16 products at a time and truncates, as Hopper's tensor cores do",
            Model {
                before: round_operands,
                ..Model::summing(|_, pairs| tensor_core(pairs, 16, 25))
            },
        ),
    ];
    models.extend(match op {
        Matmul::Described => vec![
            (
                "late-bias",
                "rounds before the bias too",
                Model { finish: late_bias, ..Model::RIGHT },
            ),
            (
                "hopper-fp8",
                "adds float codes in 14 bits, as Hopper does",
                Model::summing(hopper_fp8),
            ),
        ],
        Matmul::Gguf => vec![(
            "q8-k-activations",
            "quantises x to int8 in blocks of 256",
            Model::before(|product| to_q8(&mut product.x, &product.freedom.requantized, 1)),
        )],
    });
    let variant = |(id, summary, model): (&str, &str, Model)| {
        Variant::legal(id, summary, move |case| model.run(case, &[]))
            .only_when(|shape| shape.iter().product::<usize>() <= MOST_PRODUCTS)
    };
    models.into_iter().map(variant).collect()
}
