//! The ways that matmuls go wrong in indexing, in decoding and in precision.

use bitexact_api::{Dtype, Offer};
use bitexact_oracle::matmul::{Operand, Product, Scaling};
use bitexact_oracle::quant::Precision;

use super::Matmul;
use super::model::{
    Model, Pair, fused, groups, in_f32, map_values, repeat_terms, requantize, tiles,
};
use crate::op::{Op, Variant};
use crate::ops::staged::layout_faults;

/// Settings among which each fault shows.
pub(super) fn offers(op: Matmul) -> Vec<Offer> {
    let offer = Offer::new(op.name());
    if op == Matmul::Gguf {
        let tight = offer.clone().with_attr("type", ["q4_1"]).with_attr("precision", ["tight"]);
        return vec![offer.with_attr("type", ["q4_k", "q8_0", "q6_k"]), tight];
    }
    let plain = |format, dtype: Dtype| {
        let offer = offer.clone().with_attr("format", [format]).with_attr("dtype", [dtype.name()]);
        offer.with_dtypes([dtype])
    };
    let quantised = |format, x_format| plain(format, Dtype::BF16).with_attr("x_format", [x_format]);
    vec![
        plain("ct4_1x32", Dtype::BF16).with_attr("bias", [true]),
        plain("awq4_1x32", Dtype::F16),
        quantised("int8_row", "int8_row").with_attr("bias", [true]),
        quantised("int8_row", "int8_row_azp"),
        quantised("fp8_128x128", "fp8_1x128"),
        quantised("nvfp4_swizzled", "nvfp4_swizzled"),
    ]
}

fn fault(id: &str, summary: &str, fix: &'static str, model: Model) -> Variant {
    Variant::fault(id, summary, fix, move |case| model.run(case, &[]))
}

/// Gives each group of each row the scaling that `take` makes of its own and another's.
fn borrow(
    operand: &mut Operand,
    source: fn([usize; 2]) -> [usize; 2],
    take: fn(&mut Scaling, Scaling),
) {
    let old = operand.scalings.clone();
    for (index, own) in operand.scalings.iter_mut().enumerate() {
        let [row, group] = source([index / operand.groups, index % operand.groups]);
        take(own, old[row * operand.groups + group]);
    }
}

fn its_scale(own: &mut Scaling, other: Scaling) {
    own.scale = other.scale;
}

fn previous_group([row, group]: [usize; 2]) -> [usize; 2] {
    [row, group.saturating_sub(1)]
}

fn each_scaling(operand: &mut Operand, change: fn(&mut Scaling)) {
    operand.scalings.iter_mut().for_each(change);
}

fn keep_terms(product: &mut Product, count: usize) {
    repeat_terms(product, |k| if k < count { 1.0 } else { 0.0 });
}

