//! The suite's score against its own catalogue: every fault must fail, and no legal variant may.

use rayon::prelude::*;

use crate::cases::{Cases, GOLDEN, LARGE};
use crate::catalogue;
use crate::error::Error;
use crate::interrupt::is_interrupted;
use crate::judge::{Verdict, judge};
use crate::op::{Op, Trial, Variant};
use crate::ops::select_ops;
use crate::progress::Progress;
use crate::report::{Mutant, MutationScore, Report, SCHEMA_VERSION};

/// How far one variant has got on one seed.
#[derive(Clone, Default)]
struct Attempt {
    caught_by: Option<String>,
    cases: usize,
}

impl Attempt {
    /// Runs a trial, unless the variant has already failed.
    fn run(&mut self, op: &dyn Op, variant: &Variant, class: &str, trial: &Trial) {
        if self.caught_by.is_some() || trial.is_refusal() && !variant.validates || is_interrupted()
        {
            return;
        }
        self.cases += 1;
        let fails = || {
            matches!(
                judge(op, trial, &mut |case| variant.answer(op, trial, case)),
                Verdict::Failed(_)
            )
        };
        if !variant.is_idle(op, &trial.case) && fails() {
            self.caught_by = Some(class.to_owned());
        }
    }
}

/// Every variant on one seed. Each trial is made once, and the oracle answers it once.
fn attempts(cases: &Cases, variants: &[Variant], seed: u64) -> Vec<Attempt> {
    let op = cases.op();
    let small: Vec<_> = cases.small_trials(seed).filter(|(class, _)| class != GOLDEN).collect();
    let on_small = |variant| {
        let mut attempt = Attempt::default();
        small.iter().for_each(|(class, trial)| attempt.run(op, variant, class, trial));
        attempt
    };
    let mut attempts: Vec<Attempt> = variants.par_iter().with_max_len(1).map(on_small).collect();
    // The large trials are too many to hold at once.
    let mut large = cases.large_trials(seed);
    while attempts.iter().any(|attempt| attempt.caught_by.is_none()) && !is_interrupted() {
        let Some(trial) = large.next() else { break };
        let pairs = attempts.par_iter_mut().zip(variants).with_max_len(1);
        pairs.for_each(|(attempt, variant)| attempt.run(op, variant, LARGE, &trial));
    }
    attempts
}

/// Runs the generated classes of the quick level on every variant of the selected ops. The golden
/// vectors are left out, so the score is that of the generators alone.
pub fn mutation_score(
    globs: &[String],
    first_seed: u64,
    seeds: u64,
    shows_progress: bool,
) -> Result<MutationScore, Error> {
    let selected = select_ops(globs)?;
    let progress = Progress::new(shows_progress, selected.len() * seeds as usize);
    let (mut faults, mut legal) = (Vec::new(), Vec::new());
    for op in selected {
        progress.describe(&format!("mutants of {}", op.name()));
        let (cases, variants) = (Cases::of_catalogue(op), catalogue::variants(op));
        let mut mutants: Vec<Mutant> =
            variants.iter().map(|variant| Mutant::new(op, variant)).collect();
        for seed in (0..seeds).map(|turn| first_seed.wrapping_add(turn)) {
            for (mutant, attempt) in mutants.iter_mut().zip(attempts(&cases, &variants, seed)) {
                mutant.seeds_failed += u64::from(attempt.caught_by.is_some());
                if seed == first_seed {
                    (mutant.caught_by, mutant.cases) = (attempt.caught_by, attempt.cases);
                }
            }
            progress.advance(1);
        }
        for (mutant, variant) in mutants.into_iter().zip(&variants) {
            if variant.is_fault() { faults.push(mutant) } else { legal.push(mutant) }
        }
    }
    if is_interrupted() {
        return Err(Error("interrupted".to_owned()));
    }
    let caught = faults.iter().filter(|fault| fault.seeds_failed == seeds).count();
    let (total, false_alarms) =
        (faults.len(), legal.iter().filter(|variant| variant.seeds_failed > 0).count());
    let passed = caught == total && false_alarms == 0;
    Ok(MutationScore {
        schema_version: SCHEMA_VERSION,
        passed,
        first_seed,
        seeds,
        caught,
        total,
        false_alarms,
        faults,
        legal,
    })
}

impl Mutant {
    fn new(op: &dyn Op, variant: &Variant) -> Self {
        let (id, summary, link) =
            (variant.id.clone(), variant.summary.clone(), variant.link.clone());
        Self {
            op: op.name().to_owned(),
            id,
            summary,
            link,
            caught_by: None,
            cases: 0,
            seeds_failed: 0,
        }
    }
}

impl Report {
    /// Adds the suite's score against its own faults, for the ops that ran. It changes no verdict.
    /// Among shards only the first has it, and a run that was interrupted or had only some classes has none.
    pub fn add_mutation_score(&mut self, shows_progress: bool) {
        let ops: Vec<String> = self.ops().into_iter().map(str::to_owned).collect();
        let is_whole = self.finished && self.class_globs.is_empty();
        if is_whole && !ops.is_empty() && self.shard.is_none_or(|shard| shard.index == 1) {
            self.mutants = mutation_score(&ops, self.seed, 1, shows_progress).ok();
        }
    }
}
