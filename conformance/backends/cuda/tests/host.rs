//! The host code around the kernels, on the emulator: refusals, poison, guards and limits.

#![cfg(target_os = "linux")]

use std::time::Duration;

use bitexact_api::{Backend, BackendError, Case, Element, Tensor, bf16, f16};
use bitexact_backend_cuda::Cuda;

fn cuda() -> Cuda {
    Cuda::emulated().unwrap()
}

fn filled<T: Element>(shape: &[usize], value: T) -> Tensor {
    Tensor::new(shape, vec![value; shape.iter().product()])
}

#[track_caller]
fn refusal(case: &Case) -> String {
    match cuda().run(case) {
        Err(BackendError::Rejects(reason)) => reason,
        other => panic!("expected a refusal, found {other:?}"),
    }
}

/// The result of casting two ones to bf16, with a kernel whose whole body is `statement`.
fn cast_with_kernel(parameters: usize, statement: &str) -> Result<Vec<u8>, String> {
    let parameters: Vec<String> = (0..parameters).map(|i| format!(".param .u64 p{i}")).collect();
    let ptx = format!(
        ".version 9.0\n.target sm_80\n.address_size 64\n.visible .entry f32_to_bf16(\n{}\n)\n{{
        .reg .b64 %rd<1>;\nld.param.u64 %rd0, [p1];\n{statement};\nret;\n}}",
        parameters.join(",\n")
    );
    let case = Case::new("cast.f32_to_bf16").with_input("x", filled(&[2], 1.0f32));
    match cuda().with_ptx(ptx).run(&case) {
        Ok(outputs) => Ok(outputs["y"].bytes().to_vec()),
        Err(BackendError::Error(reason)) => Err(reason),
        Err(other) => panic!("expected a failure, found {other:?}"),
    }
}

#[test]
fn the_emulator_never_passes_for_a_gpu() {
    let mut backend = cuda();
    let info = backend.info();
    assert_eq!((info.name.as_str(), info.emulated), ("cuda-emulated", true));
    assert!(Cuda::open().is_err_and(|reason| reason.to_string().contains("is the emulator")));

    let case = Case::new("cast.f32_to_f16").with_input("x", filled(&[1000], 1.0f32));
    assert_eq!(backend.run_timed(&case).unwrap().1, Duration::ZERO);
    assert_eq!(backend.time_device_copy(1000), Some(Ok(Duration::ZERO)));
}

#[test]
fn an_element_that_the_kernel_misses_stays_poisoned() {
    let first_only = cast_with_kernel(3, "st.global.u16 [%rd0], 0x3F80");
    assert_eq!(first_only, Ok(vec![0x80, 0x3F, 0xA5, 0xA5]));
}

#[test]
fn a_write_into_either_guard_is_a_failure() {
    let error = |statement| cast_with_kernel(3, statement).unwrap_err();
    let after = "output y: the kernel changed 2 bytes past its end";
    assert_eq!(error("st.global.u16 [%rd0+4], 0"), after);
    assert!(error("st.global.u16 [%rd0+-256], 0").ends_with("before its start"));
}

#[test]
fn driver_errors_carry_their_cause() {
    let trap = cast_with_kernel(3, "st.global.u16 [%rd0+260], 0").unwrap_err();
    assert!(trap.contains("kernel f32_to_bf16, block 0, thread 0, PTX line 12 `st."), "{trap}");
    let unknown = cast_with_kernel(3, "trap").unwrap_err();
    assert!(unknown.starts_with("loading PTX: PTX line 12 `trap;`: unknown"), "{unknown}");
}

#[test]
fn a_kernel_with_other_parameters_is_not_launched() {
    let reason = "kernel f32_to_bf16: expected 3 parameters, found 4";
    assert_eq!(cast_with_kernel(4, "ret"), Err(reason.to_owned()));
}

