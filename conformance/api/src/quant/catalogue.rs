//! Names for formats and dialects: the built-in tables, and users' files in the same syntax.

use std::sync::LazyLock;

use serde_json::Value;

use super::fields::{DescriptionError, Fields, Object, merge, suggest, word, words};
use super::{Block, Dialect, Format, Static};

/// The dialect that an object with no `like` changes.
const PLAIN: &str = "plain";

/// A chain of `like` this long is taken for a circle.
const DEEPEST: usize = 16;

/// The fields of a row that are about the row, and no part of what it describes.
const NOTES: [&str; 7] = ["like", "name", "about", "listed", "when", "evidence", "defects"];

words! {
    /// How a dialect's row was established.
    Evidence {
        /// The library was run on a CPU, and agreed bit for bit.
        Run = "run",
        /// Its source was only read.
        Read = "read",
    }
}

/// The row of a named dialect that is for some format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Library {
    /// The dialect's name.
    pub name: String,
    /// What the row describes.
    pub about: String,
    /// How that is known, if it is a real library.
    pub evidence: Option<Evidence>,
    /// The ways in which it loses information for nothing.
    pub defects: Vec<String>,
    /// Its choices.
    pub dialect: Dialect,
}

/// Named formats and dialects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    formats: Object,
    suffixes: Object,
    dialects: Object,
}

