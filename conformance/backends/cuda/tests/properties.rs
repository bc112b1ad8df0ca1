//! The oracle against the CUDA kernels on the emulator, on the suite's public strategies.
#![cfg(target_os = "linux")]

use std::cell::RefCell;

use bitexact_api::Backend;
use bitexact_backend_cuda::Cuda;
use bitexact_suite::proptest::prelude::*;
use bitexact_suite::proptest::test_runner::RngSeed;
use bitexact_suite::strategy::cases_for;

#[test]
fn every_op_keeps_its_contract_and_its_laws() {
    let cuda = RefCell::new(Cuda::emulated().unwrap().with_max_elements(1 << 14));
    let all = cases_for(&cuda.borrow().info()).unwrap();
    let laws = all.clone().class("law-*").unwrap();
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(example in prop_oneof![3 => all, 1 => laws])| {
        example.check(&mut *cuda.borrow_mut())?;
    });
}
