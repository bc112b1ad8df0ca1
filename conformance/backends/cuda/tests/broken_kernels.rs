//! Compiles our kernels with one mistake each, and requires the suite to fail on the emulator,
//! for the reason that fits the mistake.

mod toolchain;

use bitexact_backend_cuda::Cuda;
use bitexact_suite::tool::{Candidate, Options, run};
use toolchain::Sources;

const MX_TAIL_GUARD: &str = "if (block >= blocks) return;  // Only now";

/// The PTX of `module` after replacing the one `from` in `file`.
fn edited(module: &str, file: &str, from: &str, to: &str) -> String {
    let mut sources = Sources::read();
    let (_, text) = sources.0.iter_mut().find(|(name, _)| name == file).unwrap();
    assert_eq!(text.matches(from).count(), 1, "{file} must hold {from:?} exactly once");
    *text = text.replace(from, to);
    sources.compile(module, &[])
}

/// Runs the quick level of `op`. Some failure's message or diagnosis must hold all of `signs`.
#[track_caller]
fn assert_caught(ptx: String, op: &str, signs: &[&str]) {
    let open =
        move || Ok(Cuda::emulated().unwrap().with_ptx(ptx.clone()).with_max_elements(1 << 18));
    let options = Options { ops: vec![op.to_owned()], ..Options::default() };
    let report = run(&[Candidate::new("broken", open)], &options, &mut |_| {}).unwrap();
    let report = serde_json::to_value(report).unwrap();
    assert_eq!(report["passed"], false);
    let classes = report["backends"][0]["ops"][0]["classes"].as_array().unwrap();
    let failures: Vec<String> = classes
        .iter()
        .filter_map(|class| class.get("failure"))
        .map(|failure| format!("{} {}", failure["diagnosis"]["fault"], failure["message"]))
        .collect();
    let fits = |failure: &String| signs.iter().all(|sign| failure.contains(sign));
    assert!(failures.iter().any(fits), "no failure holds {signs:?}: {failures:#?}");
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn fast_math() {
    let ptx = Sources::read().compile("state", &["--use_fast_math"]);
    assert_caught(ptx, "state.quantize", &["loading PTX", "approximate instruction"]);
}

// This part of fast-math has a defined result, so the emulator runs it and the values are wrong.
#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn flushed_subnormals() {
    let ptx = Sources::read().compile("checkpoint", &["--ftz=true"]);
    assert_caught(ptx, "lens.mean", &["flush"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn reciprocal_multiply() {
    let ptx = edited("state", "state.cuh", "absmax / limit", "absmax * (1.0f / limit)");
    assert_caught(ptx, "state.quantize", &["reciprocal"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn missing_tail_guard_on_a_load() {
    let ptx = edited("casts", "common.cuh", "first + VECTOR <= count", "first < count");
    assert_caught(ptx, "cast.f32_to_f16", &["kernel f32_to_f16", "ld.global", "out-of-bounds"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn missing_tail_guard_on_a_store() {
    let ptx = edited("blocks", "blocks.cu", MX_TAIL_GUARD, "//");
    assert_caught(ptx, "mx.quantize", &["kernel mx_quantize", "st.global", "out-of-bounds"]);
}

// An overrun this short stays within the allocation, where only the guard bytes show it.
#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn late_tail_guard_on_a_store() {
    let ptx = edited("blocks", "blocks.cu", MX_TAIL_GUARD, "if (block > blocks) return;  //");
    assert_caught(ptx, "mx.quantize", &["bytes past its end"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn missing_barrier_before_reading() {
    let ptx = edited("casts", "casts.cu", "__syncthreads();", "");
    assert_caught(ptx, "cast.f16_error", &["kernel f16_error", "unwritten shared memory"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn missing_barrier_before_overwriting() {
    let ptx = edited("scan", "scan.cu", "__syncthreads();  // The chunk may be overwritten.", "");
    assert_caught(ptx, "state.scan", &["kernel state_scan", "shared-memory race"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn wrong_shuffle_mask() {
    let ptx = edited("b93", "common.cuh", "__shfl_xor_sync(ALL_LANES,", "__shfl_xor_sync(0xFFFF,");
    assert_caught(ptx, "b93.quantize", &["thread 16", "wrong shuffle mask"]);
}

// 16 bits stand in for 32, whose overflow would take gigabytes to reach.
#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn narrow_offset() {
    let ptx = edited("checkpoint", "checkpoint.cu", "u64 start =", "u16 start =");
    assert_caught(ptx, "table.rows", &["offset"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn tie_left_to_round_to_even() {
    let ptx =
        edited("state", "state.cuh", "__float_as_uint(quotient) | 1", "__float_as_uint(quotient)");
    assert_caught(ptx, "state.quantize", &["even"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn one_scale_for_every_group_of_a_row() {
    let ptx = edited("matmul", "matmul.cu", "(column >> u32(w.group_bits))", "0");
    assert_caught(ptx, "quant.matmul", &["wrong"]);
}

#[test]
#[ignore = "needs NVRTC; `cargo xtask test` runs it"]
fn one_scale_for_every_row_of_activations() {
    let ptx = edited("matmul", "matmul.cu", "load_float(x_scales, row,", "load_float(x_scales, 0,");
    assert_caught(ptx, "quant.matmul", &["wrong"]);
}
