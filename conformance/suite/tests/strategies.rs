//! The public strategies: what they give, how they shrink, and the laws that they are used for.

use std::fmt::Debug;

use bitexact_suite::api::{
    Backend, BackendError, Case, Dtype, Info, Offer, Tensor, Tensors, bf16, f16,
};
use bitexact_suite::expected;
use bitexact_suite::oracle::float::Format;
use bitexact_suite::proptest::prelude::*;
use bitexact_suite::proptest::test_runner::{
    FileFailurePersistence, RngSeed, TestCaseResult, TestError, TestRunner,
};
use bitexact_suite::strategy::*;

const FORMATS: [Format; 6] = [
    Format::F16,
    Format::BF16,
    Format::E4M3FN,
    Format::E5M2FNUZ,
    Format::E2M1,
    Format::finite(3, 2),
];

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0);
    let defaults = ProptestConfig::default();
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 1024,
        ..defaults
    }
}

/// What proptest reports for a test that fails.
fn smallest<T: Debug>(strategy: impl Strategy<Value = T>, test: impl Fn(T) -> TestCaseResult) -> T {
    match TestRunner::new(config(256)).run(&strategy, test) {
        Err(TestError::Fail(_, value)) => value,
        other => panic!("expected a failure, found {other:?}"),
    }
}

