//! The arguments of the file commands.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bitexact_files::Precision;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, value_parser};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the tensors, quantised layers and metadata of a checkpoint or of B93Q1 text
    Inspect {
        /// A safetensors, PyTorch or GGUF file, a shard index, a model's folder, or B93Q1 text
        file: PathBuf,
        /// Also give the SHA-256 of each file and tensor
        #[arg(long)]
        hashes: bool,
    },
    /// Compare the tensors of two checkpoints bit for bit
    Diff {
        /// A safetensors, PyTorch or GGUF file, a shard index or a model's folder
        a: PathBuf,
        /// Another, in any of those forms
        b: PathBuf,
    },
    /// Write a checkpoint as one canonical safetensors file
    Convert {
        /// A safetensors, PyTorch or GGUF file, a shard index or a model's folder
        source: PathBuf,
        /// The new file
        output: PathBuf,
        /// Cast every F64, F32, F16 and BF16 tensor to this
        #[arg(long, ignore_case = true, value_parser = precision())]
        dtype: Option<Precision>,
    },
    /// Check that one checkpoint is the exactly rounded cast of another
    VerifyCast {
        /// The checkpoint before the cast
        source: PathBuf,
        /// The checkpoint after it
        cast: PathBuf,
    },
    /// Write the values of a quantised checkpoint as one canonical safetensors file
    Dequantize {
        /// A GGUF file, or a model's folder with a quantization_config
        source: PathBuf,
        /// The new file
        output: PathBuf,
        /// The dtype of every layer, and of the other floats
        #[arg(long, default_value = "f32", ignore_case = true, value_parser = precision())]
        dtype: Precision,
    },
    /// Check a quantised checkpoint against the one that it was made from
    VerifyQuant {
        /// The checkpoint before it was quantised
        original: PathBuf,
        /// A GGUF file, or a model's folder with a quantization_config
        quantised: PathBuf,
    },
    /// Read rows of a BF16 table as f32, touching nothing else
    Rows {
        /// The checkpoint that holds the table
        file: PathBuf,
        /// The table's name, if there is more than one tensor
        #[arg(long)]
        key: Option<String>,
        /// Row numbers, such as 3,1,4. A negative one counts from the end
        #[arg(long, required = true, value_delimiter = ',', allow_hyphen_values = true)]
        #[arg(value_parser = |id: &str| id.trim().parse::<i64>())]
        ids: Vec<i64>,
        /// Write them to a new safetensors file, as the tensor `rows`, instead of printing them
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Copy one BF16 tensor into a file of its own
    Extract {
        /// The checkpoint that holds the tensor
        source: PathBuf,
        /// The tensor's name
        key: String,
        /// The new file
        output: PathBuf,
        /// The tensor's name in the new file [default: KEY]
        #[arg(long = "as", value_name = "KEY")]
        new_key: Option<String>,
    },
    /// Publish a Jacobian lens
    #[command(subcommand)]
    Lens(Lens),
    /// Make or apply a sparse patch of BF16 weights
    #[command(subcommand)]
    Patch(Patch),
    /// Store a model as base-93 text, or restore it
    #[command(subcommand)]
    B93(B93),
}

fn precision() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(Precision::NAMED.map(|(name, _)| name)).try_map(|given| {
        let known = Precision::NAMED.into_iter().find(|(name, _)| given.eq_ignore_ascii_case(name));
        known.map(|(_, precision)| precision).ok_or("an unknown dtype")
    })
}

#[derive(Subcommand)]
pub(crate) enum Lens {
    /// Check a lens against its recipe, and write evaluation.safetensors and four JSON records
    Export {
        /// The lens, as saved by torch.save
        #[arg(long, value_name = "FILE")]
        source: PathBuf,
        /// JSON with the lens's hashes and sizes
        #[arg(long, value_name = "FILE")]
        recipe: PathBuf,
        /// The folder that already holds model.safetensors, the f16 cast
        #[arg(long, value_name = "DIR")]
        output_dir: PathBuf,
        /// Replace an earlier export
        #[arg(long)]
        overwrite: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum Patch {
    /// Rebuild the target from the original, checking all three hashes
    Apply {
        /// The safetensors file that the patch was made from
        #[arg(long, value_name = "FILE")]
        original: PathBuf,
        /// The patch's JSON manifest
        #[arg(long, value_name = "FILE")]
        manifest: PathBuf,
        /// The patch's .npz
        #[arg(long, value_name = "FILE")]
        patch: PathBuf,
        /// The new file
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// Let the patch change only the tensors named in this way
        #[arg(long, value_name = "NAME")]
        allow: Option<Vec<String>>,
    },
    /// Make the patch between two safetensors files of the same layout
    Create {
        /// The file before the change
        #[arg(long, value_name = "FILE")]
        original: PathBuf,
        /// The file after it
        #[arg(long, value_name = "FILE")]
        target: PathBuf,
        /// The new JSON manifest
        #[arg(long, value_name = "FILE")]
        manifest: PathBuf,
        /// The new .npz
        #[arg(long, value_name = "FILE")]
        patch: PathBuf,
    },
}

#[derive(Subcommand)]
pub(crate) enum B93 {
    /// Quantise a checkpoint into B93Q1 text, and report each tensor's size and error
    Encode(Encode),
    /// Write model.safetensors and config.json from B93Q1 text
    Decode {
        /// The B93Q1 file
        text: PathBuf,
        /// The folder to write into
        #[arg(long, value_name = "DIR", default_value = "decoded_model")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Encode {
    /// A safetensors, PyTorch or GGUF file, a shard index or a model's folder
    pub(super) source: PathBuf,
    /// The new text file
    #[arg(long, value_name = "FILE")]
    pub(super) output: PathBuf,
    /// JSON of the form {"name": [digits, group_size]}. Other tensors are not quantised
    #[arg(long, value_name = "FILE")]
    #[arg(required_unless_present = "digits", conflicts_with_all = ["digits", "group_size"])]
    pub(super) plan: Option<PathBuf>,
    /// Quantise every float tensor of rank 2 or more to this many digits: 1 or 2
    #[arg(long, value_name = "N", requires = "group_size")]
    #[arg(value_parser = value_parser!(u8).range(1..=2))]
    pub(super) digits: Option<u8>,
    /// The values that share one scale
    #[arg(long, value_name = "N", requires = "digits")]
    pub(super) group_size: Option<NonZeroUsize>,
    /// JSON to embed as the config
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// JSON to embed as the provenance
    #[arg(long, value_name = "FILE")]
    pub(super) provenance: Option<PathBuf>,
    /// Also write a JSON file with each record's offsets
    #[arg(long, value_name = "FILE")]
    pub(super) manifest: Option<PathBuf>,
}
