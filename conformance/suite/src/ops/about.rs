//! What each op is for, in words: its group in lists and tables, and its rule.

/// An op in words.
pub(crate) struct About {
    pub(crate) op: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) rule: &'static str,
}

/// Ops that are shown together.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) title: &'static str,
    /// The starts of its ops' names. The longest that fits an op decides.
    starts: &'static [&'static str],
}

const GROUPS: [Group; 8] = [
    Group { title: "Casts", starts: &["cast.", "fp8."] },
    Group { title: "Quantised formats", starts: &["quant.", "gguf.", "mx."] },
    Group { title: "Matmul", starts: &["quant.matmul", "gguf.matmul"] },
    Group { title: "Mamba-2 state", starts: &["state."] },
    Group { title: "Base 93", starts: &["b93."] },
    Group { title: "Tables and patches", starts: &["lens.", "table.", "patch."] },
    Group { title: "Files", starts: &["file."] },
    // A report of a later version may have ops that this one does not know.
    Group { title: "Others", starts: &[""] },
];

/// The page of the manual for the ops whose names start in some way. The first that fits decides.
const PAGES: [(&str, &str); 8] = [
    ("quant.matmul", "docs/matmul.md"),
    ("gguf.matmul", "docs/matmul.md"),
    ("quant.", "docs/quant.md"),
    ("gguf.", "docs/gguf.md"),
    ("fp8.", "docs/formats.md"),
    ("mx.", "docs/formats.md"),
    ("file.", "docs/file-formats.md"),
    ("", "docs/transforms.md"),
];

const fn row(op: &'static str, summary: &'static str, rule: &'static str) -> About {
    About { op, summary, rule }
}

const NARROWING: &str = "Round to nearest, with ties to even. Subnormals are kept, and overflow \
    gives infinity. Bits are compared, but a NaN may give any NaN.";

const MATMUL: &str = "y = x·wᵀ + bias, rounded once to the output's dtype. The exact classes are \
    built so that every order of summing gives the same result, and their bits are compared. \
    Elsewhere each output must lie in an interval that follows from the kernel's `precision`.";

const ROWS: &[About] = &[
    row("cast.f32_to_f16", "F32 to F16", NARROWING),
    row("cast.f32_to_bf16", "F32 to BF16", NARROWING),
    row("cast.f16_to_f32", "F16 to F32", "The exact value. A NaN may give any NaN."),
    row(
        "cast.bf16_to_f32",
        "BF16 to F32",
        "The bits move up by 16. Even a signalling NaN stays as it is.",
    ),
    row(
        "cast.f16_error",
        "What a cast to F16 loses",
        "With e = widen(narrow(x)) − x, max_abs is the largest |e|, bit for bit. rel_frobenius is \
         ‖e‖₂/‖x‖₂, within a relative error of (n + 8)·2^-24.",
    ),
    row(
        "fp8.encode",
        "F32 to FP8, with no scale",
        "Round to nearest in one step, with ties to even. Subnormals are kept. `overflow` says \
         whether a result past the largest value saturates. A NaN may give any NaN.",
    ),
    row("fp8.decode", "FP8 to F32, with no scale", "The exact value. A NaN may give any NaN."),
    row(
        "quant.quantize",
        "Floats to scaled FP8, FP4 or integers",
        "Each block of `values` [N,K] gets a scale from its extremes. Each value is divided by \
         that scale, rounded to a code and clamped. With a `dialect`, bits are compared. With \
         none, the suite finds out which choices the kernel makes, and holds it to those.",
    ),
    row(
        "quant.dequantize",
        "Scaled FP8, FP4 or integers to floats",
        "value = (code − zero point)·scale in F32, rounded to `dtype`. Bits are compared, but a \
         NaN may give any NaN. Each case also has the attribute `shape`, which is [N,K].",
    ),
    row(
        "quant.repack",
        "The same codes and scales in another layout",
        "The numbers of `format` are stored as `to` lays them out. Bits are compared. Each case \
         also has the attribute `shape`, which is [N,K].",
    ),
    row("quant.matmul", "A product with quantised weights", MATMUL),
    row("gguf.matmul", "A product with GGUF weights", MATMUL),
    row(
        "gguf.quantize",
        "Floats to GGUF blocks",
        "Each run of values along the last axis becomes one block of `type`. Where ggml has a \
         formula, bits are compared. Where it searches for scales, the blocks must obey laws.",
    ),
    row(
        "gguf.dequantize",
        "GGUF blocks to F32",
        "Each block of `type` gives the values that ggml reads from it. Bits are compared, but a \
         NaN may give any NaN.",
    ),
    row(
        "mx.quantize",
        "Floats to MX blocks, one code to a byte",
        "Each 32 values share the scale 2^e, which `scale_rule` finds from their largest \
         magnitude. Each value/2^e is rounded by `ties`, and saturates. Bits are compared.",
    ),
    row(
        "mx.dequantize",
        "MX blocks to F32",
        "value = element·2^(scale − 127). The scale 0xFF makes its 32 values NaN.",
    ),
    row(
        "state.codes",
        "Values to integers under given scales",
        "code = value/scale, rounded with ties away from zero and clamped to ±limit. A zero scale \
         gives 0. Bits are compared.",
    ),
    row(
        "state.pack_nibbles",
        "Two 4-bit codes to a byte",
        "A byte holds the low four bits of two codes, with the even index in its low half.",
    ),
    row(
        "state.quantize",
        "Rows of state to an int8 and an int4 tier",
        "`layout` cuts each row of 128 into an int8 tier, an int4 tier and a part that is dropped. \
         A tier's scale is f16(max(absmax/limit, 1e-8)), and its codes are as in state.codes.",
    ),
    row(
        "state.decode",
        "Packed state to F32",
        "value = code·scale in the two stored tiers, and +0 in the part that was dropped.",
    ),
    row(
        "state.scan",
        "The Mamba-2 recurrence on packed state",
        "Each token decodes the state, decays and updates it, reads y out, and quantises it again. \
         The exact classes compare bits, the bounded ones use intervals, and `replay` demands the \
         same bits however a sequence is split.",
    ),
    row(
        "b93.encode_uint",
        "Integers to text",
        "Each value becomes `digits` characters, the most significant first. The digits are ASCII \
         32 to 126 without the double quote and the backslash.",
    ),
    row("b93.decode_uint", "Text to integers", "The inverse of b93.encode_uint."),
    row("b93.pack_f32", "Floats to text", "The 32 bits of each finite value, as five digits."),
    row("b93.unpack_f32", "Text to floats", "The inverse of b93.pack_f32."),
    row(
        "b93.quantize",
        "Floats to codes of one or two digits",
        "With top = (93^digits − 1)/2, a group's scale is absmax/top, or 1 if that is 0. code = \
         value/scale, rounded with ties to even and clamped to ±top, plus top.",
    ),
    row("b93.dequantize", "Those codes to F32", "value = (code − top)·scale."),
    row("lens.mean", "A sum over its count", "mean = sum/f32(count), by a true division."),
    row(
        "table.rows",
        "Rows of a BF16 table, as F32",
        "The rows in the order of `ids`, widened. A negative id counts from the end.",
    ),
    row("patch.scatter", "New bits at given places", "weights.flat[indices[i]] = bits[i]."),
    row("file.convert", "A checkpoint to canonical safetensors", FILES),
    row("file.rows", "Rows of a table in a checkpoint", FILES),
    row("file.extract", "One tensor of a checkpoint", FILES),
    row("file.lens_export", "A fitted lens to its exported files", FILES),
    row("file.patch_apply", "A checkpoint and a patch to its target", FILES),
    row("file.patch_create", "Two checkpoints to the patch between them", FILES),
    row("file.b93_encode", "A checkpoint to base-93 text", FILES),
    row("file.b93_decode", "Base-93 text to a checkpoint", FILES),
];

