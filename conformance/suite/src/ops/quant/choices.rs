//! The choices that real libraries make, each as a change to a dialect.

use bitexact_api::quant::{self as api, Catalogue};
use bitexact_oracle::quant::{Dialect, Element, Extremes, Outer, Precision, ScaleType, Zero};
use serde_json::{Map, Value, json};

use super::convert;
use super::scheme::Scheme;
use crate::op::signature::bare;
use crate::op::values::{nudge, power_of_two};
use crate::ops::staged::{Change, Edit, Exhibit, Stage};

/// The highest floor that a kernel with no dialect may have, as the largest magnitude that it
/// affects. The libraries' highest is 1/512.
const HIGHEST_FLOOR: f32 = 1.0 / 64.0;

const FIX: &str =
    "Follow the dialect, or offer one that describes the kernel. With none, the suite finds it.";

type Copy = fn(&mut Dialect, &Dialect);

/// Makes the changes to one dialect of one format.
struct Chooser<'a> {
    scheme: &'a Scheme,
    base: api::Dialect,
    changes: Vec<Change>,
}

fn in_words(fields: &Map<String, Value>) -> String {
    let words = fields.iter().map(|(name, value)| format!("{name} = {}", bare(value)));
    Vec::from_iter(words).join(", ")
}

/// The shortest JSON number that reads back as this f32.
fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

