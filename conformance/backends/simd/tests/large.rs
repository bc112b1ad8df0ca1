//! Inputs that are cut into pieces for threads, or written past the cache. The suite's are smaller.

use bitexact_api::{Backend, Case, Element, Tensor, Tensors, View, bf16, f16};
use bitexact_backend_simd::{Kernels, SimdBackend};
use bitexact_suite::tool::OracleBackend;
use serde_json::json;

/// A tensor made from well-mixed bits.
fn mixed<T: Element>(shape: &[usize], from_bits: impl Fn(u64) -> T) -> Tensor {
    let len = shape.iter().product::<usize>() as u64;
    let mix = |bits: u64| (bits ^ (bits >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    Tensor::new(shape, (0..len).map(|index| from_bits(mix(mix(index + len)) >> 8)).collect())
}

fn uniform(bits: u64) -> f32 {
    (bits >> 32) as f32 / 8_388_608.0 - 1.0
}

fn halves(shape: &[usize]) -> Tensor {
    mixed(shape, |bits| f16::from_f32(uniform(bits)))
}

/// The answer that every instruction set, thread count and alignment gives.
#[track_caller]
fn agreed(case: &Case) -> Tensors {
    let (mut case, mut first) = (case.clone(), None);
    for kernels in Kernels::available() {
        for (threads, view) in [(1, Some(View::Offset)), (2, None), (5, Some(View::Offset))] {
            case.view = view;
            let outputs = SimdBackend::new(kernels.with_threads(threads)).run(&case).unwrap();
            let is_same = *first.get_or_insert_with(|| outputs.clone()) == outputs;
            assert!(
                is_same,
                "{} {} differs on {kernels:?}, {threads}, {view:?}",
                case.op, case.attrs
            );
        }
    }
    first.unwrap()
}

/// The same, which must also be the oracle's.
#[track_caller]
fn exact(case: Case) -> Tensors {
    let outputs = agreed(&case);
    assert!(outputs == OracleBackend.run(&case).unwrap(), "{} {} is wrong", case.op, case.attrs);
    outputs
}

fn with_inputs(case: Case, inputs: &Tensors) -> Case {
    inputs.iter().fold(case, |case, (name, tensor)| case.with_input(name, tensor.clone()))
}

/// Checks `there` on a float input, then `back` on its outputs.
fn there_and_back([there, back]: [&str; 2], attrs: &str, (name, values): (&str, &Tensor)) {
    let mut case = Case::new(there).with_input(name, values.clone());
    case.attrs = attrs.parse().unwrap();
    let mut inverse = with_inputs(Case::new(back), &exact(case.clone()));
    inverse.attrs = case.attrs;
    if let Some(y) = inverse.inputs.remove("y") {
        inverse.inputs.insert("x", y);
    }
    if back == "b93.dequantize" {
        inverse.attrs.set("shape", values.shape());
    }
    exact(inverse);
}

/// Every op whose output goes past the cache when it is large.
fn streaming_ops(shape @ [height, width]: [usize; 2]) {
    let values = &mixed(&shape, uniform);
    there_and_back(["cast.f32_to_f16", "cast.f16_to_f32"], "{}", ("x", values));
    there_and_back(["cast.f32_to_bf16", "cast.bf16_to_f32"], "{}", ("x", values));
    there_and_back(["fp8.encode", "fp8.decode"], r#"{"format": "e4m3fn"}"#, ("x", values));
    let attrs = r#"{"digits": 2, "group_size": 100}"#;
    there_and_back(["b93.quantize", "b93.dequantize"], attrs, ("values", values));
    exact(Case::new("lens.mean").with_attr("count", 7).with_input("sum", values.clone()));
    let table = mixed(&shape, |bits| bf16::from_bits(bits as u16));
    let ids = mixed(&[height], |bits| (bits % (2 * height as u64)) as i64 - height as i64);
    exact(Case::new("table.rows").with_input("table", table).with_input("ids", ids));

    let state = ("state", &mixed(&[height * width / 120, 128], uniform));
    there_and_back(["state.quantize", "state.decode"], r#"{"layout": "8_80_40"}"#, state);

    let blocks = ("values", &mixed(&[height * width / 32, 32], uniform));
    there_and_back(["gguf.quantize", "gguf.dequantize"], r#"{"type": "q8_0"}"#, blocks);
    there_and_back(["gguf.quantize", "gguf.dequantize"], r#"{"type": "q4_0"}"#, blocks);
    there_and_back(["mx.quantize", "mx.dequantize"], r#"{"element": "e2m1"}"#, blocks);
}

#[test]
fn many_short_rows_on_several_threads() {
    streaming_ops([1223, 331]);
}

#[test]
fn a_few_long_rows_on_several_threads() {
    streaming_ops([3, 150_001]);
}

#[test]
fn outputs_that_go_past_the_cache() {
    streaming_ops([7_993, 1_003]);
}

#[test]
fn text_on_several_threads() {
    let len = 200_003;
    there_and_back(["b93.pack_f32", "b93.unpack_f32"], "{}", ("values", &mixed(&[len], uniform)));
    for digits in 1..=9 {
        let values = mixed(&[len], |bits| bits.wrapping_mul(131) % 93u64.pow(digits));
        let attrs = format!(r#"{{"digits": {digits}}}"#);
        there_and_back(["b93.encode_uint", "b93.decode_uint"], &attrs, ("values", &values));
    }
}

#[test]
fn a_patch_on_several_threads() {
    let len = 400_003;
    // These include the indices on both sides of every power of two, where pieces meet.
    let indices: Vec<u64> = (0..len as u64).filter(|index| (index + 1) % 1024 < 3).collect();
    let case = Case::new("patch.scatter")
        .with_input("weights", mixed(&[len], |bits| bf16::from_bits(bits as u16)))
        .with_input("bits", mixed(&[indices.len()], |bits| bits as u16));
    exact(case.with_input("indices", Tensor::vector(indices)));
}

#[test]
fn the_f16_error_on_several_threads() {
    let case = Case::new("cast.f16_error").with_input("x", mixed(&[400_003], uniform));
    let (got, expected) = (agreed(&case), OracleBackend.run(&case).unwrap());
    let ratio = |outputs: &Tensors| f64::from_bits(outputs["rel_frobenius"].bits(0));
    assert_eq!(got["max_abs"], expected["max_abs"]);
    assert!((ratio(&got) / ratio(&expected) - 1.0).abs() < 1e-10);
}

#[test]
fn the_state_codec_on_several_threads() {
    let state = mixed(&[2_603, 128], uniform);
    for layout in ["16_64_48", "8_80_40", "24_48_56", "32_32_64"] {
        let attrs = format!(r#"{{"layout": "{layout}"}}"#);
        there_and_back(["state.quantize", "state.decode"], &attrs, ("state", &state));
    }
    let len = 1_100_006;
    let scales = mixed(&[len], |bits| f16::from_bits(bits as u16 % 0x3000));
    let case = Case::new("state.codes").with_attr("limit", 127).with_input("scales", scales);
    let codes = exact(case.with_input("values", mixed(&[len], uniform)));
    exact(with_inputs(Case::new("state.pack_nibbles"), &codes));
}

#[test]
fn the_scan_on_several_threads() {
    let [batch, tokens, heads, rows, groups] = [3, 29, 18, 5, 6];
    let layout = |op| Case::new(op).with_attr("layout", "8_80_40");
    let state = mixed(&[batch, heads, rows, 128], uniform);
    let table = (0..groups * 128).map(|index| ((index * 5 + index / 128) % 128) as u8).collect();
    let scan = with_inputs(
        layout("state.scan"),
        &exact(layout("state.quantize").with_input("state", state)),
    )
    .with_input("x", halves(&[batch, tokens, heads, rows]))
    .with_input("B", halves(&[batch, tokens, groups, 128]))
    .with_input("D", halves(&[heads]))
    .with_input("table", Tensor::new(&[groups, 128], table));
    agreed(
        &(scan.clone().with_input("A", mixed(&[heads], |bits| uniform(bits) - 1.0)))
            .with_input("dt", halves(&[batch, tokens, heads]))
            .with_input("dt_bias", mixed(&[heads], uniform))
            .with_input("C", halves(&[batch, tokens, groups, 128])),
    );

    // With no decay, a step of 32 and one coordinate read, only one answer is legal.
    let is_read = |index: usize| index % 128 == index / 128 * 7 % 128;
    let c = (0..batch * tokens * groups * 128).map(|index| f16::from(u8::from(is_read(index))));
    exact(
        scan.with_input("A", mixed(&[heads], |_| 0f32))
            .with_input("dt", mixed(&[batch, tokens, heads], |_| f16::ZERO))
            .with_input("dt_bias", mixed(&[heads], |_| 32f32))
            .with_input("C", Tensor::new(&[batch, tokens, groups, 128], c.collect())),
    );
}

/// Their last run overlaps the one before, and a flat format's pieces start inside one.
#[test]
fn blocks_that_are_no_multiple_of_a_vector() {
    let flat = json!({"like": "nf4", "block": "1x56"});
    let formats = [json!("fp8_1x56_bf16"), json!("int4_1x17_asym"), json!("int8_1x15"), flat];
    let shape = [301, 457];
    for format in formats {
        let case = |op| Case::new(op).with_attr("format", format.clone());
        let inputs = [
            mixed(&shape, uniform),
            mixed(&shape, |bits| bf16::from_f32(uniform(bits))),
            halves(&shape),
        ];
        for values in inputs {
            let stored = exact(case("quant.quantize").with_input("values", values));
            let read = case("quant.dequantize").with_attr("dtype", "BF16");
            exact(with_inputs(read.with_attr("shape", shape.to_vec()), &stored));
        }
    }
}
