//! `bitexact explain` and `bitexact init`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bitexact_api::quant::Catalogue;
use bitexact_suite::tool::{self, Language, SCHEMA_VERSION, Topic, one_line};
use clap::Args;
use serde_json::json;

use crate::output::Output;

/// Say what an op, a format, a dialect or a fault is
#[derive(Args)]
#[command(after_help = "\
Examples:
  bitexact explain quant.quantize
  bitexact explain awq4_1x128
  bitexact explain deepgemm
  bitexact explain ties-away")]
pub(crate) struct Explain {
    /// Its name; `bitexact list` shows the ops, formats and dialects
    name: String,
    /// A TOML file that names formats and dialects of your own
    #[arg(long, value_name = "FILE")]
    format: Vec<PathBuf>,
}

impl Explain {
    pub(crate) fn run(self, output: Output) -> Result<u8> {
        let mut catalogue = Catalogue::built_in().clone();
        for path in &self.format {
            let place = || path.display().to_string();
            let text = std::fs::read_to_string(path).with_context(place)?;
            catalogue = catalogue.extended(&text).with_context(place)?;
        }
        let topics = tool::explain(&self.name, &catalogue)?;
        output.show(&json!({"schema_version": SCHEMA_VERSION, "topics": topics}), |_| {
            Vec::from_iter(topics.iter().map(Topic::to_terminal)).join("\n")
        })?;
        Ok(0)
    }
}

/// Write a passing kernel and its test, for you to replace with your own
#[derive(Args)]
#[command(after_help = "\
Examples:
  bitexact init quant.quantize --format int8_row
  bitexact init cast.f32_to_bf16 --rust")]
pub(crate) struct Init {
    /// The op; `bitexact list` shows them
    op: String,
    /// The format or GGUF type that the kernel is for
    #[arg(long, value_name = "NAME")]
    format: Option<String>,
    /// Write a NumPy kernel for pytest [the default, unless FILE ends in .rs]
    #[arg(long, conflicts_with = "rust")]
    python: bool,
    /// Write a test target for cargo
    #[arg(long)]
    rust: bool,
    /// The new file; none is ever replaced [default: test_kernel.py, or tests/conformance.rs]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Init {
    pub(crate) fn run(self, output: Output) -> Result<u8> {
        let extension = self.output.as_ref().and_then(|path| path.extension());
        let is_rust = self.rust || !self.python && extension.is_some_and(|own| own == "rs");
        let (language, default) = match is_rust {
            true => (Language::Rust, "tests/conformance.rs"),
            false => (Language::Python, "test_kernel.py"),
        };
        let path = self.output.unwrap_or_else(|| default.into());
        tool::write_starter(&self.op, self.format.as_deref(), language, &path)?;

        let file = path.to_string_lossy();
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let next = match language {
            Language::Python => format!("Run it with: pytest {}", one_line(&file)),
            Language::Rust => format!(
                "Add this to Cargo.toml, and run `cargo test`:\n\n\
                 [dev-dependencies]\n\
                 bitexact-suite = {{ path = \"CHECKOUT/conformance/suite\" }}  # or git = \"…\"\n\n\
                 [[test]]\nname = {name:?}\npath = {file:?}\nharness = false\n\n\
                 [profile.dev.package.\"*\"]\nopt-level = 2"
            ),
        };
        output.show(&json!({"schema_version": SCHEMA_VERSION, "file": file}), |_| {
            format!("wrote {}\n{next}\n", one_line(&file))
        })?;
        Ok(0)
    }
}