impl Chooser<'_> {
    /// Adds a choice, unless it makes no sense for the format or is the dialect's own.
    fn add(
        &mut self,
        stage: Stage,
        slot: &'static str,
        fields: Value,
        copy: Copy,
    ) -> Option<&mut Change> {
        let mut fields = fields.as_object()?.clone();
        let own = self.base.fields();
        let mut all = own.clone();
        all.extend(fields.clone());
        let chosen = api::Dialect::resolve(&all.into(), &self.scheme.described).ok()?;
        let spelt = chosen.fields();
        fields.retain(|name, _| spelt.get(name) != own.get(name));
        let convert = |dialect| convert::dialect(dialect, &self.scheme.described, Precision::F32);
        let mut changed = convert(&self.base);
        copy(&mut changed, &convert(&chosen));
        if changed == convert(&self.base) {
            return None;
        }
        let replaced = own.into_iter().filter(|(name, _)| fields.contains_key(name)).collect();
        let mut change = Change::new(stage, slot, ["", "", FIX], Edit::Copy(copy, changed));
        change.id = format!("dialect:{}", in_words(&fields).replace(' ', ""));
        change.summary =
            format!("has {}; the dialect has {}", in_words(&fields), in_words(&replaced));
        change.choice = Some(fields);
        self.changes.push(change);
        self.changes.last_mut()
    }

    fn each<'w>(
        &mut self,
        stage: Stage,
        field: &'static str,
        words: impl IntoIterator<Item = &'w str>,
        copy: Copy,
    ) {
        for word in words {
            self.add(stage, field, json!({field: word}), copy);
        }
    }

    fn of_statistics(&mut self) {
        let format = self.scheme.format;
        let mut options = match (format.zero, format.element) {
            (Zero::Bias, _) => vec![json!({"stat": "span"}), json!({"stat": "span0"})],
            (Zero::Stored, _) => {
                let spans = ["span0", "span", "gptq"]
                    .map(|stat| json!({"stat": stat, "target": "largest"}));
                spans.into()
            }
            (_, Element::Int { .. }) => vec![
                json!({"stat": "amax", "target": "largest"}),
                json!({"stat": "amax", "target": "half-range"}),
                json!({"stat": "peak", "target": "lowest"}),
            ],
            _ => vec![json!({"stat": "amax", "target": "largest"})],
        };
        for library in
            Catalogue::built_in().libraries(&self.scheme.described, Some(self.base.given))
        {
            if let api::Target::Number(target) = library.dialect.target {
                options.push(json!({"target": number(target)}));
            }
        }
        for fields in options {
            self.add(Stage::Scales, "target", fields, |own, other| {
                own.stat = other.stat;
                own.target = other.target;
            });
        }
        for target in ["largest", "half-range"].into_iter().filter(|_| format.zero == Zero::Stored)
        {
            let fields = json!({"stat": "amax", "target": target, "zero_point": "middle"});
            self.add(Stage::Scales, "target", fields, |own, other| {
                own.stat = other.stat;
                own.target = other.target;
                own.zero_point = other.zero_point;
            });
        }
    }

    fn of_scales(&mut self, has_halves: bool) {
        let format = self.scheme.format;
        let formulas = api::ScaleFormula::ALL.iter().map(|formula| formula.name());
        self.each(Stage::Scales, "scale", formulas, |own, other| own.scale = other.scale);
        if format.outer != Outer::None {
            let formulas = api::OuterFormula::ALL.iter().map(|formula| formula.name());
            self.each(Stage::Scales, "outer", formulas, |own, other| own.outer = other.outer);
        }
        // Rounding the other way would clip the peak by up to a half.
        let rules = api::Exponent::ALL
            .iter()
            .filter(|&&rule| (rule == api::Exponent::Down) == format.inverse);
        let rules = rules.map(|rule| rule.name());
        self.each(Stage::Scales, "exponent", rules, |own, other| own.exponent = other.exponent);
        if format.zero == Zero::Stored {
            let rules = ["inside", "outside", "unclamped"];
            self.each(Stage::Scales, "zero_point", rules, |own, other| {
                own.zero_point = other.zero_point
            });
        }
        if has_halves {
            let copy: Copy = |own, other| own.narrow_scales = other.narrow_scales;
            self.each(Stage::Scales, "narrow", ["none", "scale"], copy);
        }
        let copy: Copy = |own, other| own.replaces_underflow = other.replaces_underflow;
        self.each(Stage::Scales, "zero_test", ["scale", "statistic"], copy);
        if format.has_zeros() {
            self.of_rounding(Stage::Scales);
        }
    }

    fn of_rounding(&mut self, stage: Stage) {
        let ties = ["even", "away", "ties-toward-zero"];
        self.each(stage, "rounding", ties, |own, other| own.rounding = other.rounding);
    }

    fn of_codes(&mut self, has_halves: bool) {
        let format = self.scheme.format;
        let formulas = api::Apply::ALL.iter().map(|formula| formula.name());
        self.each(Stage::Codes, "apply", formulas, |own, other| own.apply = other.apply);
        self.of_rounding(Stage::Codes);
        let copy: Copy = |own, other| own.clamps_to_target = other.clamps_to_target;
        if matches!(format.zero, Zero::None | Zero::Constant(_)) {
            self.each(Stage::Codes, "clamp", ["element", "target"], copy);
        }
        if matches!(format.zero, Zero::Constant(_) | Zero::Stored) {
            let copy: Copy = |own, other| own.adds_zero_first = other.adds_zero_first;
            self.each(Stage::Codes, "zero_add", ["after", "before"], copy);
        }
        if !matches!(format.scale, ScaleType::Float(Precision::F32) | ScaleType::E8M0) {
            let copy: Copy = |own, other| own.uses_unrounded = other.uses_unrounded;
            self.each(Stage::Codes, "scale_used", ["stored", "unrounded"], copy);
        }
        if matches!(format.element, Element::Float(_)) {
            let rules = api::MinusZero::ALL.iter().map(|rule| rule.name());
            self.each(Stage::Codes, "minus_zero", rules, |own, other| {
                own.minus_zero = other.minus_zero
            });
        }
        if has_halves && format.outer == Outer::None {
            self.add(Stage::Codes, "narrow values", json!({"narrow": "both"}), |own, _| {
                own.narrow_scales = true;
                own.narrow_values = true;
            });
            self.add(Stage::Codes, "narrow values", json!({"narrow": "scale"}), |own, _| {
                own.narrow_values = false;
            });
        }
    }

    /// Floors, and scales for blocks of zeros. Their numbers are read off the kernel's scales.
    fn of_guards(&mut self, exhibits: &[Exhibit], is_inferred: bool) {
        let format = self.scheme.format;
        let target = self.base.target_for(&self.scheme.described).abs();
        let (of_zeros, least) = telling_scales(exhibits);
        let mut floors = vec![("none", 0.0)];
        for scale in least.into_iter().chain(of_zeros.first().copied()) {
            let amax = if format.inverse { target / scale } else { scale * target };
            let of_amax = plain_numbers_near(amax).into_iter().map(|floor| ("amax_floor", floor));
            let of_scale =
                plain_numbers_near(scale).into_iter().map(|floor| ("scale_floor", floor));
            for floor in of_amax.zip(of_scale).flat_map(<[_; 2]>::from) {
                let applies = if floor.0 == "amax_floor" {
                    format.outer == Outer::None
                } else {
                    !format.inverse
                };
                floors.extend(
                    (applies && floor.1 > 0.0 && !floors.contains(&floor)).then_some(floor),
                );
            }
        }
        for (field, floor) in floors {
            let mut fields = json!({"amax_floor": "none", "scale_floor": "none"});
            if floor > 0.0 {
                fields[field] = number(floor);
            }
            let Some(change) = self.add(Stage::Scales, "floor", fields, |own, other| {
                own.amax_floor = other.amax_floor;
                own.scale_floor = other.scale_floor;
            }) else {
                continue;
            };
            // Several numbers may fit equally well, and they are one finding.
            change.id = "dialect:floor".to_owned();
            let is_of_scale = field == "scale_floor" && format.outer == Outer::None;
            let reach = if is_of_scale { floor * target } else { floor };
            if is_inferred && reach > HIGHEST_FLOOR {
                change.id = "floor-too-high".to_owned();
                change.summary =
                    format!("has {field} = {floor}, which costs ordinary blocks their precision");
                change.fix = "A floor only has to keep the scale from zero. The libraries' are 1e-4 and less.";
                change.choice = None;
            }
        }
        self.of_zero_scales(&of_zeros);
    }

    fn of_zero_scales(&mut self, seen: &[f32]) {
        let copy: Copy = |own, other| own.zero_scale = other.zero_scale;
        let numbers = seen.first().into_iter().flat_map(|&scale| [rounded(scale, 1), scale]);
        for value in [json!("none")].into_iter().chain(numbers.map(number)) {
            if let Some(change) =
                self.add(Stage::Scales, "zero_scale", json!({"zero_scale": value}), copy)
            {
                change.id = "dialect:zero_scale".to_owned();
            }
        }
        if let Some(change) =
            self.add(Stage::Scales, "zero_scale", json!({"zero_scale": "epsilon"}), copy)
        {
            change.id = "dialect:zero_scale".to_owned();
            change.edit = Edit::Writer(|writer| {
                writer.dialect.zero_scale = Some(convert::epsilon(writer.input))
            });
        }
    }
}

