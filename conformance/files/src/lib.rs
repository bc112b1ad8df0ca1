//! Reads, converts, extracts, patches and encodes checkpoint files.
//!
//! Data is streamed in small pieces, so memory does not grow with the size of a tensor. An output
//! gets its name only once it has been checked and synced, and never replaces an input.
//!
//! ```no_run
//! use bitexact_files::{Checkpoint, Precision, Table, convert, verify_cast};
//!
//! let model = Checkpoint::open("SmolLM2-135M-Instruct")?;
//! let rows = Table::open(&model, Some("model.embed_tokens.weight"))?.rows(&[3, 1, 4])?;
//! assert_eq!(rows.shape(), [3, 576]);
//!
//! convert(&model, "f16.safetensors".as_ref(), Some(Precision::F16), &())?;
//! assert!(verify_cast(&model, &Checkpoint::open("f16.safetensors")?, &())?.passed);
//! # Ok::<(), bitexact_files::Error>(())
//! ```

mod archive;
pub mod b93;
mod backend;
mod canonical;
mod cast;
mod checkpoint;
pub mod compare;
mod convert;
mod deviation;
mod error;
mod extract;
mod gguf;
mod hash;
mod inspect;
mod json;
pub mod lens;
mod limits;
mod loss;
mod mapping;
mod number;
mod output;
pub mod patch;
pub mod quant;
mod sniff;
mod source;
mod table;
mod torch;
mod work;

pub use backend::FilesBackend;
pub use cast::Precision;
pub use checkpoint::{Checkpoint, Format, LeftOut, StoredTensor};
pub use compare::{diff, verify_cast};
pub use convert::{Converted, convert};
pub use deviation::Deviation;
pub use error::{Error, Problem, Result};
pub use extract::{Extracted, ExtractedFrom, extract};
pub use inspect::{InspectedFile, InspectedLayer, InspectedTensor, Inspection, inspect};
pub use loss::Loss;
#[doc(hidden)]
pub use output::abandon_outputs;
pub use table::{Table, TableInfo, load_bf16_as_f32};
pub use work::Progress;
