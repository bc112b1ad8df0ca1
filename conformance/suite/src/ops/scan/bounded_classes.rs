//! Scans on which legal backends differ, for the bounded and replay contracts.

use bitexact_oracle::state::{Layout, Packed, Tier, WIDTH};

use super::draft::{Draft, Extents, RANDOM_GEOMETRIES, of_tokens, width_extents};
use super::own::ScanContract;
use crate::op::{Class, Draw, Trial, sizes};
use crate::ops::state::packed;

/// Where the intervals are tight, and Δ is still far from z.
const TIGHT: (f32, f32) = (-1.5, 4.0);

/// Random values with z in a range. A is scaled so that the state neither vanishes nor stays as it
/// is, and x so that the old state and the new input weigh about the same.
fn with_z(draw: &mut Draw, layout: Layout, extents: Extents, (low, high): (f32, f32)) -> Draft {
    let mut draft = Draft::zeros(draw, layout, extents);
    let delta = high.max(1.0);
    draft.x.fill_with(|| draw.normal() * 2.0 / delta);
    draft.b.fill_with(|| draw.normal() / 2.0);
    draft.c.fill_with(|| draw.normal() / 2.0);
    draft.d.fill_with(|| draw.normal());
    draft.a.fill_with(|| draw.uniform(-2.0, -0.05) / delta);
    draft.dt_bias.fill_with(|| draw.uniform(-1.0, 1.0));
    for (dt, bias) in draft.dt.iter_mut().zip(draft.dt_bias.iter().cycle()) {
        *dt = draw.uniform(low, high) - bias;
    }
    draft.state = packed::of_magnitude(draw, layout, draft.state_rows(), -1..=1);
    draft
}

/// The distributions of the codec's own random checks, which resemble a trained model.
fn like_a_model(draw: &mut Draw, layout: Layout, extents: Extents) -> Draft {
    let mut draft = Draft::zeros(draw, layout, extents);
    draft.x.fill_with(|| draw.normal() * 0.08);
    draft.dt.fill_with(|| draw.normal() * 0.2 - 2.0);
    draft.a.fill_with(|| draw.uniform(-1.1, -0.1));
    draft.b.fill_with(|| draw.normal() * 0.2);
    draft.c.fill_with(|| draw.normal() * 0.2);
    draft.d.fill_with(|| draw.normal() * 0.1);
    draft
}

/// Many heads, because each has one Δ for all of its rows.
const MANY_HEADS: Extents = [2, 2, 16, 3, 2];

/// The heads of real layers, where a kernel may take a path of its own.
const LAYERS: [Extents; 2] = [[1, 1, 24, 64, 1], [2, 1, 80, 16, 8]];

fn at_the_threshold(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = with_z(draw, layout, MANY_HEADS, (20.0, 20.0));
    draft.dt_bias.fill_with(|| draw.near(16.0));
    draft.dt.fill_with(|| draw.pick(&[4.0, 4.0, 3.5, 3.998, 4.004, 4.5]));
    draft
}

/// No input and a single C, so that the outputs show the decay alone, with nothing to hide an
/// error in it. Decays run from growth, through almost 1, down to underflow.
fn decay_alone(draw: &mut Draw, layout: Layout, z: (f32, f32)) -> Draft {
    let mut draft = with_z(draw, layout, [2, 1, 32, 8, 2], z);
    draft.x.fill(0.0);
    draft
        .c
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| index % WIDTH != 3)
        .for_each(|(_, c)| *c = 0.0);
    draft.a.fill_with(|| {
        let exponents = [
            -draw.magnitude(-12..=1),
            -draw.uniform(2.0, 12.0),
            -draw.uniform(2.0, 12.0),
            draw.uniform(0.0, 0.5),
            -200.0,
        ];
        draw.pick(&exponents) / z.1
    });
    draft.state = packed::of_magnitude(draw, layout, draft.state_rows(), 8..=12);
    draft
}

fn tiny(draw: &mut Draw, layout: Layout) -> Draft {
    let mut draft = with_z(draw, layout, [2, 3, 4, 9, 2], TIGHT);
    let size = draw.magnitude(-20..=-9);
    draft.x.iter_mut().for_each(|x| *x *= size);
    draft.state = packed::of_magnitude(draw, layout, draft.state_rows(), -24..=-14);
    draft
}

/// Coordinates in pairs with the same B and opposite C, from a zero state. The readout is then
/// pure rounding error, which changes with any change of order or of one bit in Δ.
fn cancelling(draw: &mut Draw, layout: Layout, extents: Extents) -> Draft {
    let mut draft = with_z(draw, layout, extents, (-6.0, 3.0));
    draft.d.fill(0.0);
    draft.state = Packed::zeros(draft.state_rows(), layout);
    for tier in [layout.range(Tier::Int8), layout.range(Tier::Int4), layout.dead()] {
        let mut coordinates: Vec<usize> = tier.collect();
        draw.shuffle(&mut coordinates);
        for (b, c) in draft.b.chunks_mut(WIDTH).zip(draft.c.chunks_mut(WIDTH)) {
            for pair in coordinates.chunks(2) {
                c[pair[0]] *= 4096.0;
                (b[pair[1]], c[pair[1]]) = (b[pair[0]], -c[pair[0]]);
            }
        }
    }
    draft
}