/// The scales above zero that a kernel gives to blocks of zeros, and the finest that it gives to
/// any other. F32 input is preferred, since it has the smallest values.
fn telling_scales(exhibits: &[Exhibit]) -> (Vec<f32>, Option<f32>) {
    let mut of_zeros = Vec::new();
    let mut finest: Option<f32> = None;
    let mut values = Vec::new();
    for observation in exhibits.iter().map(|exhibit| &exhibit.observation) {
        let task = &observation.task;
        for (block, &item) in observation.got.scales.iter().enumerate() {
            let scale = task.writer.format.scale.value(item).abs();
            task.blocks.gather(block, &task.values, &mut values);
            if scale == 0.0 || !scale.is_finite() || values.is_empty() {
                continue;
            }
            if Extremes::of(&values).amax() == 0.0 {
                of_zeros.extend((!of_zeros.contains(&scale)).then_some(scale));
            } else if finest.is_none_or(|finest| (scale < finest) != task.writer.format.inverse) {
                finest = Some(scale);
            }
        }
    }
    (of_zeros, finest)
}

/// To so many significant decimal digits.
fn rounded(value: f32, digits: usize) -> f32 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// The numbers that a programmer may have written to get about this one, the likeliest first. A
/// scale that is a power of two gives only the right binade.
fn plain_numbers_near(value: f32) -> [f32; 10] {
    let decade = format!("1e{}", libm::log10f(value).round()).parse().unwrap_or(value);
    [
        decade,
        rounded(value, 1),
        power_of_two(libm::log2f(value).round() as i32),
        rounded(value, 2),
        rounded(value, 3),
        value,
        nudge(value, -1),
        nudge(value, 1),
        rounded(0.75 * value, 1),
        0.55 * value,
    ]
}

/// Each other choice that a kernel may have made in place of one of `base`.
pub(super) fn choices(
    scheme: &Scheme,
    base: api::Dialect,
    exhibits: &[Exhibit],
    is_inferred: bool,
) -> Vec<Change> {
    let is_half = |exhibit: &Exhibit| exhibit.observation.task.writer.input != Precision::F32;
    let has_halves = exhibits.iter().any(is_half);
    let mut chooser = Chooser { scheme, base, changes: Vec::new() };
    if base.given != api::Static::All {
        chooser.of_statistics();
        chooser.of_guards(exhibits, is_inferred);
        chooser.of_scales(has_halves);
    }
    chooser.of_codes(has_halves);
    if !is_inferred {
        for multiplier in [json!("none"), json!(0), json!(1)] {
            let fields = json!({"zero_multiplier": multiplier});
            let copy: Copy = |own, other| own.zero_multiplier = other.zero_multiplier;
            chooser.add(Stage::Codes, "zero_multiplier", fields, copy);
        }
    }
    chooser.changes
}
