//! Each mistake, made in one layer of a sound checkpoint, is found there and named.

use bitexact_api::{bf16, f16};
use bitexact_files::quant::Misreading;

use super::*;

#[track_caller]
fn assert_misread(model: Model, layer: &str, kind: Misreading) {
    let found = model.verify();
    // With AWQ, the layer that feeds a wrong one can no longer be judged.
    let wrong: Vec<_> = found.layers.iter().filter(|layer| layer.verdict.is_wrong()).collect();
    let ([complaint], true) = (&wrong[..], found.failed) else { panic!("{found:#?}") };
    assert!(complaint.name.starts_with(layer), "{complaint:?}");
    assert_eq!(
        (complaint.verdict, complaint.misreading),
        (LayerVerdict::Misread, Some(kind)),
        "{complaint:?}"
    );
}

#[track_caller]
fn assert_verdict(model: Model, verdict: LayerVerdict, reason: &str) {
    let found = model.verify();
    let complaint = only_complaint(&found);
    assert_eq!(complaint.verdict, verdict, "{complaint:?}");
    assert!(complaint.reason.as_ref().unwrap().contains(reason), "{complaint:?}");
}

fn of(layer: &str, ending: &str) -> String {
    format!("{layer}.{ending}")
}

fn invert_f32(bytes: [u8; 4]) -> [u8; 4] {
    f32::from_le_bytes(bytes).recip().to_le_bytes()
}

fn invert_bf16(bytes: [u8; 2]) -> [u8; 2] {
    bf16::from_f32(bf16::from_le_bytes(bytes).to_f32().recip()).to_le_bytes()
}

fn invert_f16(bytes: [u8; 2]) -> [u8; 2] {
    f16::from_f32(f16::from_le_bytes(bytes).to_f32().recip()).to_le_bytes()
}

fn swap_nibbles([byte]: [u8; 1]) -> [u8; 1] {
    [byte.rotate_left(4)]
}

/// Adds 1 to each nibble, stopping at 15.
fn one_more([byte]: [u8; 1]) -> [u8; 1] {
    [((byte & 15) + 1).min(15) | ((byte >> 4) + 1).min(15) << 4]
}

fn transpose<const N: usize>(bytes: &mut [u8], rows: usize) {
    let old = bytes.as_chunks::<N>().0.to_vec();
    let columns = old.len() / rows;
    for (index, element) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *element = old[index % rows * columns + index / rows];
    }
}

const GGUF_UP: &str = "blk.0.ffn_up.weight";
const GGUF_DOWN: &str = "blk.0.ffn_down.weight";

#[test]
fn an_inverted_scale() {
    let kind = Misreading::InvertedScale;
    for name in ["ct-fp8", "ct-int8", "ct-w4a16"] {
        assert_misread(Model::copy(name).map(&of(UP, "weight_scale"), invert_bf16), UP, kind);
    }
    for (name, ending) in [
        ("fp8-tiles", "weight_scale_inv"),
        ("ct-nvfp4", "weight_global_scale"),
        ("modelopt-nvfp4", "weight_scale_2"),
        ("bnb-fp4", "weight.absmax"),
    ] {
        assert_misread(Model::copy(name).map(&of(UP, ending), invert_f32), UP, kind);
    }
    for name in ["gptq", "awq"] {
        assert_misread(Model::copy(name).map(&of(DOWN, "scales"), invert_f16), DOWN, kind);
    }
    let blocks = Model::copy("gguf-q4_0").map(GGUF_UP, |mut block: [u8; 18]| {
        [block[0], block[1]] = invert_f16([block[0], block[1]]);
        block
    });
    assert_misread(blocks, GGUF_UP, kind);
}

