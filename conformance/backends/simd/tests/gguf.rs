//! Every GGUF reader, on enough blocks to be shared among threads.

use bitexact_api::gguf::Type;
use bitexact_backend_simd::Kernels;
use bitexact_oracle::gguf as oracle;

/// The bits of each value, with every NaN alike.
fn bits(values: &[f32]) -> Vec<Option<u32>> {
    values.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect()
}

#[test]
fn random_blocks_of_every_type_are_read_as_the_oracle_reads_them() {
    assert_eq!(Type::ALL.len(), oracle::Type::ALL.len());
    for &stored in Type::ALL {
        let count = 270_000 / stored.block_values();
        let mix = |bits: u64| (bits ^ (bits >> 29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let bytes = 0..(count * stored.block_bytes()) as u64;
        let blocks = Vec::from_iter(bytes.map(|at| (mix(mix(at)) >> 56) as u8));
        let expected = oracle::dequantize(&blocks, oracle::Type::from_name(stored.name()).unwrap());
        let expected = bits(&expected.unwrap());
        for kernels in Kernels::available() {
            let mut values = vec![7.0; count * stored.block_values()];
            kernels.with_threads(2).gguf_read(&blocks, stored, &mut values).unwrap();
            assert!(bits(&values) == expected, "{stored:?} on {}", kernels.instruction_set());
        }
    }
}