fn of_terms() -> Vec<Variant> {
    let mask = "Round the number of tiles up, and mask the last one.";
    vec![
        fault(
            "k-tail-left-out",
            "leaves out the terms after the last whole tile of 64",
            mask,
            Model::before(|product| keep_terms(product, product.x.columns() / 64 * 64)),
        )
        .only_when(|shape| shape[2] > 64 && !shape[2].is_multiple_of(64)),
        fault(
            "split-k-remainder-left-out",
            "leaves out the tiles that are over when K is split in four, from K = 1024 on",
            "Give the last split the tiles that are left.",
            Model::before(|product| keep_terms(product, product.x.columns() / 256 * 256)),
        )
        .only_when(|shape| shape[2] >= 1024 && !shape[2].is_multiple_of(256)),
        fault(
            "split-k-overlap",
            "adds the tile of 32 terms from k = 512 on twice",
            "A split ends before the first tile of the next.",
            Model::before(|product| {
                repeat_terms(product, |k| if k / 32 == 16 { 2.0 } else { 1.0 })
            }),
        )
        .only_when(|shape| shape[2] > 512),
        fault(
            "last-stage-left-out",
            "leaves out the last 64 terms, from K = 4096 on",
            "Drain the pipeline after the main loop.",
            Model::before(|product| keep_terms(product, product.x.columns() - 64)),
        )
        .only_when(|shape| shape[2] >= 4096),
        fault(
            "one-row-path-stops-early",
            "leaves out the last 8 terms when x has one row",
            "Check the loop bound of the kernel for M = 1.",
            Model::before(|product| keep_terms(product, product.x.columns() - 8)),
        )
        .only_when(|shape| shape[0] == 1 && shape[2] > 8),
        fault(
            "n-tail-unwritten",
            "does not write the columns after the last whole tile of 16",
            mask,
            Model { writes: |[_, n], [_, columns]| n < columns / 16 * 16, ..Model::RIGHT },
        )
        .only_when(|shape| shape[1] > 16 && !shape[1].is_multiple_of(16)),
        fault(
            "m-tail-unwritten",
            "does not write the rows after the last whole tile of 16",
            mask,
            Model { writes: |[m, _], [rows, _]| m < rows / 16 * 16, ..Model::RIGHT },
        )
        .only_when(|shape| shape[0] > 16 && !shape[0].is_multiple_of(16)),
        fault(
            "columns-past-65535-unwritten",
            "does not write the columns from 65,535 on",
            "Put the columns on the grid's x axis: y and z hold 65,535 blocks.",
            Model { writes: |[_, n], _| n < 65_535, ..Model::RIGHT },
        )
        .only_when(|shape| shape[1] > 65_535),
    ]
}

fn of_indices() -> Vec<Variant> {
    let by_group = "Term k uses the scale and zero point of its own group.";
    vec![
        fault(
            "previous-groups-scale",
            "uses the scale of the previous group of weights",
            by_group,
            Model::before(|product| borrow(&mut product.w, previous_group, its_scale)),
        ),
        fault(
            "first-groups-scale",
            "uses the scale of a row's first group for all of its weights",
            by_group,
            Model::before(|product| borrow(&mut product.w, |[n, _]| [n, 0], its_scale)),
        ),
        fault(
            "previous-groups-offset",
            "uses the zero point or minimum of the previous group of weights",
            by_group,
            Model::before(|product| {
                borrow(&mut product.w, previous_group, |own, other| {
                    *own = Scaling { scale: own.scale, ..other }
                })
            }),
        ),
        fault(
            "scales-of-first-tile",
            "reads the scales of columns from 64 on from the first tile of 64 columns",
            "Add the tile's first column to the index of the scales.",
            Model::before(|product| {
                borrow(&mut product.w, |[n, group]| [n % 64, group], its_scale)
            }),
        )
        .only_when(|shape| shape[1] > 64),
        fault(
            "x-of-first-tile",
            "reads the rows of x from 64 on from the first tile of 64 rows",
            "Add the tile's first row to the index of x.",
            Model::before(|product| {
                map_values(&mut product.x, |term| term.value() as f32);
                let tile = 64 * product.x.columns();
                (tile..product.x.codes.len())
                    .for_each(|at| product.x.codes[at] = product.x.codes[at % tile]);
            }),
        )
        .only_when(|shape| shape[0] > 64),
    ]
}

fn of_decoding() -> Vec<Variant> {
    vec![
        fault(
            "offset-left-out",
            "leaves out the zero points or minimums of the weights",
            "A weight is (q - z) * s - min. If you subtract late, subtract it times the sum of x.",
            Model::before(|product| {
                each_scaling(&mut product.w, |own| {
                    *own = Scaling { scale: own.scale, ..Scaling::NONE }
                })
            }),
        ),
        fault(
            "least-code-clamped",
            "reads the weight code -128 as -127",
            "Negating -128 overflows a byte. Widen it first, or move the sign to x.",
            Model::before(|product| {
                product
                    .w
                    .codes
                    .iter_mut()
                    .filter(|code| **code == -128.0)
                    .for_each(|code| *code += 1.0)
            }),
        ),
        fault(
            "scale-has-3-bits",
            "keeps only the first 3 bits of each scale of the weights",
            "Keep a scale in its own type, or in a wider one.",
            Model::before(|product| {
                each_scaling(&mut product.w, |own| {
                    own.scale = f64::from_bits(own.scale.to_bits() >> 50 << 50)
                })
            }),
        ),
    ]
}

