//! GGUF files, whole or split.
//!
//! No crate serves here: a reader must bound every count before it allocates, leave tensors in
//! their file, and know the newest block types.

mod header;
mod metadata;
pub(crate) mod split;

use bitexact_api::Dtype;
use bitexact_api::gguf::Type;
pub(crate) use header::Header;

/// The plain types, by `ggml_type`.
const PLAIN: [(u32, Dtype); 8] = [
    (0, Dtype::F32),
    (1, Dtype::F16),
    (24, Dtype::I8),
    (25, Dtype::I16),
    (26, Dtype::I32),
    (27, Dtype::I64),
    (28, Dtype::F64),
    (30, Dtype::BF16),
];

/// Types that can be listed and compared, but that `gguf.dequantize` does not read.
const OPAQUE: [(u32, Blocks); 3] = [
    (9, Blocks { name: "q8_1", values: 32, bytes: 36 }),
    (15, Blocks { name: "q8_k", values: 256, bytes: 292 }),
    (41, Blocks { name: "q1_0", values: 128, bytes: 18 }),
];

/// A quantised type, and the size of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocks {
    pub(crate) name: &'static str,
    pub(crate) values: usize,
    pub(crate) bytes: usize,
}

impl Blocks {
    fn from_id(id: u32) -> Option<&'static Self> {
        static KNOWN: std::sync::LazyLock<Vec<(u32, Blocks)>> = std::sync::LazyLock::new(|| {
            let blocks = |of: Type| Blocks {
                name: of.name(),
                values: of.block_values(),
                bytes: of.block_bytes(),
            };
            Type::ALL.iter().map(|&of| (of.id(), blocks(of))).chain(OPAQUE).collect()
        });
        KNOWN.iter().find(|(known, _)| *known == id).map(|(_, blocks)| blocks)
    }
}