#[test]
fn a_refusal_names_the_first_bad_element() {
    let mut sum = vec![1.0f32; 2000];
    (sum[777], sum[1999]) = (f32::INFINITY, f32::NAN);
    let case = Case::new("lens.mean").with_attr("count", 3).with_input("sum", Tensor::vector(sum));
    let reason = "input sum: expected a finite value at index 777, found the bits 0x7F800000";
    assert_eq!(refusal(&case), reason);
}

#[test]
fn ids_are_checked_even_when_rows_are_empty() {
    let case = Case::new("table.rows").with_input("table", filled(&[3, 0], bf16::ZERO));
    for id in [3, -4, i64::MIN] {
        let case = case.clone().with_input("ids", Tensor::vector(vec![-3, 2, id]));
        assert!(refusal(&case).contains("at index 2"));
    }
}

fn zero_scan([batch, heads, rows]: [usize; 3]) -> Case {
    let tokens = 2;
    let mut case = Case::new("state.scan")
        .with_attr("layout", "16_64_48")
        .with_input("table", Tensor::new(&[1, 128], (0..128u8).collect()));
    for (name, shape) in [
        ("x", &[batch, tokens, heads, rows][..]),
        ("dt", &[batch, tokens, heads]),
        ("B", &[batch, tokens, 1, 128]),
        ("C", &[batch, tokens, 1, 128]),
        ("D", &[heads]),
        ("s8", &[batch, heads, rows]),
        ("s4", &[batch, heads, rows]),
    ] {
        case.inputs.insert(name, filled(shape, f16::ZERO));
    }
    for (name, bytes) in [("lo", 8), ("hi", 8), ("q4", 32)] {
        case.inputs.insert(name, filled(&[batch, heads, rows, bytes], 0u8));
    }
    case.with_input("A", filled(&[heads], 0f32)).with_input("dt_bias", filled(&[heads], 0f32))
}

#[test]
fn a_scan_checks_each_input_even_when_it_has_no_rows() {
    for geometry in [[1, 2, 3], [0, 2, 3], [1, 0, 3], [1, 2, 0]] {
        let valid = zero_scan(geometry);
        assert!(cuda().run(&valid).is_ok());
        for (name, input) in valid.inputs.iter().filter(|(_, input)| !input.is_empty()) {
            let (bad, reason) = match name {
                "lo" | "hi" | "q4" => continue,
                "table" => (filled(input.shape(), 0u8), "each row of table".to_owned()),
                "A" | "dt_bias" => (filled(input.shape(), f32::NAN), format!("input {name}:")),
                _ => (filled(input.shape(), f16::INFINITY), format!("input {name}:")),
            };
            let found = refusal(&valid.clone().with_input(name, bad));
            assert!(found.starts_with(&reason), "{geometry:?} {name}: {found}");
        }
    }
}

#[test]
fn a_readout_that_overflows_is_refused() {
    let case = zero_scan([1, 1, 1])
        .with_input("x", Tensor::new(&[1, 2, 1, 1], vec![f16::ONE, f16::MAX]))
        .with_input("D", filled(&[1], f16::MAX));
    assert_eq!(refusal(&case), "each readout must be finite, but element 1 is not");
}

#[test]
fn a_case_too_large_for_the_device_is_declined() {
    let case = Case::new("table.rows")
        .with_input("table", filled(&[1, 1 << 16], bf16::ZERO))
        .with_input("ids", filled(&[1 << 16], 0i64));
    assert!(matches!(cuda().run(&case), Err(BackendError::Unsupported(_))));
}

#[test]
fn an_int8_sum_is_right_on_both_sides_of_the_longest_that_fits_an_i32() {
    for k in [(1 << 17) - 16, 1 << 17] {
        let mut case = Case::new("quant.matmul").with_attr("shape", [1, k]);
        for (attr, prefix) in [("format", ""), ("x_format", "x_")] {
            case = case
                .with_attr(attr, "int8_row")
                .with_input(&format!("{prefix}codes"), filled(&[1, k], i8::MIN))
                .with_input(&format!("{prefix}scales"), filled(&[1, 1], 1.0f32));
        }
        assert_eq!(cuda().run(&case).unwrap()["y"], filled(&[1, 1], k as f32 * 16_384.0));
    }
}
