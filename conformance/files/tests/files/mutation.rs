//! Seeded mutations of valid input to every parser that this crate has.

use bitexact_oracle::file::{npz, zip};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::agree;
use crate::support::sample_bytes;

const MUTANTS: usize = 600;

const TOKENS: [&[u8]; 12] = [
    b"0",
    b"-1",
    b"18446744073709551615",
    b"1e999",
    b"\\",
    b"\"",
    b",",
    b"[",
    b"}",
    b" ",
    b"\xFF\xFF\xFF\xFF",
    b"\0",
];

fn mutated(mut bytes: Vec<u8>, rng: &mut TestRng) -> Vec<u8> {
    let mut below = |end: usize| rng.next_u64() as usize % end.max(1);
    for _ in 0..=below(2) {
        let start = below(bytes.len());
        let end = bytes.len().min(start + 1 + below(8));
        let token = TOKENS[below(TOKENS.len())];
        // Most mutations keep the length, since a shifted file is refused at the first step.
        let (old_end, new) = match below(8) {
            _ if bytes.is_empty() => return token.to_vec(),
            0..=2 => (start + 1, vec![bytes[start] ^ 1 << below(8)]),
            3 => (start + 1, vec![bytes[below(bytes.len())]]),
            4 => (bytes.len().min(start + token.len()), token.to_vec()),
            5 => (start, token.to_vec()),
            6 => (start, bytes[start..end].to_vec()),
            _ => (if below(4) == 0 { bytes.len() } else { end }, Vec::new()),
        };
        bytes.splice(start..old_end, new);
    }
    bytes
}

/// Some mutants must be accepted and some refused, or the test is not reaching the parser.
#[track_caller]
fn mutate(valid: Vec<u8>, check: fn(&[u8]) -> bool) {
    assert!(check(&valid), "the unmutated input is refused");
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[93; 32]);
    let accepted = (0..MUTANTS).filter(|_| check(&mutated(valid.clone(), &mut rng))).count();
    assert!((1..MUTANTS).contains(&accepted), "{accepted} of {MUTANTS} were accepted");
}

#[test]
fn safetensors() {
    mutate(sample_bytes("patch/expected/target.safetensors"), agree::checkpoint);
}

#[test]
fn pytorch_archive() {
    mutate(sample_bytes("lens/lens.pt"), agree::checkpoint);
}

#[test]
fn pytorch_legacy() {
    mutate(sample_bytes("torch/views-legacy.pt"), agree::checkpoint);
}

#[test]
fn gguf() {
    mutate(crate::gguf::example().bytes(), agree::gguf);
}

#[test]
fn pickle() {
    mutate(
        zip::read(&sample_bytes("torch/views.pt")).unwrap()["archive/data.pkl"].clone(),
        agree::pickle,
    );
}

#[test]
fn b93_text() {
    mutate(sample_bytes("b93/expected/model.txt"), agree::b93_text);
}

#[test]
fn json() {
    let text = r#"{"a": [1, -0, -2.50e-7, 1E16, 0.0001, 123456789012345678901234567890, NaN, -Infinity], "\u0062\/": {"c": null, "d": true}}"#;
    mutate(text.into(), agree::json);
}

#[test]
fn patch_manifest() {
    mutate(agree::valid_patch()[0].clone(), agree::manifest);
}

#[test]
fn npz_archive() {
    mutate(agree::valid_patch()[1].clone(), agree::npz);
}

#[test]
fn npy_array() {
    mutate(npz::npy(&[0, 2], 8), agree::npy);
}
