//! Folders that hold more, or other, than one usual checkpoint.

use bitexact_files::compare::Verdict;
use bitexact_files::{Checkpoint, convert, diff};

use crate::support::{Folder, file, refused, sample_bytes, tensor};

fn one(name: &str, value: u8) -> Vec<u8> {
    file([(name, tensor("U8", &[], &[value]))])
}

fn open(folder: &Folder) -> Checkpoint {
    Checkpoint::open(folder.root()).unwrap()
}

fn left_out(checkpoint: &Checkpoint) -> Vec<(&str, Option<&str>)> {
    checkpoint.left_out().iter().map(|entry| (&*entry.file, entry.tensor.as_deref())).collect()
}

fn differing(left: &Folder, right: &Folder) -> Vec<String> {
    let found = diff(&open(left), &open(right), &()).unwrap().tensors.into_iter();
    found.filter(|tensor| tensor.verdict != Verdict::Matches).map(|tensor| tensor.name).collect()
}

#[test]
fn weights_beside_the_model_are_compared_or_named() {
    for extra in ["value_head.safetensors", "2_Dense/model.safetensors", "HEAD.PT", "no-ending"] {
        let [left, right] = [1, 2].map(|value| {
            let folder = Folder::new();
            folder.put("model.safetensors", one("w", 0));
            folder.put(extra, one("v", value));
            folder.put("README.md", "text");
            folder
        });
        assert_eq!(differing(&left, &right), [format!("{extra}:v")]);
        let record = convert(&open(&left), &Folder::new().path("new"), None, &()).unwrap();
        assert_eq!((record.tensors, &*record.left_out[0].file), (1, extra));

        std::fs::remove_file(right.path(extra)).unwrap();
        let found = diff(&open(&left), &open(&right), &()).unwrap();
        assert_eq!((found.left_out_of_left.len(), found.left_out_of_right.len()), (1, 0));
    }
}

#[test]
fn weights_in_a_format_that_is_not_read_are_named() {
    let folder = Folder::new();
    folder.put("model.safetensors", one("w", 0));
    folder.put("onnx/model.onnx", "protobuf");
    folder.put(".git/lfs/object", one("w", 1));
    assert_eq!(left_out(&open(&folder)), [("onnx/model.onnx", None)]);
    let found = diff(&open(&folder), &open(&folder), &()).unwrap();
    assert_eq!((found.left_out_of_left.len(), found.left_out_of_right.len()), (1, 1));
}

const INDEX: &str = "model.safetensors.index.json";

#[test]
fn a_tensor_that_the_index_omits_is_compared() {
    let [left, right] = [1u8, 2].map(|value| {
        let folder = Folder::new();
        let byte = |value| tensor("U8", &[], &[value]);
        folder.put("a.safetensors", file([("w", byte(0)), ("forgotten", byte(value))]));
        folder.put(INDEX, r#"{"weight_map": {"w": "a.safetensors"}}"#);
        folder
    });
    assert_eq!(left_out(&open(&left)), [("a.safetensors", Some("forgotten"))]);
    assert_eq!(differing(&left, &right), ["a.safetensors:forgotten"]);
}

#[test]
fn a_file_and_an_index_are_ambiguous_unless_the_index_names_the_file() {
    let folder = Folder::new();
    folder.put("model.safetensors", one("w", 1));
    folder.put("a.safetensors", one("w", 2));
    folder.put(INDEX, r#"{"weight_map": {"w": "a.safetensors"}}"#);
    refused(Checkpoint::open(folder.root()), "ambiguous");
    folder.put(INDEX, r#"{"weight_map": {"w": "model.safetensors"}}"#);
    assert_eq!(open(&folder).tensors()[0].read().unwrap().bits(0), 1);
}

#[test]
fn the_only_checkpoint_is_read_whatever_its_name() {
    for name in ["best-of-5.safetensors", "top-3-of-2.safetensors", "MODEL.SAFETENSORS", "weights"]
    {
        let folder = Folder::new();
        folder.put(name, one("w", 1));
        assert_eq!(open(&folder).tensors().len(), 1, "{name}");
    }
    let folder = Folder::new();
    folder.put("last.ckpt", sample_bytes("lens/lens.pt"));
    assert_eq!(open(&folder).tensors().len(), 3);
    folder.put("best.ckpt", sample_bytes("lens/lens.pt"));
    refused(Checkpoint::open(folder.root()), "best.ckpt, last.ckpt; name one");
}
