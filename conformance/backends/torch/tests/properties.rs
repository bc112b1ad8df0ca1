//! The oracle against libtorch, on the suite's public strategies.
#![cfg(feature = "libtorch")]

use bitexact_api::Backend;
use bitexact_backend_torch::Torch;
use bitexact_suite::oracle::float::Format;
use bitexact_suite::proptest::prelude::*;
use bitexact_suite::proptest::test_runner::RngSeed;
use bitexact_suite::strategy::{cases_for, edges};
use tch::{Kind, Tensor};

const TYPES: [(Format, Kind); 4] = [
    (Format::F16, Kind::Half),
    (Format::BF16, Kind::BFloat16),
    (Format::E5M2, Kind::Float8e5m2),
    (Format::E4M3FN, Kind::Float8e4m3fn),
];

/// A type, and enough values to fill some vectors and leave a tail.
fn values() -> impl Strategy<Value = ((Format, Kind), Vec<f32>)> {
    prop::sample::select(&TYPES[..])
        .prop_flat_map(|own| (Just(own), prop::collection::vec(edges(own.0), 1..70)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn casts_round_as_the_oracle_does(((format, kind), values) in values()) {
        let rounded = Tensor::from_slice(&values).to_kind(kind).to_kind(Kind::Float);
        for (value, got) in values.iter().zip(Vec::<f32>::try_from(rounded).unwrap()) {
            let right = format.widen(format.narrow(*value));
            prop_assert!(got.to_bits() == right.to_bits() || got.is_nan() && right.is_nan());
        }
    }

    #[test]
    fn every_op_keeps_its_contract(example in cases_for(&Torch::cpu().info()).unwrap()) {
        example.check(&mut Torch::cpu())?;
    }

    #[test]
    fn every_law_holds(example in cases_for(&Torch::cpu().info()).unwrap().class("law-*").unwrap()) {
        example.check(&mut Torch::cpu())?;
    }
}
