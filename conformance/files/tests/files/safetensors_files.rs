//! One test for each way that a safetensors file is unusual, and for each way that it is wrong.

use bitexact_api::Dtype;
use bitexact_files::{Checkpoint, Problem, Result, Table, inspect};
use bitexact_oracle::file::safetensors::join;
use bitexact_oracle::file::sha256;

use crate::support::{Folder, refused, sample, sample_bytes};

fn open(header: &str, data: &[u8]) -> Result<Checkpoint> {
    Folder::new().open("model.safetensors", join(header.as_bytes(), data))
}

fn entry(name: &str, shape: &str, offsets: &str) -> String {
    format!(r#""{name}":{{"dtype":"U8","shape":[{shape}],"data_offsets":[{offsets}]}}"#)
}

#[test]
fn unaligned_data_in_an_unpadded_header_of_any_key_order() {
    let header = r#"{"t":{"data_offsets":[1,5],"shape":[2,1],"dtype":"BF16","note":[]}, "__metadata__":null,
        "b":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#;
    let file = open(header, &[9, 0x80, 0x3F, 0x81, 0x7F]).unwrap();
    let rows = Table::open(&file, Some("t")).unwrap().rows(&[1, 0]).unwrap();
    assert_eq!([rows.bits(0), rows.bits(1)], [0x7F81_0000, 0x3F80_0000]);
    assert_eq!(file.tensor("b").unwrap().read().unwrap().bits(0), 9);
}

#[test]
fn newer_dtypes() {
    let header = r#"{"s":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[8,9]},"w":{"dtype":"F4","shape":[2,8],"data_offsets":[0,8]}}"#;
    let file = open(header, b"012345678").unwrap();
    let packed = file.tensor("w").unwrap();
    assert_eq!((packed.dtype(), packed.len(), packed.byte_len()), (Dtype::F4, 16, 8));
    assert_eq!(packed.read_range(2..6).unwrap().bytes(), b"12");
    refused(packed.read_range(1..3), "whole bytes");
    refused(packed.read_range(0..18), "within 16 elements");
}

#[test]
fn metadata_with_no_tensors() {
    let file = open(r#"{"__metadata__":{"a":"\u00e9\ud83d\ude00"}}"#, b"").unwrap();
    assert_eq!((file.metadata()["a"].as_str(), file.tensors().len()), ("é😀", 0));
}

#[test]
fn inspect_gives_places_and_hashes() {
    let path = "patch/expected/embed.safetensors";
    let (found, bytes) = (inspect(&sample(path), true, &()).unwrap(), sample_bytes(path));
    assert_eq!((found.files[0].bytes, found.files[0].sha256.clone()), (192, Some(sha256(&bytes))));
    assert_eq!(
        (found.tensors[0].byte_range, found.tensors[0].sha256.clone()),
        ([72, 192], Some(sha256(&bytes[72..])))
    );
    let hashes = |path| -> Vec<_> {
        inspect(&sample(path), true, &())
            .unwrap()
            .tensors
            .into_iter()
            .map(|t| (t.name, t.shape, t.sha256.unwrap()))
            .collect()
    };
    assert_eq!(hashes("b93/expected/model.txt"), hashes("b93/expected/decoded.safetensors"));
}

#[test]
fn other_kinds_of_file_are_named() {
    let kinds: [(&[u8], &str); 8] = [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
            "a Git LFS pointer",
        ),
        (b"\n<!DOCTYPE html><title>403</title>", "an HTML or XML page"),
        (b"tjgg\x03\0\0\0\0\0\0\0\0\0\0\0", "a GGML file"),
        (b"", "an empty file"),
        (&[0; 4096], "only zeros"),
        (b"Entry not found", "a file that starts \"Entry not found\""),
        (br#"{"error":"Repository not found"}"#, "Repository not found"),
        (&sample_bytes("patch/patch.npz"), "a NumPy .npz archive"),
    ];
    for (bytes, description) in kinds {
        let error = refused(Folder::new().open("model.safetensors", bytes), description);
        assert!(
            matches!(error.problem(), Problem::WrongKind { .. })
                && error.path().ends_with("model.safetensors")
        );
    }
}

#[test]
fn every_truncation_is_called_one() {
    let folder = Folder::new();
    for name in ["patch/original.safetensors", "lens/lens.pt", "torch/views-legacy.pt"] {
        let bytes = sample_bytes(name);
        for len in 16..bytes.len() {
            refused(folder.open("cut", &bytes[..len]), "truncated");
        }
    }
    refused(folder.open("cut", [40, 1, 0]), "truncated");
}

#[test]
fn overlapping_offsets() {
    let header = format!("{{{},{}}}", entry("a", "4", "0,4"), entry("b", "4", "2,6"));
    let error = refused(open(&header, &[0; 6]), "\"b\" starts at data byte 2");
    assert!(matches!(error.problem(), Problem::Overlap { start: 2, end: 4, .. }));
}

#[test]
fn gaps_and_trailing_bytes() {
    refused(
        open(&format!("{{{}}}", entry("a", "1", "1,2")), &[0; 2]),
        "data bytes 0 to 1 belong to no tensor",
    );
    refused(
        open(&format!("{{{}}}", entry("a", "1", "0,1")), &[0; 3]),
        "data bytes 1 to 3 belong to no tensor",
    );
}

#[test]
fn offsets_out_of_range_or_at_odds_with_the_shape() {
    let with = |shape, offsets| open(&format!("{{{}}}", entry("a", shape, offsets)), &[0; 4]);
    refused(with("1000000000000", "0,1000000000000"), "truncated");
    refused(with("3", "0,4"), "\"a\".data_offsets: expected a range of 3 bytes");
    refused(with("4", "4,0"), "a range of 4 bytes");
    refused(with("4", "0,4,4"), "a start and an end");
    refused(with("4", "18446744073709551611,18446744073709551615"), "data_offsets[0]");
    refused(with("-4", "0,4"), "shape[0]");
    refused(with("4.0", "0,4"), "shape[0]");
}

#[test]
fn overflowing_shapes() {
    for shape in ["4294967296,4294967296", "0,4294967296,4294967296", "2305843009213693952"] {
        refused(open(&format!("{{{}}}", entry("a", shape, "0,0")), b""), "does not overflow");
    }
    refused(
        open(&format!("{{{}}}", entry("a", &["1"; 256].join(","), "0,1")), b"x"),
        "limit of 255",
    );
}

#[test]
fn duplicate_keys() {
    let twice = format!("{{{0},{0}}}", entry("a", "0", "0,0"));
    let headers = [
        twice.as_str(),
        r#"{"__metadata__":null,"__metadata__":{}}"#,
        r#"{"__metadata__":{"a":"1","\u0061":"2"}}"#,
        r#"{"a":{"dtype":"U8","dtype":"I8"}}"#,
    ];
    for header in headers {
        assert!(matches!(
            refused(open(header, b""), "appears twice").problem(),
            Problem::Duplicate { .. }
        ));
    }
}

#[test]
fn a_header_over_100_megabytes() {
    let bytes = [&100_000_001u64.to_le_bytes()[..], b"{\"a\":"].concat();
    refused(Folder::new().open("big", bytes), "100000001 bytes is over the limit of 100000000");
}

#[test]
fn deep_nesting_and_endless_lists() {
    refused(
        open(&format!("{{\"a\":{}", "[".repeat(1_000_000)), b""),
        "nesting of the JSON is over the limit of 64",
    );
    refused(open(&format!("{{\"a\":[{}", "0,".repeat(1_000_001)), b""), "number of JSON values");
}

#[test]
fn broken_json_and_wrong_types() {
    refused(open("{\"a\":1,}", b""), "\"a\": expected an object, found 1");
    refused(open("{\"__metadata__\":{},}", b""), "line 1, column 20: expected a key");
    refused(open("{\"__metadata__\":{\"n\":1}}", b""), "__metadata__.\"n\": expected a string");
    refused(
        open(r#"{"a":{"dtype":"F128","shape":[],"data_offsets":[0,0]}}"#, b""),
        "a known dtype, found \"F128\"",
    );
}

#[test]
fn messages_hold_no_control_characters() {
    let error = refused(
        Folder::new().open("a\x1b[2J", join(b"{\"\\u001b\\n\":1}", b"")),
        "expected an object",
    );
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
}
