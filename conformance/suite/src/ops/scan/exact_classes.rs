//! Scans on which every legal backend gives the same bits.

use bitexact_api::f16;
use bitexact_oracle::state::{Layout, Packed, Tier, WIDTH};

use super::draft::{Draft, Extents, of_tokens, width_extents};
use crate::op::values::{power_of_two, to_f16};
use crate::op::{Class, Draw, sizes};
use crate::ops::state::codec;
use crate::ops::state::packed;

/// Δ in the classes that aim at a particular update.
const DELTA: f32 = 32.0;

/// A draft in the exact class that reads one random coordinate for each token and group.
fn blank(draw: &mut Draw, layout: Layout, extents: Extents) -> Draft {
    let mut draft = Draft::zeros(draw, layout, extents);
    draft.dt_bias.fill(DELTA);
    for c in draft.c.chunks_mut(WIDTH) {
        let weight = power_of_two(draw.int(-2..=1));
        c[draw.below(WIDTH)] = draw.signed(weight);
    }
    draft
}

/// Random values, with a bias and a D for each head, and a Δ for each token.
pub(super) fn ordinary(draw: &mut Draw, layout: Layout, extents: Extents) -> Draft {
    let mut draft = blank(draw, layout, extents);
    draft.x.fill_with(|| draw.normal());
    draft.b.fill_with(|| draw.normal() / DELTA);
    draft.d.fill_with(|| draw.normal());
    draft.dt_bias.fill_with(|| draw.int(-40..=40) as f32);
    for (dt, bias) in draft.dt.iter_mut().zip(draft.dt_bias.iter().cycle()) {
        *dt = draw.pick(&[32.0, 32.0, 64.0, 128.0]) - bias;
    }
    draft.state = packed::of_magnitude(draw, layout, draft.state_rows(), -1..=2);
    draft
}

/// A state that moves each update by a few units of `unit`, or leaves it where it is.
fn nudges(
    draw: &mut Draw,
    draft: &Draft,
    unit: impl Fn(&mut Draw, f32, Tier) -> f32,
    multiples: &[i8],
) -> Packed {
    let mut state = Packed::default();
    for &x in &draft.x {
        for tier in Tier::ALL {
            let codes = draw.vec(draft.layout.range(tier).len(), |draw| {
                draw.pick(multiples).min(tier.limit()) * draw.pick(&[1, -1])
            });
            let scale = if draw.one_in(3) { f16::ZERO } else { to_f16(unit(draw, x, tier)) };
            codec::push_tier(&mut state, tier, &codes, scale);
        }
    }
    state
}

fn ulp(value: f32) -> f32 {
    value.abs().next_up() - value.abs()
}

/// The largest B of a tier is its limit, so each row's scale is |x| and the rest are code ties.
fn code_ties(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = blank(draw, layout, [2, 1, 6, 9, 3]);
    draft.x.fill_with(|| {
        let magnitude =
            if draw.one_in(3) { power_of_two(draw.int(1..=4)) } else { draw.magnitude(1..=4) };
        to_f16(draw.signed(magnitude)).to_f32()
    });
    for b in draft.b.chunks_mut(WIDTH) {
        b.fill_with(|| draw.int(-9..=9) as f32 / DELTA);
        for tier in Tier::ALL {
            let b = &mut b[layout.range(tier)];
            b.fill_with(|| {
                let below = if draw.one_in(4) { 0 } else { draw.below(tier.limit() as usize) };
                draw.signed((below as f32 + 0.5) / DELTA)
            });
            b[draw.below(b.len())] = draw.signed(f32::from(tier.limit()) / DELTA);
        }
    }
    let unit = |draw: &mut Draw, x: f32, _| ulp(x) * power_of_two(draw.int(-2..=1));
    draft.state = nudges(draw, &draft, unit, &[0, 0, 1, 1, 2, 4, 16, 64]);
    draft
}

/// A scale tie is an odd 12-bit number, which no f16 holds. It is made as a product, with one
/// factor in B and the other in x.
fn scale_ties(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = blank(draw, layout, [2, 1, 4, 33, 2]);
    let factor = draw.pick(&[3, 5, 7, 9, 11, 13, 15]);
    draft.x.fill_with(|| {
        let other = draw.size(2049 / factor + 1..=4095 / factor - 1) | 1;
        let magnitude = other as f32 * power_of_two(draw.int(-12..=-6));
        draw.signed(magnitude)
    });
    let peak = |tier: Tier| f32::from(tier.limit()) * factor as f32;
    for b in draft.b.chunks_mut(WIDTH) {
        for tier in Tier::ALL {
            let b = &mut b[layout.range(tier)];
            b.fill_with(|| draw.uniform(-0.9, 0.9) * peak(tier) / DELTA);
            b[draw.below(b.len())] = draw.signed(peak(tier) / DELTA);
        }
    }
    draft.state = nudges(draw, &draft, |_, x, tier| ulp(peak(tier) * x), &[0, 1, 1, 2]);
    draft
}

