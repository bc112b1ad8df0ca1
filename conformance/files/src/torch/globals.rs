//! The Python names that a state dict may mention.

use bitexact_api::Dtype;

/// Each dtype by its name in `torch`, and by the class of its typed storage where it has one.
const DTYPES: [(&str, Option<&str>, Dtype); 20] = [
    ("float64", Some("DoubleStorage"), Dtype::F64),
    ("float32", Some("FloatStorage"), Dtype::F32),
    ("float16", Some("HalfStorage"), Dtype::F16),
    ("bfloat16", Some("BFloat16Storage"), Dtype::BF16),
    ("complex64", Some("ComplexFloatStorage"), Dtype::C64),
    ("int64", Some("LongStorage"), Dtype::I64),
    ("int32", Some("IntStorage"), Dtype::I32),
    ("int16", Some("ShortStorage"), Dtype::I16),
    ("int8", Some("CharStorage"), Dtype::I8),
    ("uint8", Some("ByteStorage"), Dtype::U8),
    ("bool", Some("BoolStorage"), Dtype::Bool),
    ("uint64", None, Dtype::U64),
    ("uint32", None, Dtype::U32),
    ("uint16", None, Dtype::U16),
    ("float8_e4m3fn", None, Dtype::F8E4M3),
    ("float8_e5m2", None, Dtype::F8E5M2),
    ("float8_e4m3fnuz", None, Dtype::F8E4M3Fnuz),
    ("float8_e5m2fnuz", None, Dtype::F8E5M2Fnuz),
    ("float8_e8m0fnu", None, Dtype::F8E8M0),
    ("float4_e2m1fn_x2", None, Dtype::F4),
];

/// What training checkpoints keep beside their tensors, by module. These are skipped, not built.
const INERT: [(&str, &str); 22] = [
    ("builtins", BUILT_IN),
    ("__builtin__", BUILT_IN),
    ("collections", "OrderedDict Counter defaultdict deque"),
    ("argparse", "Namespace"),
    ("types", "SimpleNamespace"),
    ("_codecs", "encode"),
    ("array", "array _array_reconstructor"),
    ("datetime", "date time datetime timedelta timezone"),
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("uuid", "UUID"),
    ("random", "Random"),
    ("re", "_compile"),
    ("pathlib", PATHS),
    ("pathlib._local", PATHS),
    ("torch", "Size device Tensor Generator"),
    ("torch", "per_tensor_affine per_tensor_symmetric per_channel_affine per_channel_symmetric"),
    ("torch", "per_channel_affine_float_qparams contiguous_format channels_last preserve_format"),
    ("torch._C", "Generator"),
    ("torch.nn.parameter", "Parameter Buffer"),
    ("torch.serialization", "_get_layout"),
    ("torch.torch_version", "TorchVersion"),
];

const BUILT_IN: &str = "set frozenset bytes bytearray complex range xrange slice Ellipsis \
                        list tuple dict int long float bool str unicode";

const PATHS: &str = "Path PosixPath WindowsPath PurePath PurePosixPath PureWindowsPath";

/// NumPy's dtypes, scalars and random generators, whose modules move from version to version.
const NUMPY: &str = "dtype ndarray scalar SeedSequence MT19937 PCG64 PCG64DXSM Philox SFC64 \
                     __randomstate_ctor __generator_ctor __bit_generator_ctor \
                     __pyx_unpickle_SeedSequence";

/// How the names of dtypes start, in `torch` and in `numpy`, apart from their widths.
const DTYPE_STEMS: &str = "float bfloat complex int uint qint quint bits";

/// Whether this function makes a NumPy array.
pub(super) fn is_array(global: &str) -> bool {
    global.starts_with("numpy.")
        && (global.ends_with(".multiarray._reconstruct") || global.ends_with("._frombuffer"))
}

/// The kind of tensor that this function makes, if it is one that safetensors cannot hold.
pub(super) fn unreadable(global: &str) -> Option<&'static str> {
    Some(match global.strip_prefix("torch._utils._rebuild_")? {
        "meta_tensor_no_storage" => "a meta tensor, which was saved without its values",
        "qtensor" => "a torch.quantize tensor; save its dequantize() or its int_repr()",
        "sparse_tensor" | "sparse_csr_tensor" => "a sparse tensor; save its to_dense()",
        "nested_tensor" => "a nested tensor; save its unbind()",
        "wrapper_subclass" => "a subclass that wraps other tensors; save those",
        "device_tensor_from_cpu_tensor" | "device_tensor_from_numpy" => {
            "a tensor of a device that has no storages; save its cpu()"
        }
        _ => return None,
    })
}

/// How the arguments of a function that makes a tensor are laid out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rebuild {
    /// Storage, offset, shape, strides, two that do not matter here, then flags.
    Typed,
    /// The same, with the dtype before the flags.
    Untyped,
    /// The tensor comes first.
    Parameter,
    /// Another of these functions, a class, then that function's arguments.
    Subclass,
}

pub(super) fn rebuild(global: &str) -> Option<Rebuild> {
    match global.strip_prefix("torch.")? {
        "_utils._rebuild_tensor" | "_utils._rebuild_tensor_v2" => Some(Rebuild::Typed),
        "_utils._rebuild_tensor_v3" => Some(Rebuild::Untyped),
        "_utils._rebuild_parameter" | "_utils._rebuild_parameter_with_state" => {
            Some(Rebuild::Parameter)
        }
        "_tensor._rebuild_from_type_v2" => Some(Rebuild::Subclass),
        _ => None,
    }
}

/// The dtype that a `torch.dtype` or a storage class stands for.
pub(super) fn dtype(global: &str) -> Option<Dtype> {
    let name = global.strip_prefix("torch.")?;
    if name == "storage.UntypedStorage" {
        return Some(Dtype::U8);
    }
    let name = name.strip_prefix("cuda.").unwrap_or(name);
    DTYPES.iter().find(|known| known.0 == name || known.1 == Some(name)).map(|known| known.2)
}

/// Whether this is a dtype or a class of storage or tensor, of any kind that PyTorch has.
pub(super) fn is_type(global: &str) -> bool {
    let Some((module, name)) = global.rsplit_once('.') else { return false };
    let stem = name.split(|letter: char| letter.is_ascii_digit()).next().unwrap_or(name);
    let is_dtype = stem != name && has(DTYPE_STEMS, stem) || name == "bool" || name == "bool_";
    let is_class = name.ends_with("Storage") || name.ends_with("Tensor");
    match module {
        "numpy" => is_dtype,
        "torch" | "torch.cuda" | "torch.storage" | "torch.sparse" => is_dtype || is_class,
        _ => false,
    }
}

fn has(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

pub(super) fn allowed(global: &str) -> bool {
    let Some((module, name)) = global.rsplit_once('.') else { return false };
    let is_numpy = module.split('.').next() == Some("numpy");
    rebuild(global).is_some()
        || unreadable(global).is_some()
        || is_type(global)
        || is_array(global)
        || is_numpy && has(NUMPY, name)
        || INERT.iter().any(|&(known, names)| known == module && has(names, name))
}
