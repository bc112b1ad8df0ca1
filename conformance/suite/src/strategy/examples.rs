//! Whole cases, from the generators that a run uses.

use std::fmt;
use std::sync::Arc;

use bitexact_api::{Backend, Case, Info, Offer, Tensor, Tensors};
use proptest::prelude::Rng;
use proptest::strategy::{NewTree, Strategy};
use proptest::test_runner::{TestCaseError, TestCaseResult, TestRunner};

use super::tree::{Candidates, Pass, Tree, filled, plainer_by_one};
use crate::cases::{Cases, LARGE, SUCCESSIVE};
use crate::error::Error;
use crate::judge::{Verdict, judge};
use crate::offer::{self, Offered};
use crate::op::{Class, Level, Trial, as_sent};
use crate::report::Failure;
use crate::run::call_inside;
use crate::selection::glob_matches;
use crate::{ops, shrink, text};

/// The draws after which a strategy gives up, if none has been inside the offer.
const DRAWS: usize = 1000;

/// The most elements of an input that `Debug` shows.
const SHOWN: usize = 8;

/// Valid cases inside an offer, from each of its op's small classes.
///
/// ```
/// use bitexact_suite::api::Offer;
/// use bitexact_suite::proptest::prelude::*;
/// use bitexact_suite::strategy::cases;
///
/// let offer = Offer::new("quant.quantize").with_attr("format", ["int8_row"]);
/// proptest!(ProptestConfig::with_cases(8), |(example in cases(offer)?.class("ties")?)| {
///     prop_assert_eq!(example.expected()["codes"].shape(), example.case().inputs["values"].shape());
/// });
/// # Ok::<(), bitexact_suite::strategy::Error>(())
/// ```
pub fn cases(offer: Offer) -> Result<Examples, Error> {
    let op = offer.as_json()["op"].as_str().unwrap_or_default().to_owned();
    cases_for(&Info::new("", [op]).with_offers([offer]))
}

/// The same for every op of a backend, each inside its offers.
pub fn cases_for(info: &Info) -> Result<Examples, Error> {
    info.ops.iter().try_for_each(|name| ops::require(name).map(drop))?;
    let mut sources = Vec::new();
    for offered in offer::of_backend(info).map_err(Error)? {
        let cases = Cases::new(offered);
        let is_small = |class: &Class| {
            class.count(Level::Quick) > 0
                && ![LARGE, SUCCESSIVE, "invalid"].contains(&class.name.as_str())
        };
        let classes = cases.classes().into_iter().filter(is_small);
        sources.extend(classes.map(|class| (Arc::clone(&cases.offered), class)));
    }
    if sources.is_empty() {
        return Err(Error("expected at least one op, found none".to_owned()));
    }
    Ok(Examples { sources })
}

/// The strategy of [`cases`]. A case shrinks in shape and then in values, inside the offer.
#[derive(Clone)]
pub struct Examples {
    sources: Vec<(Arc<Offered>, Class)>,
}

impl Examples {
    /// Keeps only the classes that match a glob, such as `ties` or `law-*`.
    pub fn class(mut self, glob: &str) -> Result<Self, Error> {
        let names = self.sources.iter().map(|(_, class)| class.name.as_str());
        let hint = text::suggestion(glob, names);
        self.sources.retain(|(_, class)| glob_matches(glob, &class.name));
        if self.sources.is_empty() {
            return Err(Error(format!("no small class of these ops matches {glob:?}{hint}")));
        }
        Ok(self)
    }

    pub(super) fn draw(&self, runner: &mut TestRunner) -> Result<Example, String> {
        for _ in 0..DRAWS {
            let [source, index, seed] = [(); 3].map(|()| runner.rng().next_u64());
            let (offered, class) = &self.sources[source as usize % self.sources.len()];
            let trial = class.trial(offered.op.name(), seed, index as usize % class.len())?;
            if let Some(example) = trial.and_then(|trial| Example::new(offered, &class.name, trial))
            {
                return Ok(example);
            }
        }
        Err("no case of these classes lies inside the offer".to_owned())
    }
}

impl fmt::Debug for Examples {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.sources.iter().map(|(offered, class)| (offered.op.name(), &class.name));
        formatter.debug_list().entries(names).finish()
    }
}

impl Strategy for Examples {
    type Tree = Tree<Example>;
    type Value = Example;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        const PASSES: &[Pass<Example>] = &[
            Example::simpler,
            Example::smaller,
            |example| example.edited(filled),
            |example| example.edited(plainer_by_one),
        ];
        Ok(Tree::new(self.draw(runner)?, PASSES))
    }
}