impl Catalogue {
    /// The names that every backend may rely on.
    pub fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Catalogue> = LazyLock::new(|| {
            let text = concat!(include_str!("formats.toml"), include_str!("dialects.toml"));
            Catalogue::default().extended(text).expect("the built-in tables are valid")
        });
        &BUILT_IN
    }

    /// This catalogue with the tables `[format.NAME]` and `[dialect.NAME]` of a TOML text added.
    /// Every row is checked, and no name may be taken already.
    pub fn extended(&self, text: &str) -> Result<Self, DescriptionError> {
        let file: Object =
            toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
                let before =
                    error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
                let line = before.matches('\n').count() + 1;
                DescriptionError::new(format_args!("line {line}"), error.message().escape_debug())
            })?;
        let mut fields = Fields::new(&file);
        let mut table = |name| {
            let rows = fields.get(name, "a table of names", Value::as_object);
            rows.map(|rows| rows.cloned().unwrap_or_default())
        };
        let added = Self {
            formats: table("format")?,
            suffixes: table("suffix")?,
            dialects: table("dialect")?,
        };
        fields.finish()?;

        let taken = |kind, name: &str| {
            DescriptionError::new(
                format_args!("{kind}.{}", name.escape_debug()),
                "the name is taken",
            )
        };
        if let Some(name) = added.formats.keys().find(|name| self.format_fields(name, 0).is_ok()) {
            return Err(taken("format", name));
        }
        if let Some(name) = added.suffixes.keys().find(|name| self.suffixes.contains_key(*name)) {
            return Err(taken("suffix", name));
        }
        if let Some(name) = added.dialects.keys().find(|name| self.dialects.contains_key(*name)) {
            return Err(taken("dialect", name));
        }
        let mut extended = self.clone();
        extended.formats.extend(added.formats.clone());
        extended.suffixes.extend(added.suffixes.clone());
        extended.dialects.extend(added.dialects.clone());
        for name in added.format_names() {
            let parsed = extended.format_fields(&name, 0).and_then(|fields| Format::parse(&fields));
            parsed.map_err(|error| error.under(format_args!("format.{}", name.escape_debug())))?;
        }
        for name in added.dialect_names() {
            let checked = extended.rows(name).try_for_each(|row| extended.check_row(row));
            checked
                .map_err(|error| error.under(format_args!("dialect.{}", name.escape_debug())))?;
        }
        Ok(extended)
    }

    /// The formats that are listed. Any other block or suffix may be named too.
    pub fn format_names(&self) -> Vec<String> {
        let names = self.formats.iter().flat_map(|(name, row)| match row["listed"].as_array() {
            None => vec![name.clone()],
            Some(tails) => tails
                .iter()
                .map(|tail| format!("{name}_{}", tail.as_str().unwrap_or_default()))
                .map(|name| name.trim_end_matches('_').to_owned())
                .collect(),
        });
        names.collect()
    }

    /// The name of every dialect.
    pub fn dialect_names(&self) -> Vec<&str> {
        self.dialects.keys().map(String::as_str).collect()
    }

    /// The format that a name or an object describes.
    pub fn format(&self, description: &Value) -> Result<Format, DescriptionError> {
        Format::parse(&self.expand_format(description)?).map_err(|error| error.under("format"))
    }

    /// The fields that a description comes to, with no names left among them.
    #[doc(hidden)]
    pub fn expand_format(&self, description: &Value) -> Result<Object, DescriptionError> {
        match description {
            Value::String(name) if self.family(name).is_none() => {
                Err(self.unknown_format("format", name))
            }
            Value::String(name) => self.format_fields(name, 0).map_err(|e| e.under("format")),
            Value::Object(row) => self.row_fields(row, 0).map_err(|e| e.under("format")),
            _ => Err(DescriptionError::expected("format", "a name or an object", description)),
        }
    }

    /// The row that a name begins with, and what each further part of the name changes.
    fn family(&self, name: &str) -> Option<(&Value, Vec<Object>)> {
        if let Some(row) = self.formats.get(name) {
            return Some((row, Vec::new()));
        }
        let (head, part) = name.rsplit_once('_').filter(|_| name.len() < 256)?;
        let change = match Block::parse(part) {
            Some(_) => Object::from_iter([("block".to_owned(), part.into())]),
            None => self.suffixes.get(part)?.as_object()?.clone(),
        };
        let (row, mut changes) = self.family(head)?;
        changes.push(change);
        Some((row, changes))
    }

    fn format_fields(&self, name: &str, depth: usize) -> Result<Object, DescriptionError> {
        let (row, changes) = self.family(name).ok_or_else(|| self.unknown_format("like", name))?;
        let mut fields = self.row_fields(as_row(row)?, depth + 1)?;
        changes.iter().for_each(|change| merge(&mut fields, change));
        Ok(without_notes(fields))
    }

    fn row_fields(&self, row: &Object, depth: usize) -> Result<Object, DescriptionError> {
        let mut fields = match like(row, depth)? {
            Some(name) => self.format_fields(name, depth)?,
            None => Object::new(),
        };
        merge(&mut fields, row);
        Ok(without_notes(fields))
    }

    fn unknown_format(&self, field: &str, name: &str) -> DescriptionError {
        let near = suggest(name, self.format_names());
        DescriptionError::new(field, format_args!("no format is named {name:?}{near}"))
    }

    /// The dialect that a name or an object describes, for this format.
    pub fn dialect(
        &self,
        description: &Value,
        format: &Format,
    ) -> Result<Dialect, DescriptionError> {
        Ok(self.library(description, format, None)?.dialect)
    }

    /// The same, with what is known of the row that it comes from. `given` is a case's `static`
    /// attribute, which overrides the description.
    pub fn library(
        &self,
        description: &Value,
        format: &Format,
        given: Option<Static>,
    ) -> Result<Library, DescriptionError> {
        let mut row = match description {
            Value::String(name) if !self.dialects.contains_key(name) => {
                return Err(self.unknown_dialect("dialect", name));
            }
            Value::String(_) => Object::from_iter([("like".to_owned(), description.clone())]),
            Value::Object(row) => row.clone(),
            _ => {
                return Err(DescriptionError::expected(
                    "dialect",
                    "a name or an object",
                    description,
                ));
            }
        };
        if let Some(given) = given {
            row.insert("static".to_owned(), given.name().into());
        }
        self.library_of(&row, format).map_err(|error| error.under("dialect"))
    }

    /// Every real library that has a row for this format.
    pub fn libraries(&self, format: &Format, given: Option<Static>) -> Vec<Library> {
        let names = self.dialect_names().into_iter();
        let rows = names.filter_map(|name| self.library(&name.into(), format, given).ok());
        rows.filter(|library| library.evidence.is_some()).collect()
    }

    fn library_of(&self, row: &Object, format: &Format) -> Result<Library, DescriptionError> {
        let fields = self.dialect_fields(row, &format.traits(), None, 0)?;
        let mut dialect = Dialect::parse(&without_notes(fields.clone()))?;
        dialect.exponent = dialect.exponent.filter(|_| format.power_of_two);
        dialect.check(format)?;
        let text = |value: Option<&Value>| value.and_then(Value::as_str).map(str::to_owned);
        Ok(Library {
            name: text(row.get("name").or(row.get("like"))).unwrap_or_else(|| PLAIN.to_owned()),
            about: text(fields.get("about")).unwrap_or_default(),
            evidence: fields.get("evidence").map(|value| word("evidence", value)).transpose()?,
            defects: strings(fields.get("defects")).map(str::to_owned).collect(),
            dialect,
        })
    }

    /// A row over the row that it is like, and so on down to `plain`.
    fn dialect_fields(
        &self,
        row: &Object,
        traits: &[String],
        given: Option<Static>,
        depth: usize,
    ) -> Result<Object, DescriptionError> {
        let given = given.or(row.get("static").map(Static::parse).transpose()?);
        let is_plain = self.rows(PLAIN).any(|plain| plain.as_object() == Some(row));
        let mut fields = Object::new();
        if !is_plain {
            let base = self.row_for(like(row, depth)?.unwrap_or(PLAIN), traits, given)?;
            fields = self.dialect_fields(base, traits, given, depth + 1)?;
        }
        merge(&mut fields, row);
        Ok(fields)
    }

    /// The first row that is for a format with these traits. One that is as static as the caller
    /// wants goes before the others.
    fn row_for(
        &self,
        name: &str,
        traits: &[String],
        given: Option<Static>,
    ) -> Result<&Object, DescriptionError> {
        if !self.dialects.contains_key(name) {
            return Err(self.unknown_dialect("like", name));
        }
        let rows = self.rows(name).filter_map(Value::as_object);
        let fitting: Vec<&Object> = rows.filter(|row| is_for(row, traits)).collect();
        let static_of =
            |row: &Object| row.get("static").and_then(|value| Static::parse(value).ok());
        let wanted = given.filter(|&given| given != Static::None);
        let best = fitting.iter().find(|row| static_of(row) == wanted);
        let usable = fitting.iter().find(|row| given.is_none() || static_of(row).is_none());
        best.or(usable).copied().ok_or_else(|| {
            let uses =
                self.rows(name).map(|row| Vec::from_iter(strings(row.get("when"))).join(" "));
            let uses = Vec::from_iter(uses).join("; ");
            let traits = traits.join(" ");
            let problem =
                format!("{name:?} has no row for this format ({traits}), only for: {uses}");
            DescriptionError::new("like", problem)
        })
    }

    fn rows(&self, name: &str) -> impl Iterator<Item = &Value> {
        match self.dialects.get(name) {
            Some(Value::Array(rows)) => rows.as_slice(),
            row => row.map(std::slice::from_ref).unwrap_or_default(),
        }
        .iter()
    }

    fn check_row(&self, row: &Value) -> Result<(), DescriptionError> {
        let row = as_row(row)?;
        if let Some(name) = like(row, 0)?.filter(|name| !self.dialects.contains_key(*name)) {
            return Err(self.unknown_dialect("like", name));
        }
        if let Some(when) = row.get("when").filter(|when| !when.is_array()) {
            return Err(DescriptionError::expected("when", "a list of words", when));
        }
        Dialect::parse(&without_notes(row.clone())).map(drop)
    }

    fn unknown_dialect(&self, field: &str, name: &str) -> DescriptionError {
        let near = suggest(name, self.dialect_names());
        DescriptionError::new(field, format_args!("no dialect is named {name:?}{near}"))
    }
}

