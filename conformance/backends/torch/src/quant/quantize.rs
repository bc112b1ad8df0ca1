//! `quant.quantize`.

use bitexact_api::quant::{Apply, Clamp, Element, Outer, Quantize, ScaleUsed, Zero, ZeroAdd};
use tch::{Kind, Tensor};

use super::blocks::Blocks;
use super::dialect::{Choice, Recipe};
use super::element::{Rounder, scale_slots, scale_values, table_codes};
use super::layout::Plane;
use super::{number, read, stored_outputs};
use crate::call::{Call, Output, Result};

pub(super) fn quantize(call: &Call<'_>) -> Result<Vec<Output>> {
    let case = Quantize::of(call.case)?;
    let Quantize { format, grid, .. } = &case;
    let blocks = Blocks::new(call, grid, format.g_idx);
    let values = blocks.cut(&call["values"].to_kind(Kind::Float));
    let mut recipe = Recipe::new(format, &case.dialect, &call["values"]);
    if case.outer.is_some() {
        recipe.outer = call["outer"].copy();
    }

    let (per_block, stored) = match case.scales {
        Some(_) => (given(call, &case, &recipe), None),
        None => {
            let (low, high) = blocks.extremes(&values);
            if format.outer != Outer::None && case.outer.is_none() {
                recipe.outer = recipe.outer_for(&largest_magnitude(&low, &high));
            }
            let (per_block, stored) = chosen(&case, &recipe, recipe.choose(low, high));
            (per_block, Some(stored))
        }
    };
    let rounder = Rounder {
        rounding: case.dialect.rounding,
        random: case.random.map(|_| {
            let step = 1 << case.dialect.random_bits;
            let random = blocks.cut(&call["random"]).to_kind(Kind::Int).bitwise_and(step - 1);
            random.to_kind(Kind::Float) / call.divisor(step as f64)
        }),
    };
    let plane = Plane::codes(format, grid);
    let factor = blocks.spread(&per_block.factor);
    let zero = per_block.zero.map(|zero| blocks.spread(&zero));
    let codes = codes(&recipe, &rounder, &plane, values, PerBlock { factor, zero });
    let codes = plane.pack(&blocks.matrix(&codes));

    Ok(stored_outputs(&case.stored, |name| match (name, &stored) {
        ("codes", _) => codes.shallow_clone(),
        ("outer", _) => recipe.outer.shallow_clone(),
        ("scales", Some(stored)) => Plane::scales(format, grid).pack(&stored.scales),
        ("zeros", Some(Slots { zeros: Some(zeros), .. })) => Plane::zeros(format, grid).pack(zeros),
        _ => call[name].copy(),
    }))
}

/// What each block's values are scaled and shifted by.
struct PerBlock {
    factor: Tensor,
    /// A zero point or a bias.
    zero: Option<Tensor>,
}

struct Slots {
    scales: Tensor,
    zeros: Option<Tensor>,
}

fn largest_magnitude(low: &Tensor, high: &Tensor) -> Tensor {
    if low.numel() == 0 { number(0.0, low) } else { low.abs().maximum(&high.abs()).max() }
}

fn given(call: &Call<'_>, case: &Quantize, recipe: &Recipe) -> PerBlock {
    let Quantize { format, grid, .. } = case;
    let scales = scale_values(format.scale, &Plane::scales(format, grid).unpack(&call["scales"]));
    PerBlock { factor: recipe.factor(&scales, &scales), zero: read::zeros(call, format, grid, "") }
}

fn chosen(case: &Quantize, recipe: &Recipe, choice: Choice) -> (PerBlock, Slots) {
    let Quantize { format, grid, dialect, .. } = case;
    let factor = recipe.factor(&choice.statistic, &choice.scale);
    let mut zero = choice.zero;
    let zeros = zero.as_ref().map(|zero| match format.zero {
        Zero::Bias => scale_slots(format.scale, zero),
        _ => {
            let integers = zero.to_kind(Kind::Int64).clamp_max(i64::from(i32::MAX));
            Plane::zeros(format, grid).slots(&integers)
        }
    });
    if format.zero == Zero::Bias && dialect.scale_used == ScaleUsed::Stored {
        zero = zeros.as_ref().map(|slots| scale_values(format.scale, slots));
    }
    (PerBlock { factor, zero }, Slots { scales: choice.scale_slots, zeros })
}

/// The steps from scaling a value to its code's slot.
fn codes(recipe: &Recipe, rounder: &Rounder, plane: &Plane, mut x: Tensor, by: PerBlock) -> Tensor {
    let Recipe { format, dialect, .. } = recipe;
    let mut zero_point = match format.zero {
        Zero::Constant(zero) => Some(number(zero as f32, &x)),
        _ => by.zero,
    };
    if let Some(bias) = zero_point.take_if(|_| format.zero == Zero::Bias) {
        x = recipe.narrow_values(x - bias);
    }
    x = recipe.narrow_values(match dialect.apply {
        Apply::Divide | Apply::OverProduct | Apply::OverQuotient => x / by.factor,
        _ => x * by.factor,
    });
    if dialect.clamp == Clamp::Target {
        let most = f64::from(dialect.target_for(format).abs());
        x = x.clamp_(-most, most);
    }
    if let Some(zero) = zero_point.take_if(|_| dialect.zero_add == ZeroAdd::Before) {
        x = recipe.narrow_values(x + zero);
    }
    match &format.element {
        Element::Float(float) => rounder.float_codes(*float, &x, dialect.minus_zero),
        Element::Table(table) => table_codes(table, &x),
        element => {
            let mut whole = rounder.whole(&x);
            if let Some(zero) = zero_point {
                whole += zero;
            }
            let (lowest, highest) = element.range();
            let held = whole.clamp_(f64::from(lowest), f64::from(highest));
            plane.slots(&held.nan_to_num(0.0, None, None).to_kind(Kind::Int16))
        }
    }
}
