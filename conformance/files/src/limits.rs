//! The most that a file may ask for. Each limit is checked before anything of that size is made.

/// A safetensors header, a pickle or a JSON file, in bytes. The safetensors format sets this one.
pub(crate) const HEADER_BYTES: usize = 100_000_000;

/// The nesting of JSON, and of the containers in a pickle.
pub(crate) const DEPTH: usize = 64;

/// The values in a JSON file, or in one entry of a safetensors header.
pub(crate) const JSON_VALUES: usize = 1_000_000;

/// The dimensions of a tensor.
pub(crate) const RANK: usize = 255;

/// The instructions in a pickle, and the objects visited while naming its tensors.
pub(crate) const PICKLE_STEPS: usize = 8_000_000;

/// The bytes that the tensors of a `.pt` may have beyond their storages, as after `expand`.
pub(crate) const REPEATED_BYTES: usize = 64 << 20;

/// The header of an `.npy` array, in bytes. NumPy's reader has the same limit.
pub(crate) const NPY_HEADER_BYTES: usize = 10_000;

/// The entries of a patch manifest that name one tensor.
pub(crate) const PATCHES_OF_ONE_TENSOR: usize = 16;

/// The entries of a folder's subfolders that are searched for other weights.
pub(crate) const FOLDER_ENTRIES: usize = 100_000;

/// The tensors of a GGUF model, and the metadata entries of one of its files.
pub(crate) const GGUF_ENTRIES: usize = 200_000;

/// The dimensions of a GGUF tensor. ggml itself takes 4.
pub(crate) const GGUF_RANK: usize = 8;

/// The files of a split GGUF model. The format counts them in 16 bits.
pub(crate) const GGUF_PARTS: usize = 65_535;

/// The values of a quantised layer that are held at once, which its blocks must fit in.
pub(crate) const WINDOW_VALUES: usize = 1 << 21;
