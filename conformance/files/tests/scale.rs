//! Files that are larger than the heap may be, and larger than 32 bits can address.
//!
//! This is a program of its own, because it measures the whole process's heap.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;

use bitexact_backend_simd::SimdBackend;
use bitexact_files::b93::{self, EncodeOptions, Plan};
use bitexact_files::quant::{dequantize, verify_quant};
use bitexact_files::{
    Checkpoint, Precision, Table, convert, diff, extract, inspect, patch, verify_cast,
};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Held by each test that measures the heap.
static ALONE: Mutex<()> = Mutex::new(());

/// A sparse file of one BF16 table `t` of zeros, but for a 1.0 at the start of one row.
fn table(path: &Path, [rows, columns]: [u64; 2], marked_row: u64) -> Checkpoint {
    let bytes = 2 * rows * columns;
    let header = format!(
        r#"{{"t":{{"dtype":"BF16","shape":[{rows},{columns}],"data_offsets":[0,{bytes}]}}}}"#
    );
    let mut file = File::create(path).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len(8 + header.len() as u64 + bytes).unwrap();
    file.seek(SeekFrom::Current((2 * marked_row * columns) as i64)).unwrap();
    file.write_all(&[0x80, 0x3F]).unwrap();
    Checkpoint::open(path).unwrap()
}

#[test]
fn rows_and_ranges_beyond_four_gibibytes() {
    let folder = tempfile::tempdir().unwrap();
    let file = table(&folder.path().join("huge"), [262_144, 10_752], 199_729);
    let rows = Table::open(&file, None).unwrap().rows(&[199_729, -1]).unwrap();
    let values = rows.values::<f32>().unwrap();
    assert_eq!((values[0], values.iter().sum::<f32>()), (1.0, 1.0));
    let start = 199_729 * 10_752;
    assert_eq!(file.tensors()[0].read_range(start..start + 1).unwrap().bits(0), 0x3F80);
}

#[test]
fn the_heap_holds_a_few_pieces_for_each_thread_and_no_more() {
    let _alone = ALONE.lock();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let shape = [2, 1 << 24];
    let (source, other) = (table(&path("source"), shape, 0), table(&path("other"), shape, 1));
    HEAP.reset_peak_usage();
    convert(&source, &path("f16"), Some(Precision::F16), &()).unwrap();
    assert!(verify_cast(&source, &Checkpoint::open(path("f16")).unwrap(), &()).unwrap().passed);
    assert_eq!(diff(&source, &other, &()).unwrap().tensors[0].differing, 2);
    inspect(source.path(), true, &()).unwrap();
    extract(&source, "t", &path("extracted"), "t", &()).unwrap();
    patch::create(source.path(), other.path(), &path("manifest"), &path("npz"), &()).unwrap();
    patch::apply(source.path(), &path("manifest"), &path("npz"), &path("patched"), None, &())
        .unwrap();
    // One group for a whole row is what tempts an encoder to hold the row.
    b93::encode(
        source.tensors(),
        &Plan::uniform(1, usize::MAX),
        &path("text"),
        &EncodeOptions::default(),
        &(),
    )
    .unwrap();
    b93::decode(&path("text"), &path("decoded"), &()).unwrap();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
    let peak = HEAP.peak_usage();
    assert!(peak < (4 + 4 * threads) << 20, "{peak} bytes of heap for a file of 64 MiB");
}

#[test]
fn one_long_row_is_dequantised_and_verified_in_windows() {
    let _alone = ALONE.lock();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let columns = 1u64 << 25;
    let scale = r#""t.weight_scale":{"dtype":"F32","shape":[],"data_offsets":[0,4]}"#;
    let layout = format!(r#""shape":[1,{columns}],"data_offsets":[4,{}]"#, 4 + columns);
    let header = format!(r#"{{{scale},"t.weight":{{"dtype":"F8_E4M3",{layout}}}}}"#);
    let mut file = File::create(path("model.safetensors")).unwrap();
    let start = [&header.len().to_le_bytes(), header.as_bytes(), &1f32.to_le_bytes(), &[0x38]];
    file.write_all(&start.concat()).unwrap();
    file.set_len(12 + header.len() as u64 + columns).unwrap();
    std::fs::write(path("config.json"), r#"{"quantization_config":{"quant_method":"fp8"}}"#)
        .unwrap();

    HEAP.reset_peak_usage();
    let (quantised, backend) = (Checkpoint::open(folder.path()).unwrap(), SimdBackend::default());
    dequantize(&quantised, &path("plain"), Precision::BF16, &backend, &()).unwrap();
    let plain = Checkpoint::open(path("plain")).unwrap();
    assert!(verify_quant(&plain, &quantised, &backend, &()).unwrap().passed);
    let peak = HEAP.peak_usage();
    assert!(peak < 128 << 20, "{peak} bytes of heap for 128 MiB of values");
}