/// A valid case, with the contract that a kernel must keep on it.
#[derive(Clone)]
pub struct Example {
    offered: Arc<Offered>,
    class: String,
    trial: Trial,
    sent: Case,
    expected: Tensors,
}

impl Example {
    fn new(offered: &Arc<Offered>, class: &str, trial: Trial) -> Option<Self> {
        let op = offered.op;
        let expected = trial.expected(op).clone().ok().filter(|_| op.keeps_contract(&trial))?;
        let sent = as_sent(&trial.case).into_owned();
        Some(Self { offered: Arc::clone(offered), class: class.to_owned(), trial, sent, expected })
    }

    /// The op, its attributes and its inputs.
    pub fn case(&self) -> &Case {
        &self.sent
    }

    /// The name of the class that it came from.
    pub fn class(&self) -> &str {
        &self.class
    }

    /// The oracle's outputs. Others may be right too, such as another NaN, so prefer [`Self::check`].
    pub fn expected(&self) -> &Tensors {
        &self.expected
    }

    /// Runs a backend and judges it under the op's contract. Use it with `?` in a `proptest!` block.
    /// A case that the backend declines is rejected, and never counts as a pass.
    pub fn check(&self, backend: &mut dyn Backend) -> TestCaseResult {
        let op = self.offered.op;
        match judge(op, &self.trial, &mut |case| call_inside(&self.offered, backend, case)) {
            Verdict::Passed(_) => Ok(()),
            Verdict::Failed(failed) => {
                Err(TestCaseError::fail(Failure::alone(op, &failed).lines().join("\n")))
            }
            Verdict::Unsupported(reason) | Verdict::Void(reason) => {
                Err(TestCaseError::reject(reason))
            }
        }
    }

    /// Those of some cases that are valid and inside the offer, under this one's contract.
    fn among(&self, cases: impl Iterator<Item = Case> + 'static) -> Candidates<Self> {
        let own = self.clone();
        Box::new(cases.filter_map(move |case| {
            let trial = (case != own.trial.case).then(|| own.trial.with_case(case))?;
            Self::new(&own.offered, &own.class, own.offered.admitted(trial)?)
        }))
    }

    fn simpler(&self) -> Candidates<Self> {
        let case = &self.trial.case;
        let mut plain = case.clone();
        plain.view = None;
        self.among([plain].into_iter().chain(self.offered.op.simpler(case)))
    }

    /// Cuts along each axis, by falling powers of two and by the offer's multiples.
    fn smaller(&self) -> Candidates<Self> {
        let multiples = Vec::from_iter(self.offered.multiples());
        let axes = self.offered.op.axes(&self.trial.case).into_iter();
        self.among(axes.flat_map(move |axis| {
            let len = axis.len;
            let powers = (0..usize::BITS).rev().map(|exponent| 1 << exponent);
            let sizes = powers.chain(multiples.clone()).filter(move |&size| size <= len);
            let cuts = sizes.flat_map(move |size| shrink::cuts(len, size, true));
            cuts.filter_map(move |cut| (axis.remove)(cut))
        }))
    }

    /// The case with each edit of each input in turn.
    fn edited<Edits: Iterator<Item = Tensor> + 'static>(
        &self,
        edits: fn(Tensor, u64) -> Edits,
    ) -> Candidates<Self> {
        let (op, case) = (self.offered.op, self.trial.case.clone());
        let inputs = case.inputs.iter().filter(|(_, input)| input.dtype().bits() >= 8);
        let inputs = Vec::from_iter(inputs.map(|(name, input)| (name.to_owned(), input.clone())));
        self.among(inputs.into_iter().flat_map(move |(name, input)| {
            let case = case.clone();
            edits(input, op.filler(&name)).map(move |input| case.clone().with_input(&name, input))
        }))
    }
}

/// A summary, since proptest prints it and a case may have thousands of elements.
impl fmt::Debug for Example {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} from the class {}", self.sent.op, self.sent.attrs, self.class)?;
        for (name, input) in self.sent.inputs.iter() {
            write!(formatter, "; {name} {} {:?}", input.dtype(), input.shape())?;
            let filler = self.offered.op.filler(name);
            let is_shown =
                |&index: &usize| input.dtype().bits() >= 8 && input.bits(index) != filler;
            let mut places = (0..input.len()).filter(is_shown);
            for index in places.by_ref().take(SHOWN) {
                write!(formatter, " [{index}]={:#X}", input.bits(index))?;
            }
            if let more @ 1.. = places.count() {
                write!(formatter, " and {more} more")?;
            }
        }
        Ok(())
    }
}
