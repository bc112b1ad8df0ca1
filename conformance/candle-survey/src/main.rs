//! candle's `k_quants` as a backend, for the survey in docs/gguf.md.

use std::borrow::Cow;
use std::io;

use bitexact_api::gguf::Type;
use bitexact_api::{Backend, BackendError, Case, Info, Offer, Tensor, Tensors, protocol};
use candle_core::Device;
use candle_core::quantized::{GgmlDType, QStorage, QTensor};

const TYPES: [(Type, GgmlDType); 10] = [
    (Type::Q8_0, GgmlDType::Q8_0),
    (Type::Q4_0, GgmlDType::Q4_0),
    (Type::Q4_1, GgmlDType::Q4_1),
    (Type::Q5_0, GgmlDType::Q5_0),
    (Type::Q5_1, GgmlDType::Q5_1),
    (Type::Q2K, GgmlDType::Q2K),
    (Type::Q3K, GgmlDType::Q3K),
    (Type::Q4K, GgmlDType::Q4K),
    (Type::Q5K, GgmlDType::Q5K),
    (Type::Q6K, GgmlDType::Q6K),
];

fn quantize(values: &[f32], dtype: GgmlDType) -> candle_core::Result<Vec<u8>> {
    let values = candle_core::Tensor::new(values, &Device::Cpu)?;
    Ok(QTensor::quantize(&values, dtype)?.data()?.into_owned())
}

fn dequantize(blocks: &[u8], dtype: GgmlDType) -> candle_core::Result<Vec<f32>> {
    let len = blocks.len() / dtype.type_size() * dtype.block_size();
    let storage = QStorage::from_data(Cow::Borrowed(blocks), &Device::Cpu, dtype)?;
    QTensor::new(storage, len)?.dequantize(&Device::Cpu)?.to_vec1()
}

struct Candle;

impl Backend for Candle {
    fn info(&self) -> Info {
        let offer = |op| {
            let names = TYPES.map(|(stored, _)| stored.name());
            Offer::new(op).with_attr("type", names).with_min("elements", 1)
        };
        let quantize = offer("gguf.quantize").with_attr("dialect", ["reference"]);
        Info::new("candle", ["gguf.quantize", "gguf.dequantize"])
            .with_version("0.11.1")
            .with_offers([quantize, offer("gguf.dequantize")])
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let choices = TYPES.map(|pair| (pair.0.name(), pair));
        let (stored, dtype) = case.attrs.choice("type", &choices)?;
        let (len, size) = (stored.block_values(), stored.block_bytes());
        let failed = |error: candle_core::Error| BackendError::Error(error.to_string());
        if case.op == "gguf.quantize" {
            let (values, shape) = case.blocked::<f32>("values", len, size)?;
            let blocks = quantize(&values, dtype).map_err(failed)?;
            Ok(Tensors::one("blocks", Tensor::new(&shape, blocks)))
        } else {
            let (blocks, shape) = case.blocked::<u8>("blocks", size, len)?;
            let values = dequantize(&blocks, dtype).map_err(failed)?;
            Ok(Tensors::one("values", Tensor::new(&shape, values)))
        }
    }
}

fn main() -> io::Result<()> {
    protocol::serve(&mut Candle)
}
