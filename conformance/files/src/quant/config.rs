//! What the JSON beside a checkpoint says about its quantisation.

use std::path::{Path, PathBuf};

use crate::error::At;
use crate::json::{Field, Json};
use crate::{Checkpoint, Problem, Result};

/// Files that older tools wrote in place of a `quantization_config`, and the method of each.
const OWN_FILES: [(&str, &str); 3] = [
    ("hf_quant_config.json", "modelopt"),
    ("quantize_config.json", "gptq"),
    ("quant_config.json", "awq"),
];

/// Keys that tell the method, in order, where there is no `quant_method`.
const TELLING_KEYS: [(&str, &str); 4] = [
    ("quant_algo", "modelopt"),
    ("load_in_4bit", "bitsandbytes"),
    ("desc_act", "gptq"),
    ("group_size", "mlx"),
];

pub(super) struct Config {
    pub(super) path: PathBuf,
    /// In lower case.
    pub(super) method: String,
    settings: Json,
}

impl Config {
    pub(super) fn beside(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let folder = match checkpoint.path() {
            folder if folder.is_dir() => folder,
            file => file.parent().unwrap_or(Path::new("")),
        };
        for (name, method) in [("config.json", "")].into_iter().chain(OWN_FILES) {
            let path = folder.join(name);
            if path.is_file()
                && let Some((method, settings)) = settings(&Json::read(&path)?, method).at(&path)?
            {
                return Ok(Some(Self { path, method, settings }));
            }
        }
        Ok(None)
    }

    pub(super) fn get(&self, key: &str) -> Result<Field<'_>, Problem> {
        Field::root(&self.settings).get(key)
    }

    /// The first of these keys that is there, or else the first.
    pub(super) fn any(&self, keys: [&str; 2]) -> Result<Field<'_>, Problem> {
        let (first, second) = (self.get(keys[0])?, self.get(keys[1])?);
        Ok(if first.present().is_none() && second.present().is_some() { second } else { first })
    }

    /// Whether a key holds something other than null, false or an empty object.
    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).ok().and_then(|field| field.present()).is_some_and(|value| match value {
            Json::Object(entries) => !entries.is_empty(),
            other => *other != Json::Bool(false),
        })
    }
}

/// The method and its settings. `own_method` is empty for `config.json`.
fn settings(document: &Json, own_method: &str) -> Result<Option<(String, Json)>, Problem> {
    let root = Field::root(document);
    let named = |settings: &Field<'_>, default: &str| {
        let method = settings.get("quant_method")?;
        let method = if method.present().is_some() { method.text()? } else { default };
        Ok(settings.present().map(|settings| (method.to_lowercase(), settings.clone())))
    };
    let inner = root.get("quantization")?;
    if !own_method.is_empty() {
        return named(if inner.present().is_some() { &inner } else { &root }, own_method);
    }
    // MLX keeps the `quantization_config` of a model that it converted.
    if matches!(inner.present(), Some(Json::Object(_))) {
        return named(&inner, "mlx");
    }
    let mut settings = root.get("quantization_config")?;
    if settings.present().is_none() && root.get("text_config")?.present().is_some() {
        settings = root.get("text_config")?.get("quantization_config")?;
    }
    if settings.present().is_none() {
        return Ok(None);
    }
    for (key, method) in TELLING_KEYS {
        if settings.get(key)?.present().is_some() {
            return named(&settings, method);
        }
    }
    named(&settings, "")
}