#[test]
fn a_zero_point_off_by_one() {
    let kind = Misreading::ZeroPointOffByOne;
    for (name, ending) in [
        ("gptq", "qzeros"),
        ("awq", "qzeros"),
        ("ct-w4a16-asym", "weight_zero_point"),
        ("ct-w4a16", "weight_packed"),
    ] {
        assert_misread(Model::copy(name).map(&of(DOWN, ending), one_more), DOWN, kind);
    }
    let blocks = Model::copy("gguf-q4_0").map(GGUF_UP, |mut block: [u8; 18]| {
        block[2..].iter_mut().for_each(|byte| [*byte] = one_more([*byte]));
        block
    });
    assert_misread(blocks, GGUF_UP, kind);

    let relabelled = r#""checkpoint_format": "gptq_v2", "bits""#;
    let found = Model::copy("gptq").with_config(r#""bits""#, relabelled).verify();
    assert_eq!(found.layers.iter().filter(|layer| layer.misreading == Some(kind)).count(), 7);
}

#[test]
fn another_nibble_order() {
    let kind = Misreading::NibbleOrder;
    for (name, ending) in [
        ("ct-nvfp4", "weight_packed"),
        ("ct-w4a16", "weight_packed"),
        ("bnb-nf4-nested", "weight"),
        ("mlx-mxfp4", "weight"),
        ("gptq", "qweight"),
    ] {
        assert_misread(Model::copy(name).map(&of(DOWN, ending), swap_nibbles), DOWN, kind);
    }
    let in_plain_order = |word: [u8; 4]| {
        let nibble = |slot: usize| u32::from_le_bytes(word) >> (4 * slot) & 15;
        let columns = [0, 2, 4, 6, 1, 3, 5, 7].iter().enumerate();
        columns.map(|(slot, column)| nibble(slot) << (4 * column)).sum::<u32>().to_le_bytes()
    };
    let awq = Model::copy("awq").map(&of(DOWN, "qweight"), in_plain_order);
    assert_misread(awq.map(&of(DOWN, "qzeros"), in_plain_order), DOWN, kind);

    let paired = Model::copy("gguf-q4_0").map(GGUF_UP, |old: [u8; 18]| {
        let code = |index: usize| old[2 + index % 16] >> (index / 16 * 4) & 15;
        std::array::from_fn(
            |at| if at < 2 { old[at] } else { code(2 * at - 4) | code(2 * at - 3) << 4 },
        )
    });
    assert_misread(paired, GGUF_UP, kind);
    let q6_k = Model::copy("gguf-q4_k_m").map(GGUF_DOWN, |mut block: [u8; 210]| {
        block[..128].iter_mut().for_each(|byte| *byte = byte.rotate_left(4));
        block
    });
    assert_misread(q6_k, GGUF_DOWN, kind);
}

#[test]
fn signed_codes_in_place_of_offset_ones() {
    let model = Model::copy("ct-w4a16").map(&of(UP, "weight_packed"), |[byte]| [byte ^ 0x88]);
    assert_misread(model, UP, Misreading::CodeOffset);
}

#[test]
fn a_transpose() {
    let kind = Misreading::Transpose;
    let codes =
        |name| Model::copy(name).edit(&of(QUERY, "weight"), |bytes| transpose::<1>(bytes, 64));
    assert_misread(codes("ct-fp8"), QUERY, kind);
    assert_misread(codes("ct-int8"), QUERY, kind);
    let scales =
        Model::copy("ct-w4a16").edit(&of(UP, "weight_scale"), |bytes| transpose::<2>(bytes, 256));
    assert_misread(scales, UP, kind);
    let oblong = Model::copy("ct-fp8").with_tensors(|tensors| {
        tensors.insert(of(UP, "weight"), tensors[&of(UP, "weight")].reshaped(&[64, 256]).unwrap());
    });
    assert_misread(oblong, UP, kind);

    // The original's own transpose stands for a converter that quantised the transpose.
    for name in ["gguf-q4_k_m", "bnb-fp4", "mlx-3bit"] {
        let output = "model.layers.0.self_attn.o_proj.weight";
        let original = Model::copy("original").edit(output, |bytes| transpose::<2>(bytes, 64));
        let found = verify(&original.open(), &real(name));
        assert_eq!(only_complaint(&found).misreading, Some(kind), "{name}");
    }
}

#[test]
fn scales_left_in_the_swizzle() {
    // [N, G] is viewed as [N/128, 4, 32, G/4, 4], and its axes go into the order 0, 3, 2, 1, 4.
    let swizzle = |bytes: &mut [u8]| {
        let old = bytes.to_vec();
        for (index, byte) in bytes.iter_mut().enumerate() {
            let [band, lane, quarter, column] =
                [index / 512, index / 16 % 32, index / 4 % 4, index % 4];
            *byte = old[(band * 128 + quarter * 32 + lane) * 4 + column];
        }
    };
    for name in ["ct-nvfp4", "modelopt-nvfp4"] {
        let model = Model::copy(name).edit(&of(UP, "weight_scale"), swizzle);
        assert_misread(model, UP, Misreading::Swizzle);
    }
}

#[test]
fn rows_that_are_not_in_the_order_of_llama_cpp() {
    let query = "blk.0.attn_q.weight";
    let plain_order = Model::copy("gguf-q4_0").edit(query, |bytes| {
        bytes.chunks_mut(32 * 36).for_each(|head| transpose::<36>(head, 16));
    });
    assert_misread(plain_order, query, Misreading::HeadOrder);
}

#[test]
fn scales_that_are_all_too_large() {
    let grown = |bytes| (f32::from_le_bytes(bytes) * 127.0 / 112.0).to_le_bytes();
    let model = Model::copy("fp8-tiles").map(&of(UP, "weight_scale_inv"), grown);
    assert_misread(model, UP, Misreading::ScaleFactor);
}

#[test]
fn a_scale_that_is_not_finite() {
    let infinity = f32::INFINITY.to_le_bytes();
    for (name, tensor, bytes, reason) in [
        ("ct-nvfp4", of(UP, "weight_global_scale"), &infinity[..], "weight_global_scale[0] is inf"),
        ("ct-nvfp4", of(UP, "weight_scale"), &[0x7F], "weight_scale[0, 0] is NaN"),
        ("ct-fp8", of(UP, "input_scale"), &infinity[2..], "input_scale[0] is inf"),
        ("ct-fp8", of(UP, "weight"), &[0xFF], "code of the value at [0, 0]"),
        ("mlx-3bit", of(UP, "biases"), &[0xFF, 0xFF], "biases[0, 0] is NaN"),
        ("gptq", of(UP, "scales"), &[0, 0x7C], "scales[0, 0] is inf"),
        ("gguf-q4_0", GGUF_UP.into(), &[0, 0x7C], "scale of the value at [0, 0]"),
    ] {
        let model =
            Model::copy(name).edit(&tensor, |old| old[..bytes.len()].copy_from_slice(bytes));
        assert_verdict(model, LayerVerdict::NotFinite, reason);
    }
}

#[test]
fn what_is_missing() {
    let without = |endings: &'static [&str]| {
        Model::copy("ct-int8").with_tensors(|tensors| {
            endings.iter().for_each(|ending| drop(tensors.remove(&of(UP, ending))));
        })
    };
    assert_verdict(
        without(&["weight", "weight_scale"]),
        LayerVerdict::Missing,
        "only the original",
    );
    assert_verdict(without(&["weight_scale"]), LayerVerdict::Malformed, "up_proj.weight_scale");
    let extra =
        Model::copy("ct-int8").with_tensors(|tensors| tensors.insert("w", weights(0, &[3])));
    assert_verdict(extra, LayerVerdict::NotJudged, "no tensor of this name");
}

