//! `file.rows` and `file.extract`: one BF16 tensor out of a file.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::safetensors;

use super::source::{NAMES, checkpoint, damaging, loose, model, of_bytes, stored, tensor, tidy};
use super::{FileOp, edited, files, nothing_else, reheaded, rewriting, source, with_file};
use crate::op::variant::{accepts, with_output};
use crate::op::{Answer, Class, Draw, Signature, Variant, refused};
use crate::ops::invalid::Spoilers;

pub(super) const ROWS: FileOp = FileOp {
    name: "file.rows",
    signature: || {
        Signature::new(&[("source", Dtype::U8), ("ids", Dtype::I64)], &[("rows", Dtype::F32)])
            .open("key")
    },
    oracle: rows,
    classes: rows_classes,
    variants: rows_variants,
    of_matrix: |draw, matrix| Some(lookup(draw, alone(matrix)?, matrix.shape()[0])),
    is_also_right: nothing_else,
};

pub(super) const EXTRACT: FileOp = FileOp {
    name: "file.extract",
    signature: || {
        Signature::new(&[("source", Dtype::U8)], &[("file", Dtype::U8)]).open("key").open("as")
    },
    oracle: |case| {
        let extracted =
            safetensors::extract(&source(case)?, case.attrs.text("key")?, case.attrs.text("as")?);
        files(["file"], extracted.map(|file| [file]))
    },
    classes: extract_classes,
    variants: extract_variants,
    of_matrix: |_, matrix| Some(extraction(alone(matrix)?, "table")),
    is_also_right: nothing_else,
};

fn alone(matrix: &Tensor) -> Option<Vec<u8>> {
    (matrix.dtype() == Dtype::BF16).then(|| tidy(&checkpoint([("t", stored(matrix))])))
}

/// An unaligned file in which `t` has any bits at all, and lies among other tensors.
fn among_others(draw: &mut Draw, shape: &[usize]) -> Vec<u8> {
    let mut model = model(draw, &["a", "z"], &["BF16", "F32"]);
    let bits =
        draw.vec(shape.iter().product(), |draw| draw.bits() as u16 | draw.pick(&[0, 0, 0x7F80]));
    model
        .tensors
        .insert("t".to_owned(), of_bytes("BF16", shape, bytemuck::cast_slice(&bits).to_vec()));
    model.tensors.insert("f16".to_owned(), tensor(draw, "F16", &[5, 3]));
    model.tensors.insert("cube".to_owned(), tensor(draw, "BF16", &[5, 3, 1]));
    loose(draw, &model)
}

fn ordinary(draw: &mut Draw) -> Vec<u8> {
    tidy(&checkpoint([("t", tensor(draw, "BF16", &[5, 3]))]))
}

fn rows(case: &Case) -> Answer {
    let (key, ids) =
        (case.attrs.get("key").map(|_| case.attrs.text("key")).transpose()?, case.vector("ids")?);
    let (rows, width) = source(case)?.rows(key, ids).map_err(refused)?;
    Ok(Tensors::one("rows", Tensor::new(&[ids.len(), width], rows)))
}

fn lookup(draw: &mut Draw, source: Vec<u8>, height: usize) -> Case {
    let ids = draw.tensor(&[height.min(9)], |draw| draw.place(2 * height) as i64 - height as i64);
    with_file(Case::new("file.rows"), "source", source).with_input("ids", ids)
}

fn keyed(draw: &mut Draw, shape: &[usize; 2]) -> Case {
    let source = among_others(draw, shape);
    lookup(draw, source, shape[0]).with_attr("key", "t")
}

fn rows_classes() -> Vec<Class> {
    vec![
        Class::random("ordinary", 3, |draw| {
            let source = ordinary(draw);
            lookup(draw, source, 5)
        }),
        Class::each("unaligned", [[1, 1], [7, 33], [300, 257], [0, 4], [4, 0]], keyed),
        damaging(Spoilers::default(), "source")
            .values("ids", &[5i64, -6, i64::MIN])
            .attr("key", &["absent", "f16", "cube"])
            .with(|_, case| {
                Case::new("file.rows")
                    .with_input("source", case.inputs["source"].clone())
                    .with_input("ids", case.inputs["ids"].clone())
            })
            .class(|draw| keyed(draw, &[5, 3])),
    ]
}

