//! A second scan with a switch for each known mistake, and for each legal choice.

use bitexact_api::{Case, Tensor, f16};
use bitexact_oracle::state::{Geometry, Layout, Sequence, WIDTH};

use super::sequence;
use crate::op::Answer;
use crate::op::values::to_f16;
use crate::ops::staged;
use crate::ops::state::{codec, packed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Unchanged,
    NoDecay,
    DecayWithoutDelta,
    DecayAfterInput,
    InputWithoutDelta,
    NoThreshold,
    LowThreshold,
    NoSoftplus,
    NoBias,
    BiasAfterSoftplus,
    DeltaInF16,
    DecayInF16,
    UpdateInF16,
    NoSkip,
    SkipFlushed,
    HeadsTiled,
    InverseTable,
    NoTable,
    FirstGroupsTable,
    FirstHeadsA,
    FirstBatchsB,
    ReadsQuantized,
    DeadTierNotRead,
    DeadTierCarried,
    NotRequantized,
    InitialStateIgnored,
    ReadoutTruncated,
    LaterRowsStale,
    LaterHeadsWrap,
    StateLostBetweenChunks,
    ChunksDiffer,
    Fused,
    ReversedSum,
    LaneSums,
    Log1p,
    Exp2,
}

use Change::*;

/// What one head reads for one token.
struct Head {
    delta: f32,
    decay: f32,
    skip: f32,
    b: [f32; WIDTH],
    c: [f32; WIDTH],
}

fn through_f16(value: f32) -> f32 {
    to_f16(value).to_f32()
}

impl Change {
    fn exp(self, value: f32) -> f32 {
        if self == Exp2 { libm::exp2f(value * std::f32::consts::LOG2_E) } else { libm::expf(value) }
    }

    fn softplus(self, z: f32) -> f32 {
        match self {
            NoSoftplus => z,
            LowThreshold if z > 10.0 => z,
            _ if z > 20.0 && self != NoThreshold => z,
            Log1p => libm::log1pf(self.exp(z)),
            Exp2 => libm::log2f(self.exp(z) + 1.0) * std::f32::consts::LN_2,
            _ => libm::logf(self.exp(z) + 1.0),
        }
    }

    fn head(self, inputs: &Sequence<'_>, sequence: usize, token: usize, head: usize) -> Head {
        let Geometry { tokens, heads, groups, .. } = inputs.geometry;
        let own = if self == LaterHeadsWrap { head % 32 } else { head };
        let (dt, bias) =
            (inputs.dt[(sequence * tokens + token) * heads + head].to_f32(), inputs.dt_bias[own]);
        let delta = match self {
            NoBias => self.softplus(dt),
            BiasAfterSoftplus => self.softplus(dt) + bias,
            DeltaInF16 => through_f16(self.softplus(dt + bias)),
            _ => self.softplus(dt + bias),
        };
        let decay = match self {
            NoDecay => 1.0,
            DecayWithoutDelta => self.exp(inputs.a[own]),
            FirstHeadsA => self.exp(inputs.a[0] * delta),
            DecayInF16 => through_f16(self.exp(inputs.a[own] * delta)),
            _ => self.exp(inputs.a[own] * delta),
        };
        let group = if self == HeadsTiled { head % groups } else { head / (heads / groups) };
        let table =
            &inputs.table[if self == FirstGroupsTable { 0 } else { group * WIDTH }..][..WIDTH];
        let place = |j: usize| match self {
            NoTable => j,
            InverseTable => table.iter().position(|&place| usize::from(place) == j).unwrap_or(j),
            _ => table[j].into(),
        };
        let gather = |values: &[f16], sequence: usize| {
            std::array::from_fn(|j| {
                values[((sequence * tokens + token) * groups + group) * WIDTH + place(j)].to_f32()
            })
        };
        Head {
            delta: if self == InputWithoutDelta { 1.0 } else { delta },
            decay,
            skip: match self {
                NoSkip => 0.0,
                SkipFlushed if !inputs.d[own].is_normal() => 0.0,
                _ => inputs.d[own].to_f32(),
            },
            b: gather(inputs.b, if self == FirstBatchsB { 0 } else { sequence }),
            c: gather(inputs.c, sequence),
        }
    }