#[test]
fn damage_in_one_place_or_everywhere() {
    let last_block = Model::copy("gguf-q4_k_m").edit(GGUF_DOWN, |bytes| bytes[63 * 210..].fill(0));
    assert_verdict(last_block, LayerVerdict::Differs, "");
    let shuffled = Model::copy("gptq").edit(&of(UP, "qweight"), |bytes| bytes.rotate_left(4096));
    assert_verdict(shuffled, LayerVerdict::Differs, "times that of plain rounding");
    let norm =
        Model::copy("ct-fp8").edit("model.layers.0.input_layernorm.weight", |bytes| bytes[6] ^= 1);
    assert_verdict(norm, LayerVerdict::Differs, "first at [3]");
}

#[test]
fn an_exact_rounding_under_an_outer_scale_that_saturates_is_no_pass() {
    use bitexact_api::{Backend, Case};
    let values = weights(1, &[16, 64]);
    let case =
        Case::new("quant.quantize").with_attr("format", "nvfp4").with_attr("dialect", "modelopt");
    let case = case.with_attr("static", "outer").with_input("outer", Tensor::scalar(1e-5f32));
    let stored = SimdBackend::default().run(&case.with_input("values", values.clone())).unwrap();
    let tensors = Tensors::one("a.weight", stored["codes"].clone())
        .with("a.weight_scale", stored["scales"].clone())
        .with("a.weight_scale_2", stored["outer"].clone());
    let original = Model::new(&Tensors::one("a.weight", values), Value::Null);
    let found =
        verify(&original.open(), &Model::new(&tensors, json!({"quant_algo": "NVFP4"})).open());
    assert_eq!(only_complaint(&found).dialect.as_deref(), Some("modelopt"));
}

#[test]
fn a_rough_stretch_among_exact_layers_and_a_blank_one_after_calibration() {
    // Each scale of the first four rows, times 2.
    let doubled = |bytes: &mut [u8]| {
        for scale in bytes[..16].as_chunks_mut().0 {
            *scale = (u16::from_le_bytes(*scale) + 0x80).to_le_bytes();
        }
    };
    let rough = Model::copy("ct-w4a16").edit(&of(UP, "weight_scale"), doubled);
    assert_verdict(rough, LayerVerdict::NotJudged, "from [0, 0] have about");
    let blank = Model::copy("gptq").edit(&of(DOWN, "scales"), |bytes| {
        bytes.chunks_mut(2 * 64).for_each(|group| group[..2].fill(0));
    });
    assert_verdict(blank, LayerVerdict::NotJudged, "from [0, 0] are all zero");
}
