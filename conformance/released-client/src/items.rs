//! Every documented item of the first release, and every method that is not generic, by name.
#![allow(unused_imports)]

use bitexact_api::protocol::serve as _;
use bitexact_api::signature::{
    Grouping as _, Layout as _, Packed as _, STATE_WIDTH as _, Scan as _, code_limit as _,
    state_rows as _,
};
use bitexact_api::{
    Attrs as _, Backend as _, BackendError as _, Case as _, Container as _, Dtype as _,
    Element as _, FormatError as _, Info as _, Input as _, Tensor as _, Tensors as _, View as _,
    bf16 as _, f16 as _,
};
use bitexact_backend_cuda::{Cuda as _, Unavailable as _};
use bitexact_backend_half::{Half as _, KNOWN_DEVIATIONS as _};
use bitexact_backend_simd::{
    B93Groups as _, F16Error as _, Fp8Format as _, Fp8Overflow as _, GgufDialect as _,
    GgufType as _, InstructionSet as _, KernelError as _, Kernels as _, MxElement as _,
    MxScaleRule as _, MxTies as _, PackedState as _, ScanInputs as _, SimdBackend as _,
    StateLayout as _,
};
use bitexact_files::b93::{
    Decoded as _, EncodeOptions as _, Encoded as _, EncodedTensor as _, Plan as _, decode as _,
    encode as _, load as _,
};
use bitexact_files::compare::{
    Comparison as _, Difference as _, Element as _, Layout as _, MetadataDifference as _,
    TensorComparison as _, Verdict as _, diff as _, verify_cast as _,
};
use bitexact_files::lens::{Exported as _, export as _};
use bitexact_files::patch::{
    Applied as _, Created as _, PatchedTensor as _, apply as _, create as _,
};
use bitexact_files::{
    Checkpoint as _, Converted as _, Deviation as _, Error as _, Extracted as _,
    ExtractedFrom as _, FilesBackend as _, Format as _, InspectedFile as _, InspectedTensor as _,
    Inspection as _, Precision as _, Problem as _, Progress as _, Result as _, StoredTensor as _,
    Table as _, TableInfo as _, convert as _, diff as _, extract as _, inspect as _,
    load_bf16_as_f32 as _, verify_cast as _,
};
use bitexact_golden::{FILES as _, File as _};
use bitexact_oracle::b93::{
    ALPHABET as _, Quantized as _, decode_uint as _, dequantize as _, encode_uint as _,
    pack_f32 as _, quantize as _, unpack_f32 as _,
};
use bitexact_oracle::cast::{
    F16Error as _, bf16_to_f32 as _, f16_error as _, f16_to_f32 as _, f32_to_bf16 as _,
    f32_to_f16 as _,
};
use bitexact_oracle::file::b93q1::{Plan as _, decode as _, encode as _, plan as _};
use bitexact_oracle::file::json::{Json as _, Style as _};
use bitexact_oracle::file::lens::{Export as _, export as _};
use bitexact_oracle::file::npz::{array as _, npy as _};
use bitexact_oracle::file::patch::{
    Changes as _, apply as _, arrays as _, changes as _, create as _, manifest as _, to_base64 as _,
};
use bitexact_oracle::file::safetensors::{
    canonical as _, extract as _, join as _, lay_out as _, read as _, split as _,
};
use bitexact_oracle::file::zip::{Framing as _, read as _, write as _};
use bitexact_oracle::file::{Checkpoint as _, Tensor as _, read as _, sha256 as _};
use bitexact_oracle::float::{Format as _, Overflow as _, Ties as _};
use bitexact_oracle::fp8::{decode as _, encode as _};
use bitexact_oracle::gguf::{
    BLOCK as _, Quantizer as _, Type as _, Undefined as _, dequantize as _, quantize as _,
};
use bitexact_oracle::lens::mean as _;
use bitexact_oracle::mx::{
    BLOCK as _, Element as _, NAN_SCALE as _, Quantized as _, ScaleRule as _, dequantize as _,
    quantize as _, scale as _, scale_value as _,
};
use bitexact_oracle::patch::scatter as _;
use bitexact_oracle::state::{
    CacheBytes as _, CacheShape as _, Geometry as _, Layout as _, Packed as _, ROW_BYTES as _,
    Sequence as _, StepVerdict as _, Tier as _, Violation as _, WIDTH as _, code as _, codes as _,
    decode as _, judge_step as _, pack_nibbles as _, quantize as _, scale as _, scan as _,
};
use bitexact_oracle::table::rows as _;
use bitexact_oracle::{Refusal as _, bf16 as _, f16 as _};
use bitexact_suite::{Harness as _, Level as _, api as _};

