//! The state codec and the scan.

use bitexact_api::signature::{self, Layout, Packed, STATE_WIDTH, Scan};
use bitexact_api::{BackendError, Case, Dtype, f16};

use super::{FINITE, Launched};
use crate::call::{Call, Rule, VECTOR, Word};
use crate::device::THREADS;

/// The threads that share a row: `ROW_LANES` in `state.cuh`.
const ROW_LANES: usize = 16;
/// The same in `state_quantize_16_64`.
const SPECIALISED_LANES: usize = 4;

const SCALE: &str = "a finite scale that is not below zero";
const NEW_SCALE: Rule = Rule::Per("stored values and their scales must be finite", "row");

pub(super) fn codes(case: &Case, call: &mut Call) -> Launched {
    let limit = signature::code_limit(case)?;
    let values = case.vector::<f32>("values")?;
    let scales = case.shaped::<f16>("scales", &[values.len()])?;
    let arguments = [
        call.input(values)?,
        call.input(scales)?,
        call.output("codes", Dtype::I8, &[values.len()])?,
        values.len() as Word,
        limit as Word,
        call.refusal(&[Rule::Each("values", FINITE), Rule::Each("scales", SCALE)])?,
    ];
    call.launch("state_codes", values.len().div_ceil(VECTOR), &arguments)
}

pub(super) fn pack_nibbles(case: &Case, call: &mut Call) -> Launched {
    let (codes, shape) = case.blocked::<i8>("codes", 2, 1)?;
    let pairs = codes.len() / 2;
    let arguments = [call.input(&codes)?, call.output("packed", Dtype::U8, &shape)?, pairs as Word];
    call.launch("pack_nibbles", pairs.div_ceil(VECTOR), &arguments)
}

pub(super) fn quantize(case: &Case, call: &mut Call) -> Launched {
    let layout = Layout::of(case)?;
    let (shape, state) = signature::state_rows(case)?;
    let rows = state.len() / STATE_WIDTH;
    let (kernel, lanes, options) = match layout.int8 {
        16 => ("state_quantize_16_64", SPECIALISED_LANES, vec![]),
        int8 => ("state_quantize", ROW_LANES, vec![int8 as Word]),
    };
    let arguments = [
        &[call.input(state)?][..],
        &packed_outputs(call, layout, shape)?,
        &[rows as Word],
        &options,
        &[call.refusal(&[NEW_SCALE])?],
    ];
    call.launch(kernel, rows * lanes, &arguments.concat())
}

pub(super) fn decode(case: &Case, call: &mut Call) -> Launched {
    let packed = Packed::of(case)?;
    let rows = packed.s8.len();
    let state = call.output("state", Dtype::F32, &[packed.rows, &[STATE_WIDTH]].concat())?;
    let refusal = call.refusal(&[Rule::Each("s8", SCALE), Rule::Each("s4", SCALE)])?;
    let arguments = [
        &packed_inputs(call, &packed)?[..],
        &[state, rows as Word, packed.layout.int8 as Word, refusal],
    ];
    call.launch("state_decode", rows * ROW_LANES, &arguments.concat())
}

pub(super) fn scan(case: &Case, call: &mut Call) -> Launched {
    // In the order of `Rule` in `scan.cu`.
    const RULES: &[Rule] = &[
        Rule::Each("x", FINITE),
        Rule::Each("dt", FINITE),
        Rule::Each("A", FINITE),
        Rule::Each("B", FINITE),
        Rule::Each("C", FINITE),
        Rule::Each("D", FINITE),
        Rule::Each("dt_bias", FINITE),
        Rule::Per("each row of table must be a permutation", "row"),
        Rule::Each("s8", SCALE),
        Rule::Each("s4", SCALE),
        NEW_SCALE,
        Rule::Per("each readout must be finite", "element"),
    ];
    let scan = Scan::of(case)?;
    let Scan { batch, tokens, heads, rows, groups, state, .. } = scan;
    let arguments = [
        &[call.input(scan.x)?, call.input(scan.dt)?, call.input(scan.a)?, call.input(scan.b)?][..],
        &[call.input(scan.c)?, call.input(scan.d)?, call.input(scan.dt_bias)?],
        &[call.input(scan.table)?],
        &packed_inputs(call, &state)?,
        &[call.output("y", Dtype::F16, &[batch, tokens, heads, rows])?],
        &packed_outputs(call, state.layout, state.rows)?,
        &[batch, tokens, heads, rows, groups, state.layout.int8].map(|count| count as Word),
        &[call.refusal(RULES)?],
    ];
    // With no rows at all, one block still checks the inputs.
    let blocks = (batch * heads * rows.div_ceil(THREADS / ROW_LANES)).max(1);
    call.launch("state_scan", blocks * THREADS, &arguments.concat())
}

fn packed_inputs(call: &mut Call, packed: &Packed) -> Result<[Word; 5], BackendError> {
    let Packed { lo, hi, q4, s8, s4, .. } = packed;
    Ok([call.input(lo)?, call.input(hi)?, call.input(q4)?, call.input(s8)?, call.input(s4)?])
}

fn packed_outputs(
    call: &mut Call,
    layout: Layout,
    rows: &[usize],
) -> Result<[Word; 5], BackendError> {
    let nibbles = |codes: usize| [rows, &[codes / 2]].concat();
    Ok([
        call.output("lo", Dtype::U8, &nibbles(layout.int8))?,
        call.output("hi", Dtype::U8, &nibbles(layout.int8))?,
        call.output("q4", Dtype::U8, &nibbles(layout.int4))?,
        call.output("s8", Dtype::F16, rows)?,
        call.output("s4", Dtype::F16, rows)?,
    ])
}
