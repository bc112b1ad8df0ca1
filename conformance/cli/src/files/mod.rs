//! The commands on checkpoint files.

mod args;
mod comparison;
mod mistake;
mod progress;
mod quantised;
mod show;
mod signals;
mod weights;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
pub(crate) use args::Command;
use args::{B93, Encode, Lens, Patch};
use bitexact_backend_simd::SimdBackend;
use bitexact_files::b93::{self, EncodeOptions, Plan};
use bitexact_files::compare::Comparison;
use bitexact_files::quant::{dequantize, verify_quant};
use bitexact_files::{
    Checkpoint, Problem, Table, convert, diff, extract, inspect, lens, patch, verify_cast,
};
use comparison::Verification;
use progress::Bar;
use serde_json::json;
pub(crate) use weights::Weights;

use crate::output::{self, Output};

impl Command {
    pub(crate) fn run(self, out: Output) -> Result<u8> {
        signals::clean_up_on_signals()?;
        match self.holds(out) {
            Ok(holds) => Ok(u8::from(!holds)),
            Err(error) if error.downcast_ref().is_some_and(bitexact_files::Error::is_mismatch) => {
                output::note(&format!("error: {error}"));
                out.show(&json!({"passed": false, "error": error.to_string()}), |_| String::new())?;
                Ok(1)
            }
            Err(error) => Err(error),
        }
    }

    /// Each bar is a temporary, so that it is gone before the result is printed.
    fn holds(self, out: Output) -> Result<bool> {
        match self {
            Self::Diff { a, b } => {
                let (a, b) = (Checkpoint::open(a)?, Checkpoint::open(b)?);
                let found = diff(&a, &b, &Bar::new())?;
                require_elements(&found, [&a, &b])?;
                return out.show(&found, comparison::diff).map(|()| found.passed);
            }
            Self::VerifyCast { source, cast } => {
                let (source, cast) = (Checkpoint::open(source)?, Checkpoint::open(cast)?);
                let comparison = verify_cast(&source, &cast, &Bar::new())?;
                require_elements(&comparison, [&source, &cast])?;
                let found = Verification {
                    mistakes: mistake::name(&source, &cast, &comparison)?,
                    comparison,
                };
                return out
                    .show(&found, comparison::verification)
                    .map(|()| found.comparison.passed);
            }
            Self::VerifyQuant { original, quantised } => {
                let (original, quantised) =
                    (Checkpoint::open(original)?, Checkpoint::open(quantised)?);
                let backend = SimdBackend::default();
                let found = verify_quant(&original, &quantised, &backend, &Bar::new())?;
                out.show(&found, quantised::verification)?;
                return quantised::verdict(&found, quantised.path());
            }
            Self::Dequantize { source, output, dtype } => {
                let (source, backend) = (Checkpoint::open(source)?, SimdBackend::default());
                let record = dequantize(&source, &output, dtype, &backend, &Bar::new())?;
                out.show(&record, |record| quantised::dequantized(record, &output))
            }
            Self::Inspect { file, hashes } => {
                let found = inspect(&file, hashes, &Bar::new())?;
                out.show(&found, show::inspection)
            }
            Self::Convert { source, output, dtype } => {
                let source = Checkpoint::open(source)?.with_loader_metadata();
                let record = convert(&source, &output, dtype, &Bar::new())?;
                out.show(&record, |record| show::converted(record, &output))
            }
            Self::Rows { file, key, ids, output } => rows(
                &Table::open(&Checkpoint::open(file)?, key.as_deref())?,
                &ids,
                output.as_deref(),
                out,
            ),
            Self::Extract { source, key, output, new_key } => {
                let new_key = new_key.as_ref().unwrap_or(&key);
                let record =
                    extract(&Checkpoint::open(source)?, &key, &output, new_key, &Bar::new())?;
                out.show(&record, |record| show::extracted(record, &output))
            }
            Self::Lens(Lens::Export { source, recipe, output_dir, overwrite }) => {
                let record = lens::export(&source, &recipe, &output_dir, overwrite, &Bar::new());
                let record = record.map_err(suggest_overwrite)?;
                out.show(&record, |record| show::exported(record, &output_dir))
            }
            Self::Patch(Patch::Apply { original, manifest, patch, output, allow }) => {
                let record = patch::apply(
                    &original,
                    &manifest,
                    &patch,
                    &output,
                    allow.as_deref(),
                    &Bar::new(),
                )?;
                out.show(&record, |record| show::applied(record, &output))
            }
            Self::Patch(Patch::Create { original, target, manifest, patch }) => {
                let record = patch::create(&original, &target, &manifest, &patch, &Bar::new())?;
                out.show(&record, |record| show::created(record, &manifest, &patch))
            }
            Self::B93(B93::Encode(arguments)) => encode(arguments, out),
            Self::B93(B93::Decode { text, output }) => {
                let record = b93::decode_for_loaders(&text, &output, &Bar::new())?;
                out.show(&record, |record| show::decoded(record, &output))
            }
        }
        .map(|()| true)
    }
}

/// A comparison of nothing is no pass.
fn require_elements(found: &Comparison, sides: [&Checkpoint; 2]) -> Result<()> {
    if found.passed && found.tensors.iter().all(|tensor| tensor.elements == 0) {
        let [left, right] = sides.map(|side| show::path(side.path()));
        bail!("{left} and {right}: expected tensors to compare, found no elements in either");
    }
    Ok(())
}

/// Opens a checkpoint for a command whose own record does not say what was left out.
fn open_whole(path: &Path) -> Result<Checkpoint> {
    let checkpoint = Checkpoint::open(path)?;
    output::note(&show::left_out("", checkpoint.left_out()));
    Ok(checkpoint)
}

fn suggest_overwrite(error: bitexact_files::Error) -> anyhow::Error {
    match error.problem() {
        Problem::Exists => anyhow!("{error}; --overwrite replaces it"),
        _ => error.into(),
    }
}

fn rows(table: &Table, ids: &[i64], output: Option<&Path>, out: Output) -> Result<()> {
    let (mut record, width) = (json!({"table": table.info(), "ids": ids}), table.shape()[1]);
    if let Some(output) = output {
        table.save_rows(ids, output)?;
        record["output"] = output.to_string_lossy().into();
        return out.show(&record, |_| {
            format!("wrote {}: \"rows\", F32 [{}, {width}]\n", show::path(output), ids.len())
        });
    }
    let found = table.rows(ids)?;
    let values = found.values::<f32>().unwrap_or_default();
    let rows = (0..ids.len()).map(|index| &values[index * width..][..width]);
    if out.json {
        record["rows"] =
            rows.clone().map(|row| Vec::from_iter(row.iter().map(show::json_number))).collect();
    }
    out.show(&record, |_| {
        ids.iter().zip(rows).map(|(id, row)| format!("{id}: {row:?}\n")).collect()
    })
}

fn encode(arguments: Encode, out: Output) -> Result<()> {
    let Encode { source, output, plan, digits, group_size, config, provenance, manifest } =
        arguments;
    let plan = match plan {
        Some(plan) => Plan::read(&plan)?,
        None => Plan::uniform(digits.map_or(0, usize::from), group_size.map_or(0, usize::from)),
    };
    let mut options = EncodeOptions::default();
    (options.config, options.provenance, options.manifest) = (config, provenance, manifest);
    let record =
        b93::encode(open_whole(&source)?.tensors(), &plan, &output, &options, &Bar::new())?;
    out.show(&record, |record| show::encoded(record, &output))
}
