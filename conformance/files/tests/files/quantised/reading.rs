//! Folders whose layers cannot be read, and the methods that have no real sample.

use super::*;
use crate::support::refused;

#[track_caller]
fn assert_unread(model: Model, reason: &str, is_malformed: bool) {
    refused(dequantized(&model.open(), Precision::F32), reason);
    let listed = inspect(model.0.root(), false, &()).unwrap().unread_layers;
    assert!(listed[0].reason.contains(reason), "{listed:?}");
    let found = model.verify();
    assert_eq!((found.passed, found.failed), (false, is_malformed), "{found:#?}");
}

#[test]
fn codes_never_pass_for_values() {
    for name in ["gptq", "ct-fp8", "mlx-3bit", "modelopt-nvfp4"] {
        let model = Model::copy(name);
        fs::remove_file(model.0.path("config.json")).unwrap();
        assert_unread(model, "no config.json", false);
    }
    let gptq = |old, new| Model::copy("gptq").with_config(old, new);
    assert_unread(gptq("\"gptq\"", "\"hqq\""), "\"hqq\" is none of", false);
    assert_unread(gptq("\"bits\"", "\"format\": \"marlin\", \"bits\""), "gptq or gptq_v2", false);
    assert_unread(gptq("\"bits\": 4", "\"bits\": \"four\""), "config.json: bits: expected", false);
    assert_unread(gptq("{", "{,"), "invalid JSON", false);
    assert_unread(Model::copy("awq").with_config("gemm", "gemv"), "expected gemm", false);
}

#[test]
fn tensors_that_contradict_their_format() {
    let regrouped = Model::copy("awq").with_config("\"group_size\": 32", "\"group_size\": 64");
    assert_unread(regrouped, "expected F16 [4, 64] for [64, 256] values in awq4_1x64", true);
    let stray = Model::copy("gptq").edit(&format!("{UP}.g_idx"), |bytes| bytes[8] = 2);
    assert_unread(stray, "one of 2 groups, found 2 at index 2", true);
    let state = format!("{UP}.weight.quant_state.bitsandbytes__fp4");
    assert_unread(
        Model::copy("bnb-fp4").edit(&state, |bytes| bytes[0] = b'x'),
        "quant_state",
        true,
    );
    let table =
        Model::copy("bnb-fp4").edit(&format!("{UP}.weight.quant_map"), |bytes| bytes[15] = 0);
    assert_unread(table, "the table that its type names", true);

    let scales = format!("{UP}.weight_scale");
    let turned = Model::copy("ct-nvfp4").with_tensors(|tensors| {
        tensors.insert(&scales, tensors[&scales].reshaped(&[4, 256]).unwrap());
    });
    assert_unread(turned, "which is its transpose", true);
    for extent in [-1, i64::MAX] {
        let shape = format!("{UP}.weight_shape");
        let model = Model::copy("ct-w4a16").map(&shape, |_| extent.to_le_bytes());
        refused(dequantized(&model.open(), Precision::F32), "up_proj.weight");
    }
}

#[test]
fn gpt_oss_experts() {
    // Codes 1 and 7 are 0.5 and 6, and the scale 129 is 4.
    let mut blocks = vec![0u8; 2 * 16];
    (blocks[0], blocks[31]) = (0xF1, 0x70);
    let tensors = Tensors::one("mlp.down_proj_blocks", Tensor::new(&[2, 1, 1, 16], blocks))
        .with("mlp.down_proj_scales", Tensor::new(&[2, 1, 1], vec![127u8, 129]));
    let model = Model::new(&tensors, json!({"quant_method": "mxfp4"}));
    let mut expected = vec![0f32; 64];
    (expected[0], expected[1], expected[63]) = (0.5, -6.0, 24.0);
    let (_, written) = dequantized(&model.open(), Precision::F32).unwrap();
    assert_eq!(
        written,
        Tensors::one("mlp.down_proj.weight", Tensor::new(&[2, 1, 32], expected.clone()))
    );

    let original = Tensors::one("mlp.down_proj", Tensor::new(&[2, 32, 1], expected));
    assert!(verify(&Model::new(&original, Value::Null).open(), &model.open()).passed);
}

#[test]
fn values_that_overflow_the_dtype_are_reported() {
    let codes = retyped(&Tensor::new(&[1, 2], vec![0x38u8, 0x7E]), Dtype::F8E4M3);
    let tensors = Tensors::one("a.weight", codes).with("a.weight_scale", Tensor::scalar(200f32));
    let model = Model::new(&tensors, json!({"quant_method": "fp8"}));
    let (record, _) = dequantized(&model.open(), Precision::F16).unwrap();
    assert_eq!(record.losses[0].first_overflowed, Some(vec![0, 1]));
}

/// Whatever the outcome, it must be no panic, and a pass needs the values to be readable.
fn survives(model: &Model) -> bool {
    inspect(model.0.root(), false, &()).unwrap();
    let is_read = dequantized(&model.open(), Precision::F32).is_ok();
    let found = verify_quant(&real("original"), &model.open(), &SimdBackend::default(), &());
    assert!(is_read || !found.is_ok_and(|found| found.passed));
    is_read
}

#[test]
fn odd_shapes_and_settings_are_read_or_refused() {
    let mut outcomes = Vec::new();
    for name in
        ["gptq", "awq", "ct-w4a16-asym", "ct-nvfp4", "bnb-nf4-nested", "mlx-3bit", "fp8-tiles"]
    {
        let all = all_of(&real(name));
        let layer = all.iter().filter(|(name, _)| name.starts_with(QUERY));
        let layer: Tensors = layer.map(|(name, tensor)| (name, tensor.clone())).collect();
        let model = Model::copy(name);
        let emptied =
            |tensor: &Tensor, shape| Tensor::from_bytes(tensor.dtype(), shape, &[]).unwrap();
        for (part, tensor) in layer.iter() {
            let reshaped = [&[tensor.len()][..], &[1, tensor.len()], &[1, tensor.len(), 1]];
            let reshaped = reshaped.map(|shape| tensor.reshaped(shape).unwrap());
            let others =
                [emptied(tensor, &[0, 2]), emptied(tensor, &[1 << 40, 0]), Tensor::scalar(1u8)];
            for odd in reshaped.into_iter().chain(others) {
                model.save(&layer.clone().with(part, odd));
                outcomes.push(survives(&model));
            }
        }
        model.save(&layer.iter().map(|(name, tensor)| (name, emptied(tensor, &[0, 0]))).collect());
        outcomes.push(survives(&model));

        model.save(&layer);
        let config = String::from_utf8(model.0.get("config.json")).unwrap();
        for old in [": 3", ": 4", ": 16", ": 32", ": 64", "[32"] {
            for new in ["0", "-1", "1", "5", "33", "65536", "9223372036854775807"] {
                let edited = config.replace(old, &format!("{}{new}", &old[..1]));
                model.0.put("config.json", &edited);
                outcomes.extend((edited != config).then(|| survives(&model)));
            }
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
