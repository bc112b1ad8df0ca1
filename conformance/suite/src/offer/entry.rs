//! One entry of a greeting's `offers`, checked against its op's signature.

use bitexact_api::{Attrs, Case, Dtype};
use serde_json::{Map, Value};

use crate::op::limits::Bound;
use crate::op::signature::{bare, unknown};
use crate::op::{Draw, Form, Limits, OfferedValues, Op, Signature, Without, is_private};
use crate::{ops, text};

/// No case has an axis longer than this, so a larger multiple or minimum could not be met.
const LONGEST: u64 = 1 << 26;

#[derive(Clone)]
pub(super) struct Entry {
    /// Its place in the greeting's list.
    pub(super) index: usize,
    pub(super) op: &'static dyn Op,
    signature: Signature,
    listed: OfferedValues,
    pub(super) settings: Vec<Attrs>,
    pub(super) dtypes: Vec<Dtype>,
    lists_dtypes: bool,
    pub(super) limits: Limits,
    pub(super) without: Without,
}

/// The members of an object. A missing one has none.
fn members(value: &Value, field: &str) -> Result<Map<String, Value>, String> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(members) => Ok(members.clone()),
        other => Err(format!("{field}: expected an object, found {other}")),
    }
}

fn require_known(value: &Value, field: &str, known: &[&str]) -> Result<(), String> {
    match members(value, field)?.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("{field}: {}", unknown(name, known))),
        None => Ok(()),
    }
}

fn list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match value {
        Value::Array(items) if !items.is_empty() => Ok(items),
        other => Err(format!("{field}: expected a list with something in it, found {other}")),
    }
}

/// The places in `known` of the names in a list.
fn choices(items: &[Value], field: &str, known: &[&str]) -> Result<Vec<usize>, String> {
    let place = |item: &Value| {
        let name = bare(item);
        let place = known.iter().position(|known| *known == name);
        place.ok_or_else(|| format!("{field}: {}", unknown(&name, known)))
    };
    items.iter().map(place).collect()
}

fn integer(value: &Value, field: &str, least: u64, most: u64) -> Result<usize, String> {
    match value.as_u64() {
        Some(number) if (least..=most).contains(&number) => Ok(number as usize),
        _ if most == u64::MAX => {
            Err(format!("{field}: expected an integer of at least {least}, found {value}"))
        }
        _ => Err(format!("{field}: expected an integer from {least} to {most}, found {value}")),
    }
}

fn op_of(entry: &Value, listed_ops: &[String]) -> Result<&'static dyn Op, String> {
    let name = entry["op"].as_str();
    let name = name.ok_or_else(|| format!("op: expected an op's name, found {}", entry["op"]))?;
    let op = ops::named(name).ok_or_else(|| {
        let hint = text::suggestion(name, ops::all().iter().map(|op| op.name()));
        format!("op: expected a known op, found {name:?}{hint}")
    })?;
    if !listed_ops.iter().any(|listed| listed == name) {
        return Err(format!("op: expected one that is also listed in `ops`, found {name:?}"));
    }
    Ok(op)
}

fn dtypes_of(listed: &Value, signature: &Signature) -> Result<Vec<Dtype>, String> {
    let known = signature.dtypes();
    if listed.is_null() {
        return Ok(vec![known[0]]);
    }
    let names: Vec<&str> = known.iter().map(|dtype| dtype.name()).collect();
    let mut places = choices(list(listed, "dtypes")?, "dtypes", &names)?;
    places.sort_unstable();
    places.dedup();
    Ok(places.into_iter().map(|place| known[place]).collect())
}

fn limits_of(listed: &Value, signature: &Signature) -> Result<Limits, String> {
    let mut limits = Limits::default();
    if !listed["rank"].is_null() {
        if let Form::Axes(axes) = signature.form {
            let axes = axes.join(", ");
            return Err(format!("limits.rank: this op has no choice of rank; its axes are {axes}"));
        }
        for rank in list(&listed["rank"], "limits.rank")? {
            limits.ranks.push(integer(rank, "limits.rank", 0, 8)?);
        }
    }
    for kind in ["multiple", "min", "max"] {
        require_known(&listed[kind], &format!("limits.{kind}"), signature.axes())?;
        for &axis in signature.axes().iter().filter(|&&axis| !listed[kind][axis].is_null()) {
            let (value, field) = (&listed[kind][axis], &format!("limits.{kind}.{axis}"));
            let bound = limits.bounds.entry(axis).or_insert(Bound::ANY);
            match kind {
                "multiple" => bound.step = integer(value, field, 1, LONGEST)?,
                "min" => bound.least = integer(value, field, 0, LONGEST)?,
                _ => bound.most = integer(value, field, 1, u64::MAX)?,
            }
        }
    }
    if let Some((axis, _)) = limits.bounds.iter().find(|(_, bound)| bound.nearest(1).is_none()) {
        return Err(format!("limits: no number of {axis} meets its multiple, min and max"));
    }
    let has_no_shape = || limits.fit(signature.form, &[2, 2], 1, &mut Draw::seeded("")).is_none();
    if !matches!(signature.form, Form::Axes(_)) && has_no_shape() {
        return Err("limits: no shape of this op meets them all".to_owned());
    }
    Ok(limits)
}

