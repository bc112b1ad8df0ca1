//! Whole runs on the GGUF types that have to be offered.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use bitexact_api::{Case, Offer};

use super::{Fake, op, variant};
use crate::bench::{BenchOptions, BenchSession};
use crate::op::variant::edited;
use crate::report::Report;
use crate::run::{Candidate, Options};

/// The kernel, offering one type in small shapes.
fn offering(mut fake: Fake, stored: &str) -> Fake {
    let offer = Offer::new(&fake.info.ops[0]).with_attr("type", [stored]);
    fake.info.offers = vec![offer.with_max("elements", 1 << 16)];
    fake
}

#[test]
fn a_backend_with_no_offer_is_sent_only_q8_0_and_q4_0() {
    for name in ["gguf.quantize", "gguf.dequantize"] {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let record = Arc::clone(&seen);
        let kernel = move |case: &Case| {
            let values = case.attrs.iter().map(|(_, value)| value.as_str().unwrap().to_owned());
            record.lock().unwrap().extend(values);
            op(name).oracle(case)
        };
        let classes = ["golden", "ordinary", "successive"].map(str::to_owned).to_vec();
        Fake::new(name, kernel).report_with(&Options { classes, ..Options::default() });
        let mut seen = seen.lock().unwrap();
        seen.retain(|value| !["reference", "neon", "avx", "fma"].contains(&value.as_str()));
        assert_eq!(Vec::from_iter(seen.iter()), ["q4_0", "q8_0"]);
    }
}

#[test]
fn a_known_fault_is_named_and_an_unknown_one_gets_its_field() {
    let read = op("gguf.dequantize");
    let known = offering(Fake::of_variant(read, variant(read, "clear-fifth-bit-adds-1")), "q5_k");
    let unknown = Fake::new(read.name(), move |case| {
        let blocks = edited(&case.inputs["blocks"], |bytes, _| {
            bytes.chunks_exact_mut(144).for_each(|block| block[5] &= !0x40);
        });
        read.oracle(&case.clone().with_input("blocks", blocks))
    });
    let texts = [known, offering(unknown, "q4_k")].map(Fake::failure_text);
    insta::assert_snapshot!(texts.join("\n\n"));
}

#[test]
fn only_a_search_is_labelled_as_judged_by_laws() {
    let write = op("gguf.quantize");
    let report = |stored| -> Report {
        let fake = Fake::of_variant(write, variant(write, "search-refits-the-scale"));
        offering(fake, stored).report()
    };
    let [search, formula] = ["iq4_nl", "tq2_0"].map(report);
    assert_eq!([search.exit_code(), formula.exit_code()], [0, 0]);
    let label = "not bit for bit: gguf.quantize on fake: K-quants and I-quants are judged by laws";
    assert!(search.to_terminal().contains(label), "{}", search.to_terminal());
    assert!(!formula.to_terminal().contains("not bit for bit"));
}

#[test]
fn a_type_is_timed_only_on_a_backend_that_offers_it() {
    let read = op("gguf.dequantize");
    let fake = offering(Fake::new(read.name(), |case| read.oracle(case)), "q5_1");
    let candidate = Candidate::new("fake", move || Ok(fake.clone()));
    let options = Options { ops: vec![read.name().to_owned()], ..Options::default() };
    let session = BenchSession::open(&[candidate], &options, BenchOptions::default()).unwrap();
    let offered = session.benchmarks.iter().filter(|each| session.entrants[0].offers(each));
    let mut names = Vec::from_iter(offered.map(|benchmark| benchmark.name()));
    names.retain(|name| !name.starts_with("q8_0") && !name.starts_with("q4_0"));
    assert_eq!(names, ["q5_1-2048x2048"]);
}
