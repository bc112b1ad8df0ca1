//! Making a failure as small and as plain as it can be while it still fails in the same way.
//!
//! Shrinking works on the case as data, so it serves golden vectors and real weights too.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use bitexact_api::{Case, Dtype, Tensor};

use crate::interrupt::is_interrupted;
use crate::judge::{Failed, Kind, Verdict, judge};
use crate::offer::Offered;
use crate::op::input_bytes;
use crate::op::variant::edited;
use crate::op::{Kernel, Op};

/// The most candidates that are tried for one failure.
const ATTEMPTS: usize = 4000;

/// Values are simplified one by one only when no more than this many matter.
const FEW: usize = 24;

/// Above this many bytes of input, each try is slow, so only the likeliest cuts are tried.
pub(crate) const BULKY: usize = 1 << 18;

/// The elements on each side of a place that hold its whole block, in any format.
const NEARBY: usize = 256;

struct Shrinker<'a, 'k> {
    op: &'a dyn Op,
    offered: &'a Offered,
    kernel: &'a mut Kernel<'k>,
    smallest: Failed,
    attempts: usize,
    deadline: Instant,
}

/// The smallest failure of the same kind and flaw that is found in `time`, inside the offer.
pub(crate) fn shrink(
    offered: &Offered,
    failed: Failed,
    kernel: &mut Kernel<'_>,
    time: Duration,
) -> Failed {
    // A hang costs a whole timeout for each try, and a huge case a copy of itself.
    if failed.kind == Kind::TimedOut || input_bytes(&failed.trial.case) > 1 << 28 {
        return failed;
    }
    let (op, deadline) = (offered.op, Instant::now() + time);
    let mut shrinker = Shrinker { op, offered, kernel, smallest: failed, attempts: 0, deadline };
    shrinker.isolate();
    shrinker.halves();
    loop {
        let before = shrinker.case();
        shrinker.structure();
        shrinker.shapes();
        shrinker.fill();
        shrinker.shapes();
        shrinker.values();
        if shrinker.case() == before {
            return shrinker.smallest;
        }
    }
}

pub(crate) fn with_bits(tensor: &Tensor, indices: Range<usize>, bits: u64) -> Tensor {
    edited(tensor, |bytes, width| {
        let bytes = &mut bytes[indices.start * width..indices.end * width];
        if bits == 0 {
            return bytes.fill(0);
        }
        for element in bytes.chunks_exact_mut(width) {
            element.copy_from_slice(&bits.to_le_bytes()[..width]);
        }
    })
}

/// Ranges of one length to take out of `len` things: from the end, the start, and a few between.
pub(crate) fn cuts(len: usize, size: usize, is_bulky: bool) -> impl Iterator<Item = Range<usize>> {
    let tries = if is_bulky {
        0
    } else if len > 1024 {
        2
    } else {
        32
    };
    let between = (size..len - size).step_by(size).take(tries);
    [len - size]
        .into_iter()
        .chain((len > size).then_some(0))
        .chain(between)
        .map(move |start| start..start + size)
}

impl Shrinker<'_, '_> {
    fn case(&self) -> Case {
        self.smallest.trial.case.clone()
    }

    fn is_spent(&self) -> bool {
        self.attempts >= ATTEMPTS || Instant::now() > self.deadline || is_interrupted()
    }

    fn is_bulky(&self) -> bool {
        input_bytes(&self.smallest.trial.case) > BULKY
    }

    /// Keeps a candidate if it fails in the same way.
    fn keeps(&mut self, candidate: Option<Case>) -> bool {
        let Some(case) =
            candidate.filter(|case| !self.is_spent() && *case != self.smallest.trial.case)
        else {
            return false;
        };
        // An invalid case must stay invalid for the same reason, or it would show another fault.
        let reason = |case: &Case| {
            self.op
                .oracle(case)
                .err()
                .map(|reason| reason.to_string().replace(|c: char| c.is_ascii_digit(), ""))
        };
        if self.smallest.trial.is_refusal() && reason(&case) != reason(&self.smallest.trial.case) {
            return false;
        }
        let Some(trial) = self.offered.admitted(self.smallest.trial.with_case(case)) else {
            return false;
        };
        self.attempts += 1;
        let Verdict::Failed(failed) = judge(self.op, &trial, self.kernel) else { return false };
        let failed = failed.showing(self.smallest.flaw());
        let is_alike = (failed.kind, failed.flaw()) == (self.smallest.kind, self.smallest.flaw());
        if is_alike {
            self.smallest = failed;
        }
        is_alike
    }

