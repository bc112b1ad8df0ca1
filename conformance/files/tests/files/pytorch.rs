//! `.pt` files that are unusual, hostile or false about their size.

use bitexact_files::{Checkpoint, Problem, Result, Table, diff};
use bitexact_oracle::file::zip::{self, Framing};

use crate::support::{Folder, data, refused, replaced, sample, sample_bytes};

/// An archive of this pickle body and a storage `0` of four f32.
fn archive(body: &[u8]) -> Vec<u8> {
    let entries = [
        ("a/data.pkl".into(), [b"\x80\x02", body, b"."].concat()),
        ("a/data/0".into(), vec![0; 16]),
    ];
    zip::write(&entries, Framing::default())
}

fn open(body: &[u8]) -> Result<Checkpoint> {
    Folder::new().open("model.pt", archive(body))
}

/// The instructions that make a 1-D view of storage `0`.
fn view(claimed: i64, offset: i64, extent: i64, stride: i64) -> Vec<u8> {
    let [claimed, offset, extent, stride] = [claimed, offset, extent, stride]
        .map(|number| [&[0x8A, 8][..], &number.to_le_bytes()].concat());
    let start =
        b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nFloatStorage\nU\x010U\x03cpu";
    [&start[..], &claimed, b"tQ", &offset, &extent, b"\x85", &stride, b"\x85\x89}tR"].concat()
}

#[test]
fn an_independent_reader_agrees() {
    for name in ["torch/views.pt", "torch/views-legacy.pt", "lens/lens.pt"] {
        let (ours, theirs) = (
            Checkpoint::open(sample(name)).unwrap(),
            pytorch_reader::PytorchReader::new(sample(name)).unwrap(),
        );
        assert_eq!(ours.tensors().len(), theirs.len());
        for tensor in ours.tensors() {
            let other = theirs.get(tensor.name()).unwrap();
            assert_eq!(
                (tensor.shape(), tensor.read().unwrap().bytes()),
                (other.shape(), &other.read().unwrap()[..])
            );
        }
    }
}

#[test]
fn any_range_of_a_view_is_that_range_of_the_whole() {
    let file = Checkpoint::open(sample("torch/views.pt")).unwrap();
    let view = file.tensor("channels_last").unwrap();
    let whole = view.read().unwrap();
    for (start, end) in (0..=24).flat_map(|end| (0..=end).map(move |start| (start, end))) {
        assert_eq!(
            view.read_range(start..end).unwrap().bytes(),
            &whole.bytes()[4 * start..4 * end]
        );
    }
    let expected = Checkpoint::open(sample("torch/expected/views.safetensors")).unwrap();
    let rows = |file| Table::open(file, Some("table")).unwrap().rows(&[2, -1]).unwrap();
    assert_eq!(rows(&file), rows(&expected));
}

#[test]
fn an_archive_that_was_zipped_again() {
    let entries: Vec<_> = zip::read(&sample_bytes("torch/views.pt")).unwrap().into_iter().collect();
    let mut framing = Framing::default();
    (framing.deflated, framing.zip64) = (true, true);
    let deflated = Folder::new().open("model.bin", zip::write(&entries, framing)).unwrap();
    assert!(
        diff(&deflated, &Checkpoint::open(sample("torch/views.pt")).unwrap(), &()).unwrap().passed
    );
}

#[test]
fn no_pickle_code_runs() {
    let folder = Folder::new();
    let marker = folder.path("made").into_os_string().into_encoded_bytes();
    let call =
        [&b"cos\nmkdir\nX"[..], &(marker.len() as u32).to_le_bytes(), &marker, b"\x85R"].concat();
    let error = refused(open(&call), "asks for \"os.mkdir\"");
    assert!(matches!(error.problem(), Problem::ForeignObject { .. }) && folder.names().is_empty());
    refused(open(b"U\x02osU\x05mkdir\x93"), "asks for \"os.mkdir\"");
    refused(Checkpoint::open(sample("torch/whole-module.pt")), "state_dict()");
}

#[test]
fn views_that_claim_more_than_is_held() {
    assert_eq!(open(&view(4, 1, 2, 2)).unwrap().tensor("tensor").unwrap().shape(), [2]);
    refused(open(&view(1 << 40, 0, 4, 1)), "a storage of at most 16 bytes, found a claim");
    for (offset, extent, stride) in
        [(0, 5, 1), (1, 4, 1), (0, 3, 2), (4, 1, 1), (0, 4, i64::MAX), (0, i64::MAX, 0)]
    {
        refused(
            open(&view(4, offset, extent, stride)),
            "a view within the 16 bytes of its storage",
        );
    }
    refused(open(&view(4, 0, 1 << 40, 0)), "repeats its storage");
    refused(open(&view(4, 3, 2, -1)), "a shape and strides");
}