/// Rows whose scale is subnormal or zero, beside rows and readouts of ordinary size.
fn tiny(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = blank(draw, layout, [2, 3, 4, 9, 2]);
    let sizes =
        draw.vec(4 * 9, |draw| if draw.one_in(8) { 0.0 } else { power_of_two(draw.int(-22..=-6)) });
    draft.x.iter_mut().zip(sizes.iter().cycle()).for_each(|(x, size)| *x = draw.normal() * size);
    draft.b.fill_with(|| if draw.one_in(8) { 0.0 } else { draw.normal() / 256.0 });
    draft.d.fill_with(|| draw.normal());
    draft.state = packed::any_codes(draw, layout, draft.state_rows(), |draw, _| {
        f16::from_bits(draw.pick(&[0, 0, 0, 0x8000, 1, 2, 37]))
    });
    draft
}

#[derive(Clone, Copy)]
enum Input {
    X,
    B,
    C,
    D,
}

/// One input is subnormal in f16, and the others are large enough for the readout to show it.
fn subnormal_input(draw: &mut Draw, layout: Layout, input: Input) -> Draft {
    let mut draft = blank(draw, layout, [2, 1, 4, 5, 2]);
    let subnormal = power_of_two(-17);
    let [x, b, c, d] = match input {
        Input::X => [subnormal, 32.0, 1.0, 1024.0],
        Input::B => [1024.0, subnormal, 1.0, 0.0],
        Input::C => [256.0, 1.0, subnormal, 0.0],
        Input::D => [1024.0, 0.0, 1.0, subnormal],
    };
    draft.x.fill_with(|| draw.normal() * x);
    draft.b.fill_with(|| draw.normal() * b);
    draft.c.iter_mut().for_each(|value| *value *= c);
    draft.d.fill_with(|| draw.normal() * d);
    draft
}

/// Scales close to the largest f16, far beyond what an f16 update could hold.
fn large(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = blank(draw, layout, [2, 1, 4, 5, 2]);
    draft.x.fill_with(|| draw.uniform(-32.0, 32.0));
    draft.c.iter_mut().for_each(|c| *c /= 1024.0);
    for (index, b) in draft.b.iter_mut().enumerate() {
        let limit = if layout.range(Tier::Int4).contains(&(index % WIDTH)) { 7.0 } else { 127.0 };
        *b = draw.uniform(-63.0, 63.0) * limit;
    }
    draft
}

/// Each head has its own z, from 2^7 to far beyond where exp(z) overflows.
fn far_beyond_the_threshold(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = ordinary(draw, layout, [1, 2, 18, 2, 2]);
    draft.dt.fill(0.0);
    draft.dt_bias = (7..25).map(power_of_two).collect();
    draft.b.iter_mut().for_each(|b| *b /= 32.0);
    let sizes = draft.dt_bias.iter().flat_map(|z| [1024.0 / z; 2]);
    draft.x.iter_mut().zip(sizes.cycle()).for_each(|(x, size)| *x *= size);
    draft
}

/// Sixteen coordinates from `first` on, each the largest of its row and the one that is read.
fn peaks(draw: &mut Draw, layout: Layout, first: usize) -> Draft {
    let mut draft = ordinary(draw, layout, [4, 1, 4, 2, 4]);
    draft.c.fill(0.0);
    for (step, coordinate) in (first..first + 16).enumerate() {
        draft.b[step * WIDTH + coordinate] = draw.signed(4.0);
        draft.c[step * WIDTH + coordinate] = 1.0;
    }
    draft
}

pub(super) fn all(layouts: [Layout; 4]) -> Vec<Class> {
    let of = |name, repeats, make: fn(&mut Draw, Layout) -> Draft| {
        Class::each(name, layouts.repeat(repeats), move |draw, &layout| make(draw, layout))
    };
    let mut extents = width_extents(2);
    extents.extend(sizes::from_one_to(128).into_iter().map(of_tokens));
    // Faults that need two large axes at once, such as a later head of a later batch.
    extents.extend([[3, 1, 36, 17, 3], [1, 1, 128, 64, 8], [1, 9, 1, 5, 1]]);
    vec![
        of("exact-ordinary", 2, |draw, layout| ordinary(draw, layout, [2, 4, 6, 5, 3])),
        of("exact-code-ties", 3, code_ties),
        of("exact-scale-ties", 3, scale_ties),
        of("exact-tiny", 3, tiny),
        Class::each(
            "exact-subnormal-inputs",
            sizes::cross(&layouts, &[Input::X, Input::B, Input::C, Input::D]),
            |draw, &(layout, input)| subnormal_input(draw, layout, input),
        ),
        of("exact-large", 1, large),
        of("exact-far", 1, far_beyond_the_threshold),
        Class::each(
            "exact-peaks",
            sizes::cross(&layouts, &Vec::from_iter((0..WIDTH).step_by(16))),
            |draw, &(layout, first)| peaks(draw, layout, first),
        ),
        Class::each("exact-sizes", sizes::cross(&layouts, &extents), |draw, &(layout, extents)| {
            ordinary(draw, layout, extents)
        }),
    ]
}
