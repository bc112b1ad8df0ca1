//! A checkpoint as `run --tensors` reads it.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use bitexact_api::{Case, Dtype, Tensor};
use bitexact_files::StoredTensor;
use bitexact_files::quant::{Layer, Layers};
use bitexact_suite::tool::{Checkpoint, QuantisedLayer};

use super::quantised::unread;
use crate::output::note;

pub(crate) struct Weights {
    name: String,
    /// The tensors that are no part of a layer.
    tensors: Vec<StoredTensor>,
    layers: Vec<Layer>,
}

impl Weights {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let checkpoint = super::open_whole(path)?;
        let layers = Layers::of(&checkpoint)?;
        note(&unread(&layers.unread));
        let parts = layers.quantised.iter().flat_map(Layer::tensors);
        let parts: HashSet<&str> = parts.map(StoredTensor::name).collect();
        let others = checkpoint.tensors().iter().filter(|tensor| !parts.contains(tensor.name()));
        let tensors = others.cloned().collect();
        Ok(Self {
            name: checkpoint.path().display().to_string(),
            tensors,
            layers: layers.quantised,
        })
    }
}

impl Checkpoint for Weights {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn tensors(&self) -> Vec<(Dtype, Vec<usize>)> {
        self.tensors.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect()
    }

    fn read(&self, tensor: usize, elements: Range<usize>) -> Result<Tensor, String> {
        self.tensors[tensor].read_range(elements).map_err(|error| error.to_string())
    }

    fn layers(&self, piece_size: usize) -> Vec<QuantisedLayer> {
        let describe = |layer: &Layer| {
            QuantisedLayer::new(layer.op(), layer.description(), layer.pieces(piece_size).collect())
        };
        self.layers.iter().map(describe).collect()
    }

    fn blocks(
        &self,
        layer: usize,
        piece_size: usize,
        piece: usize,
        shape: [usize; 2],
    ) -> Result<Option<Case>, String> {
        self.layers[layer].piece(piece_size, piece, shape).map_err(|error| error.to_string())
    }
}