#[test]
fn an_entry_that_claims_more_than_the_archive_holds() {
    let sizes = |size: u32| [size.to_le_bytes(), size.to_le_bytes()].concat();
    let lie = |archive: Vec<u8>| replaced(&archive, sizes(16), sizes(1 << 30));
    refused(
        Folder::new().open("model.pt", lie(lie(archive(&view(4, 0, 4, 1))))),
        "a claim of 1073741824 bytes",
    );
    refused(open(b"X\xFF\xFF\xFF\xFF"), "4294967295 more bytes");
}

#[test]
fn nesting_cycles_and_bombs() {
    refused(open(&[&b"]"[..], &[0x85; 100_000]].concat()), "nesting of the saved object");
    refused(open(b"]q\0h\0a"), "nesting of the saved object");
    refused(open(&[&b"]q\0"[..], &b"h\0\x86q\0".repeat(60)].concat()), "number of saved objects");
    refused(open(&b"N0".repeat(4_000_001)), "number of pickle instructions");
}

#[test]
fn no_tensor_is_dropped_or_changed_silently() {
    let tensor = view(4, 0, 4, 1);
    refused(
        open(&[&b"}(K\x01"[..], &tensor, b"U\x011", &tensor, b"u"].concat()),
        "\"1\" appears twice",
    );
    refused(open(&[&b"}N"[..], &tensor, b"s"].concat()), "kept in some other way");
    refused(
        open(&[&b"cargparse\nNamespace\n)\x81"[..], &tensor, b"b"].concat()),
        "kept in some other way",
    );
    refused(Checkpoint::open(sample("torch/negated.pt")), "no negation pending");
    let big =
        crate::support::rezipped(&sample_bytes("torch/views.pt"), "byteorder", |_| b"big".to_vec());
    refused(Folder::new().open("model.pt", big), "little-endian");
}

fn unusual(name: &str) -> Result<Checkpoint> {
    Checkpoint::open(data(&format!("torch/{name}.pt")))
}

fn floats(file: &Checkpoint) -> Vec<(&str, Vec<f32>)> {
    let values = |tensor: &bitexact_files::StoredTensor| {
        tensor.read().unwrap().values::<f32>().unwrap().to_vec()
    };
    file.tensors().iter().map(|tensor| (tensor.name(), values(tensor))).collect()
}

#[test]
fn tensors_that_are_attributes_are_read() {
    let expected = [
        ("scaled", vec![1.0, 2.0]),
        ("scaled.scale", vec![0.5]),
        ("state.extra", vec![4.0]),
        ("state.w", vec![1.0, 2.0]),
        ("tagged", vec![1.0, 2.0]),
        ("tagged.parts.zero", vec![3.0]),
    ];
    assert_eq!(floats(&unusual("attributes").unwrap()), expected);
}

#[test]
fn what_a_training_run_saves_beside_its_tensors_is_skipped() {
    let file = unusual("training").unwrap();
    let expected = [("by_default.m", vec![5.0]), ("queue.0", vec![6.0]), ("w", vec![1.0, 2.0])];
    assert_eq!(floats(&file), expected);
    let left_out: Vec<_> = file.left_out().iter().map(ToString::to_string).collect();
    assert_eq!(left_out[0], "tensor \"rng.1\" of \"training.pt\": it is a NumPy array");
}

#[test]
fn pairs_of_fp4_are_counted_as_safetensors_counts_them() {
    let file = unusual("fp4").unwrap();
    let read = |name| file.tensor(name).unwrap().read().unwrap();
    assert_eq!((read("rows").dtype().name(), read("rows").shape()), ("F4", &[2, 6][..]));
    assert_eq!(read("rows").bytes(), [0x10, 0x11, 0x12, 0x13, 0x14, 0x15]);
    assert_eq!(read("columns").shape(), [2, 4]);
    assert_eq!(read("columns").bytes(), [0x10, 0x12, 0x13, 0x15]);
}

#[test]
fn an_entry_that_cannot_be_read_is_named() {
    for (name, entry, reason) in [
        ("meta", "\"model.lazy\"", "a meta tensor"),
        ("sparse", "\"mask\"", "to_dense()"),
        ("quantized", "\"q\"", "dequantize()"),
        ("complex128", "\"z\"", "ComplexDoubleStorage"),
        ("in-a-set", "\"hidden\"", "kept in some other way"),
        ("foreign", "\"head.activation\"", "ReLU"),
    ] {
        refused(unusual(name), entry);
        refused(unusual(name), reason);
    }
}
