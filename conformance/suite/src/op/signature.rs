//! An op's inputs, outputs, attributes and axes, as data.

use std::ops::RangeInclusive;

use bitexact_api::{Attrs, Dtype};
use serde_json::{Value, json};

use super::sizes::cross;
use crate::text::suggestion;

/// The dtypes that a quantiser takes its values in.
const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::BF16, Dtype::F16];

/// The values that an offer lists for each attribute.
pub(crate) type OfferedValues = Vec<(String, Vec<Value>)>;

/// What an attribute may be.
#[derive(Clone, Debug)]
pub(crate) enum Values {
    /// One of a list. Those that are `new` go only to a backend that offers them.
    OneOf { usual: Vec<Value>, new: Vec<Value> },
    /// A size. The large shapes take turns at the `typical` ones.
    Size { range: RangeInclusive<usize>, typical: &'static [usize] },
    /// Anything that the op itself accepts, such as a name or a description.
    Open,
}

#[derive(Clone, Debug)]
pub(crate) struct Attr {
    pub(crate) name: &'static str,
    pub(crate) values: Values,
    /// Whether it chooses among the behaviours of real libraries. The first is then the default.
    pub(crate) is_dialect: bool,
    /// Whether a case may lack it. One that has it goes only to a backend that offers it.
    pub(crate) is_optional: bool,
}

/// The shapes that an op's values come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Any rank.
    Tensor,
    /// One rank only.
    Rank(usize),
    /// Any number of rows, each of this width.
    Rows(usize),
    /// Axes with these names, and no choice of rank.
    Axes(&'static [&'static str]),
}

#[derive(Clone, Debug)]
pub(crate) struct Signature {
    /// The first is the main input: an offer's dtypes and limits are about it.
    pub(crate) inputs: &'static [(&'static str, Dtype)],
    pub(crate) outputs: &'static [(&'static str, Dtype)],
    pub(crate) attrs: Vec<Attr>,
    pub(crate) form: Form,
    /// Whether the main input may also be BF16 or F16.
    takes_halves: bool,
    /// Whether those give the outputs of the same values in F32.
    pub(crate) widens: bool,
    /// Whether the inputs' dtypes follow from a format's description. Those above are then examples.
    pub(crate) is_described: bool,
}

fn list<T: Into<Value>>(values: impl IntoIterator<Item = T>) -> Vec<Value> {
    values.into_iter().map(Into::into).collect()
}

/// A value as a message shows it: a string has no quotes.
pub(crate) fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Signature {
    pub(crate) fn new(
        inputs: &'static [(&'static str, Dtype)],
        outputs: &'static [(&'static str, Dtype)],
    ) -> Self {
        let form = Form::Tensor;
        Self {
            inputs,
            outputs,
            attrs: Vec::new(),
            form,
            takes_halves: false,
            widens: false,
            is_described: false,
        }
    }

    pub(crate) fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub(crate) fn described(self) -> Self {
        Self { is_described: true, ..self }
    }

    /// The main input may be BF16 or F16, and the op sees which.
    pub(crate) fn taking_halves(self) -> Self {
        Self { takes_halves: true, ..self }
    }

    /// The same, but faults, laws and tolerances see it widened to F32.
    pub(crate) fn widening_halves(self) -> Self {
        Self { widens: true, ..self.taking_halves() }
    }

    fn attr(mut self, name: &'static str, values: Values, is_dialect: bool) -> Self {
        self.attrs.push(Attr { name, values, is_dialect, is_optional: false });
        self
    }

    pub(crate) fn choice<T: Into<Value>>(
        self,
        name: &'static str,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        self.attr(name, Values::OneOf { usual: list(values), new: Vec::new() }, false)
    }

    pub(crate) fn dialect<'a>(
        self,
        name: &'static str,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.attr(name, Values::OneOf { usual: list(values), new: Vec::new() }, true)
    }

    /// Further values of the last choice or dialect, which a backend is sent only if it offers them.
    pub(crate) fn when_offered<T: Into<Value>>(
        mut self,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        if let Some(Attr { values: Values::OneOf { new, .. }, .. }) = self.attrs.last_mut() {
            new.extend(list(values));
        }
        self
    }

    pub(crate) fn size(
        self,
        name: &'static str,
        range: RangeInclusive<usize>,
        typical: &'static [usize],
    ) -> Self {
        self.attr(name, Values::Size { range, typical }, false)
    }

    pub(crate) fn open(self, name: &'static str) -> Self {
        self.attr(name, Values::Open, false)
    }

    /// As `list --json` prints it.
    pub(crate) fn to_json(&self) -> Value {
        let tensors = |tensors: &[(&str, Dtype)]| -> Vec<Value> {
            tensors
                .iter()
                .map(|(name, dtype)| json!({"name": name, "dtype": dtype.name()}))
                .collect()
        };
        let attr = |attr: &Attr| {
            let range = match &attr.values {
                Values::Size { range, .. } => Some([range.start(), range.end()]),
                _ => None,
            };
            let needs_offer: Vec<Value> =
                attr.choices().into_iter().filter(|value| attr.needs_offer(value)).collect();
            json!({
                "name": attr.name, "values": attr.choices(), "range": range,
                "default": attr.default(), "needs_offer": needs_offer,
            })
        };
        json!({
            "inputs": tensors(self.inputs),
            "outputs": tensors(self.outputs),
            "attrs": self.attrs.iter().map(attr).collect::<Vec<_>>(),
            "dtypes": self.dtypes().into_iter().map(Dtype::name).collect::<Vec<_>>(),
            "axes": self.axes(),
        })
    }

    /// An attribute that is sent only if it is offered. With no values, the op checks them.
    pub(crate) fn optional<T: Into<Value>>(
        mut self,
        name: &'static str,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values = match list(values) {
            new if new.is_empty() => Values::Open,
            new => Values::OneOf { usual: Vec::new(), new },
        };
        self.attrs.push(Attr { name, values, is_dialect: false, is_optional: true });
        self
    }

    pub(crate) fn main_input(&self) -> &'static str {
        self.inputs[0].0
    }

    /// The dtypes of the main input. The first is the default.
    pub(crate) fn dtypes(&self) -> Vec<Dtype> {
        if self.takes_halves { FLOATS.to_vec() } else { vec![self.inputs[0].1] }
    }

    /// The axes that an offer may limit.
    pub(crate) fn axes(&self) -> &'static [&'static str] {
        match self.form {
            Form::Axes(names) => names,
            _ => &["columns", "rows", "elements"],
        }
    }

    pub(crate) fn dialects(&self) -> impl Iterator<Item = &Attr> {
        self.attrs.iter().filter(|attr| attr.is_dialect)
    }

    /// Refuses an attribute or a value that the op does not have.
    pub(crate) fn check(&self, offered: &OfferedValues) -> Result<(), String> {
        let names: Vec<&str> = self.attrs.iter().map(|attr| attr.name).collect();
        for (name, values) in offered {
            let attr = self.attrs.iter().find(|attr| attr.name == name);
            let attr = attr.ok_or_else(|| format!("attrs: {}", unknown(name, &names)))?;
            for value in values {
                attr.check(value).map_err(|reason| format!("attrs.{name}: {reason}"))?;
            }
        }
        Ok(())
    }

    /// Each combination of the offered values, with the usual ones for a choice that is not listed.
    pub(crate) fn combinations(&self, offered: &OfferedValues) -> Vec<Attrs> {
        let mut combinations = vec![Attrs::default()];
        for attr in &self.attrs {
            let listed = offered.iter().find(|(name, _)| name == attr.name);
            let values = match (listed, &attr.values) {
                (Some((_, values)), _) => values,
                (None, Values::OneOf { usual, .. }) if !usual.is_empty() => usual,
                _ => continue,
            };
            let extend = |(mut attrs, value): (Attrs, Value)| {
                attrs.set(attr.name, value);
                attrs
            };
            combinations = cross(&combinations, values).into_iter().map(extend).collect();
        }
        combinations
    }
}

