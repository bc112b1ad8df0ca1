//! A quantiser for a format that the suite has never heard of, and that names no dialect.

use bitexact_suite::Harness;
use bitexact_suite::api::{Backend, BackendError, Case, Info, Offer, Tensor, Tensors, bf16};

const FORMAT: &str = r#"
[format.house]
like = "int4_1x24"
scale = "BF16"
"#;

const GROUP: usize = 24;

/// Signed 4-bit codes, two to a byte, under one BF16 scale for each group.
fn my_kernel(([rows, columns], values): ([usize; 2], &[f32])) -> Result<Tensors, BackendError> {
    let mut codes = Vec::new();
    let mut scales = Vec::new();
    for group in values.chunks(GROUP) {
        let amax = group.iter().fold(1e-8, |amax: f32, value| amax.max(value.abs()));
        let scale = bf16::from_f32(amax / 7.0);
        let code = |value: f32| (value / scale.to_f32()).round().clamp(-8.0, 7.0) as i8 as u8;
        codes.extend(group.chunks(2).map(|pair| code(pair[0]) & 15 | code(pair[1]) << 4));
        scales.push(scale);
    }
    Ok(Tensors::one("codes", Tensor::new(&[rows, columns / 2], codes))
        .with("scales", Tensor::new(&[rows, columns / GROUP], scales)))
}

struct House;

impl Backend for House {
    fn info(&self) -> Info {
        let offer = Offer::new("quant.quantize").with_attr("format", ["house"]);
        let offer = offer.with_multiple("columns", GROUP).with_max("elements", 1 << 16);
        Info::new("house", ["quant.quantize"]).with_offers([offer])
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        my_kernel(case.ranked::<f32, 2>("values")?)
    }
}

fn main() -> std::process::ExitCode {
    Harness::new().formats(FORMAT).backend(|| House).run()
}