fn without_of(listed: &Value) -> Result<Without, String> {
    let field = "limits.without";
    if listed.is_null() || listed.as_array().is_some_and(Vec::is_empty) {
        return Ok(Without::default());
    }
    let places = choices(list(listed, field)?, field, &Without::NAMES)?;
    Ok(Without::named(|name| places.iter().any(|&place| Without::NAMES[place] == name)))
}

impl Entry {
    /// An error starts with the field.
    pub(super) fn parse(index: usize, entry: &Value, ops: &[String]) -> Result<Self, String> {
        require_known(entry, "a field", &["op", "attrs", "dtypes", "limits"])?;
        let op = op_of(entry, ops)?;
        let signature = op.signature();
        let mut listed = OfferedValues::new();
        for (name, values) in members(&entry["attrs"], "attrs")? {
            let values = list(&values, &format!("attrs.{name}"))?.to_vec();
            listed.push((name, values));
        }
        signature.check(&listed)?;
        let settings = op.settings(&listed)?;
        if settings.is_empty() {
            return Err("attrs: no combination of these values has a meaning".to_owned());
        }
        require_known(&entry["limits"], "limits", &["rank", "multiple", "min", "max", "without"])?;
        Ok(Self {
            index,
            op,
            listed,
            settings,
            dtypes: dtypes_of(&entry["dtypes"], &signature)?,
            lists_dtypes: !entry["dtypes"].is_null(),
            limits: limits_of(&entry["limits"], &signature)?,
            without: without_of(&entry["limits"]["without"])?,
            signature,
        })
    }

    fn has(&self, case: &Case, name: &str, value: &Value) -> bool {
        let default = || self.signature.attrs.iter().find(|attr| attr.name == name)?.default();
        case.attrs.get(name).or_else(default) == Some(value)
    }

    fn has_dtype_of(&self, case: &Case) -> bool {
        let main = case.inputs.get(self.signature.main_input());
        self.signature.is_described || main.is_none_or(|main| self.dtypes.contains(&main.dtype()))
    }

    fn has_shape_of(&self, case: &Case) -> bool {
        let is_allowed =
            |shape: Vec<usize>| self.limits.admit(shape.len(), &self.op.extents(&shape));
        self.limits == Limits::default() || self.op.shape(case).is_some_and(is_allowed)
    }

    /// Whether a valid case is inside it, whatever its values.
    pub(super) fn takes(&self, case: &Case) -> bool {
        // A setting that lacks such an attribute does not take a case that has it.
        let is_optional = |name: &&str| {
            self.signature.attrs.iter().any(|attr| attr.name == *name && attr.is_optional)
        };
        let has_setting = |setting: &Attrs| {
            let mut optional = case.attrs.iter().map(|(name, _)| name).filter(is_optional);
            setting.iter().all(|(name, value)| is_private(name) || self.has(case, name, value))
                && optional.all(|name| setting.get(name).is_some())
        };
        self.has_dtype_of(case) && self.settings.iter().any(has_setting) && self.has_shape_of(case)
    }

    /// Whether a case that may be invalid keeps to everything that the entry spells out.
    pub(super) fn may_be_sent(&self, case: &Case) -> bool {
        let is_listed = |(name, values): &(String, Vec<Value>)| {
            values.iter().any(|value| self.has(case, name, value))
        };
        let is_new = |(name, value): (&str, &Value)| {
            let is_unlisted = self.listed.iter().all(|(listed, _)| listed != name);
            let attr = self.signature.attrs.iter().find(|attr| attr.name == name);
            is_unlisted && attr.is_some_and(|attr| attr.needs_offer(value))
        };
        let main = case.inputs.get(self.signature.main_input());
        let is_valid_dtype =
            main.is_some_and(|main| self.signature.dtypes().contains(&main.dtype()));
        self.listed.iter().all(is_listed)
            && !case.attrs.iter().any(is_new)
            && (self.has_dtype_of(case) || !self.lists_dtypes && !is_valid_dtype)
            && self.has_shape_of(case)
    }

    pub(super) fn limits_nothing(&self) -> bool {
        let usual = self.op.settings(&OfferedValues::new());
        self.limits == Limits::default()
            && self.without == Without::default()
            && self.dtypes.contains(&self.signature.dtypes()[0])
            && usual.is_ok_and(|usual| usual.iter().all(|each| self.settings.contains(each)))
    }

    /// Such as "type q8_0; BF16; columns a multiple of 128; without subnormal".
    pub(super) fn in_words(&self) -> String {
        let mut parts = Vec::new();
        for (name, values) in &self.listed {
            parts.push(format!("{name} {}", text::some_of(values.iter().map(bare))));
        }
        if self.lists_dtypes {
            parts.push(text::some_of(self.dtypes.iter().map(Dtype::to_string)));
        }
        if !self.limits.ranks.is_empty() {
            parts.push(format!(
                "rank {}",
                text::some_of(self.limits.ranks.iter().map(usize::to_string))
            ));
        }
        for (axis, bound) in &self.limits.bounds {
            parts.extend((bound.step > 1).then(|| format!("{axis} a multiple of {}", bound.step)));
            parts.extend((bound.least > 0).then(|| format!("{axis} at least {}", bound.least)));
            parts.extend(
                (bound.most < usize::MAX).then(|| format!("{axis} at most {}", bound.most)),
            );
        }
        if self.without != Without::default() {
            parts.push(format!("without {}", self.without.names().join(", ")));
        }
        parts.join("; ")
    }
}