fn kept_in(narrow: Precision, pairs: &[Pair]) -> f32 {
    tiles(pairs, 16).fold(0.0, |sum, tile| narrow.round(sum + in_f32(tile)))
}

/// The sum of integer codes, where each `count` neighbours are added in 16 bits first.
fn saturating(product: &Product, pairs: &[Pair], count: usize) -> f32 {
    if product.w.least_normal.is_some() || !product.x.is_scaled {
        return in_f32(pairs);
    }
    let excess = |tile: &[Pair]| {
        // AVX2 multiplies unsigned bytes by signed ones, so a signed x is moved up by 128 first.
        let is_signed = !product.x.origins.contains(&128.0);
        let shift = if count == 2 && is_signed { 128.0 } else { 0.0 };
        let sum: f64 = tile.iter().map(|pair| (pair.x.code + shift) * pair.w.code).sum();
        (sum - sum.clamp(-32_768.0, 32_767.0)) * tile[0].scale()
    };
    in_f32(pairs) - tiles(pairs, count).map(excess).sum::<f64>() as f32
}

fn of_precision() -> Vec<Variant> {
    let widen = "Keep sums in f32, or declare their bits in `precision`.";
    vec![
        fault(
            "sums-in-f16",
            "keeps its sums in f16",
            widen,
            Model::summing(|_, pairs| kept_in(Precision::F16, pairs)),
        ),
        fault(
            "sums-in-bf16",
            "keeps its sums in bf16",
            widen,
            Model::summing(|_, pairs| kept_in(Precision::BF16, pairs)),
        ),
        fault(
            "split-k-in-bf16",
            "rounds the sum of each 512 terms to bf16 before it adds them",
            "Keep the workspace of a split sum in f32.",
            Model::summing(|_, pairs| {
                tiles(pairs, 512).map(|tile| Precision::BF16.round(in_f32(tile))).sum()
            }),
        )
        .only_when(|shape| shape[2] > 512),
        fault(
            "output-through-f16",
            "passes its outputs through f16",
            "Convert the f32 sum straight to the output's type.",
            Model {
                finish: |output, sum, bias| output.round(Precision::F16.round(sum + bias)),
                ..Model::RIGHT
            },
        ),
        fault(
            "x-scale-shared",
            "quantises all rows of x to int8 under one scale",
            "Give each row or block its own scale, and declare it in `precision`.",
            Model::before(|product| {
                let columns = product.x.columns();
                map_values(&mut product.x, |term| term.value() as f32);
                let mut whole = Operand::plain(product.x.codes.clone(), product.x.codes.len());
                requantize(&mut whole, usize::MAX);
                product.x = Operand::plain(whole.codes, columns);
            }),
        ),
    ]
}

