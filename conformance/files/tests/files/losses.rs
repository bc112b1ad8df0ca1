//! Work that must not lose values, or another run's files, without a word.

use std::sync::Barrier;

use bitexact_files::{Precision, convert, patch};
use bitexact_oracle::file::safetensors;

use crate::support::{Folder, file, refused, sample, tensor};

#[test]
fn values_that_overflow_or_vanish_are_counted_and_placed() {
    let mut values = vec![1f32; 300_000];
    values[..4].copy_from_slice(&[0.0, f32::INFINITY, f32::NAN, 65519.0]);
    (values[140_001], values[299_999], values[70]) = (89600.0, -65520.0, -1e-9);
    let folder = Folder::new();
    let source = file([
        ("scale", tensor("F32", &[3, 100_000], &values)),
        ("wide", tensor("F64", &[2], &[1e-300f64, 1e300])),
    ]);
    let source = folder.open("source", source).unwrap();
    let losses = |precision| {
        let output = folder.path(&format!("{precision:?}"));
        let record = convert(&source, &output, Some(precision), &()).unwrap();
        serde_json::to_value(record.losses).unwrap()
    };
    let wide = serde_json::json!({"tensor": "wide", "overflowed": 1, "first_overflowed": [1],
        "vanished": 1, "first_vanished": [0]});
    let scale = serde_json::json!({"tensor": "scale", "overflowed": 2, "first_overflowed": [1, 40001],
        "vanished": 1, "first_vanished": [0, 70]});
    assert_eq!(losses(Precision::F16), serde_json::json!([scale, wide]));
    assert_eq!(losses(Precision::BF16), serde_json::json!([wide]));
    assert_eq!(losses(Precision::F32), serde_json::json!([wide]));
}

#[test]
fn an_input_that_was_saved_again_since_it_was_opened() {
    let folder = Folder::new();
    let source = folder.open("source", file([("w", tensor("U8", &[1], &[1u8]))])).unwrap();
    folder.put("source", file([("w", tensor("U8", &[2], &[2u8, 2]))]));
    refused(convert(&source, &folder.path("new"), None, &()), "changed while it was being read");
    assert_eq!(folder.names(), ["source"]);
}

#[test]
fn of_two_equal_commands_the_winner_keeps_all_of_its_files() {
    let (original, target) =
        (sample("patch/original.safetensors"), sample("patch/expected/target.safetensors"));
    for _ in 0..60 {
        let (folder, start) = (Folder::new(), Barrier::new(2));
        let create = || {
            start.wait();
            let (manifest, npz) = (folder.path("manifest"), folder.path("npz"));
            patch::create(&original, &target, &manifest, &npz, &()).is_ok()
        };
        let won = std::thread::scope(|scope| {
            let rival = scope.spawn(create);
            [create(), rival.join().unwrap()]
        });
        assert_ne!(won[0], won[1]);
        assert_eq!(folder.names(), ["manifest", "npz"]);
    }
}

#[test]
fn a_patch_whose_manifest_could_not_be_read_is_refused_before_it_is_written() {
    // Each axis is one more value in the manifest, so few tensors are needed to pass its limit.
    let (count, shape) = (4000, format!("{:?}", [1; 255]));
    let entry = |index: usize| {
        let offsets = [2 * index, 2 * index + 2];
        format!(r#""{index}":{{"dtype":"BF16","shape":{shape},"data_offsets":{offsets:?}}}"#)
    };
    let header = format!("{{{}}}", (0..count).map(entry).collect::<Vec<_>>().join(","));
    let folder = Folder::new();
    let [original, target] = [0, 1].map(|byte| {
        folder.put(&byte.to_string(), safetensors::join(header.as_bytes(), &vec![byte; 2 * count]))
    });
    let made = patch::create(&original, &target, &folder.path("m"), &folder.path("p"), &());
    refused(made, "a patch whose manifest can be read back, found 4000 changed tensors");
    assert_eq!(folder.names(), ["0", "1"]);
}
