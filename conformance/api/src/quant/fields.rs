//! Reads the fields of a description, with errors that name the field.

use std::fmt::{self, Display};

use serde_json::{Map, Value};

use crate::BackendError;

pub(super) type Object = Map<String, Value>;

/// What is wrong with a description, and in which field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct DescriptionError {
    field: String,
    problem: String,
}

impl DescriptionError {
    pub(super) fn new(field: impl Display, problem: impl Display) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }

    pub(super) fn expected(field: impl Display, expected: impl Display, found: &Value) -> Self {
        Self::new(field, format_args!("expected {expected}, found {found}"))
    }

    /// The same error, for a description that sits under `parent`.
    pub(super) fn under(self, parent: impl Display) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

impl From<DescriptionError> for BackendError {
    fn from(error: DescriptionError) -> Self {
        Self::Rejects(format!("attribute {error}"))
    }
}

/// Prints a question that offers the nearest known name, or nothing if none is near.
pub(super) struct Suggestion(Option<String>);

pub(super) fn suggest(word: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Suggestion {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|name| {
        let name = name.as_ref();
        (strsim::jaro_winkler(&word, &name.to_lowercase()), name.to_owned())
    });
    let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    Suggestion(nearest.filter(|(score, _)| *score > 0.8).map(|(_, name)| name))
}

impl Display for Suggestion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |name| write!(formatter, "; did you mean {name:?}?"))
    }
}

/// An enum that descriptions spell as one word.
pub(super) trait Word: Copy + 'static {
    const WORDS: &[(&str, Self)];
}

macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $word, "`.")] $(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its spelling in a description.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl $crate::quant::fields::Word for $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),*];
        }
    };
}
pub(super) use words;

/// The fields of one object. [`Fields::finish`] refuses any that were never asked for.
pub(super) struct Fields<'a> {
    object: &'a Object,
    asked: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub(super) fn new(object: &'a Object) -> Self {
        Self { object, asked: Vec::new() }
    }

    pub(super) fn raw(&mut self, name: &'static str) -> Option<&'a Value> {
        self.asked.push(name);
        self.object.get(name)
    }

    /// A field that may be missing, but must otherwise be something that `read` understands.
    pub(super) fn get<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, DescriptionError> {
        let refuse = |value| DescriptionError::expected(name, expected, value);
        self.raw(name).map(|value| read(value).ok_or_else(|| refuse(value))).transpose()
    }

    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool, DescriptionError> {
        Ok(self.get(name, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub(super) fn word<T: Word>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, DescriptionError> {
        self.raw(name).map(|value| word(name, value)).transpose()
    }

    pub(super) fn finish(self) -> Result<(), DescriptionError> {
        let Some(unknown) = self.object.keys().find(|key| !self.asked.contains(&key.as_str()))
        else {
            return Ok(());
        };
        let known = self.asked.join(", ");
        let problem = format!("no such field among {known}{}", suggest(unknown, &self.asked));
        Err(DescriptionError::new(unknown.escape_debug(), problem))
    }
}

pub(super) fn word<T: Word>(field: &str, value: &Value) -> Result<T, DescriptionError> {
    let text = value.as_str().unwrap_or_default();
    let found = T::WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words: Vec<&str> = T::WORDS.iter().map(|&(word, _)| word).collect();
        let near = suggest(text, &words);
        let words = words.join(", ");
        DescriptionError::new(field, format_args!("expected one of {words}, found {value}{near}"))
    })
}

pub(super) fn as_count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

pub(super) fn as_finite(value: &Value) -> Option<f32> {
    Some(value.as_f64()? as f32).filter(|number| number.is_finite())
}

/// The shortest JSON number that reads back as this f32.
pub(super) fn number(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

/// Writes `changes` over `base`. Objects within are merged too.
pub(super) fn merge(base: &mut Object, changes: &Object) {
    for (key, change) in changes {
        match (base.get_mut(key), change) {
            (Some(Value::Object(inner)), Value::Object(change)) => merge(inner, change),
            _ => drop(base.insert(key.clone(), change.clone())),
        }
    }
}