/// Takes the data to start at the next multiple of 8 after the header.
fn assumes_alignment() -> Variant {
    let (summary, fix) = (
        "takes the data to start at a multiple of 8",
        "The data starts right after the header, wherever that is.",
    );
    Variant::around_oracle("assumes-alignment", summary, fix, |op, case| {
        op.oracle(&edited(case, "source", |file| match safetensors::split(file) {
            Ok((header, data)) => {
                let skipped = header.len().next_multiple_of(8) - header.len();
                safetensors::join(header, &[data, &[0; 8]].concat()[skipped..][..data.len()])
            }
            Err(_) => file.to_vec(),
        }))
    })
    .like("ggml-org/llama.cpp/pull/18291")
}

fn with_ids(case: &Case, id: fn(i64) -> i64) -> Result<Case, bitexact_api::BackendError> {
    Ok(case
        .clone()
        .with_input("ids", Tensor::vector(case.vector("ids")?.iter().copied().map(id).collect())))
}

fn rows_variants() -> Vec<Variant> {
    vec![
        assumes_alignment(),
        Variant::around_oracle(
            "negative-ids-clamped",
            "reads row 0 for a negative id",
            "Add the number of rows to a negative id.",
            |op, case| op.oracle(&with_ids(case, |id| id.max(0))?),
        ),
        Variant::around_oracle(
            "quiets-nans",
            "quiets signalling NaNs as it widens",
            "Shift the bits left by 16, with no float operation.",
            |op, case| {
                with_output(op, case, "rows", |bytes, _| {
                    let nans = bytes
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .filter(|value| f32::from_le_bytes(**value).is_nan());
                    nans.for_each(|nan| nan[2] |= 0x40);
                })
            },
        ),
        accepts("accepts-any-id", "answers for an id that is out of range", |case| {
            with_ids(case, |_| 0)
        }),
    ]
}

fn extraction(source: Vec<u8>, new_key: &str) -> Case {
    with_file(
        Case::new("file.extract").with_attr("key", "t").with_attr("as", new_key),
        "source",
        source,
    )
}

fn extract_classes() -> Vec<Class> {
    vec![
        Class::each("padding", 0..8, |draw, &len| extraction(ordinary(draw), &"k".repeat(len))),
        Class::each("names", NAMES, |draw, name| extraction(ordinary(draw), name)),
        Class::each(
            "unaligned",
            [&[][..], &[0, 2], &[7, 3, 2], &[(1 << 17) + 1]],
            |draw, shape| extraction(among_others(draw, shape), "t"),
        ),
        damaging(Spoilers::default(), "source")
            .attr("key", &["absent", "f16"])
            .attr("as", &["__metadata__"])
            .class(|draw| extraction(among_others(draw, &[5, 3]), "t")),
    ]
}

fn extract_variants() -> Vec<Variant> {
    vec![
        assumes_alignment(),
        rewriting(
            [
                "raw-utf-8",
                "writes a non-ASCII name unescaped",
                "Escape every character above ~ as \\uXXXX.",
            ],
            "file",
            |file| reheaded(file, Style::RAW, |_| ()),
        ),
        rewriting(
            [
                "writes-metadata",
                "writes an empty __metadata__",
                "An extracted file has the tensor's entry and nothing else.",
            ],
            "file",
            |file| {
                reheaded(file, Style::COMPACT, |entries| {
                    entries.insert(0, ("__metadata__".to_owned(), Json::Object(Vec::new())))
                })
            },
        ),
        rewriting(
            [
                "first-block-only",
                "copies only the first 128 KiB",
                "Keep reading until every byte has been copied.",
            ],
            "file",
            |file| {
                let (header, data) = safetensors::split(file)?;
                let mut copied = data[..data.len().min(1 << 17)].to_vec();
                copied.resize(data.len(), 0);
                Ok(safetensors::join(header, &copied))
            },
        ),
    ]
}
