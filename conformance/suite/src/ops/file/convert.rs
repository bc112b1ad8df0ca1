//! `file.convert`: any checkpoint as canonical safetensors, with its floats kept or cast.

use bitexact_api::{BackendError, Case, Container, Dtype, Tensors};
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::{Checkpoint, Tensor, safetensors};
use bitexact_oracle::float::Format;

use super::pytorch::{self, misread, row_major, text, view};
use super::source::{NAMES, checkpoint, damaging, loose, model, of_bytes, stored, tensor, tidy};
use super::{FileOp, edited, file, files, output, reheaded, rewriting, source, with_file};
use crate::op::variant::accepts;
use crate::op::{Answer, Class, Draw, Law, Signature, Variant, refused};
use crate::ops::invalid::Spoilers;

pub(super) const OP: FileOp = FileOp {
    name: "file.convert",
    signature: || {
        Signature::new(&[("source", Dtype::U8)], &[("file", Dtype::U8)])
            .choice("dtype", DTYPES.map(|(name, _)| name))
    },
    oracle: |case| converted(case, source(case)?),
    classes,
    variants,
    of_matrix: |draw, matrix| {
        Some(case(draw.pick(&["f16", "f32"]), tidy(&checkpoint([("w", stored(matrix))]))))
    },
    is_also_right: differs_only_in_nans,
};

const DTYPES: [(&str, Option<&str>); 4] =
    [("keep", None), ("f32", Some("F32")), ("f16", Some("F16")), ("bf16", Some("BF16"))];

const OLDER: [&str; 13] =
    ["BOOL", "U8", "I8", "I16", "U16", "F16", "BF16", "I32", "U32", "F32", "F64", "I64", "U64"];
const NEWER: [&str; 9] = [
    "F4",
    "F6_E2M3",
    "F6_E3M2",
    "F8_E5M2",
    "F8_E4M3",
    "F8_E8M0",
    "F8_E4M3FNUZ",
    "F8_E5M2FNUZ",
    "C64",
];

fn case(dtype: &str, source: Vec<u8>) -> Case {
    with_file(Case::new("file.convert").with_attr("dtype", dtype), "source", source)
}

fn converted(case: &Case, source: Checkpoint) -> Answer {
    let cast = match case.attrs.choice("dtype", &DTYPES)? {
        Some(dtype) => source.cast(dtype).map_err(refused)?,
        None => source,
    };
    files(["file"], safetensors::canonical(&cast).map(|file| [file]))
}

/// As in the cast ops, any NaN stands for a NaN, except where BF16 is widened.
fn differs_only_in_nans(case: &Case, expected: &Tensors, got: &Tensors) -> Option<bool> {
    let (source, got) = (source(case).ok()?, output(got, "file")?);
    let (mut allowed, found) =
        (safetensors::read(output(expected, "file")?).ok()?, safetensors::read(got).ok()?);
    for (name, tensor) in &mut allowed.tensors {
        let (from, found) = (source.tensors[name].dtype.as_str(), found.tensors.get(name)?);
        if from != tensor.dtype
            && (from, tensor.dtype.as_str()) != ("BF16", "F32")
            && found.dtype == tensor.dtype
        {
            let width = tensor.width() / 8;
            let nans = tensor
                .floats()
                .ok()?
                .into_iter()
                .zip(found.floats().ok()?)
                .map(|(ours, theirs)| ours.is_nan() && theirs.is_nan());
            let elements = tensor.data.chunks_mut(width).zip(found.data.chunks(width));
            elements
                .zip(nans)
                .filter(|(_, both)| *both)
                .for_each(|((ours, theirs), _)| ours.copy_from_slice(theirs));
        }
    }
    Some(safetensors::canonical(&allowed).ok()? == got)
}

static READS_BACK: Law = Law {
    name: "law-reads-back",
    holds: |case, outputs| {
        let read = |bytes| Container::from_bytes(bytes).map_err(|error| error.to_string());
        let is_same = read(outputs["file"].bytes())? == read(case.inputs["source"].bytes())?;
        is_same.then_some(()).ok_or_else(|| {
            "the safetensors crate does not read the source's contents from the output".to_owned()
        })
    },
};

fn with_metadata(draw: &mut Draw, mut model: Checkpoint, keys: usize) -> Checkpoint {
    model.metadata.extend(
        (0..keys).map(|key| (format!("{}{key}", draw.pick(&NAMES)), draw.pick(&NAMES).to_owned())),
    );
    model
}

fn kept(draw: &mut Draw, model: Checkpoint) -> Case {
    case("keep", loose(draw, &model))
}

fn ordinary(draw: &mut Draw) -> Case {
    let model = model(draw, &["weight", "bias"], &["F32"]);
    case("keep", tidy(&model))
}