struct Kernel(&'static str, fn(&Case) -> Result<Tensors, BackendError>);

impl Backend for Kernel {
    fn info(&self) -> Info {
        Info::new("kernel", [self.0])
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        self.1(case)
    }
}

/// Truncates from the 33rd element on.
fn wrong_in_the_tail(case: &Case) -> Result<Tensors, BackendError> {
    let x = case.input::<f32>("x")?;
    let narrow = |(index, &value): (usize, &f32)| match index < 32 || value.is_nan() {
        true => bf16::from_f32(value),
        false => bf16::from_bits((value.to_bits() >> 16) as u16),
    };
    Ok(Tensors::one("y", Tensor::new(x.shape, x.iter().enumerate().map(narrow).collect())))
}

fn with_format<S: Strategy<Value = f32>>(
    values: fn(Format) -> S,
) -> impl Strategy<Value = (Format, f32)> {
    prop::sample::select(&FORMATS[..]).prop_flat_map(move |format| (Just(format), values(format)))
}

proptest! {
    #![proptest_config(config(512))]

    #[test]
    fn a_bf16_tie_has_the_one_bit_below_those_kept(x in ties(Format::BF16)) {
        prop_assert_eq!(x.to_bits() & 0xFFFF, 0x8000);
    }

    #[test]
    fn a_neighbour_is_one_bit_from_a_tie(x in neighbours(Format::BF16)) {
        prop_assert!((x.to_bits() & 0xFFFF).abs_diff(0x8000).is_power_of_two());
    }

    #[test]
    fn subnormals_lie_below_the_smallest_normal(x in subnormals(Format::F16)) {
        prop_assert!(x != 0.0 && x.abs() < f16::MIN_POSITIVE.to_f32());
    }

    #[test]
    fn the_oracle_rounds_as_the_half_crate_does(x in edges(Format::F16), y in edges(Format::BF16)) {
        prop_assert_eq!(Format::F16.narrow(x), u32::from(f16::from_f32(x).to_bits()));
        prop_assert_eq!(Format::BF16.narrow(y), u32::from(bf16::from_f32(y).to_bits()));
    }

    #[test]
    fn law_a_value_that_fits_is_unchanged((format, x) in with_format(representable)) {
        prop_assert_eq!(format.widen(format.narrow(x)), x);
    }

    #[test]
    fn law_a_tie_goes_to_an_even_code((format, x) in with_format(ties)) {
        if x.abs() < format.widen(format.largest()) {
            prop_assert_eq!(format.narrow(x) % 2, 0);
            prop_assert_ne!(format.narrow(x.next_down()), format.narrow(x.next_up()));
        }
    }

    #[test]
    fn shapes_keep_to_their_ranks_and_size(shape in shapes(0..=4, 5000), extent in extents(7..=300)) {
        prop_assert!(shape.len() <= 4 && shape.iter().product::<usize>() <= 5000);
        prop_assert!((7..=300).contains(&extent));
    }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn blocks_are_whole_and_finite(
        tile in blocks("fp8_4x8").unwrap(),
        nvfp4 in blocks("nvfp4").unwrap(),
        awq in blocks("awq4_1x32").unwrap(),
        q4_k in blocks("q4_k").unwrap(),
        row in blocks("int8_row").unwrap(),
    ) {
        prop_assert_eq!([tile.len(), nvfp4.len(), awq.len(), q4_k.len()], [32, 16, 32, 256]);
        prop_assert!([tile, nvfp4, awq, q4_k, row].concat().iter().all(|value| value.is_finite()));
    }

    #[test]
    fn law_the_oracle_keeps_every_law(example in laws()) {
        example.check(&mut Kernel("", expected))?;
    }
}

fn laws() -> Examples {
    let ops = ["cast.f32_to_f16", "fp8.encode", "mx.quantize", "quant.quantize", "state.quantize"];
    let ops = ops.into_iter().chain(["gguf.quantize", "b93.quantize", "b93.pack_f32"]);
    cases_for(&Info::new("", ops)).unwrap().class("law-*").unwrap()
}

#[test]
fn a_tie_shrinks_to_the_nearest_to_one_that_fails() {
    let x = smallest(ties(Format::BF16), |x| {
        prop_assert_eq!(bf16::from_f32(x).to_bits(), (x.to_bits() >> 16) as u16);
        Ok(())
    });
    assert_eq!(x.abs().to_bits().abs_diff(0x3F80_8000), 0x1_0000, "{x}");
    assert!(x > 0.0);
}

#[test]
fn a_block_shrinks_to_its_peak_and_one_tie() {
    let block = smallest(blocks("int8_1x128").unwrap(), |block| {
        let scale = block.iter().fold(1e-10, |amax, value| value.abs().max(amax)) / 127.0;
        let steps = block.iter().map(|value| value / scale);
        prop_assert!(steps.into_iter().all(|steps| steps.round() == steps.round_ties_even()));
        Ok(())
    });
    assert_eq!((block.len(), block.iter().filter(|&&value| value != 0.0).count()), (128, 2));
}

#[test]
fn a_case_shrinks_in_shape_and_values_and_so_does_the_next_argument() {
    let offer = Offer::new("cast.f32_to_bf16").with_ranks([1]).with_multiple("columns", 4);
    let (example, other) = smallest((cases(offer).unwrap(), 5..1000), |(example, _)| {
        example.check(&mut Kernel("cast.f32_to_bf16", wrong_in_the_tail))
    });
    let x = example.case().input::<f32>("x").unwrap();
    let busy = x.iter().filter(|value| value.to_bits() != 0).count();
    assert_eq!((x.shape, busy, other), (&[36][..], 1, 5), "{example:?}");
}

#[test]
fn a_regression_file_brings_a_failure_back_under_another_seed() {
    let folder = tempfile::tempdir().unwrap();
    let path: &str = folder.path().join("regressions.txt").to_string_lossy().into_owned().leak();
    let offer = Offer::new("cast.f32_to_bf16").with_dtypes([Dtype::F32]);
    let run = |count, seed| {
        let mut config = ProptestConfig { rng_seed: RngSeed::Fixed(seed), ..config(count) };
        config.failure_persistence = Some(Box::new(FileFailurePersistence::Direct(path)));
        let result = TestRunner::new(config).run(&cases(offer.clone()).unwrap(), |example| {
            example.check(&mut Kernel("cast.f32_to_bf16", wrong_in_the_tail))
        });
        format!("{:?}", result.unwrap_err())
    };
    let first = run(64, 1);
    assert_eq!(run(0, 2), first);
}

#[test]
fn declining_every_case_is_no_pass() {
    let declines = |case: &Case| Err(BackendError::unknown_op(case));
    let config = ProptestConfig { max_global_rejects: 8, ..config(4) };
    let result = TestRunner::new(config).run(&cases(Offer::new("lens.mean")).unwrap(), |example| {
        example.check(&mut Kernel("lens.mean", declines))
    });
    assert!(matches!(result, Err(TestError::Abort(_))), "{result:?}");
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    let errors = [
        (cases(Offer::new("lens.maen")).err(), "did you mean lens.mean?"),
        (cases(Offer::new("cast.f32_to_f16")).unwrap().class("tie").err(), "did you mean ties?"),
        (blocks("nvpf4").err(), r#"did you mean "nvfp4"?"#),
    ];
    for (error, hint) in errors {
        let message = error.unwrap().to_string();
        assert!(message.contains(hint), "{message}");
    }
}
