//! GGUF's Q4_K, Q5_K, Q6_K and IQ4_XS. Each function takes one block in each row.

use tch::{Kind, Tensor};

const IQ4_LEVELS: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];

/// Splits `bytes` bytes from `start` on into fields of `width` bits. Each `run` bytes give their
/// lowest fields first, then the next ones, and so on.
fn fields(blocks: &Tensor, (start, bytes): (i64, i64), run: i64, width: i64) -> Tensor {
    let runs = blocks.narrow(1, start, bytes).unflatten(1, [bytes / run, 1, run]);
    let shifts = Tensor::arange_start_step(0, 8, width, (Kind::Uint8, blocks.device()));
    runs.bitwise_right_shift(&shifts.unsqueeze(1)).bitwise_and_((1 << width) - 1).flatten(1, -1)
}

fn above_nibble(low: Tensor, high: Tensor) -> Tensor {
    high.bitwise_left_shift_tensor_scalar(4).bitwise_or_tensor_(&low)
}

/// The f16 at `start`, as a column of f32. It is copied, since a view would need aligned storage.
pub(super) fn half_at(blocks: &Tensor, start: i64) -> Tensor {
    let column = Tensor::empty([blocks.size()[0], 1], (Kind::Half, blocks.device()));
    column.view_dtype(Kind::Uint8).copy_(&blocks.narrow(1, start, 2));
    column.to_kind(Kind::Float)
}

/// Each sub-block of `codes` times its step, as [blocks, sub-blocks, values].
fn sub_scaled(codes: &Tensor, steps: &Tensor) -> Tensor {
    let sub_blocks = steps.size()[1];
    let codes = codes.to_kind(Kind::Float).unflatten(1, [sub_blocks, 256 / sub_blocks]);
    codes.contiguous().g_mul_(&steps.unsqueeze(2))
}

/// Q4_K and Q5_K start alike: two f16, then 8 sub-scales and 8 sub-minimums of 6 bits.
fn less_minimums(blocks: &Tensor, codes: &Tensor) -> Tensor {
    let first_fours = blocks.narrow(1, 4, 8);
    let nibbles = fields(blocks, (12, 4), 4, 4);
    let last_fours = above_nibble(nibbles, first_fours.bitwise_right_shift_tensor_scalar(6));
    let first_fours = first_fours.bitwise_and(63);
    let eight =
        |start| Tensor::cat(&[first_fours.narrow(1, start, 4), last_fours.narrow(1, start, 4)], 1);
    let steps = half_at(blocks, 0) * eight(0);
    let minimums = half_at(blocks, 2) * eight(4);
    sub_scaled(codes, &steps).g_sub_(&minimums.unsqueeze(2))
}

pub(super) fn q4_k(blocks: &Tensor) -> Tensor {
    less_minimums(blocks, &fields(blocks, (16, 128), 32, 4))
}

pub(super) fn q5_k(blocks: &Tensor) -> Tensor {
    let codes = above_nibble(fields(blocks, (48, 128), 32, 4), fields(blocks, (16, 32), 32, 1));
    less_minimums(blocks, &codes)
}

pub(super) fn q6_k(blocks: &Tensor) -> Tensor {
    let biased = above_nibble(fields(blocks, (0, 128), 64, 4), fields(blocks, (128, 64), 32, 2));
    let steps = half_at(blocks, 208) * blocks.narrow(1, 192, 16).view_dtype(Kind::Int8);
    sub_scaled(&biased.view_dtype(Kind::Int8).g_sub_scalar_(32), &steps)
}

pub(super) fn iq4_xs(blocks: &Tensor) -> Tensor {
    let biased = above_nibble(fields(blocks, (4, 4), 1, 4), fields(blocks, (2, 2), 1, 2));
    let steps = half_at(blocks, 0) * biased.view_dtype(Kind::Int8).g_sub_scalar_(32);
    let levels = Tensor::from_slice(&IQ4_LEVELS).to_device(blocks.device());
    sub_scaled(&levels.take(&fields(blocks, (8, 128), 16, 4).to_kind(Kind::Int64)), &steps)
}
