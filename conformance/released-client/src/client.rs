//! A user's crate, as it was written against commit b430529. Never edit it to make it build or pass.

mod items;

use std::process::ExitCode;

use bitexact_backend_simd::SimdBackend;
use bitexact_oracle::cast;
use bitexact_suite::api::signature::code_limit;
use bitexact_suite::api::{Backend, BackendError, Case, Container, Info, Tensor, Tensors, f16};
use bitexact_suite::{Harness, Level};

struct Kernels;

/// Takes any type but `q8_0` for `q4_0`, so a new one would fail.
fn dequantize(case: &Case) -> Result<Tensors, BackendError> {
    let is_q8 = case.attrs.text("type")? == "q8_0";
    let (size, blocks) = (if is_q8 { 34 } else { 18 }, case.input::<u8>("blocks")?);
    let mut values = Vec::new();
    for block in blocks.chunks(size) {
        let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
        let code = |index: usize| match is_q8 {
            true => block[2 + index] as i8,
            false => (block[2 + index % 16] >> (index / 16 * 4) & 15) as i8 - 8,
        };
        values.extend((0..32).map(|index| f32::from(code(index)) * scale));
    }
    let mut shape = blocks.shape.to_vec();
    *shape.last_mut().unwrap() = shape.last().unwrap() / size * 32;
    Ok(Tensors::one("values", Tensor::new(&shape, values)))
}

/// Takes only F32 and one limit, and rounds ties to even, which is listed as known.
fn codes(case: &Case) -> Result<Tensors, BackendError> {
    if code_limit(case)? != 127 {
        return Err(BackendError::Unsupported("only int8".to_owned()));
    }
    let (values, scales) = (case.vector::<f32>("values")?, case.vector::<f16>("scales")?);
    let code = |(value, scale): (&f32, &f16)| match scale.to_f32() {
        0.0 => 0,
        scale => (value / scale).round_ties_even().clamp(-127.0, 127.0) as i8,
    };
    Ok(Tensors::one("codes", Tensor::vector(values.iter().zip(scales).map(code).collect())))
}

impl Backend for Kernels {
    fn info(&self) -> Info {
        Info::new("released", ["gguf.dequantize", "state.codes"])
            .with_version("1")
            .with_device("CPU")
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        match case.op.as_str() {
            "gguf.dequantize" => dequantize(case),
            "state.codes" => codes(case),
            _ => Err(BackendError::unknown_op(case)),
        }
    }
}

fn use_the_libraries() {
    items::name_every_method();
    assert_eq!(cast::f32_to_bf16(&[f32::from_bits(0x4048_F5C3)])[0].to_bits(), 0x4049);
    let case = Case::new("cast.f32_to_f16").with_input("x", Tensor::vector(vec![1.5f32]));
    let sent = Container::from_bytes(&Container::from_case(&case).to_bytes()).unwrap();
    assert_eq!(SimdBackend::default().run(&sent.to_case().unwrap()).unwrap()["y"].bits(0), 0x3E00);
}

fn main() -> ExitCode {
    use_the_libraries();
    let known = "[[expect]]\nop = 'state.codes'\nfault = 'ties-to-even'\nreason = 'known'";
    Harness::new().backend(|| Kernels).level(Level::Quick).seed(1).expect(known).run()
}
