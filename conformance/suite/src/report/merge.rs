//! One report from the shards of a run, from runs of different backends, and from benchmarks.

use std::path::{Path, PathBuf};

use super::Failure;
use super::folder::{FAILURES, ReportFolder, evidence_path};
use super::model::{BackendReport, ClassReport, Evidence, OpReport, Report, Status};
use super::parts::missing_parts;
use crate::cases::{IS_ANSWERED, class_names};
use crate::error::Error;
use crate::{disk, ops};

impl Report {
    /// Merges reports into a folder, with copies of their counterexamples and evidence. A missing
    /// shard leaves the result incomplete.
    pub fn merge(
        paths: &[PathBuf],
        output: &Path,
        overwrite: bool,
        strict: bool,
    ) -> Result<Self, Error> {
        let mut parts = paths
            .iter()
            .map(|path| Ok((path.as_path(), Self::read(path)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        drop_repeated_checks(&mut parts)?;
        parts.sort_by_key(|(_, part)| {
            (part.backends.is_empty(), part.shard.map(|shard| shard.index))
        });
        let missing = missing_parts(&parts)?;
        parts.iter().try_for_each(|(path, part)| part.require_evidence(folder_of(path)))?;
        let real_output = output.canonicalize().ok();
        if let Some(path) = paths.iter().find(|path| {
            real_output.is_some() && folder_of(path).canonicalize().ok() == real_output
        }) {
            return Err(Error::in_file(path, "it is an input, so it cannot also be the output"));
        }
        let (_, first) =
            parts.first().ok_or_else(|| Error("there is no report to merge".to_owned()))?;
        let mut merged = Self {
            shard: None,
            backends: Vec::new(),
            errors: missing,
            notes: Vec::new(),
            finished: true,
            strict: strict || parts.iter().any(|(_, part)| part.strict),
            checkpoint: parts
                .iter()
                .filter_map(|(_, part)| part.checkpoint.clone())
                .max_by_key(|each| each.elements_used),
            ..first.clone()
        };
        let folder = ReportFolder::claim(output, overwrite)?;
        for (path, mut part) in parts {
            part.copy_files(folder_of(path), &folder)?;
            merged.finished &= part.finished;
            merged.errors.extend(part.errors);
            merged.notes.extend(part.notes);
            merged.mutants = merged.mutants.or(part.mutants);
            merged.benchmarks = merged.benchmarks.or(part.benchmarks);
            part.backends.into_iter().for_each(|backend| {
                absorb(
                    &mut merged.backends,
                    backend,
                    |backend| &backend.name,
                    BackendReport::absorb,
                )
            });
        }
        merged
            .backends
            .iter_mut()
            .for_each(|backend| backend.finish_merge(merged.errors.is_empty()));
        merged.notes.sort();
        merged.notes.dedup();
        merged.settle();
        folder.write(&merged)?;
        Ok(merged)
    }

    /// Refuses a report whose evidence is not all there, before anything is written.
    fn require_evidence(&self, folder: &Path) -> Result<(), Error> {
        for evidence in self.classes().flat_map(|(_, _, class)| &class.evidence) {
            let path = evidence_path(folder, &evidence.path).ok_or_else(|| {
                let found = &evidence.path;
                Error::in_file(
                    folder,
                    format_args!("evidence: expected a path under evidence/, found {found:?}"),
                )
            })?;
            path.metadata().map_err(|error| Error::in_file(&path, error))?;
        }
        Ok(())
    }

    fn copy_files(&mut self, source: &Path, output: &ReportFolder) -> Result<(), Error> {
        let ops = self.backends.iter_mut().flat_map(|backend| &mut backend.ops);
        for class in ops.flat_map(|op| &mut op.classes) {
            for Evidence { path, .. } in &class.evidence {
                disk::create(&output.path().join(path), &disk::read(&source.join(path))?)?;
            }
            for failure in class.failure.iter_mut().chain(&mut class.other_failures) {
                copy_counterexample(failure, source, output)?;
            }
        }
        Ok(())
    }
}

fn copy_counterexample(
    failure: &mut Failure,
    source: &Path,
    output: &ReportFolder,
) -> Result<(), Error> {
    let name = failure.case_file.as_ref().and_then(|path| Path::new(path).file_name());
    let words = failure.replay.as_ref().and_then(|replay| shell_words::split(replay).ok());
    let Some((name, selector)) = name.zip(words.as_ref().and_then(|words| words.last_chunk()))
    else {
        return Ok(());
    };
    // A shard's report is still worth merging if only its JSON was kept.
    if let Ok(bytes) = disk::read(&source.join(FAILURES).join(name)) {
        let path = output.failures().join(name);
        disk::create(&path, &bytes)?;
        failure.saved_as(&disk::portable(&path), selector);
    }
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new(".")) }
}

/// A benchmark run checks its backends before it times them. Where another report has checked the
/// same ops, only the timings are new. They say for themselves if a backend was wrong.
fn drop_repeated_checks(parts: &mut [(&Path, Report)]) -> Result<(), Error> {
    let (mut timed, runs): (Vec<_>, Vec<_>) =
        parts.iter_mut().partition(|(_, part)| part.benchmarks.is_some());
    if let Some((path, _)) = timed.get(1) {
        return Err(Error::in_file(path, "benchmarks: expected them in one report, found two"));
    }
    let Some((_, timed)) = timed.pop() else { return Ok(()) };
    let same_build = runs
        .iter()
        .filter(|(_, run)| (&run.version, &run.revision) == (&timed.version, &timed.revision));
    let checked: Vec<&BackendReport> = same_build.flat_map(|(_, run)| &run.backends).collect();
    timed.backends.retain(|backend| {
        !checked.iter().any(|other| {
            other.name == backend.name && backend.ops.iter().all(|op| other.op(&op.op).is_some())
        })
    });
    Ok(())
}

/// Adds an item to a list, or combines it with the one that has the same name.
fn absorb<T>(list: &mut Vec<T>, item: T, name: fn(&T) -> &String, combine: fn(&mut T, T)) {
    match list.iter_mut().find(|other| name(other) == name(&item)) {
        Some(other) => combine(other, item),
        None => list.push(item),
    }
}

impl BackendReport {
    fn absorb(&mut self, mut other: Self) {
        // A backend that one machine lacks may have run on another.
        if self.unavailable.is_some() && other.unavailable.is_none() {
            std::mem::swap(self, &mut other);
        }
        self.seconds += other.seconds;
        self.stderr += &other.stderr;
        self.bad_exit = self.bad_exit.take().or(other.bad_exit);
        other
            .ops
            .into_iter()
            .for_each(|op| absorb(&mut self.ops, op, |op| &op.op, OpReport::absorb));
        for tracked in other.expectations {
            match self.expectations.iter_mut().find(|own| own.entry == tracked.entry) {
                Some(own) => own.met |= tracked.met,
                None => self.expectations.push(tracked),
            }
        }
    }