const FILES: &str = "Each file travels as a U8 tensor of its bytes. The manual gives the bytes.";

/// The values of the attributes that choose a dialect.
const DIALECT_VALUES: [(&str, &str); 13] = [
    ("nonfinite", "Overflow gives infinity, or NaN in a format that has none."),
    ("saturate", "Overflow gives the largest finite value, and so does an infinity."),
    ("saturate-finite", "Overflow gives the largest finite value, but an infinity does not."),
    ("reference", "As ggml's reference code. Q8_0 multiplies by 1/d, with ties away from zero."),
    ("neon", "Q8_0 multiplies by 1/d, with ties to even."),
    ("avx", "Q8_0 multiplies by 127/amax, with ties to even."),
    ("fma", "The multiply and the add before a code is truncated are fused."),
    ("floor", "The scale is 2^(floor(log2(amax)) − emax)."),
    ("ceil", "The scale is 2^(ceil(log2(amax)) − emax)."),
    ("even", "scale_rule: as floor, once amax is rounded to the element. ties: to the even code."),
    ("rceil", "The scale is amax over the largest element, rounded up to a power of two."),
    ("away", "A tie goes away from zero."),
    ("zero", "A tie goes toward zero."),
];

pub(crate) fn dialect_value(name: &str) -> Option<&'static str> {
    DIALECT_VALUES.iter().find(|(value, _)| *value == name).map(|&(_, meaning)| meaning)
}

pub(crate) fn about(op: &str) -> Option<&'static About> {
    ROWS.iter().find(|about| about.op == op)
}

pub(crate) fn page(op: &str) -> &'static str {
    PAGES.iter().find(|(start, _)| op.starts_with(start)).map_or("", |(_, page)| page)
}

fn group_of(op: &str) -> Option<&'static Group> {
    let fit = |group: &&Group| {
        group.starts.iter().filter(|start| op.starts_with(**start)).map(|start| start.len()).max()
    };
    GROUPS.iter().max_by_key(fit)
}

/// Each group's title with those of the ops that are in it. No group is empty.
pub(crate) fn grouped<'a>(ops: &[&'a str]) -> Vec<(&'static str, Vec<&'a str>)> {
    let members = |group: &Group| {
        Vec::from_iter(ops.iter().copied().filter(|op| group_of(op) == Some(group)))
    };
    let groups = GROUPS.iter().map(|group| (group.title, members(group)));
    groups.filter(|(_, ops)| !ops.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_op_has_a_rule_and_a_group() {
        let ops = crate::ops::op_names();
        assert_eq!(Vec::from_iter(ops.iter().filter(|op| about(op).is_none())), [&""; 0]);
        assert!(grouped(&ops).iter().all(|(title, _)| *title != "Others"));
        assert_eq!(
            grouped(&["new.op", "gguf.matmul", "gguf.quantize"]),
            [
                ("Quantised formats", vec!["gguf.quantize"]),
                ("Matmul", vec!["gguf.matmul"]),
                ("Others", vec!["new.op"])
            ]
        );
    }
}
