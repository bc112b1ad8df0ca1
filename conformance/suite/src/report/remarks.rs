//! What a verdict does not say by itself: its limits, and all that was not checked.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{BackendReport, OpReport, Report};
use crate::cases::CHECKPOINT;
use crate::judge::NOT_BIT_FOR_BIT;
use crate::op::{APPROXIMATE, OF_DIALECT};
use crate::text::{counted, some_of};

/// The most notes on dialects that are spelt out for one op.
const DIALECT_NOTES: usize = 8;

/// The most offers whose limits are spelt out for one backend. More would bury the other remarks.
const LIMITED_OFFERS: usize = 8;

/// The most reasons for skips that are shown for one op.
const REASONS: usize = 6;

impl OpReport {
    /// Each reason for a skip with its count, the commonest first.
    pub(super) fn skip_reasons(&self) -> Vec<(String, u64)> {
        let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
        for (reason, count) in self.classes.iter().flat_map(|class| class.skip_counts()) {
            *counts.entry(reason).or_default() += count;
        }
        let mut reasons: Vec<_> =
            counts.into_iter().map(|(reason, count)| (reason.to_owned(), count)).collect();
        reasons.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        if reasons.len() > REASONS + 1 {
            let others = reasons.split_off(REASONS).iter().map(|(_, count)| count).sum();
            reasons.push(("other reasons".to_owned(), others));
        }
        reasons
    }

    /// The attribute values under which every case was declined, such as "group_size 2, 3, 4".
    fn never_answered(&self) -> Option<String> {
        let mut by_name: BTreeMap<&str, BTreeSet<(usize, &str)>> = BTreeMap::new();
        for declined in self.classes.iter().flat_map(|class| &class.declined) {
            // The key of several attributes together comes last, and counts only if each is answered.
            let Some(key) = declined.attrs.iter().find(|key| !self.offered.contains(*key)) else {
                continue;
            };
            let (name, value) = key
                .split_once('=')
                .filter(|_| !key.contains(','))
                .unwrap_or(("the combinations", key));
            by_name.entry(name).or_default().insert((value.len(), value));
        }
        let words = |(name, values): (&str, BTreeSet<(usize, &str)>)| {
            format!("{name} {}", some_of(values.into_iter().map(|(_, value)| value.to_owned())))
        };
        let parts: Vec<String> = by_name.into_iter().map(words).collect();
        (!parts.is_empty() && self.has_compared()).then(|| parts.join("; "))
    }
}

impl BackendReport {
    fn limit_remarks(&self) -> Vec<String> {
        let name = &self.name;
        let mut remarks = Vec::new();
        for OpReport { op, limits, .. } in &self.ops {
            remarks.extend(limits.iter().map(|limits| format!("limits: {op} on {name}: {limits}")));
        }
        if remarks.len() <= LIMITED_OFFERS {
            return remarks;
        }
        let limited = self.ops.iter().filter(|op| !op.limits.is_empty());
        vec![format!(
            "limits: {name}: in {} offers, which --json and --report show, for {}",
            remarks.len(),
            some_of(limited.map(|op| op.op.clone()))
        )]
    }
}

impl Report {
    /// The lines about one op on one backend.
    fn remarks_on(&self, backend: &BackendReport, op: &OpReport) -> Vec<String> {
        let place = format!("{} on {}", op.op, backend.name);
        let expected: BTreeSet<&String> =
            op.classes.iter().filter_map(|class| class.expected_because.as_ref()).collect();
        let mut remarks = Vec::from_iter(
            expected.iter().map(|reason| format!("expected failure: {place}: {reason}")),
        );
        for (reason, count) in op.skip_reasons() {
            remarks.push(format!("skipped: {} of {place}: {reason}", counted(count, "case")));
        }
        remarks.extend(
            op.never_answered().map(|values| format!("left out: {place}: it declines {values}")),
        );
        let has_weights =
            op.classes.iter().any(|class| class.class == CHECKPOINT && class.has_compared());
        if self.runs_checkpoint() && self.finished && !has_weights {
            remarks.push(format!("left out: {place}: no case from the checkpoint was compared"));
        }
        for start in [APPROXIMATE, NOT_BIT_FOR_BIT, OF_DIALECT] {
            let notes = Vec::from_iter(op.notes.iter().filter_map(|note| note.strip_prefix(start)));
            if start == OF_DIALECT && notes.len() > DIALECT_NOTES {
                remarks.push(format!(
                    "{start}{place}: {} notes, which --json and --report show",
                    notes.len()
                ));
            } else {
                remarks.extend(notes.iter().map(|note| format!("{start}{place}: {note}")));
            }
        }
        remarks
    }

    /// One line for each thing that is neither a pass nor a failure.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let checkpoint = self.checkpoint.iter();
        let mut remarks =
            Vec::from_iter(checkpoint.map(|each| format!("checkpoint: {}", each.in_words())));
        remarks.extend(self.notes.iter().map(|note| format!("note: {note}")));
        for backend in &self.backends {
            let name = &backend.name;
            let unavailable = backend.unavailable.iter().filter(|_| !backend.required);
            remarks.extend(
                unavailable.map(|reason| format!("not run: {name} is unavailable: {reason}")),
            );
            remarks.extend(
                backend
                    .interpreter()
                    .map(|by| format!("interpreted: {name} ran on no GPU, in {by}")),
            );
            remarks.extend(backend.left_out.iter().map(|what| format!("left out: {name}: {what}")));
            remarks.extend(
                backend
                    .bad_exit
                    .iter()
                    .map(|how| format!("warning: {name}: after the last case, {how}")),
            );
            remarks.extend(backend.limit_remarks());
            remarks.extend(backend.ops.iter().flat_map(|op| self.remarks_on(backend, op)));
        }
        if !self.class_globs.is_empty() {
            remarks.push(format!("limits: only the classes {}", self.class_globs.join(", ")));
        }
        remarks
    }
}
