//! The ways that scans go wrong, and the ways that right ones differ.

use super::model::Change::{self, *};
use crate::op::Variant;
use crate::op::variant::{race, strides_ignored};
use crate::ops::state::codec;

const STEP: &str = "The update is state * exp(A * delta) + (B * delta) * x.";
const DELTA: &str = "delta is log(exp(z) + 1) up to z = 20 and z above it, where z = dt + dt_bias.";
const PRECISION: &str = "Keep every intermediate in f32; only y and the scales are rounded to f16.";
const TABLE: &str = "State coordinate j reads B and C at table[group][j].";
const READOUT: &str =
    "Sum u * C over all 128 unquantised coordinates, add x * D, and round to nearest.";
const CARRY: &str = "Quantise after every token, and start the next from the decoded state, whose dead tier is zero.";
const INDEXING: &str = "Check the index arithmetic and the launch grid along this axis.";

/// The change, its name, its description, its fix, and a public report of the same kind of fault.
const FAULTS: &[(Change, &str, &str, &str, &str)] = &[
    (NoDecay, "no-decay", "leaves the decay out", STEP, ""),
    (DecayWithoutDelta, "decay-without-delta", "decays by exp(A), not exp(A * delta)", STEP, ""),
    (DecayAfterInput, "decay-after-input", "applies the decay to the new input too", STEP, ""),
    (InputWithoutDelta, "input-without-delta", "does not multiply B by delta", STEP, ""),
    (
        NoThreshold,
        "no-softplus-threshold",
        "has no softplus threshold, so exp(z) overflows",
        DELTA,
        "tracel-ai/burn/pull/5374",
    ),
    (
        LowThreshold,
        "low-softplus-threshold",
        "switches softplus off above 10, not above 20",
        DELTA,
        "",
    ),
    (NoSoftplus, "no-softplus", "uses z as delta, with no softplus", DELTA, ""),
    (NoBias, "no-dt-bias", "ignores dt_bias", DELTA, ""),
    (BiasAfterSoftplus, "bias-after-softplus", "adds dt_bias after the softplus", DELTA, ""),
    (DeltaInF16, "delta-in-f16", "rounds delta to f16", PRECISION, ""),
    (DecayInF16, "decay-in-f16", "rounds the decay to f16", PRECISION, ""),
    (UpdateInF16, "update-in-f16", "rounds the updated state to f16", PRECISION, ""),
    (NoSkip, "no-d", "leaves x * D out of the readout", READOUT, ""),
    (
        SkipFlushed,
        "d-flushed",
        "reads a subnormal D as zero",
        "Use an f16 conversion that keeps subnormals.",
        "",
    ),
    (
        HeadsTiled,
        "heads-tiled",
        "puts head h in group h % G; it belongs to h / (H / G)",
        "Repeat each group's B and C for consecutive heads (repeat_interleave, not repeat).",
        "huggingface/transformers/pull/37533",
    ),
    (InverseTable, "inverse-table", "applies the inverse of the table's permutation", TABLE, ""),
    (NoTable, "no-table", "ignores the table", TABLE, ""),
    (
        FirstGroupsTable,
        "first-groups-table",
        "uses the first group's table for every group",
        TABLE,
        "",
    ),
    (FirstHeadsA, "first-heads-a", "uses the first head's A for every head", INDEXING, ""),
    (
        FirstBatchsB,
        "first-batchs-b",
        "uses the first sequence's B for the whole batch",
        INDEXING,
        "",
    ),
    (
        ReadsQuantized,
        "reads-quantised-state",
        "reads out the state after quantising it",
        READOUT,
        "",
    ),
    (DeadTierNotRead, "dead-tier-not-read", "leaves the dead tier out of the readout", READOUT, ""),
    (
        DeadTierCarried,
        "dead-tier-carried",
        "carries the dead tier from one token to the next",
        CARRY,
        "",
    ),
    (
        NotRequantized,
        "not-requantised",
        "keeps the state in f32 between tokens, and quantises only at the end",
        CARRY,
        "vllm-project/vllm/pull/23279",
    ),
    (
        InitialStateIgnored,
        "initial-state-ignored",
        "ignores the initial state and starts from zero",
        "Decode the given state before the first token.",
        "vllm-project/vllm/pull/22034",
    ),
    (
        ReadoutTruncated,
        "readout-truncated",
        "truncates y to f16; it is rounded to nearest",
        READOUT,
        "tenstorrent/tt-metal/pull/19882",
    ),
    (
        LaterRowsStale,
        "rows-from-32-stale",
        "does not update the rows of a head from row 32 on",
        INDEXING,
        "",
    ),
    (
        LaterHeadsWrap,
        "heads-from-32-wrap",
        "gives heads from 32 on the parameters of earlier heads",
        INDEXING,
        "",
    ),
    (
        StateLostBetweenChunks,
        "state-lost-between-chunks",
        "loses the state after every 64 tokens",
        "Pass each chunk's final state to the next.",
        "vllm-project/vllm/pull/23279",
    ),
];

const LEGAL: &[(Change, &str, &str)] = &[
    (Unchanged, "one-sum", "sums the readout in one pass"),
    (Fused, "fma", "fuses multiply-adds"),
    (ReversedSum, "reversed-sum", "sums the readout backwards"),
    (LaneSums, "lane-sums", "sums in eight lanes, and fuses the other multiply"),
    (Log1p, "log1p", "computes softplus with log1p"),
    (Exp2, "exp2", "builds exp and log from exp2 and log2"),
];

pub(super) fn variants() -> Vec<Variant> {
    let faults = FAULTS.iter().map(|&(change, id, summary, fix, report)| {
        Variant::fault(id, summary, fix, move |case| change.scan(case)).like(report)
    });
    let of_codec = codec::of_rows().into_iter().chain([codec::no_sign_extension()]);
    let of_codec =
        of_codec.map(|fault| fault.variant(|case, changes| Unchanged.scan_with(case, changes)));
    let legal = LEGAL
        .iter()
        .map(|&(change, id, summary)| Variant::legal(id, summary, move |case| change.scan(case)));
    let chunks_differ = Variant::fault(
        "chunks-differ",
        "sums in one order for a sequence and in another for a single token",
        "Use one kernel for both, or list the replay class as an expected failure.",
        |case| ChunksDiffer.scan(case),
    );
    let others = [
        chunks_differ.like("vllm-project/vllm/pull/23279").unrecognisable(),
        race("y"),
        strides_ignored("B"),
    ];
    faults.chain(of_codec).chain(others).chain(legal).collect()
}
