//! Tests that hold for every op, so that a new one gets them without writing any.

mod catalogue;
mod generators;
mod gguf;
mod golden;
mod pairs;
mod running;

use std::sync::Arc;

use bitexact_api::{Backend, Case, Info};

use crate::cases::Cases;
use crate::op::{Answer, Class, Op, Variant};
use crate::ops;
use crate::report::{OpReport, Report};
use crate::run::{Candidate, Options, run};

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

    fn report_with(self, options: &Options) -> Report {
        run(&[Candidate::new("fake", move || Ok(self.clone()))], options, &mut |_| {}).unwrap()
    }

    fn report(self) -> Report {
        self.report_with(&Options::default())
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
