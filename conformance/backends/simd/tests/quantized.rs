//! The slice API for described formats: what the suite's cases do not reach.

use bitexact_api::quant::{Format, Quantize};
use bitexact_api::{Case, Dtype, Tensor, Tensors, f16};
use bitexact_backend_simd::{Kernels, Quantized};

fn view<'a>(format: &'a Format, shape: &[usize], tensors: &'a Tensors) -> Quantized<'a> {
    Quantized::new(format, shape, |name| tensors.get(name).map(Tensor::bytes)).unwrap()
}

fn rows(kernels: Kernels, from: &Quantized, first: usize, values: usize) -> Vec<f32> {
    let mut values = vec![f32::NAN; values];
    kernels.dequantize(from, first, Dtype::F32, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

/// Eight rows of one column. Row `n` has the code `n`, the zero point 1 and the scale 0.5.
fn awq_column() -> Tensors {
    Tensors::one("codes", Tensor::new(&[1, 1], vec![0x7531_6420i32]))
        .with("zeros", Tensor::new(&[1, 1], vec![0x1111_1111i32]))
        .with("scales", Tensor::new(&[1, 8], vec![f16::from_f32(0.5); 8]))
}

#[test]
fn a_range_of_rows_may_start_inside_a_word() {
    let format = Format::named("awq4_1x128").unwrap();
    let tensors = awq_column();
    for kernels in Kernels::available() {
        assert_eq!(rows(kernels, &view(&format, &[8, 1], &tensors), 3, 4), [1.0, 1.5, 2.0, 2.5]);
    }
}

#[test]
fn rows_are_the_same_in_any_chunks() {
    let names =
        ["fp8_128x128", "nvfp4_swizzled", "gptq3_1x32", "awq4_1x32", "ct4_1x32_asym", "nf4"];
    let [height, width] = [301, 457];
    let value = |index: usize| (index * index % 1009) as f32 - 500.0;
    let values = Tensor::new(&[height, width], (0..height * width).map(value).collect());
    for (name, kernels) in names.into_iter().zip(Kernels::available().into_iter().cycle()) {
        let case = Case::new("quant.quantize").with_attr("format", name);
        let case = case.with_input("values", values.clone());
        let case = Quantize::of(&case).unwrap();
        let tensors = kernels.quantize(&case).unwrap();
        let from = view(&case.format, &[height, width], &tensors);
        let whole = rows(kernels, &from, 0, height * width);
        for (index, expected) in whole.chunks(37 * width).enumerate() {
            assert!(rows(kernels, &from, 37 * index, expected.len()) == expected, "{name} {index}");
        }
    }
}

#[test]
fn a_missing_or_short_tensor_and_a_stray_group_are_refused() {
    let refusal = |name: &str, tensors: &Tensors| {
        let format = Format::named(name).unwrap();
        let bytes = |name: &str| tensors.get(name).map(Tensor::bytes);
        Quantized::new(&format, &[8, 1], bytes).unwrap_err().to_string()
    };
    let tensors = awq_column();
    assert_eq!(refusal("awq4_1x128_gidx", &tensors), "g_idx: expected a tensor, found none");
    assert_eq!(refusal("awq4_1x128_f32", &tensors), "scales: expected 32 elements, found 16");
    let tensors = tensors.with("g_idx", Tensor::vector(vec![1i32]));
    assert_eq!(refusal("awq4_1x128_gidx", &tensors), "g_idx[0]: expected one of 1 groups, found 1");
}

#[test]
fn rows_past_the_end_and_other_numbers_are_refused() {
    let format = Format::named("awq4_1x128").unwrap();
    let tensors = awq_column();
    let from = view(&format, &[8, 1], &tensors);
    let kernels = Kernels::new();
    assert!(kernels.dequantize(&from, 7, Dtype::F32, &mut [0; 4]).is_ok());
    assert!(kernels.dequantize(&from, 7, Dtype::F32, &mut [0; 8]).is_err());
    assert!(kernels.dequantize(&from, 0, Dtype::F32, &mut [0; 6]).is_err());
    assert!(kernels.dequantize(&from, 0, Dtype::I32, &mut [0; 4]).is_err());
    assert!(kernels.repack(&from, &Format::named("gptq4_1x128").unwrap()).is_ok());
    assert!(kernels.repack(&from, &Format::named("gptq8_1x128").unwrap()).is_err());
}
