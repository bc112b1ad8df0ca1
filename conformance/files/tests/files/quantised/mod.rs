//! Quantised checkpoints. Those in `tests/data/quantised` were written by the real libraries.

mod conversions;
mod mistakes;
mod reading;
mod sound;
mod windows;

use std::fs;
use std::path::PathBuf;

use bitexact_api::{Container, Dtype, Tensor, Tensors};
use bitexact_backend_simd::SimdBackend;
use bitexact_files::quant::{
    Dequantized, LayerVerdict, QuantVerification, VerifiedLayer, dequantize, verify_quant,
};
use bitexact_files::{Checkpoint, Precision, Result, inspect};
use serde_json::{Value, json};

use crate::support::{Folder, data, replaced};

const UP: &str = "model.layers.0.mlp.up_proj";
const DOWN: &str = "model.layers.0.mlp.down_proj";
const QUERY: &str = "model.layers.0.self_attn.q_proj";

fn real(name: &str) -> Checkpoint {
    Checkpoint::open(data(&format!("quantised/{name}"))).unwrap()
}

fn verify(original: &Checkpoint, quantised: &Checkpoint) -> QuantVerification {
    verify_quant(original, quantised, &SimdBackend::default(), &()).unwrap()
}

fn entry<'a>(found: &'a QuantVerification, name: &str) -> &'a VerifiedLayer {
    found.layers.iter().find(|layer| layer.name.starts_with(name)).expect(name)
}

/// The one layer that is neither sound nor set aside.
#[track_caller]
fn only_complaint(found: &QuantVerification) -> &VerifiedLayer {
    let is_fine = |layer: &&VerifiedLayer| {
        layer.verdict.is_sound() || layer.verdict == LayerVerdict::SetAside
    };
    let complaints: Vec<_> = found.layers.iter().filter(|layer| !is_fine(layer)).collect();
    assert_eq!((complaints.len(), found.passed), (1, false), "{complaints:#?}");
    assert_eq!(found.failed, complaints[0].verdict.is_wrong());
    complaints[0]
}

/// Seeded bytes with no pattern.
fn noise(seed: u64) -> impl Iterator<Item = u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).map(|state| (state >> 56) as u8)
}

/// Seeded values, bell-shaped within ±2.
fn weights(seed: u64, shape: &[usize]) -> Tensor {
    let mut bytes = noise(seed);
    let value = |_| bytes.by_ref().take(4).map(f32::from).sum::<f32>() / 255.0 - 2.0;
    Tensor::new(shape, (0..shape.iter().product()).map(value).collect())
}

fn retyped(tensor: &Tensor, dtype: Dtype) -> Tensor {
    Tensor::from_bytes(dtype, tensor.shape(), tensor.bytes()).unwrap()
}

/// A model's folder that a test may edit.
struct Model(Folder);

impl Model {
    fn copy(name: &str) -> Self {
        let folder = Folder::new();
        for file in data(&format!("quantised/{name}")).read_dir().unwrap().flatten() {
            folder.put(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
        }
        Self(folder)
    }

    fn new(tensors: &Tensors, settings: Value) -> Self {
        let model = Self(Folder::new());
        model.0.put("config.json", json!({"quantization_config": settings}).to_string());
        model.save(tensors);
        model
    }

    fn save(&self, tensors: &Tensors) {
        self.0.put("model.safetensors", Container::default().with_group("", tensors).to_bytes());
    }

    fn open(&self) -> Checkpoint {
        Checkpoint::open(self.0.root()).unwrap()
    }

    fn file(&self) -> PathBuf {
        self.open().files()[0].clone()
    }

    /// Edits the bytes of one tensor, where they lie.
    fn edit(self, name: &str, edit: impl FnOnce(&mut [u8])) -> Self {
        let tensors = inspect(self.0.root(), false, &()).unwrap().tensors;
        let [start, end] =
            tensors.iter().find(|tensor| tensor.name == name).expect(name).byte_range;
        let (path, mut bytes) = (self.file(), fs::read(self.file()).unwrap());
        edit(&mut bytes[start as usize..end as usize]);
        fs::write(path, bytes).unwrap();
        self
    }

    /// Edits each of its elements of `N` bytes.
    fn map<const N: usize>(self, name: &str, map: impl Fn([u8; N]) -> [u8; N]) -> Self {
        self.edit(name, |bytes| {
            bytes.as_chunks_mut().0.iter_mut().for_each(|element| *element = map(*element));
        })
    }

    fn with_tensors(self, edit: impl FnOnce(&mut Tensors)) -> Self {
        let mut tensors = all_of(&self.open());
        edit(&mut tensors);
        self.save(&tensors);
        self
    }

    fn with_config(self, old: &str, new: &str) -> Self {
        self.0.put("config.json", replaced(&self.0.get("config.json"), old, new));
        self
    }

    fn verify(&self) -> QuantVerification {
        verify(&real("original"), &self.open())
    }
}

fn all_of(checkpoint: &Checkpoint) -> Tensors {
    checkpoint.tensors().iter().map(|tensor| (tensor.name(), tensor.read().unwrap())).collect()
}

fn dequantized(source: &Checkpoint, precision: Precision) -> Result<(Dequantized, Tensors)> {
    let folder = Folder::new();
    let outcome = dequantize(source, &folder.path("new"), precision, &SimdBackend::default(), &());
    assert_eq!(folder.names().len(), usize::from(outcome.is_ok()));
    let record = outcome?;
    let written = Checkpoint::open(folder.path("new")).unwrap();
    assert!(written.metadata().contains_key("format"));
    Ok((record, all_of(&written)))
}