    fn update(self, row: &mut [f32], head: &Head, x: f32) {
        for (u, b) in row.iter_mut().zip(head.b) {
            *u = match self {
                DecayAfterInput => (*u + b * head.delta * x) * head.decay,
                UpdateInF16 => through_f16(*u * head.decay + b * head.delta * x),
                Fused => u.mul_add(head.decay, b * head.delta * x),
                LaneSums => (b * head.delta).mul_add(x, *u * head.decay),
                _ => *u * head.decay + b * head.delta * x,
            };
        }
    }

    fn readout(self, row: &[f32], head: &Head, x: f32, layout: Layout, tokens: usize) -> f16 {
        let stored = || {
            let stored = codec::requantize(row, layout, &[]);
            stored
                .and_then(|stored| codec::reload(&stored, layout, &[]))
                .unwrap_or_else(|_| row.to_vec())
        };
        let seen = match self {
            ReadsQuantized => &[&stored()[..layout.dead().start], &row[layout.dead()]].concat(),
            DeadTierNotRead => &row[..layout.dead().start],
            _ => row,
        };
        let terms = seen.iter().zip(head.c).map(|(u, c)| u * c);
        let y = match self {
            Fused => seen.iter().zip(head.c).fold(x * head.skip, |sum, (u, c)| u.mul_add(c, sum)),
            ReversedSum => terms.rev().fold(x * head.skip, |sum, term| sum + term),
            ChunksDiffer if tokens > 1 => terms.rev().sum::<f32>() + x * head.skip,
            LaneSums => {
                (0..8).map(|lane| terms.clone().skip(lane).step_by(8).sum::<f32>()).sum::<f32>()
                    + x * head.skip
            }
            _ => terms.sum::<f32>() + x * head.skip,
        };
        let is_rounded_up = through_f16(y).abs() > y.abs();
        f16::from_bits(to_f16(y).to_bits() - u16::from(self == ReadoutTruncated && is_rounded_up))
    }

    pub(super) fn scan(self, case: &Case) -> Answer {
        self.scan_with(case, &[])
    }

    /// The same, with faults in the codec.
    pub(super) fn scan_with(self, case: &Case, faults: &[&staged::Change]) -> Answer {
        let (inputs, (layout, shape, mut stored)) =
            (sequence::of(case)?, packed::from_inputs(case)?);
        let Geometry { batch, tokens, heads, rows, .. } = inputs.geometry;
        let (mut y, mut state) = (vec![f16::ZERO; inputs.x.len()], Vec::<f32>::new());
        for token in 0..tokens {
            let carried = std::mem::replace(&mut state, codec::reload(&stored, layout, faults)?);
            for (index, (value, carried)) in state.iter_mut().zip(carried).enumerate() {
                if self == NotRequantized && index % WIDTH < layout.dead().start
                    || self == DeadTierCarried && index % WIDTH >= layout.dead().start
                {
                    *value = carried;
                }
            }
            if self == InitialStateIgnored && token == 0
                || self == StateLostBetweenChunks && token > 0 && token % 64 == 0
            {
                state.fill(0.0);
            }
            for index in 0..batch * heads {
                let head = self.head(&inputs, index / heads, token, index % heads);
                for p in 0..rows {
                    let place =
                        ((index / heads * tokens + token) * heads + index % heads) * rows + p;
                    let (row, x) = (
                        &mut state[(index * rows + p) * WIDTH..][..WIDTH],
                        inputs.x[place].to_f32(),
                    );
                    if self != LaterRowsStale || p < 32 {
                        self.update(row, &head, x);
                    }
                    y[place] = self.readout(row, &head, x, layout, tokens);
                }
            }
            stored = codec::requantize(&state, layout, faults)?;
        }
        Ok(packed::to_tensors(stored, layout, shape)
            .with("y", Tensor::new(case.inputs["x"].shape(), y)))
    }
}