    /// Keeps only the values of a bulky input that lie as far through it as a wrong element does through
    /// its output. That is one try, where halving would take twenty.
    fn isolate(&mut self) {
        let Some(place) = self.smallest.mismatch.places.first().filter(|_| self.is_bulky()) else {
            return;
        };
        let Some(output) = self.smallest.expected.as_ref().and_then(|all| all.get(&place.output))
        else {
            return;
        };
        let share = place.index as f64 / output.len() as f64;
        let mut case = self.case();
        for (name, input) in
            self.editable().into_iter().filter(|(_, input)| input.bytes().len() > BULKY / 4)
        {
            let middle = (share * input.len() as f64) as usize;
            let (start, end) = (middle.saturating_sub(NEARBY), input.len().min(middle + NEARBY));
            let filler = self.op.filler(&name);
            let cleared = with_bits(&with_bits(&input, 0..start, filler), end..input.len(), filler);
            case.inputs.insert(name, cleared);
        }
        self.keeps(Some(case));
    }

    /// Takes most of each axis off a bulky case, the shortest axis first, so that later tries are quick.
    fn halves(&mut self) {
        let axes = self.op.axes(&self.case());
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|&index| axes[index].len);
        for index in order {
            while let Some(axis) = self.op.axes(&self.case()).into_iter().nth(index) {
                let mut cuts = [1..axis.len, axis.len / 2..axis.len].into_iter();
                if axis.len < 2
                    || !self.is_bulky()
                    || self.is_spent()
                    || !cuts.any(|cut| self.keeps((axis.remove)(cut)))
                {
                    break;
                }
            }
        }
    }

    /// Drops the view hint, lowers ranks, and tries what the op itself suggests.
    fn structure(&mut self) {
        let mut plain = self.case();
        plain.view = None;
        self.keeps(Some(plain));
        for (name, tensor) in self.case().inputs.iter() {
            let &[first, .., last] = tensor.shape() else { continue };
            let shapes = [
                vec![tensor.len()],
                vec![tensor.len() / last.max(1), last],
                vec![first, tensor.len() / first.max(1)],
            ];
            let mut lower = shapes.iter().filter(|shape| shape.len() < tensor.shape().len());
            lower.any(|shape| {
                self.keeps(tensor.reshaped(shape).map(|flat| self.case().with_input(name, flat)))
            });
        }
        while self.op.simpler(&self.case()).into_iter().any(|simpler| self.keeps(Some(simpler))) {}
    }

    /// Cuts along each axis by falling powers of two, which keeps a tail a tail for as long as it can.
    /// An offer's multiple of 96, say, needs three times those.
    fn shapes(&mut self) {
        let odd_part = |step: usize| step >> step.trailing_zeros();
        let units: BTreeSet<usize> = self.offered.multiples().map(odd_part).chain([1]).collect();
        for index in 0..self.op.axes(&self.case()).len() {
            for &unit in &units {
                self.cut_along(index, unit);
            }
        }
    }

    fn cut_along(&mut self, index: usize, unit: usize) {
        let mut units = usize::MAX;
        while let Some(axis) =
            self.op.axes(&self.case()).into_iter().nth(index).filter(|axis| axis.len >= unit)
        {
            units = units.min(1 << (axis.len / unit).ilog2());
            if units == 0 || self.is_spent() {
                break;
            }
            let mut cuts = cuts(axis.len, units * unit, self.is_bulky());
            if !cuts.any(|cut| !self.is_spent() && self.keeps((axis.remove)(cut))) {
                units /= 2;
            }
        }
    }

    /// The inputs whose elements can be edited.
    fn editable(&self) -> Vec<(String, Tensor)> {
        let inputs = self.smallest.trial.case.inputs.iter();
        let inputs = inputs.filter(|(_, tensor)| tensor.dtype().bits() >= 8);
        inputs.map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect()
    }

    fn keeps_bits(&mut self, input: &str, indices: Range<usize>, bits: u64) -> bool {
        let case = self.case();
        // A scan's failure may have been narrowed to fewer tokens since the places were listed.
        let tensor = case.inputs.get(input).filter(|tensor| indices.end <= tensor.len());
        let changed = tensor.map(|tensor| with_bits(tensor, indices, bits));
        self.keeps(changed.map(|changed| case.with_input(input, changed)))
    }

    /// Replaces with the filler whatever does not matter: whole inputs, then halves, and so on.
    fn fill(&mut self) {
        let inputs = self.editable();
        let whole = inputs.iter().map(|(name, tensor)| (name, tensor, 0..tensor.len()));
        let mut parts: VecDeque<_> = whole.collect();
        while let Some((input, tensor, range)) = parts.pop_front().filter(|_| !self.is_spent()) {
            let filler = self.op.filler(input);
            let matters = |&index: &usize| tensor.bits(index) != filler;
            let Some(first) = range.clone().find(matters) else { continue };
            let end = range.rev().find(matters).unwrap_or(first) + 1;
            if !self.keeps_bits(input, first..end, filler) && end - first > 1 {
                let middle = first.midpoint(end);
                parts.extend([(input, tensor, first..middle), (input, tensor, middle..end)]);
            }
        }
    }

    /// Makes each remaining value plainer.
    fn values(&mut self) {
        for (input, tensor) in self.editable() {
            let matters = |&index: &usize| tensor.bits(index) != self.op.filler(&input);
            let places: Vec<usize> = (0..tensor.len()).filter(matters).take(FEW + 1).collect();
            if places.len() > FEW {
                continue;
            }
            for index in places {
                let current = |shrinker: &Self| {
                    let tensor = shrinker
                        .smallest
                        .trial
                        .case
                        .inputs
                        .get(&input)
                        .filter(|tensor| index < tensor.len())?;
                    Some(plainer(tensor.dtype(), tensor.bits(index)))
                };
                while current(self)
                    .unwrap_or_default()
                    .into_iter()
                    .any(|bits| self.keeps_bits(&input, index..index + 1, bits))
                {}
            }
        }
    }
}