/// Values on and beside the rounding boundaries of `format`, in every float dtype.
fn edges(draw: &mut Draw, format: Format) -> Checkpoint {
    let beside = |draw: &mut Draw| {
        f64::from(draw.edge(format)) * (1.0 + f64::from(draw.int(-1..=1)) / (1u64 << 40) as f64)
    };
    // The payload that arithmetic leaves in a NaN depends on the processor.
    let wide = draw.vec(67, |draw| {
        Some(beside(draw)).filter(|value| !value.is_nan()).unwrap_or(f64::from_bits(0x7FF8 << 48))
    });
    let narrow =
        |draw: &mut Draw| draw.vec(67, |draw| draw.bits() as u16 | draw.pick(&[0, 0, 0, 0x7F80]));
    checkpoint([
        ("f64", of_bytes("F64", &[67], bytemuck::cast_slice(&wide).to_vec())),
        (
            "f32",
            of_bytes(
                "F32",
                &[67],
                bytemuck::cast_slice(&draw.vec(67, |draw| draw.edge(format))).to_vec(),
            ),
        ),
        ("f16", of_bytes("F16", &[67], bytemuck::cast_slice(&narrow(draw)).to_vec())),
        ("bf16", of_bytes("BF16", &[67], bytemuck::cast_slice(&narrow(draw)).to_vec())),
        ("steps", tensor(draw, "I64", &[])),
    ])
}

/// A `.pt` with the whole of one storage, and a view of it.
fn with_view(draw: &mut Draw, &(offset, shape, strides): &(usize, &[usize], &[usize])) -> Case {
    let whole = [text("whole"), view([0, 24], 0, &[24], &[1])];
    let nested = pytorch::dict([[pytorch::integer(10), view([0, 24], offset, shape, strides)]]);
    case(
        "keep",
        pytorch::save(
            &pytorch::dict([whole, [text("views"), nested]]),
            &[draw.vec(24, Draw::weight)],
        ),
    )
}

fn classes() -> Vec<Class> {
    let casts = [("f16", Format::F16), ("bf16", Format::BF16), ("f32", Format::BF16)];
    let views: [(usize, &[usize], &[usize]); 6] = [
        (0, &[3, 2], &[1, 3]),
        (0, &[2, 3, 2, 2], &[12, 1, 6, 3]),
        (6, &[2, 3], &[3, 1]),
        (1, &[4], &[6]),
        (0, &[2, 3], &[0, 1]),
        (23, &[], &[]),
    ];
    let mixed = |draw: &mut Draw, dtypes: &[&str]| {
        checkpoint(dtypes.iter().map(|&dtype| (dtype, tensor(draw, dtype, &[2, 4]))))
    };
    vec![
        Class::random("ordinary", 2, ordinary),
        Class::each("padding", 0..8, |draw, &len| {
            case("keep", tidy(&checkpoint([("w".repeat(len), tensor(draw, "U8", &[3]))])))
        }),
        Class::each("metadata", [1, 2, 16], |draw, &keys| {
            let model = model(draw, &["w"][..keys % 2], &["F32"]);
            let model = with_metadata(draw, model, keys);
            kept(draw, model)
        }),
        Class::random("names", 3, |draw| {
            let model = model(draw, &NAMES, &["F32"]);
            kept(draw, model)
        }),
        Class::each("dtypes", [&OLDER[..], &NEWER], move |draw, dtypes| {
            let model = mixed(draw, dtypes);
            kept(draw, model)
        }),
        Class::each(
            "shapes",
            [&[][..], &[0], &[3, 0], &[1, 1, 1, 1, 1], &[(1 << 17) + 1]],
            |draw, shape| {
                let model = checkpoint([
                    ("a", tensor(draw, "F16", shape)),
                    ("b", tensor(draw, "F16", &[2])),
                ]);
                kept(draw, model)
            },
        ),
        Class::each("casts", casts, |draw, &(dtype, format)| {
            case(dtype, tidy(&edges(draw, format)))
        }),
        Class::each("pytorch", views, with_view),
        Class::law(&READS_BACK, 0..3, |draw, _| {
            let model = model(draw, &NAMES, &OLDER);
            let model = with_metadata(draw, model, 3);
            kept(draw, model)
        }),
        damaging(Spoilers::default(), "source")
            .attr("dtype", &["f64"])
            .with(|draw, _| with_view(draw, &(1, &[24], &[1])))
            .with(|_, _| case("keep", pytorch::save(&b"cos\ngetcwd\n)R".to_vec(), &[])))
            .class(ordinary),
    ]
}

