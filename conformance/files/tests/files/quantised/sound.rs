//! What the real libraries wrote is read as they read it, and passes.

use bitexact_oracle::file::sha256;

use super::*;

/// Each checkpoint, and for its `up_proj` the format, the bits for each weight and the dialect.
const REAL: [(&str, &str, f64, Option<&str>); 15] = [
    ("gguf-q4_0", "q4_0", 4.5, Some("reference")),
    ("gguf-q4_k_m", "q5_0", 5.5, None),
    ("ct-fp8", "fp8_tensor_bf16", 8.0, Some("compressed-tensors")),
    ("ct-int8", "int8_row_bf16", 8.25, Some("compressed-tensors")),
    ("ct-w4a16", "ct4_1x32", 4.5, Some("compressed-tensors")),
    ("ct-w4a16-asym", "ct4_1x32_asym", 4.625, Some("compressed-tensors")),
    ("ct-nvfp4", "nvfp4_invouter", 4.5, Some("compressed-tensors")),
    ("bnb-fp4", "bnbfp4", 4.57, Some("bitsandbytes")),
    ("bnb-nf4-nested", "nf4_nested", 4.74, None),
    ("mlx-3bit", "mlx3_1x64_bf16", 3.5, Some("mlx")),
    ("mlx-mxfp4", "mxfp4", 4.25, None),
    ("modelopt-nvfp4", "nvfp4", 4.5, Some("modelopt")),
    ("fp8-tiles", "fp8_32x32", 8.03, None),
    ("gptq", "gptq4_1x32_gidx", 4.75, None),
    ("awq", "awq4_1x32", 4.625, None),
];

fn is_up(name: &str) -> bool {
    name.starts_with(UP) && name.ends_with("weight") || name == "blk.0.ffn_up.weight"
}

#[test]
fn inspect_gives_formats_and_bits() {
    for (name, format, bits, _) in REAL {
        let found = inspect(real(name).path(), false, &()).unwrap();
        let up = found.layers.iter().find(|layer| is_up(&layer.name)).expect(name);
        assert_eq!((&*up.format, &up.shape[..]), (format, &[256, 64][..]), "{name}");
        assert!((up.bits_per_weight - bits).abs() < 0.01, "{name}: {}", up.bits_per_weight);
        assert!(found.unread_layers.is_empty(), "{name}");
    }
}

#[test]
fn dequantize_equals_each_library_bit_for_bit() {
    for (name, ..) in REAL {
        let expected = fs::read(data(&format!("quantised/{name}.json"))).unwrap();
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        let precision = Precision::NAMED.iter().find(|(dtype, _)| expected["dtype"] == *dtype);
        let (record, written) = dequantized(&real(name), precision.unwrap().1).unwrap();
        for (layer, digest) in expected["sha256"].as_object().unwrap() {
            assert_eq!(sha256(written[layer].bytes()), *digest, "{name}: {layer}");
        }
        // AutoGPTQ adds a bias to each layer. No scale or zero point is copied.
        assert_eq!(record.tensors, if name == "gptq" { 18 } else { 11 }, "{name}");
    }
}

#[test]
fn every_sound_checkpoint_passes() {
    for (name, _, _, dialect) in REAL {
        let found = verify(&real("original"), &real(name));
        assert!(found.passed && !found.failed, "{name}: {found:#?}");
        let up = found.layers.iter().find(|layer| is_up(&layer.name)).unwrap();
        assert!((0.001..0.3).contains(&up.error.unwrap().rel_frobenius), "{name}: {up:?}");
        if dialect.is_some() || ["gptq", "awq"].contains(&name) {
            assert_eq!(up.dialect.as_deref(), dialect, "{name}");
        }
    }
}

#[test]
fn awq_is_sound_only_because_its_channel_scales_cancel() {
    let found = verify(&real("original"), &real("awq"));
    for name in [UP, DOWN, QUERY, "model.layers.0.input_layernorm"] {
        assert_eq!(entry(&found, name).verdict, LayerVerdict::Rescaled, "{name}");
    }
    let norm = "model.layers.0.input_layernorm.weight";
    let unfolded = Model::copy("awq").with_tensors(|tensors| {
        tensors.insert(norm, real("original").tensor(norm).unwrap().read().unwrap());
    });
    assert_eq!(entry(&unfolded.verify(), QUERY).verdict, LayerVerdict::NotJudged);

    // One weight of the norm, times 16.
    let slipped = Model::copy("awq").edit(norm, |bytes| bytes[11] += 16);
    assert!(!slipped.verify().passed);
}

#[test]
fn awq_under_unknown_names_does_not_fail() {
    let renamed = |name| {
        Model::copy(name).with_tensors(|tensors| {
            let new = |(name, tensor): (&str, &Tensor)| {
                (name.replace("_layernorm", "_norm"), tensor.clone())
            };
            *tensors = tensors.iter().map(new).collect();
        })
    };
    let found = verify(&renamed("original").open(), &renamed("awq").open());
    assert!(!found.failed && !found.passed, "{found:#?}");

    // Twice the scales are a fault for GPTQ, which has no channel scales.
    let doubled = |name| {
        let twice = |bytes| (u16::from_le_bytes(bytes) + 0x400).to_le_bytes();
        Model::copy(name).map("model.layers.0.self_attn.o_proj.scales", twice).verify()
    };
    assert_eq!(only_complaint(&doubled("awq")).verdict, LayerVerdict::NotJudged);
    assert_eq!(only_complaint(&doubled("gptq")).verdict, LayerVerdict::Misread);
}

#[test]
fn one_changed_code_is_no_longer_exact() {
    let name = format!("{UP}.weight_packed");
    let found = Model::copy("ct-w4a16").edit(&name, |bytes| bytes[8000] ^= 1).verify();
    assert_eq!(
        (entry(&found, UP).verdict, &entry(&found, UP).dialect),
        (LayerVerdict::Close, &None)
    );
    assert_eq!(entry(&found, DOWN).verdict, LayerVerdict::Exact);
}

#[test]
fn a_checkpoint_with_nothing_quantised_has_no_verdict() {
    let found = verify(&real("original"), &real("original"));
    assert!(!found.passed && !found.failed);
    let swapped = verify(&real("ct-w4a16"), &real("original"));
    assert!(!swapped.passed && !swapped.failed, "{swapped:#?}");
}
