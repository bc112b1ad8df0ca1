//! The suite's strategies in your own `proptest!` block.
//!
//! Copy this to `tests/properties.rs`, without `main`. To run it here:
//! `cargo test -p bitexact-suite --example properties`.

use bitexact_suite::api::{Backend, BackendError, Case, Info, Tensor, Tensors, bf16};
use bitexact_suite::proptest::prelude::*;
#[cfg(test)]
use bitexact_suite::{
    oracle::float::Format,
    strategy::{blocks, cases_for, edges},
};

/// The code under test. Leave out `odd` to see the tests fail and shrink.
fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() {
        return (bits >> 16) as u16 | 0x0040;
    }
    let odd = bits >> 16 & 1;
    ((bits + 0x7FFF + odd) >> 16) as u16
}

/// More code under test: one block's scale and codes.
fn to_int8(block: &[f32]) -> (f32, Vec<i8>) {
    let amax = block.iter().fold(1e-10, |amax, value| value.abs().max(amax));
    let scale = amax / 127.0;
    (scale, block.iter().map(|value| (value / scale).round_ties_even() as i8).collect())
}

struct MyKernels;

impl Backend for MyKernels {
    fn info(&self) -> Info {
        Info::new("mine", ["cast.f32_to_bf16"])
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let x = case.input::<f32>("x")?;
        let y = x.iter().map(|&value| bf16::from_bits(to_bf16(value))).collect();
        Ok(Tensors::one("y", Tensor::new(x.shape, y)))
    }
}

proptest! {
    #[test]
    fn a_value_rounds_as_the_oracle_does(x in edges(Format::BF16)) {
        prop_assert_eq!(u32::from(to_bf16(x)), Format::BF16.narrow(x));
    }

    #[test]
    fn no_value_moves_by_more_than_half_a_step(block in blocks("int8_1x32").unwrap()) {
        let (scale, codes) = to_int8(&block);
        for (&value, &code) in block.iter().zip(&codes) {
            let steps = f64::from(value) / f64::from(scale) - f64::from(code);
            prop_assert!(steps.abs() <= 0.5001, "{value} became {code} under the scale {scale}");
        }
    }

    #[test]
    fn the_backend_keeps_each_contract(example in cases_for(&MyKernels.info()).unwrap()) {
        example.check(&mut MyKernels)?;
    }
}

fn main() {
    let tie = f32::from_bits(0x3F80_8000);
    let case = Case::new("cast.f32_to_bf16").with_input("x", Tensor::scalar(tie));
    println!("{tie} gives {:?}, and {:?}", MyKernels.run(&case), to_int8(&[tie, -0.5]));
}
