//! Whether some reports are the parts of one whole, and what of it is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::Path;

use super::model::{BackendReport, Report};
use crate::error::Error;
use crate::selection::Shard;

/// One backend's results in one report.
#[derive(Clone, Copy)]
struct Part<'a> {
    path: &'a Path,
    report: &'a Report,
    backend: &'a BackendReport,
}

fn require_same<T: Debug + PartialEq>(
    path: &Path,
    field: &str,
    expected: T,
    found: T,
) -> Result<(), Error> {
    if expected == found {
        return Ok(());
    }
    let reason = format!("{field}: expected {expected:?} as in the other reports, found {found:?}");
    Err(Error::in_file(path, reason))
}

fn text(value: &Option<String>) -> &str {
    value.as_deref().unwrap_or_default()
}

/// What every report must share, since the merged one has a single label for it.
fn require_same_run(path: &Path, first: &Report, other: &Report) -> Result<(), Error> {
    let build = |report: &Report| format!("{} {}", report.version, text(&report.revision));
    let checkpoint = |report: &Report| match &report.checkpoint {
        Some(coverage) => format!("{} elements {}", coverage.elements, text(&coverage.fingerprint)),
        None => "none".to_owned(),
    };
    require_same(path, "seed", first.seed, other.seed)?;
    require_same(path, "level", first.level.name(), other.level.name())?;
    require_same(path, "version", build(first), build(other))?;
    require_same(path, "class_globs", &first.class_globs, &other.class_globs)?;
    require_same(path, "checkpoint", checkpoint(first), checkpoint(other))
}

impl Part<'_> {
    fn shard(self) -> Shard {
        self.report.shard.unwrap_or(Shard { index: 1, count: 1 })
    }

    /// What the shards of one backend must share.
    fn require_like(self, first: Self) -> Result<(), Error> {
        let (path, own, other) = (self.path, self.backend, first.backend);
        let field = |name: &str| format!("{name} of {}", own.name);
        require_same(path, "shard count", first.shard().count, self.shard().count)?;
        require_same(path, "op_globs", &first.report.op_globs, &self.report.op_globs)?;
        require_same(path, &field("version"), text(&other.version), text(&own.version))?;
        require_same(path, &field("device"), text(&other.device), text(&own.device))?;
        require_same(path, &field("emulated"), other.emulated, own.emulated)?;
        require_same(path, &field("validates"), other.validates, own.validates)?;
        for (op, same) in own.ops.iter().filter_map(|op| Some((op, other.op(&op.op)?))) {
            require_same(
                path,
                &field(&format!("the limits on {}", op.op)),
                &same.limits,
                &op.limits,
            )?;
        }
        Ok(())
    }
}

/// The shards that no report has, and the ops that some shard lacks. Reports that cannot be parts
/// of one whole are refused.
pub(super) fn missing_parts(reports: &[(&Path, Report)]) -> Result<Vec<String>, Error> {
    let runs = || reports.iter().filter(|(_, report)| !report.backends.is_empty());
    let mut by_backend: BTreeMap<&str, Vec<Part<'_>>> = BTreeMap::new();
    for (path, report) in runs() {
        require_same_run(path, runs().next().map_or(report, |(_, first)| first), report)?;
        for backend in report.backends.iter().filter(|backend| backend.unavailable.is_none()) {
            let part = Part { path, report, backend };
            let siblings = by_backend.entry(&backend.name).or_default();
            siblings.iter().try_for_each(|&sibling| part.require_like(sibling))?;
            let Shard { index, count } = part.shard();
            if siblings.iter().any(|sibling| sibling.shard().index == index) {
                let reason = format!("shard {index}/{count} of {} is given twice", backend.name);
                return Err(Error::in_file(path, reason));
            }
            siblings.push(part);
        }
    }
    let mut missing = Vec::new();
    for (name, parts) in by_backend {
        let count = parts[0].shard().count;
        let absent =
            (1..=count).filter(|&index| parts.iter().all(|part| part.shard().index != index));
        missing.extend(
            absent.take(64).map(|index| format!("shard {index}/{count} of {name} is missing")),
        );
        let ops: BTreeSet<&str> =
            parts.iter().flat_map(|part| &part.backend.ops).map(|op| op.op.as_str()).collect();
        for part in parts.iter().filter(|part| part.report.finished) {
            let (index, lacking) =
                (part.shard().index, ops.iter().filter(|op| part.backend.op(op).is_none()));
            missing.extend(
                lacking.map(|op| format!("shard {index}/{count} of {name} does not offer {op}")),
            );
        }
    }
    Ok(missing)
}
