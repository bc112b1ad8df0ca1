//! Whether two scans differ by no more than legal arithmetic, for naming a fault.

use bitexact_api::{BackendError, Case, Tensors, f16};
use bitexact_oracle::state::Tier;

use super::{contracts, sequence};
use crate::compare;
use crate::ops::state::codec;
use crate::ops::state::packed;

/// Exact cases must agree in every bit. One other token may differ by a step in a few places: about
/// as many as legal backends do, and far fewer than a fault does. Longer sequences tell nothing.
pub(super) fn alike(case: &Case, model: &Tensors, got: &Tensors) -> Result<bool, BackendError> {
    let (inputs, layout) = (sequence::of(case)?, packed::layout_of(case)?);
    if compare::signatures(model, got).is_err() {
        return Ok(false);
    }
    let (mut spare_roundings, mut spare_codes) = (0, 0);
    if !sequence::is_exact(&inputs) {
        if inputs.geometry.tokens > 1 {
            return Ok(true);
        }
        let verdicts = [contracts::judge_step(case, model)?, contracts::judge_step(case, got)?];
        let loose_codes = verdicts[0].loose_codes.max(verdicts[1].loose_codes);
        let has_loose_step = inputs
            .dt
            .iter()
            .zip(inputs.dt_bias.iter().cycle())
            .any(|(dt, bias)| dt.to_f32() + bias < -4.0);
        if has_loose_step || verdicts.iter().all(|verdict| verdict.violations.is_empty()) {
            return Ok(true);
        }
        (spare_roundings, spare_codes) =
            (3 + inputs.x.len() / 32, 3 + inputs.x.len() / 32 + loose_codes);
    }

    let (model_state, got_state) = (packed::from_outputs(model), packed::from_outputs(got));
    let [model_y, got_y] =
        [model, got].map(|outputs| outputs["y"].values::<f16>().unwrap_or_default());
    let (tokens, rows) = (inputs.geometry.tokens, inputs.geometry.heads * inputs.geometry.rows);
    let (mut roundings, mut codes) = (0, 0);
    let stored_codes = Tier::ALL
        .map(|tier| [&model_state, &got_state].map(|state| codec::stored_codes(state, tier)));
    'rows: for row in 0..model_state.s8.len() {
        for place in (0..tokens).map(|token| (row / rows * tokens + token) * rows + row % rows) {
            // What follows an overflow depends on how a NaN is converted to an integer.
            if !model_y[place].is_finite() && !got_y[place].is_finite() {
                continue 'rows;
            }
            roundings += usize::from(model_y[place] != got_y[place]);
        }
        let scales =
            [(model_state.s8[row], got_state.s8[row]), (model_state.s4[row], got_state.s4[row])];
        for ((tier, (model_scale, got_scale)), stored) in
            Tier::ALL.into_iter().zip(scales).zip(&stored_codes)
        {
            match model_scale.to_bits().abs_diff(got_scale.to_bits()) {
                0 => {}
                1 => {
                    roundings += 1;
                    continue;
                }
                _ => return Ok(false),
            }
            let width = layout.range(tier).len();
            for index in row * width..(row + 1) * width {
                let [model_code, got_code] = stored.each_ref().map(|codes| codes[index]);
                if model_code.abs_diff(got_code) > 1 {
                    return Ok(false);
                }
                codes += usize::from(model_code != got_code);
            }
        }
    }
    Ok(roundings <= spare_roundings && codes <= spare_codes)
}
