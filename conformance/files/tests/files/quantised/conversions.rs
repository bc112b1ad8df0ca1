//! What llama.cpp's converter changes on purpose, in architectures other than Llama's.

use bitexact_api::{Backend, Case};

use super::*;
use crate::gguf::{Gguf, string};

/// A GGUF file in which matrices are Q8_0 and vectors are F32.
fn converted(architecture: &str, tensors: &Tensors) -> Checkpoint {
    let mut file = Gguf::default().entry("general.architecture", 8, string(architecture));
    for (name, values) in tensors.iter() {
        let extents: Vec<u64> = values.shape().iter().rev().map(|&extent| extent as u64).collect();
        let case = Case::new("gguf.quantize").with_attr("type", "q8_0");
        file = match SimdBackend::default().run(&case.with_input("values", values.clone())) {
            Ok(stored) if extents.len() > 1 => {
                file.tensor(name, 8, &extents, stored["blocks"].bytes())
            }
            _ => file.tensor(name, 0, &extents, values.bytes()),
        };
    }
    file.open().unwrap()
}

fn judged(original: &Tensors, architecture: &str, tensors: &Tensors) -> QuantVerification {
    verify(&Model::new(original, Value::Null).open(), &converted(architecture, tensors))
}

fn floats(tensor: &Tensor) -> &[f32] {
    tensor.values().unwrap()
}

#[test]
fn gemma_adds_one_to_its_norms() {
    let (norm, table) = (weights(1, &[32]), weights(2, &[8, 32]));
    let original = Tensors::one("model.layers.0.post_attention_layernorm.weight", norm.clone())
        .with("model.embed_tokens.weight", table.clone());
    let shifted = Tensor::vector(floats(&norm).iter().map(|weight| weight + 1.0).collect());
    let with = |norm| {
        Tensors::one("blk.0.post_attention_norm.weight", norm)
            .with("token_embd.weight", table.clone())
    };
    assert!(judged(&original, "gemma2", &with(shifted.clone())).passed);
    assert!(judged(&original, "gemma2", &with(norm)).failed);
    assert!(judged(&original, "qwen2", &with(shifted)).failed);
}

#[test]
fn experts_are_stacked_in_the_order_of_their_numbers() {
    let experts = Vec::from_iter((0..11).map(|seed| weights(seed, &[4, 32])));
    let name = |number| format!("model.layers.3.mlp.experts.{number}.up_proj.weight");
    let original =
        experts.iter().enumerate().map(|(number, expert)| (name(number), expert.clone()));
    let stack = |experts: &[Tensor]| {
        let values = experts.iter().flat_map(floats).copied().collect();
        Tensors::one("blk.3.ffn_up_exps.weight", Tensor::new(&[experts.len(), 4, 32], values))
    };
    let original: Tensors = original.collect();
    assert!(judged(&original, "qwen3moe", &stack(&experts)).passed);
    assert!(judged(&original, "qwen3moe", &stack(&experts[..10])).failed);
    let mut swapped = experts.clone();
    swapped.swap(2, 10);
    assert!(judged(&original, "qwen3moe", &stack(&swapped)).failed);
}

#[test]
fn gpt2_is_transposed() {
    let stored = weights(1, &[32, 64]);
    let turned = (0..32 * 64).map(|index| floats(&stored)[index % 32 * 64 + index / 32]).collect();
    let original =
        Tensors::one("h.0.mlp.c_fc.weight", stored.clone()).with("h.0.attn.bias", weights(2, &[4]));
    let found = judged(
        &original,
        "gpt2",
        &Tensors::one("blk.0.ffn_up.weight", Tensor::new(&[64, 32], turned)),
    );
    assert!(found.passed, "{found:#?}");
}

#[test]
fn a_head_may_be_dropped_only_if_it_is_the_embedding() {
    let table = weights(1, &[8, 32]);
    let file = Tensors::one("token_embd.weight", table.clone())
        .with("rope_freqs.weight", weights(2, &[4]));
    let with = |head| {
        Tensors::one("model.embed_tokens.weight", table.clone()).with("lm_head.weight", head)
    };
    assert!(judged(&with(table.clone()), "llama", &file).passed);
    let untied = judged(&with(weights(3, &[8, 32])), "llama", &file);
    assert_eq!(only_complaint(&untied).verdict, LayerVerdict::Missing);
}

#[test]
fn what_is_not_known_of_an_architecture_is_neither_passed_nor_failed() {
    let table = weights(1, &[8, 32]);
    let original = Tensors::one("model.embed_tokens.weight", table.clone());
    let changed = Tensors::one("token_embd.weight", weights(2, &[8, 32]));
    assert_eq!(
        only_complaint(&judged(&original, "new", &changed)).verdict,
        LayerVerdict::NotJudged
    );
    assert_eq!(
        only_complaint(&judged(&original, "llama", &changed)).verdict,
        LayerVerdict::Differs
    );

    let original = original.with("model.layers.0.mixer.weight", weights(3, &[4, 32]));
    let renamed =
        Tensors::one("token_embd.weight", table).with("blk.0.ssm.weight", weights(3, &[4, 32]));
    let found = judged(&original, "new", &renamed);
    assert!(!found.passed && !found.failed);
}
