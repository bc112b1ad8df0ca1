//! GGUF files: whole, split, damaged and false about their size.

use bitexact_files::compare::Verdict;
use bitexact_files::{Checkpoint, Format, Result, Table, convert, diff, inspect, verify_cast};

use crate::support::{Folder, refused, replaced};

const F32: u32 = 0;
const Q4_0: u32 = 2;
const IQ4_NL: u32 = 20;
const BF16: u32 = 30;

/// A file in the making, laid out as ggml's `docs/gguf.md` says.
#[derive(Clone, Default)]
pub(crate) struct Gguf {
    entries: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: Vec<u8>,
}

pub(crate) fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn list(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

impl Gguf {
    pub(crate) fn entry(mut self, key: &str, kind: u32, value: impl AsRef<[u8]>) -> Self {
        self.entries.push([&string(key), &kind.to_le_bytes()[..], value.as_ref()].concat());
        self
    }

    pub(crate) fn tensor(mut self, name: &str, kind: u32, extents: &[u64], data: &[u8]) -> Self {
        let offset = self.data.len() as u64;
        self.data.extend(data);
        self.data.resize(self.data.len().next_multiple_of(32), 0);
        self.claim(name, kind, extents, offset)
    }

    fn claim(mut self, name: &str, kind: u32, extents: &[u64], offset: u64) -> Self {
        let mut entry = string(name);
        entry.extend((extents.len() as u32).to_le_bytes());
        entry.extend(extents.iter().flat_map(|extent| extent.to_le_bytes()));
        entry.extend(kind.to_le_bytes());
        entry.extend(offset.to_le_bytes());
        self.tensors.push(entry);
        self
    }

    fn part(number: u16, count: u16, tensors: i32) -> Self {
        Self::default()
            .entry("split.no", 2, number.to_le_bytes())
            .entry("split.count", 2, count.to_le_bytes())
            .entry("split.tensors.count", 5, tensors.to_le_bytes())
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut bytes = b"GGUF\x03\0\0\0".to_vec();
        bytes.extend((self.tensors.len() as u64).to_le_bytes());
        bytes.extend((self.entries.len() as u64).to_le_bytes());
        bytes.extend(self.entries.iter().chain(&self.tensors).flatten());
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        [bytes, self.data.clone()].concat()
    }

    pub(crate) fn open(&self) -> Result<Checkpoint> {
        Folder::new().open("model", self.bytes())
    }
}

pub(crate) fn example() -> Gguf {
    Gguf::default()
        .entry("general.architecture", 8, string("llama"))
        .entry("epsilon", 6, 1e-5f32.to_le_bytes())
        .entry("names", 9, list(8, 2, &[string("a"), string("b")].concat()))
        .entry("nested", 9, list(9, 1, &list(1, 2, &[0xFF, 2])))
        .entry("long", 9, list(0, 9, &[7; 9]))
        .tensor("table", BF16, &[1, 2], &[0x80, 0x3F, 0, 0x40])
        .tensor("blocks", Q4_0, &[64, 3], &[1; 108])
}

#[test]
fn metadata_types_and_shapes() {
    let folder = Folder::new();
    let path = folder.put("model.gguf", example().bytes());
    let found = inspect(&path, false, &()).unwrap();
    let text = |key: &str| found.metadata[key].as_str();
    assert_eq!(found.format, Format::Gguf);
    assert_eq!(
        ["general.architecture", "epsilon", "names", "nested"].map(text),
        ["llama", "1e-5", r#"["a", "b"]"#, "[[-1, 2]]"]
    );
    assert!(text("long").starts_with("a list of 9, with CRC "));
    let listed = found.tensors.iter().map(|tensor| (tensor.dtype, &tensor.shape[..], tensor.bytes));
    assert_eq!(Vec::from_iter(listed), [("q4_0", &[3, 64][..], 108), ("BF16", &[2, 1][..], 4)]);

    let file = Checkpoint::open(folder.root()).unwrap();
    assert_eq!(file.tensor("blocks").unwrap().shape(), [3, 36]);
    let rows = Table::open(&file, Some("table")).unwrap().rows(&[1, 0]).unwrap();
    assert_eq!(rows.values::<f32>().unwrap(), [2.0, 1.0]);
}

#[test]
fn blocks_are_compared_with_their_type() {
    let with = |kind, byte| Gguf::default().tensor("w", kind, &[32], &[byte; 18]).open().unwrap();
    let verdict = |other| diff(&with(Q4_0, 1), &other, &()).unwrap().tensors[0].verdict;
    assert_eq!(verdict(with(Q4_0, 1)), Verdict::Matches);
    assert_eq!(verdict(with(Q4_0, 2)), Verdict::BlocksDiffer);
    assert_eq!(verdict(with(IQ4_NL, 1)), Verdict::TypeDiffers);
    let plain = Gguf::default().tensor("w", F32, &[32], &[0; 128]).open().unwrap();
    refused(verify_cast(&plain, &with(Q4_0, 1), &()), "for verify-quant to judge");

    let edited = Folder::new().open("b", replaced(&example().bytes(), [7; 9], [8; 9])).unwrap();
    assert_eq!(diff(&example().open().unwrap(), &edited, &()).unwrap().metadata[0].key, "long");
}

#[test]
fn blocks_are_never_written_as_plain_bytes() {
    let (folder, file) = (Folder::new(), example().open().unwrap());
    refused(convert(&file, &folder.path("new"), None, &()), "q4_0 [3, 64]; dequantize");
    let plan = bitexact_files::b93::Plan::uniform(1, 32);
    let (text, options) = (folder.path("text"), Default::default());
    refused(bitexact_files::b93::encode(file.tensors(), &plan, &text, &options, &()), "dequantize");
    assert!(folder.names().is_empty());
}

#[test]
fn any_part_of_a_split_model_opens_all_of_it() {
    let folder = Folder::new();
    let names = [1, 2, 3].map(|number| format!("m-0000{number}-of-00003.gguf"));
    let with = |part: Gguf, name| part.tensor(name, F32, &[1], &[0; 4]).bytes();
    folder.put(&names[0], Gguf::part(0, 3, 2).entry("k", 7, [1]).bytes());
    folder.put(&names[1], with(Gguf::part(1, 3, 2), "b"));
    assert!(refused(Checkpoint::open(folder.path(&names[0])), "open").path().ends_with(&names[2]));
    folder.put(&names[2], with(Gguf::part(2, 3, 2), "a"));
    for path in [folder.path(&names[0]), folder.path(&names[2]), folder.root().to_owned()] {
        let file = Checkpoint::open(path).unwrap();
        assert_eq!(Vec::from_iter(file.tensors().iter().map(|tensor| tensor.name())), ["a", "b"]);
        assert_eq!((file.files().len(), file.left_out().len()), (3, 0));
        assert_eq!(Vec::from_iter(file.metadata().keys()), ["k"]);
    }
    refused(folder.open("renamed.gguf", folder.get(&names[0])), "-00001-of-00003.gguf");
    refused(folder.open(&names[2], with(Gguf::part(1, 3, 2), "a")), "found part 2 of 3");
    refused(folder.open(&names[2], with(Gguf::part(2, 3, 2), "b")), "\"b\" appears twice");
    refused(folder.open(&names[2], with(Gguf::part(2, 3, 5), "a")), "another model");
    refused(folder.open(&names[2], Gguf::part(2, 3, 2).bytes()), "2 tensors in the 3 parts");
}

#[test]
fn every_truncation_is_refused() {
    let (folder, bytes) = (Folder::new(), example().bytes());
    let padding = 128 - 108;
    for len in 4..bytes.len() - padding {
        refused(folder.open("model", &bytes[..len]), "truncated");
    }
    assert!(folder.open("model", &bytes[..bytes.len() - padding]).is_ok());
}

#[test]
fn false_headers() {
    let new = Gguf::default;
    let deep = (0..70).fold(list(0, 0, &[]), |inner, _| list(9, 1, &inner));
    for (file, message) in [
        (new().entry("k", 8, u64::MAX.to_le_bytes()), "over the limit of 100000000"),
        (new().entry("k", 9, list(0, 1 << 60, &[])), "over the limit of 100000000"),
        (new().entry("k", 9, deep), "the nesting of metadata \"k\""),
        (new().entry("k", 13, []), "a type from 0 to 12, found 13"),
        (new().entry("k", 7, [1]).entry("k", 7, [1]), "\"k\" appears twice"),
        (new().entry("general.alignment", 4, [0; 4]), "a power of two, found 0"),
        (new().claim("w", F32, &[1; 9], 0), "the rank of tensor \"w\""),
        (new().claim("w", F32, &[1 << 40, 1 << 40], 0), "does not overflow"),
        (new().claim("w", F32, &[1 << 40], 0), "truncated"),
        (new().claim("w", 4, &[32], 0), "a known ggml type, found type 4"),
        (new().claim("w", Q4_0, &[48, 2], 0), "whole q4_0 blocks"),
        (new().claim("w", Q4_0, &[], 0), "whole q4_0 blocks"),
        (example().claim("w", F32, &[1], 4), "a multiple of 32"),
        (example().claim("w", F32, &[1], 64), "inside the tensor that ends at 140"),
        (example().claim("w", F32, &[1], u64::MAX - 31), "belong to no tensor"),
        (example().tensor("table", F32, &[1], &[0; 4]), "\"table\" appears twice"),
    ] {
        refused(file.open(), message);
    }
    let edited =
        |old: &[u8], new: &[u8]| Folder::new().open("m", replaced(&example().bytes(), old, new));
    refused(edited(b"F\x03\0\0\0", b"F\0\0\0\x03"), "big-endian");
    refused(edited(b"F\x03", b"F\x01"), "2 or 3, found 1");
    refused(edited(b"\0\x02\0\0\0", b"\0\x02\0\0\x7F"), "over the limit of 200000");
    refused(edited(b"table", b"tabl\xFF"), "UTF-8");
    refused(Folder::new().open("m", [example().bytes(), vec![1; 32]].concat()), "no tensor");
}