/// The faults that need a bias, a 16-bit output or a quantised x.
fn of_described() -> Vec<Variant> {
    let x_scale = "Term k of row m uses the scale of its own block of x.";
    vec![
        fault(
            "bias-left-out",
            "leaves out the bias",
            "Add it to the f32 sum.",
            Model::before(|product| product.bias = None),
        ),
        fault(
            "bias-added-twice",
            "adds the bias once for each of two splits of K, from K = 1024 on",
            "Only one split adds the bias.",
            Model { finish: |output, sum, bias| output.round(sum + 2.0 * bias), ..Model::RIGHT },
        )
        .only_when(|shape| shape[2] >= 1024),
        fault(
            "x-scale-of-first-row",
            "uses the scales of the first row of x for every row",
            x_scale,
            Model::before(|product| borrow(&mut product.x, |[_, group]| [0, group], its_scale)),
        ),
        fault(
            "x-scale-of-previous-group",
            "uses the scale of the previous group of x",
            x_scale,
            Model::before(|product| borrow(&mut product.x, previous_group, its_scale)),
        ),
        fault(
            "x-zero-point-left-out",
            "leaves out the zero points of x",
            "Subtract the zero point times the sum of the row of weights.",
            Model::before(|product| each_scaling(&mut product.x, |own| own.zero = 0.0)),
        ),
        fault(
            "subnormal-codes-flushed",
            "reads subnormal float codes of the weights as zero",
            "With an exponent field of 0, a code has no leading bit and the least exponent.",
            Model::before(|product| {
                let least = product.w.least_normal.unwrap_or(0.0) as f32;
                product
                    .w
                    .codes
                    .iter_mut()
                    .filter(|code| code.abs() < least)
                    .for_each(|code| *code = 0.0);
            }),
        ),
        fault(
            "outer-ignored",
            "leaves out the tensor's scale of the weights",
            "Multiply the sum by the outer scales of both sides.",
            Model::before(|product| {
                let outer = product.w.outer.unwrap_or(1.0);
                product.w.scalings.iter_mut().for_each(|own| own.scale /= outer);
            }),
        ),
        fault(
            "output-truncated",
            "truncates its outputs; they are rounded to nearest",
            "Round the f32 sum once, with ties to even.",
            Model {
                finish: |output, sum, bias| {
                    let nearest = output.bits(sum + bias);
                    output.value(
                        nearest - u32::from(output.value(nearest).abs() > (sum + bias).abs()),
                    )
                },
                ..Model::RIGHT
            },
        ),
        fault(
            "pairs-saturate",
            "adds pairs of 8-bit products in 16 bits, where they saturate",
            "vpmaddubsw saturates. Widen to 16 bits first, use VNNI, or keep weights to 7 bits.",
            Model::summing(|product, pairs| saturating(product, pairs, 2)),
        ),
        fault(
            "sums-saturate",
            "adds each 32 products of 8-bit codes in 16 bits, where the sums saturate",
            "Add products of bytes in 32 bits.",
            Model::summing(|product, pairs| saturating(product, pairs, 32)),
        ),
        fault(
            "fp8-sums-not-promoted",
            "keeps a whole sum of float codes in the tensor core's 14 bits",
            "Add each group's sum to an f32 accumulator.",
            Model::summing(|product, pairs| {
                if !product.has_float_codes() {
                    return in_f32(pairs);
                }
                let tiles = groups(product, pairs).flat_map(|group| tiles(group, 32));
                tiles.fold(0.0, |sum, tile| fused(sum, tile.iter().map(Pair::product), 13)) as f32
            }),
        ),
    ]
}

fn of_gguf() -> Vec<Variant> {
    vec![
        fault(
            "minimum-sign-flipped",
            "takes the minimum with the wrong sign",
            "Q4_1 and Q5_1 add their minimum, and the K-quants subtract theirs.",
            Model::before(|product| each_scaling(&mut product.w, |own| own.minimum = -own.minimum)),
        ),
        fault(
            "scale-sign-dropped",
            "takes each scale as positive",
            "A block's scale may be negative, and so may Q6_K's sub-scales.",
            Model::before(|product| {
                each_scaling(&mut product.w, |own| own.scale = own.scale.abs())
            }),
        ),
        fault(
            "neighbours-swapped",
            "pairs each x with the weight beside its own",
            "Check the order in which codes are unpacked.",
            Model::before(|product| {
                product.w.codes.chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
            }),
        ),
    ]
}

pub(super) fn all(op: Matmul) -> Vec<Variant> {
    let own = match op {
        Matmul::Gguf => of_gguf(),
        Matmul::Described => {
            let of_layouts = layout_faults().into_iter();
            let of_layouts = of_layouts
                .map(|fault| fault.variant(|case, changes| Model::RIGHT.run(case, changes)));
            of_described().into_iter().chain(of_layouts).collect()
        }
    };
    [of_terms(), of_indices(), of_decoding(), of_precision(), own].concat()
}
