//! Layers of several windows give what the backend gives for the whole layer in one case.

use bitexact_api::quant::Format;
use bitexact_api::{Backend, Case, f16};

use super::*;

const SHAPE: [usize; 2] = [160, 16416];

type Endings = &'static [(&'static str, &'static str)];

const PACKED: Endings =
    &[("codes", "qweight"), ("scales", "scales"), ("zeros", "qzeros"), ("g_idx", "g_idx")];
const SCALED: Endings = &[
    ("codes", "weight"),
    ("scales", "weight_scale"),
    ("zeros", "weight_zero_point"),
    ("outer", "weight_scale_2"),
];

fn formats() -> Vec<(&'static str, Endings, Value)> {
    let gptq = |bits, group| json!({"quant_method": "gptq", "bits": bits, "group_size": group});
    let weights =
        json!({"num_bits": 4, "symmetric": false, "strategy": "group", "group_size": 128});
    let groups =
        json!({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": weights}}});
    let fp8 = json!({"quant_method": "fp8"});
    vec![
        ("gptq3_1x32", PACKED, gptq(3, 32)),
        ("gptq4_1x128_gidx", PACKED, gptq(4, 128)),
        ("gptq8_row", PACKED, gptq(8, -1)),
        ("awq4_1x32", PACKED, json!({"quant_method": "awq", "bits": 4, "group_size": 32})),
        ("ct4_1x128_asym", SCALED, groups),
        ("fp8_128x128", SCALED, json!({"quant_method": "fp8", "weight_block_size": [128, 128]})),
        ("fp8_tensor", SCALED, fp8.clone()),
        ("fp8_row", SCALED, fp8),
        ("nvfp4", SCALED, json!({"quant_algo": "NVFP4"})),
    ]
}

fn run(case: &Case) -> Tensors {
    SimdBackend::default().run(case).unwrap()
}

fn read_whole(format: &str, shape: &[usize], stored: &Tensors) -> Tensor {
    let mut case =
        Case::new("quant.dequantize").with_attr("format", format).with_attr("shape", shape);
    case.inputs = stored.clone();
    run(&case)["values"].clone()
}

#[test]
fn each_layout_is_cut_at_whole_words_and_blocks() {
    let values = weights(1, &SHAPE);
    let original = Model::new(&Tensors::one("a.weight", values.clone()), Value::Null);
    for (format, endings, settings) in formats() {
        let case =
            Case::new("quant.quantize").with_attr("format", format).with_attr("dialect", "plain");
        let groups = Tensor::vector((0..SHAPE[1] as i32).map(|column| column % 129).collect());
        let case = if format.ends_with("gidx") { case.with_input("g_idx", groups) } else { case };
        let stored = run(&case.with_input("values", values.clone()));
        let named = endings.iter().filter_map(|(role, ending)| {
            let tensor = stored.get(role)?;
            let is_fp8 = format.starts_with("fp8") && *role == "codes";
            let dtype = if is_fp8 { Dtype::F8E4M3 } else { tensor.dtype() };
            Some((format!("a.{ending}"), retyped(tensor, dtype)))
        });
        let model = Model::new(&named.collect(), settings);

        let (_, written) = dequantized(&model.open(), Precision::F32).unwrap();
        let whole = read_whole(format, &SHAPE, &stored);
        match format {
            // ModelOpt has no −0.
            "nvfp4" => assert!(written["a.weight"].values::<f32>() == whole.values::<f32>()),
            _ => assert!(written["a.weight"] == whole, "{format}"),
        }
        let found = verify(&original.open(), &model.open());
        assert_eq!(found.layers[0].verdict, LayerVerdict::Exact, "{format}: {found:?}");
    }
}

#[test]
fn nested_scales_follow_their_window() {
    let shape = [301, 1001];
    let scale = |seed, len| weights(seed, &[len]);
    let mut stored = Tensors::new();
    for input in Format::named("nf4_nested").unwrap().stored(&shape).unwrap() {
        let len = input.shape.iter().product();
        let tensor = match input.dtype {
            Dtype::U8 => Tensor::vector(noise(len as u64).take(len).collect()),
            _ => scale(2, len),
        };
        stored.insert(input.name, tensor.reshaped(&input.shape).unwrap());
    }
    stored.insert("nested_offset", Tensor::scalar(0.25f32));
    let state =
        json!({"blocksize": 64, "shape": shape, "nested_blocksize": 256, "nested_offset": 0.25});
    let table = real("bnb-nf4-nested").tensor(&format!("{UP}.weight.quant_map")).unwrap().read();
    let tensors = Tensors::one("a.weight", stored["codes"].clone())
        .with("a.weight.absmax", stored["scales"].clone())
        .with("a.weight.nested_absmax", stored["nested_scales"].clone())
        .with("a.weight.nested_quant_map", stored["nested_table"].clone())
        .with("a.weight.quant_map", table.unwrap())
        .with(
            "a.weight.quant_state.bitsandbytes__nf4",
            Tensor::vector(state.to_string().into_bytes()),
        );
    let (_, written) =
        dequantized(&Model::new(&tensors, Value::Null).open(), Precision::F32).unwrap();
    assert!(written["a.weight"] == read_whole("nf4_nested", &shape, &stored));
}

#[test]
fn damage_in_a_late_window_is_placed() {
    let values = weights(3, &SHAPE);
    let case = Case::new("gguf.quantize").with_attr("type", "q8_0");
    let mut blocks = run(&case.with_input("values", values.clone()))["blocks"].bytes().to_vec();
    let original = Model::new(&Tensors::one("w", values), Value::Null);
    let verified = |blocks: &[u8]| {
        let extents = [SHAPE[1] as u64, SHAPE[0] as u64];
        let file = crate::gguf::Gguf::default().tensor("w", 8, &extents, blocks);
        verify(&original.open(), &file.open().unwrap()).layers.remove(0)
    };
    assert_eq!(verified(&blocks).dialect.as_deref(), Some("reference"));

    // The scale of the last block, a fifth too large.
    let at = blocks.len() - 34;
    let scale = f16::from_le_bytes([blocks[at], blocks[at + 1]]).to_f32();
    blocks[at..at + 2].copy_from_slice(&f16::from_f32(scale * 1.2).to_le_bytes());
    let found = verified(&blocks);
    assert_eq!(found.verdict, LayerVerdict::Differs);
    assert!(found.reason.unwrap().contains("the 256 values from [159, 16160]"));
}

#[test]
fn pieces_cover_a_layer_and_can_be_read_in_another_shape() {
    for name in ["gguf-q4_k_m", "awq", "gptq", "ct-w4a16-asym", "bnb-nf4-nested", "fp8-tiles"] {
        let (_, written) = dequantized(&real(name), Precision::F32).unwrap();
        let layers = bitexact_files::quant::Layers::of(&real(name)).unwrap().quantised;
        let layer = layers.iter().find(|layer| layer.shape() == [256, 64]).unwrap();
        let read = |index, shape| {
            let case = layer.piece(2048, index, shape).unwrap()?;
            Some(run(&case)["values"].clone())
        };
        let pieces =
            layer.pieces(2048).enumerate().map(|(index, shape)| read(index, shape).unwrap());
        let pieces: Vec<Tensor> = pieces.collect();
        assert!(pieces.iter().all(|piece| piece.shape()[1] == 64), "{name}");
        let whole = written[layer.name()].bytes();
        assert!(pieces.iter().flat_map(Tensor::bytes).eq(whole), "{name}");

        assert_eq!(read(0, [3, 64]).unwrap().bytes(), &whole[..3 * 64 * 4], "{name}");
        assert_eq!(read(0, [257, 64]), None, "{name}");
        assert_eq!(read(0, [1, 32]).is_none(), name == "gptq", "{name}");
    }
}
