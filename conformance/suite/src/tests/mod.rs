//! Tests that hold for every op, so that a new one gets them without writing any.

mod catalogue;
mod generators;
mod gguf;
mod golden;
mod golden_quant;
mod large;
mod layers;
mod messages;
mod offers;
mod pairs;
mod running;
mod verdicts;

use std::sync::Arc;

use bitexact_api::{Backend, Case, Info, Offer};

use crate::cases::Cases;
use crate::op::{Answer, Class, Op, Variant};
use crate::ops;
use crate::report::{OpReport, Report};
use crate::run::{Candidate, Options, run};

/// Globs that match every class but `large`.
const SMALL: [&str; 2] = ["*[!e]", "*[!g]e"];

fn op(name: &str) -> &'static dyn Op {
    ops::named(name).unwrap()
}

fn variant(op: &dyn Op, id: &str) -> Variant {
    crate::catalogue::variants(op).into_iter().find(|variant| variant.id == id).unwrap()
}

fn classes(op: &'static dyn Op) -> Vec<Class> {
    Cases::of_catalogue(op).classes()
}

/// A backend for one op, made of a closure.
#[derive(Clone)]
struct Fake {
    info: Info,
    kernel: Arc<dyn Fn(&Case) -> Answer + Send + Sync>,
}

impl Fake {
    fn new(op: &str, kernel: impl Fn(&Case) -> Answer + Send + Sync + 'static) -> Self {
        Self { info: Info::new("fake", [op]), kernel: Arc::new(kernel) }
    }

    fn of_variant(op: &'static dyn Op, variant: Variant) -> Self {
        let validates = variant.validates;
        let mut fake = Self::new(op.name(), move |case| variant.run(op, case));
        fake.info.validates = validates;
        fake
    }

    fn oracle(name: &'static str) -> Self {
        Self::new(name, move |case| op(name).oracle(case))
    }

    fn offering(mut self, offers: impl IntoIterator<Item = Offer>) -> Self {
        self.info.offers.extend(offers);
        self
    }

    /// The report of some classes only, for tests that need no large cases.
    fn report_on(self, classes: &[&str]) -> Report {
        let classes = classes.iter().map(|&glob| glob.to_owned()).collect();
        self.report_with(&Options { classes, ..Options::default() })
    }

    fn report_with(self, options: &Options) -> Report {
        run(&[Candidate::new("fake", move || Ok(self.clone()))], options, &mut |_| {}).unwrap()
    }

    /// The report of every class but `large`, which has tests of its own.
    fn report(self) -> Report {
        self.report_on(&SMALL)
    }

    fn op_report(self) -> OpReport {
        self.report().backends.remove(0).ops.remove(0)
    }

    /// The main failure, as it is printed.
    fn failure_text(self) -> String {
        let lines = self.op_report().failure_lines();
        assert!(!lines.is_empty(), "the backend does not fail");
        lines.join("\n")
    }
}

impl Backend for Fake {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn run(&mut self, case: &Case) -> Answer {
        (self.kernel)(case)
    }
}