fn replay(layouts: [Layout; 4]) -> Class {
    let mut plans: Vec<(Extents, Option<Vec<usize>>)> =
        vec![(of_tokens(65), Some(vec![1, 16, 48]))];
    plans.extend(RANDOM_GEOMETRIES.map(|extents| (extents, Some(vec![1, 3, extents[1] - 4]))));
    plans.extend(
        [2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 129].map(|tokens| (of_tokens(tokens), None)),
    );
    plans.extend([([1, 2, 1, 1, 1], None), ([1, 7, 34, 2, 2], None), ([3, 3, 2, 65, 1], None)]);
    // More than one chunk of the usual 256 tokens.
    plans.push(([1, 290, 2, 2, 1], None));
    Class::each("replay", sizes::cross(&layouts, &plans), |draw, (layout, (extents, splits))| {
        let Some(splits) = splits else {
            let first = draw.size(1..=extents[1] - 1);
            let draft = if draw.one_in(3) {
                with_z(draw, *layout, *extents, (-12.0, 24.0))
            } else {
                cancelling(draw, *layout, *extents)
            };
            return draft.under(ScanContract::Replay(vec![first, extents[1] - first]));
        };
        like_a_model(draw, *layout, *extents).under(ScanContract::Replay(splits.clone()))
    })
}

pub(super) fn all(layouts: [Layout; 4]) -> Vec<Class> {
    let of = |name, repeats, make: fn(&mut Draw, Layout) -> Draft| {
        Class::each(name, layouts.repeat(repeats), move |draw, &layout| {
            make(draw, layout).under(ScanContract::Bounded)
        })
    };
    let z_ranges = [TIGHT, (4.0, 8.0), (8.0, 12.0), (12.0, 20.0), (20.0, 80.0)];
    vec![
        of("bounded-tight", 3, |draw, layout| with_z(draw, layout, [2, 4, 12, 5, 3], TIGHT)),
        Class::each(
            "bounded-geometries",
            sizes::cross(&layouts, &RANDOM_GEOMETRIES),
            |draw, &(layout, extents)| {
                like_a_model(draw, layout, extents).under(ScanContract::Bounded)
            },
        ),
        Class::each("bounded-decay", sizes::cross(&layouts, &z_ranges), |draw, &(layout, z)| {
            decay_alone(draw, layout, z).under(ScanContract::Bounded)
        }),
        of("bounded-below-threshold", 1, |draw, layout| {
            with_z(draw, layout, MANY_HEADS, (4.0, 20.0))
        }),
        of("bounded-threshold", 1, at_the_threshold),
        Class::each(
            "bounded-far",
            sizes::cross(&layouts, &[(20.0, 88.0), (88.0, 120.0), (120.0, 9000.0)]),
            |draw, &(layout, z)| with_z(draw, layout, MANY_HEADS, z).under(ScanContract::Bounded),
        ),
        Class::each(
            "bounded-negative",
            sizes::cross(&layouts, &[(-6.0, -2.0), (-18.0, -6.0), (-120.0, -18.0)]),
            |draw, &(layout, z)| with_z(draw, layout, MANY_HEADS, z).under(ScanContract::Bounded),
        ),
        of("bounded-tiny", 2, tiny),
        Class::each(
            "bounded-sizes",
            sizes::cross(&layouts, &[width_extents(1), LAYERS.into()].concat()),
            |draw, &(layout, extents)| tight(draw, layout, extents),
        ),
        replay(layouts),
        Class::each("law-reset", layouts, |draw, &layout| {
            like_a_model(draw, layout, [2, 5, 4, 3, 2]).under(ScanContract::Rerun)
        }),
    ]
}

pub(super) fn tight(draw: &mut Draw, layout: Layout, extents: Extents) -> Trial {
    with_z(draw, layout, extents, TIGHT).under(ScanContract::Bounded)
}

/// Real weights as x, B and C, scaled down if they are large enough to overflow a readout.
pub(super) fn on_weights(draw: &mut Draw, layout: Layout, weights: &[f32]) -> Trial {
    let mut draft = with_z(draw, layout, [1, 3, 4, 8, 2], TIGHT);
    let absmax = weights.iter().fold(1.0, |absmax, value| value.abs().max(absmax));
    for (input, &weight) in
        draft.x.iter_mut().chain(&mut draft.b).chain(&mut draft.c).zip(weights.iter().cycle())
    {
        *input = weight / absmax;
    }
    draft.state = Packed::zeros(draft.state_rows(), layout);
    draft.under(ScanContract::Bounded)
}