/// A fault that changes the source as it is read.
fn reading(
    [id, summary, fix]: [&'static str; 3],
    edit: fn(&Case, &mut Checkpoint) -> Result<(), &'static str>,
) -> Variant {
    Variant::fault(id, summary, fix, move |case| {
        let mut source = source(case)?;
        edit(case, &mut source).map_err(|reason| BackendError::Rejects(reason.to_owned()))?;
        converted(case, source)
    })
}

fn each_f32(source: &mut Checkpoint, edit: impl Fn(u32) -> u32) {
    let is_f32 = |tensor: &&mut Tensor| tensor.dtype == "F32";
    let elements =
        source.tensors.values_mut().filter(is_f32).flat_map(|tensor| tensor.data.as_chunks_mut().0);
    elements.for_each(|bytes| *bytes = edit(u32::from_le_bytes(*bytes)).to_le_bytes());
}

fn variants() -> Vec<Variant> {
    let header = |about, style, edit: fn(&mut Vec<(String, Json)>)| {
        rewriting(about, "file", move |file| reheaded(file, style, edit))
    };
    let misreading = |id, summary, place| {
        let fix = "Find each element at the storage offset plus the sum of index times stride.";
        Variant::around_oracle(id, summary, fix, move |op, case| {
            op.oracle(&edited(case, "source", |file| misread(file, place)))
        })
    };
    let unpadded = |file: &[u8], pad: fn(usize) -> usize| {
        let (header, data) = safetensors::split(file)?;
        let header = header.trim_ascii_end();
        Ok(safetensors::join(&[header, &b" ".repeat(pad(header.len()))].concat(), data))
    };
    let pad = "Pad the header with (8 - length % 8) % 8 spaces.";
    vec![
        header(
            [
                "metadata-unsorted",
                "writes metadata keys in another order",
                "Sort the keys by code point; a hash map has no order.",
            ],
            Style::RAW,
            |entries| {
                if let Json::Object(keys) = &mut entries[0].1 {
                    keys.reverse();
                }
            },
        )
        .like("safetensors/safetensors/issues/584"),
        header(
            [
                "omits-empty-metadata",
                "leaves out __metadata__ when it is empty",
                "Always write __metadata__, and write it first.",
            ],
            Style::RAW,
            |entries| {
                entries.retain(|(_, value)| *value != Json::Object(Vec::new()));
            },
        ),
        header(
            [
                "escapes-non-ascii",
                "escapes non-ASCII characters in the header",
                "Write the header as raw UTF-8.",
            ],
            Style::COMPACT,
            |_| (),
        ),
        rewriting(["no-padding", "does not pad the header", pad], "file", move |file| {
            unpadded(file, |_| 0)
        }),
        rewriting(
            ["pads-aligned-header", "adds eight spaces to a header that needs none", pad],
            "file",
            move |file| unpadded(file, |len| 8 - len % 8),
        )
        .like("safetensors/safetensors/pull/235"),
        reading(
            [
                "drops-empty-tensors",
                "leaves out tensors that have no elements",
                "Keep a tensor even if its offsets are equal.",
            ],
            |_, source| {
                source.tensors.retain(|_, tensor| !tensor.data.is_empty());
                Ok(())
            },
        )
        .like("vllm-project/vllm/pull/1696"),
        reading(
            [
                "needs-a-tensor",
                "refuses a file that has only metadata",
                "Allow a header with no tensors.",
            ],
            |_, source| {
                if source.tensors.is_empty() { Err("no tensors") } else { Ok(()) }
            },
        )
        .like("safetensors/safetensors/issues/466")
        .unrecognisable(),
        reading(
            [
                "older-dtypes-only",
                "refuses the newer dtypes",
                "Take each dtype's width in bits from a complete table.",
            ],
            |_, source| {
                if source.tensors.values().any(|tensor| NEWER.contains(&tensor.dtype.as_str())) {
                    Err("unknown dtype")
                } else {
                    Ok(())
                }
            },
        )
        .like("safetensors/safetensors/issues/839")
        .unrecognisable(),
        reading(
            ["truncates", "truncates to bf16", "Round to nearest, ties to even."],
            |case, source| {
                let is_bf16 = case.attrs.text("dtype") == Ok("bf16");
                each_f32(source, |bits| if is_bf16 { bits & 0xFFFF_0000 } else { bits });
                Ok(())
            },
        )
        .like("tenstorrent/tt-metal/pull/19882"),
        misreading(
            "pt-strides-dropped",
            "reads a view in a .pt as if it were contiguous",
            |offset, shape, _| (offset, row_major(shape)),
        )
        .like("tracel-ai/burn/issues/5383"),
        misreading(
            "pt-offset-dropped",
            "reads each view in a .pt from the start of its storage",
            |_, _, strides| (0, strides.to_vec()),
        )
        .like("tracel-ai/burn/pull/4897"),
        accepts("accepts-trailing-bytes", "accepts bytes after the last tensor", |case| {
            let shorter =
                file(case, "source")?.split_last().map_or(&[][..], |(_, shorter)| shorter);
            Ok(with_file(case.clone(), "source", shorter))
        }),
        Variant::legal("one-nan", "gives every NaN that it narrows the same bits", |case| {
            let (mut source, narrows) = (source(case)?, case.attrs.text("dtype")?.ends_with("16"));
            each_f32(&mut source, |bits| {
                if narrows && f32::from_bits(bits).is_nan() { u32::MAX } else { bits }
            });
            converted(case, source)
        }),
    ]
}
