//! What llama.cpp's converter does to a Hugging Face model: its names, and its changes to values.

use super::original::{Original, has_heads};
use crate::Checkpoint;

/// Architectures whose query and key rows are interleaved for ggml's rotary embedding.
const INTERLEAVED: [&str; 7] =
    ["llama", "granite", "granitemoe", "mistral3", "olmo", "smollm3", "minicpm"];

/// Architectures whose norms are stored with 1 added.
const GEMMA: [&str; 3] = ["gemma", "gemma2", "gemma3"];

/// Architectures whose values are left alone, apart from GPT-2's transposed `Conv1D`.
const UNCHANGED: [&str; 7] = ["qwen2", "qwen2moe", "qwen3", "qwen3moe", "phi3", "olmo2", "gpt2"];

/// The tensors outside blocks: GGUF's name, then the last part of each name that it replaces.
const OUTSIDE: [(&str, &[&str]); 4] = [
    ("token_embd", &["embed_tokens", "wte"]),
    ("position_embd", &["wpe"]),
    ("output_norm", &["norm", "ln_f"]),
    ("output", &["lm_head"]),
];

/// The same within a block. `E` stands for an expert's number.
const INSIDE: [(&str, &[&str]); 22] = [
    ("attn_norm", &["input_layernorm", "ln_1"]),
    ("attn_q", &["self_attn.q_proj"]),
    ("attn_k", &["self_attn.k_proj"]),
    ("attn_v", &["self_attn.v_proj"]),
    ("attn_qkv", &["self_attn.qkv_proj", "attn.c_attn"]),
    ("attn_output", &["self_attn.o_proj", "attn.c_proj"]),
    ("attn_q_norm", &["self_attn.q_norm"]),
    ("attn_k_norm", &["self_attn.k_norm"]),
    ("ffn_norm", &["post_attention_layernorm", "pre_feedforward_layernorm", "ln_2"]),
    ("post_ffw_norm", &["post_feedforward_layernorm"]),
    ("ffn_gate", &["mlp.gate_proj"]),
    ("ffn_up", &["mlp.up_proj", "mlp.gate_up_proj", "mlp.c_fc"]),
    ("ffn_down", &["mlp.down_proj", "mlp.c_proj"]),
    ("ffn_gate_inp", &["mlp.gate", "block_sparse_moe.gate"]),
    ("ffn_gate_exps", &["mlp.experts.E.gate_proj", "block_sparse_moe.experts.E.w1"]),
    ("ffn_up_exps", &["mlp.experts.E.up_proj", "block_sparse_moe.experts.E.w3"]),
    ("ffn_down_exps", &["mlp.experts.E.down_proj", "block_sparse_moe.experts.E.w2"]),
    ("ffn_gate_inp_shexp", &["mlp.shared_expert_gate"]),
    ("ffn_gate_shexp", &["mlp.shared_expert.gate_proj"]),
    ("ffn_up_shexp", &["mlp.shared_expert.up_proj"]),
    ("ffn_down_shexp", &["mlp.shared_expert.down_proj"]),
    ("attn_sinks", &["self_attn.sinks"]),
];

/// A GGUF file, as a conversion from Hugging Face names.
pub(super) struct Conversion<'a> {
    file: &'a Checkpoint,
    architecture: &'a str,
}

impl<'a> Conversion<'a> {
    pub(super) fn of(file: &'a Checkpoint) -> Self {
        let architecture = file.metadata().get("general.architecture").map_or("", String::as_str);
        Self { file, architecture }
    }

    /// Why a renamed tensor that does not fit may still be right, if it may.
    pub(super) fn doubt(&self) -> Option<String> {
        let mut known = INTERLEAVED.iter().chain(&GEMMA).chain(&UNCHANGED);
        let name = crate::error::quoted(self.architecture);
        (!known.any(|known| *known == self.architecture))
            .then(|| format!("what llama.cpp changes in the architecture {name} is not known"))
    }

    /// The GGUF name of a Hugging Face tensor, and the number of the expert that it belongs to.
    pub(super) fn name_of(&self, original: &str) -> Option<(String, usize)> {
        let (module, kind) = original.rsplit_once('.')?;
        let module = ["language_model.", "model.", "language_model.", "transformer."]
            .iter()
            .fold(module, |module, prefix| module.strip_prefix(prefix).unwrap_or(module));
        let find = |table: &[(&'static str, &[&str])], module: &str| {
            table.iter().find(|(_, names)| names.contains(&module)).map(|&(name, _)| name)
        };
        let Some(block) = module.strip_prefix("layers.").or(module.strip_prefix("h.")) else {
            return Some((format!("{}.{kind}", find(&OUTSIDE, module)?), 0));
        };
        let (number, module) = block.split_once('.')?;
        let expert = module.split('.').find_map(|part| part.parse::<usize>().ok());
        let module = match expert {
            Some(expert) => module.replacen(&format!(".{expert}."), ".E.", 1),
            None => module.to_owned(),
        };
        let after_attention = format!("blk.{number}.post_attention_norm.{kind}");
        if module == "post_attention_layernorm" && self.file.get(&after_attention).is_some() {
            return Some((after_attention, 0));
        }
        Some((format!("blk.{number}.{}.{kind}", find(&INSIDE, &module)?), expert.unwrap_or(0)))
    }

    /// The heads of a query or key tensor, if the metadata gives a number that divides its rows.
    pub(super) fn heads(&self, name: &str, rows: usize) -> Option<usize> {
        let count =
            |key: &str| self.file.metadata().get(&format!("{}.attention.{key}", self.architecture));
        let count = match name.rsplit('.').nth(1)? {
            "attn_q" => count("head_count"),
            "attn_k" => count("head_count_kv").or(count("head_count")),
            _ => None,
        };
        count?.parse().ok().filter(|&heads| has_heads(rows, heads))
    }

    /// The ways in which the converter may rightly have arranged a renamed tensor.
    pub(super) fn arrangements<'b>(
        &self,
        name: &str,
        rows: usize,
        plain: Original<'b>,
    ) -> Vec<Original<'b>> {
        let interleaved = Original { heads: self.heads(name, rows), ..plain.clone() };
        let shifted = Original { plus_one: name.ends_with("norm.weight"), ..plain.clone() };
        match self.architecture {
            known if INTERLEAVED.contains(&known) => vec![interleaved],
            known if GEMMA.contains(&known) => vec![shifted],
            known if UNCHANGED.contains(&known) => vec![plain],
            _ => vec![plain, interleaved, shifted],
        }
    }
}