/// Values that are plainer than `bits`, the plainest first. For a float that means positive,
/// close to 1, and with few bits set. For an integer it means small.
pub(crate) fn plainer(dtype: Dtype, bits: u64) -> Vec<u64> {
    let width = dtype.bits() as u32;
    let without_each_bit = |count: u32| (0..count).rev().map(move |bit| bits & !(1 << bit));
    let candidates: Vec<u64> = match crate::op::floats::fraction_bits(dtype) {
        Some(fraction_bits) => {
            let (sign, fraction) = (1 << (width - 1), bits % (1 << fraction_bits));
            let one = ((sign >> fraction_bits) / 2 - 1) << fraction_bits;
            let whole = [one, bits & !sign, (bits & sign) | one | fraction, bits - fraction];
            let lowest_bit = (fraction > 1).then_some(bits - fraction + 1);
            whole.into_iter().chain(lowest_bit).chain(without_each_bit(fraction_bits)).collect()
        }
        None => {
            let is_negative = matches!(dtype, Dtype::I8 | Dtype::I64) && bits >> (width - 1) == 1;
            let all_ones = u64::MAX >> (64 - width);
            let closer = |step: u64| {
                if is_negative {
                    bits.checked_add(step).filter(|&bits| bits <= all_ones)
                } else {
                    bits.checked_sub(step)
                }
            };
            let steps = (0..width).rev().filter_map(|bit| closer(1 << bit));
            (bits > 1).then_some(1).into_iter().chain(steps).collect()
        }
    };
    candidates.into_iter().filter(|&candidate| candidate != bits).collect()
}