    fn finish_merge(&mut self, has_every_shard: bool) {
        self.expectations
            .iter_mut()
            .for_each(|tracked| tracked.needs_other_shards &= !has_every_shard);
        for op in &mut self.ops {
            // A shard with nothing to compare borrows a case from another, which must not count twice.
            if op.classes.iter().any(|class| class.class != IS_ANSWERED && class.has_compared()) {
                op.classes.retain(|class| {
                    class.class != IS_ANSWERED || class.status == Status::Failed && !has_every_shard
                });
            }
            let order = ops::named(&op.op).map(class_names).unwrap_or_default();
            op.classes.sort_by_key(|class| {
                order.iter().position(|known| *known == class.class).unwrap_or(usize::MAX)
            });
        }
    }
}

impl OpReport {
    fn absorb(&mut self, other: Self) {
        self.refusals_passed += other.refusals_passed;
        self.notes.extend(other.notes);
        self.offered.extend(other.offered);
        other.classes.into_iter().for_each(|class| {
            absorb(&mut self.classes, class, |class| &class.class, ClassReport::absorb)
        });
    }
}

impl ClassReport {
    fn absorb(&mut self, other: Self) {
        if self.failure.is_none() || self.counts.failed == 0 && other.counts.failed > 0 {
            self.failure = other.failure.clone();
            self.other_failures = other.other_failures.clone();
        }
        other.skip_counts().into_iter().for_each(|(reason, count)| self.add_skips(reason, count));
        self.compared = self.compared.zip(other.compared).map(|(own, other)| own + other);
        self.counts += other.counts;
        self.not_sent += other.not_sent;
        self.bounds.add(other.bounds.codes, other.bounds.loose_codes, other.bounds.unjudged_steps);
        self.expected_because = self.expected_because.take().or(other.expected_because);
        self.declined.extend(other.declined);
        self.evidence.extend(other.evidence);
    }
}