/// Takes each method as a value, which builds only while it exists.
macro_rules! name {
    ($type:ty: $($method:ident)*) => { $(let _ = <$type>::$method;)* };
}

pub fn name_every_method() {
    name!(bitexact_api::signature::Layout: of outputs);
    name!(bitexact_api::signature::Packed: of);
    name!(bitexact_api::signature::Scan: of);
    name!(bitexact_api::signature::Grouping: of_quantize of_dequantize groups_per_row);
    name!(bitexact_api::Attrs: get iter int text shape);
    name!(bitexact_api::BackendError: unknown_op);
    name!(bitexact_api::Info: validating);
    name!(bitexact_api::Case: with_input);
    name!(bitexact_api::View: name);
    name!(bitexact_api::Container: from_bytes to_bytes text group with_group from_case to_case);
    name!(bitexact_api::FormatError: metadata);
    name!(bitexact_api::Dtype: name from_name bits byte_len);
    name!(bitexact_api::Tensor: from_bytes dtype shape len is_empty bytes bits reshaped);
    name!(bitexact_api::Tensors: new remove get iter is_empty);
    name!(bitexact_backend_cuda::Cuda: open emulated with_ptx);
    name!(bitexact_backend_simd::B93Groups: new per_row);
    name!(bitexact_backend_simd::SimdBackend: new);
    name!(bitexact_backend_simd::KernelError: offset_by);
    name!(bitexact_backend_simd::GgufDialect: block_type);
    name!(bitexact_backend_simd::GgufType: block_bytes);
    name!(bitexact_backend_simd::Kernels: b93_quantize b93_dequantize b93_encode_uint
        b93_decode_uint b93_encode_codes b93_decode_codes b93_pack_f32 b93_unpack_f32 f32_to_f16
        f32_to_bf16 f16_to_f32 bf16_to_f32 fp8_encode fp8_decode gguf_quantize gguf_dequantize
        mx_quantize mx_dequantize new available with_threads instruction_set f16_error lens_mean
        state_quantize state_decode state_codes state_pack_nibbles state_scan table_rows
        patch_scatter);
    name!(bitexact_backend_simd::F16Error: max_abs rel_frobenius merge);
    name!(bitexact_backend_simd::StateLayout: from_int8 int8 int4);
    name!(bitexact_files::b93::Plan: uniform with read);
    name!(bitexact_files::compare::Element: new);
    name!(bitexact_files::FilesBackend: new);
    name!(bitexact_files::Precision: NAMED);
    name!(bitexact_files::Checkpoint: path format files metadata tensors get tensor);
    name!(bitexact_files::StoredTensor: name dtype shape len is_empty byte_len path read
        read_range);
    name!(bitexact_files::Error: path problem is_mismatch);
    name!(bitexact_files::Table: open shape info rows save_rows);
    name!(bitexact_oracle::file::json::Style: COMPACT RAW INDENTED SORTED);
    name!(bitexact_oracle::file::json::Json: parse parse_file write entries get items text);
    name!(bitexact_oracle::file::Checkpoint: tensor cast rows);
    name!(bitexact_oracle::file::Tensor: new width is_float floats cast);
    name!(bitexact_oracle::float::Format: F16 BF16 E5M2 E4M3FN E5M2FNUZ E4M3FNUZ E2M1 fraction_bits
        sign_bit largest narrow round widen);
    name!(bitexact_oracle::gguf::Type: block_bytes);
    name!(bitexact_oracle::gguf::Quantizer: stores undefined);
    name!(bitexact_oracle::mx::Element: format largest);
    name!(bitexact_oracle::state::Packed: zeros);
    name!(bitexact_oracle::state::Layout: ALL from_name name range dead);
    name!(bitexact_oracle::state::Tier: ALL limit);
    name!(bitexact_oracle::state::CacheShape: bytes);
    name!(bitexact_suite::Harness: new level seed expect run);
    name!(bitexact_suite::Level: name);
}