impl Attr {
    /// Every value of a choice, offered or not.
    pub(crate) fn choices(&self) -> Vec<Value> {
        match &self.values {
            Values::OneOf { usual, new } => [usual.as_slice(), new].concat(),
            _ => Vec::new(),
        }
    }

    /// Whether a backend is sent this value only if it offers it.
    pub(crate) fn needs_offer(&self, value: &Value) -> bool {
        matches!(&self.values, Values::OneOf { new, .. } if new.contains(value))
    }

    /// What a case that lacks the attribute means.
    pub(crate) fn default(&self) -> Option<&Value> {
        match &self.values {
            Values::OneOf { usual, .. } if self.is_dialect => usual.first(),
            _ => None,
        }
    }

    fn check(&self, value: &Value) -> Result<(), String> {
        match &self.values {
            Values::OneOf { .. } if !self.choices().contains(value) => {
                let known: Vec<String> = self.choices().iter().map(bare).collect();
                let hint = suggestion(&bare(value), known.iter().map(String::as_str));
                Err(format!("expected one of {}, found {value}{hint}", known.join(", ")))
            }
            Values::Size { range, .. }
                if !value.as_u64().is_some_and(|size| range.contains(&(size as usize))) =>
            {
                Err(format!(
                    "expected an integer from {} to {}, found {value}",
                    range.start(),
                    range.end()
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The message for a name that is not among the known ones.
pub(crate) fn unknown(name: &str, known: &[&str]) -> String {
    match known {
        [] => format!("expected none, found {name:?}"),
        _ => format!(
            "expected one of {}, found {name:?}{}",
            known.join(", "),
            suggestion(name, known.iter().copied())
        ),
    }
}

/// An attribute as `name=value`.
pub(crate) fn attribute_key(name: &str, value: &Value) -> String {
    format!("{name}={}", bare(value))
}

/// What a backend may choose not to offer: each attribute's value, and the named ones together.
/// A shape is left out, since declining some sizes is not a choice of variant.
pub(crate) fn attribute_keys(attrs: &Attrs) -> Vec<String> {
    let keys_of = |is_kept: fn(&Value) -> bool| -> Vec<String> {
        attrs
            .iter()
            .filter(|(_, value)| is_kept(value))
            .map(|(name, value)| attribute_key(name, value))
            .collect()
    };
    let (mut keys, named) =
        (keys_of(|value| value.is_string() || value.is_number()), keys_of(Value::is_string));
    keys.extend((named.len() > 1).then(|| named.join(",")));
    keys
}
