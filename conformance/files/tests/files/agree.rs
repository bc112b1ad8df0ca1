//! Checks that hold for any bytes at all: no panic, and the oracle's answer.
//!
//! The seeded mutation tests and the fuzz targets share them.

use bitexact_api::{Backend, BackendError, Case, Tensor, Tensors};
use bitexact_files::FilesBackend;
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::{self as oracle, b93q1, patch, safetensors, sha256, zip};

/// The outputs of a valid case, or `None` for one that is refused.
pub fn run(case: Case, inputs: &[(&str, &[u8])]) -> Option<Tensors> {
    let add = |case: Case, (name, bytes): &(&str, &[u8])| {
        case.with_input(name, Tensor::vector(bytes.to_vec()))
    };
    match FilesBackend::new().run(&inputs.iter().fold(case, add)) {
        Ok(outputs) => Some(outputs),
        Err(BackendError::Rejects(_)) => None,
        Err(other) => panic!("{other}"),
    }
}

fn output(outputs: &Option<Tensors>, name: &str) -> Option<Vec<u8>> {
    outputs.as_ref().map(|outputs| outputs[name].bytes().to_vec())
}

/// For zip archives the two readers check different redundant fields, so either may refuse alone.
fn same_if_both_accept(found: Option<Vec<u8>>, expected: Option<Vec<u8>>) -> bool {
    if let (Some(found), Some(expected)) = (&found, &expected) {
        assert_eq!(found, expected);
    }
    found.is_some()
}

fn converted(source: &[u8]) -> [Option<Vec<u8>>; 2] {
    let found = run(Case::new("file.convert").with_attr("dtype", "keep"), &[("source", source)]);
    [
        output(&found, "file"),
        oracle::read(source).and_then(|file| safetensors::canonical(&file)).ok(),
    ]
}

/// Each check says whether the input was accepted.
pub fn checkpoint(source: &[u8]) -> bool {
    let [found, expected] = converted(source);
    if !source.starts_with(b"PK") && !source.starts_with(b"\x80") {
        assert_eq!(found, expected);
    }
    same_if_both_accept(found, expected)
}

/// The oracle reads no GGUF. A file that opens must hold each tensor, and no byte twice.
pub fn gguf(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(found) = bitexact_files::inspect(file.path(), true, &()) else { return false };
    if bytes.starts_with(b"GGUF") {
        let mut tensors: Vec<_> = found.tensors.iter().collect();
        tensors.sort_by_key(|tensor| tensor.byte_range);
        assert!(tensors.windows(2).all(|pair| pair[0].byte_range[1] <= pair[1].byte_range[0]));
        for tensor in tensors {
            let [start, end] = tensor.byte_range.map(|offset| offset as usize);
            assert_eq!(tensor.sha256, Some(sha256(&bytes[start..end])));
        }
    }
    true
}

/// A pickle, in an archive with storages `0` to `15`.
pub fn pickle(pickle: &[u8]) -> bool {
    let storages = (0..16).map(|key| (format!("a/data/{key}"), (key..key + 128).collect()));
    let entries: Vec<_> = storages.chain([("a/data.pkl".to_owned(), pickle.to_vec())]).collect();
    checkpoint(&zip::write(&entries, zip::Framing::default()))
}

pub fn b93_text(text: &[u8]) -> bool {
    let found = run(Case::new("file.b93_decode"), &[("text", text)]);
    let expected = b93q1::decode(text).and_then(|(model, config)| {
        Ok((safetensors::canonical(&model)?, config.write(Style::INDENTED).into_bytes()))
    });
    assert_eq!(output(&found, "model").zip(output(&found, "config")), expected.ok());
    found.is_some()
}

/// JSON, as the config that an empty model embeds.
pub fn json(config: &[u8]) -> bool {
    let source = safetensors::join(b"{}", b"");
    let inputs =
        [("source", &source[..]), ("plan", b"{}"), ("config", config), ("provenance", b"0")];
    let found = run(Case::new("file.b93_encode"), &inputs);
    let expected = Json::parse_file(config)
        .and_then(|config| b93q1::encode(&[], &b93q1::Plan::new(), &config, &0usize.into()));
    // Only the library reads UTF-16.
    if !config.starts_with(b"\xFF\xFE") && !config.starts_with(b"\xFE\xFF") {
        assert_eq!(
            output(&found, "text").zip(output(&found, "manifest")),
            expected.ok().map(Into::into)
        );
    }
    found.is_some()
}

/// The original and the target of the patches below.
fn versions() -> [Vec<u8>; 2] {
    let header = br#"{"w":{"dtype":"BF16","shape":[3],"data_offsets":[0,6]}}"#;
    [b"aabbcc", b"xxbbzz"].map(|data| safetensors::join(header, data))
}

/// A valid manifest and `.npz`, to mutate.
pub fn valid_patch() -> [Vec<u8>; 2] {
    let [original, target] = versions();
    patch::create(&original, &target).unwrap()
}

fn applied(manifest: &[u8], npz: &[u8]) -> [Option<Vec<u8>>; 2] {
    let [original, _] = versions();
    let found = run(
        Case::new("file.patch_apply"),
        &[("original", &original), ("manifest", manifest), ("patch", npz)],
    );
    [output(&found, "target"), patch::apply(&original, manifest, npz).ok()]
}

pub fn manifest(manifest: &[u8]) -> bool {
    let [found, expected] = applied(manifest, &valid_patch()[1]);
    assert!(found == expected || manifest.contains(&0));
    found.is_some()
}

/// An `.npz`, with a manifest that pins it.
pub fn npz(npz: &[u8]) -> bool {
    let [manifest, valid] = valid_patch();
    let manifest = String::from_utf8(manifest).unwrap().replace(&sha256(&valid), &sha256(npz));
    let [found, expected] = applied(manifest.as_bytes(), npz);
    same_if_both_accept(found, expected)
}

/// An `.npy`, as the indices in an intact archive.
pub fn npy(array: &[u8]) -> bool {
    let mut entries = zip::read(&valid_patch()[1]).unwrap();
    entries.insert("indices_0.npy".to_owned(), array.to_vec());
    npz(&zip::write(&Vec::from_iter(entries), zip::Framing::default()))
}