/// Whether a row is for a format. Each word of `when` must be a trait, or one of `a|b` must. The
/// traits that change the arithmetic must be asked for, or be allowed as in `pow2?`.
fn is_for(row: &Object, traits: &[String]) -> bool {
    const MUST_BE_NAMED: [&str; 6] =
        ["asymmetric", "bias", "pow2", "inverse", "outer", "inverse-outer"];
    if !row.contains_key("when") {
        return true;
    }
    let when: Vec<&str> = strings(row.get("when")).collect();
    let has = |word: &str| traits.iter().any(|name| name == word);
    let named =
        |name: &str| when.iter().any(|word| word.split(['|', '?']).any(|part| part == name));
    when.iter().all(|word| word.ends_with('?') || word.split('|').any(has))
        && MUST_BE_NAMED.into_iter().all(|name| !has(name) || named(name))
}

fn as_row(row: &Value) -> Result<&Object, DescriptionError> {
    row.as_object().ok_or_else(|| DescriptionError::expected("fields", "a table", row))
}

fn like(row: &Object, depth: usize) -> Result<Option<&str>, DescriptionError> {
    if depth > DEEPEST {
        return Err(DescriptionError::new("like", "the names go round in a circle"));
    }
    Fields::new(row).get("like", "a name", Value::as_str)
}

fn strings(list: Option<&Value>) -> impl Iterator<Item = &str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn without_notes(mut fields: Object) -> Object {
    fields.retain(|key, _| !NOTES.contains(&key.as_str()));
    fields
}
