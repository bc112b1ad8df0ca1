//! The oracle against the golden vectors, and the vectors' power to fail.

use bitexact_api::{Container, Tensor};
use bitexact_golden::FILES;
use bitexact_oracle::{b93, state};

use crate::case_file::{self, CaseFile};
use crate::golden::check_built_in;
use crate::judge::{Verdict, judge};
use crate::op::Contract;
use crate::op::variant::edited;

fn is_bounded(contract: &Contract) -> bool {
    matches!(contract, Contract::Own(own) if own.has_answer())
}

pub(super) fn vectors() -> impl Iterator<Item = (&'static str, CaseFile)> {
    FILES
        .iter()
        .filter(|file| file.path.ends_with(".safetensors"))
        .map(|file| (file.path, CaseFile::parse(file.bytes).unwrap()))
}

#[test]
fn the_oracle_agrees_with_every_vector_and_each_has_its_hash() {
    let check = check_built_in();
    assert_eq!(check.exit_code(), 0, "{check:#?}");
}

#[test]
fn one_changed_bit_fails_a_vector() {
    for (path, CaseFile { op, trial, answer }) in
        vectors().filter(|(path, _)| path.starts_with("vectors/"))
    {
        let (Ok(outputs), Contract::Oracle) = (answer, &trial.contract) else { continue };
        for (name, tensor) in
            outputs.iter().filter(|(name, tensor)| !tensor.is_empty() && *name != "rel_frobenius")
        {
            // The lowest bit of the first element: it is not a NaN's payload, or the sign of a zero.
            let changed = outputs.clone().with(name, edited(tensor, |bytes, _| bytes[0] ^= 1));
            let verdict = judge(op, &trial, &mut |_| Ok(changed.clone()));
            assert!(matches!(verdict, Verdict::Failed(_)), "{path}: a change in {name} passes");
        }
    }
}

#[test]
fn the_tolerance_of_the_frobenius_ratio_is_n_plus_8_roundings() {
    let (_, CaseFile { op, trial, .. }) =
        vectors().find(|(path, _)| path.contains("f16_error/ramp")).unwrap();
    let right = op.oracle(&trial.case).unwrap();
    let passes = |roundings: f64| {
        let ratio =
            f64::from_bits(right["rel_frobenius"].bits(0)) * (1.0 + roundings / 16_777_216.0);
        matches!(
            judge(op, &trial, &mut |_| Ok(right
                .clone()
                .with("rel_frobenius", Tensor::scalar(ratio)))),
            Verdict::Passed(_)
        )
    };
    assert_eq!(
        [308.0, -308.0, 310.0, -310.0, f64::NAN].map(passes),
        [true, true, false, false, false]
    );
}

#[test]
fn a_bounded_vector_fails_when_any_output_moves() {
    for (path, CaseFile { op, trial, answer }) in
        vectors().filter(|(_, file)| is_bounded(&file.trial.contract))
    {
        let outputs = answer.unwrap();
        for (name, tensor) in outputs.iter() {
            let changed = outputs.clone().with(name, edited(tensor, |bytes, _| bytes[0] ^= 4));
            assert!(
                matches!(judge(op, &trial, &mut |_| Ok(changed.clone())), Verdict::Failed(_)),
                "{path}: {name}"
            );
        }
    }
}

#[test]
fn every_contract_comes_back_from_a_case_file() {
    for op in [super::op("state.scan"), super::op("b93.pack_f32")] {
        for class in super::classes(op) {
            let trial = class.quick_trials(op.name(), 0).next();
            let Some(trial) = trial.filter(|_| class.name != "golden") else { continue };
            let is_one_call =
                !is_bounded(&trial.contract) || trial.case.inputs["x"].shape()[1] == 1;
            let read = CaseFile::parse(
                &case_file::with_answer(&trial, &op.oracle(&trial.case)).to_bytes(),
            );
            assert_eq!(read.is_ok(), is_one_call, "{}", class.name);
            if let Ok(read) = read {
                assert_eq!(format!("{:?}", read.trial), format!("{trial:?}"));
            }
        }
    }
}

#[test]
fn a_bad_case_file_says_what_is_wrong() {
    let valid = || Container::default().with_text("case", "1").with_text("op", "state.scan");
    let files = [
        valid().with_text("case", "2"),
        valid().with_text("op", "state.scam"),
        valid().with_text("attrs", "[1]"),
        valid().with_text("contract", "close"),
        valid().with_text("contract", "replay").with_text("splits", "[0]"),
    ];
    let bytes = files.iter().map(Container::to_bytes).chain([b"<html>".to_vec()]);
    insta::assert_snapshot!(
        bytes.map(|bytes| CaseFile::parse(&bytes).err().unwrap() + "\n").collect::<String>()
    );
}

#[test]
fn a_packed_row_reads_as_documented() {
    let mut row = [0.0; 128];
    row[..4].copy_from_slice(&[127.0, -126.5, 0.5, -1.5]);
    row[8..12].copy_from_slice(&[-3.5, 1.75, 0.25, -0.2]);
    let state::Packed { lo, hi, q4, s8, s4 } =
        state::quantize(&row, state::Layout::ALL[1]).unwrap();
    // The codes are 127, -127, 1, -2 with a scale of 1, and -7, 4, 1, 0 with a scale of 0.5.
    let shown = format!("lo {lo:02X?} hi {hi:02X?} q4 {:02X?} s8 {} s4 {}", &q4[..3], s8[0], s4[0]);
    insta::assert_snapshot!(shown, @"lo [1F, E1, 00, 00] hi [87, F0, 00, 00] q4 [49, 01, 00] s8 1 s4 0.5");
}

#[test]
fn base_93_text_reads_as_documented() {
    let text = [
        b93::encode_uint(&[1, 2, 58, 59, 92], 1),
        b93::pack_f32(&[1.0, 0.0]),
        b93::encode_uint(&[94], 2),
    ];
    insta::assert_snapshot!(String::from_utf8(text.map(Result::unwrap).join(&b'|')).unwrap(), @"!#[]~|/7MKx     |!!");
}
