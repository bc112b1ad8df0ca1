//! `file.patch_apply` and `file.patch_create`.

use bitexact_api::{BackendError, Case, Dtype, Tensor};
use bitexact_oracle::Refusal;
use bitexact_oracle::file::json::Json;
use bitexact_oracle::file::patch::{self, Changes};
use bitexact_oracle::file::zip::{self, Framing};
use bitexact_oracle::file::{Checkpoint, safetensors, sha256};

use super::source::{checkpoint, damaging, loose_header, model, of_bytes, stored, tensor, tidy};
use super::{
    FileOp, as_from_windows, edited, file, files, json_file, nothing_else, output,
    refuses_byte_order_mark, replaced, with_file,
};
use crate::op::variant::accepts;
use crate::op::{Answer, Class, Draw, Signature, Variant, refused};
use crate::ops::invalid::Spoilers;

pub(super) const APPLY: FileOp = FileOp {
    name: "file.patch_apply",
    signature: || {
        Signature::new(
            &[("original", Dtype::U8), ("manifest", Dtype::U8), ("patch", Dtype::U8)],
            &[("target", Dtype::U8)],
        )
    },
    oracle: |case| {
        let target =
            patch::apply(file(case, "original")?, file(case, "manifest")?, file(case, "patch")?);
        files(["target"], target.map(|target| [target]))
    },
    classes: apply_classes,
    variants: apply_variants,
    of_matrix: |draw, matrix| Some(Versions::of_matrix(draw, matrix)?.to_plain_apply()),
    is_also_right: nothing_else,
};

pub(super) const CREATE: FileOp = FileOp {
    name: "file.patch_create",
    signature: || {
        Signature::new(
            &[("original", Dtype::U8), ("target", Dtype::U8)],
            &[("manifest", Dtype::U8), ("patch", Dtype::U8)],
        )
    },
    oracle: |case| {
        files(["manifest", "patch"], patch::create(file(case, "original")?, file(case, "target")?))
    },
    classes: create_classes,
    variants: create_variants,
    of_matrix: |draw, matrix| Some(Versions::of_matrix(draw, matrix)?.to_create()),
    // Archives differ with their writers, so the contract is the law: create, then apply, gives the target.
    is_also_right: |case, _, got| {
        let applied = patch::apply(
            file(case, "original").ok()?,
            output(got, "manifest")?,
            output(got, "patch")?,
        );
        Some(applied.ok()? == file(case, "target").ok()?)
    },
};

/// Two files of one layout, whose headers differ in length.
struct Versions {
    original: Vec<u8>,
    target: Vec<u8>,
}

impl Versions {
    /// Every `step`th BF16 weight, from the last, has some bits of `mask` flipped.
    fn new(draw: &mut Draw, mut model: Checkpoint, step: usize, mask: u16) -> Self {
        let save = |draw: &mut Draw, model: &Checkpoint| {
            let (entries, data) = safetensors::lay_out(
                model.tensors.iter().rev().map(|(name, tensor)| (name.as_str(), tensor)),
            );
            safetensors::join(&loose_header(draw, entries, model), &data)
        };
        let original = save(draw, &model);
        for tensor in model.tensors.values_mut().filter(|tensor| tensor.dtype == "BF16") {
            for weight in tensor.data.as_chunks_mut().0.iter_mut().rev().step_by(step) {
                let flipped =
                    Some(draw.bits() as u16 & mask).filter(|&bits| bits != 0).unwrap_or(mask);
                *weight = (u16::from_le_bytes(*weight) ^ flipped).to_le_bytes();
            }
        }
        model.metadata.insert("patched".to_owned(), "yes".to_owned());
        Self { original, target: save(draw, &model) }
    }

    fn of_shape(draw: &mut Draw, shape: &[usize], step: usize, mask: u16) -> Self {
        let mut model = model(draw, &["norm"], &["U8", "F32"]);
        model
            .tensors
            .extend(["up", "down"].map(|name| (name.to_owned(), tensor(draw, "BF16", shape))));
        Self::new(draw, model, step, mask)
    }

    fn ordinary(draw: &mut Draw) -> Self {
        Self::of_shape(draw, &[3, 5], 4, 0xFFFF)
    }

    fn of_matrix(draw: &mut Draw, matrix: &Tensor) -> Option<Self> {
        (matrix.dtype() == Dtype::BF16)
            .then(|| Self::new(draw, checkpoint([("w", stored(matrix))]), 997, 0x7F))
    }

    /// The classes that both ops have.
    fn classes(case: fn(&Self) -> Case) -> Vec<Class> {
        let sizes: [(&[usize], usize); 5] =
            [(&[], 1), (&[0], 1), (&[9], 1), (&[2, 3, 4], 23), (&[(1 << 18) + 1], 1 << 16)];
        vec![
            Class::random("ordinary", 3, move |draw| case(&Self::ordinary(draw))),
            Class::each("sizes", sizes, move |draw, &(shape, step)| {
                case(&Self::of_shape(draw, shape, step, 0xFFFF))
            }),
            Class::each(
                "zeros-and-nans",
                [(0u16, 0x8000), (0x7F81, 0x807E)],
                move |draw, &(bits, mask)| {
                    let model =
                        checkpoint([("w", of_bytes("BF16", &[6], bits.to_le_bytes().repeat(6)))]);
                    case(&Self::new(draw, model, 2, mask))
                },
            ),
        ]
    }

    fn to_create(&self) -> Case {
        with_file(
            with_file(Case::new("file.patch_create"), "original", &self.original[..]),
            "target",
            &self.target[..],
        )
    }

    /// A patch whose changes and arrays are edited before the manifest pins them.
    fn to_apply(
        &self,
        framing: Framing,
        edit: fn(&mut Vec<Changes>),
        edit_array: fn(Vec<u8>) -> Vec<u8>,
    ) -> Case {
        let [manifest, patch] = created(&self.original, &self.target, framing, edit, edit_array)
            .expect("the layouts are the same");
        let case = with_file(Case::new("file.patch_apply"), "original", &self.original[..]);
        with_file(with_file(case, "manifest", manifest), "patch", patch)
    }

    fn to_plain_apply(&self) -> Case {
        self.to_apply(Framing::default(), |_| (), |array| array)
    }
}

fn created(
    original: &[u8],
    target: &[u8],
    framing: Framing,
    edit: impl FnOnce(&mut Vec<Changes>),
    edit_array: fn(Vec<u8>) -> Vec<u8>,
) -> Result<[Vec<u8>; 2], Refusal> {
    let mut changes = patch::changes(original, target)?;
    edit(&mut changes);
    let arrays: Vec<_> = patch::arrays(&changes)
        .into_iter()
        .map(|(name, array)| (name, edit_array(array)))
        .collect();
    let patch = zip::write(&arrays, framing);
    Ok([patch::manifest(original, target, &patch, &changes)?, patch])
}

fn framing(deflated: bool, zip64: bool) -> Framing {
    let mut framing = Framing::default();
    (framing.deflated, framing.zip64) = (deflated, zip64);
    framing
}

/// The case with the manifest's text under `key` replaced.
fn with_field(case: &Case, key: &str, text: &str) -> Result<Case, BackendError> {
    let manifest = json_file(case, "manifest")?;
    let old = manifest.get(key).and_then(Json::text).map_err(refused)?;
    Ok(edited(case, "manifest", |manifest| {
        replaced(manifest, &format!("{key}\": \"{old}"), &format!("{key}\": \"{text}"))
    }))
}

fn apply_classes() -> Vec<Class> {
    let edits: [fn(&mut Vec<Changes>); 5] = [
        |changes| changes[0].weights.reverse(),
        |changes| {
            changes[0].weights = changes[0].weights.iter().flat_map(|&weight| [weight; 2]).collect()
        },
        |changes| changes[1].weights.push((15, 0)),
        |changes| changes[1].weights[0].1 ^= 1,
        |changes| changes[1].shape.reverse(),
    ];
    let mut invalid = Spoilers::default();
    for edit in edits {
        invalid = invalid.with(move |draw, _| {
            Versions::ordinary(draw).to_apply(Framing::default(), edit, |array| array)
        });
    }
    for key in ["original_sha256", "patch_sha256", "target_sha256"] {
        invalid = invalid.with(move |_, case| {
            with_field(&case, key, &sha256(b"")).expect("the manifest is valid")
        });
    }
    for (old, new) in [
        ("patterns\": 8", "patterns\": 9"),
        ("patterns\": 4", "patterns\": 5"),
        ("\"up\"", "\"norm\""),
    ] {
        invalid = invalid.with(move |_, case| {
            edited(&case, "manifest", |manifest| replaced(manifest, old, new))
        });
    }
    let invalid = invalid.with(|draw, _| {
        Versions::ordinary(draw).to_apply(
            Framing::default(),
            |_| (),
            |array| replaced(&array, "<u8", "<i8"),
        )
    });
    let mut classes = Versions::classes(Versions::to_plain_apply);
    classes.extend([
        Class::each(
            "npz-framing",
            [(true, false), (false, true), (true, true)],
            |draw, &(deflated, zip64)| {
                Versions::ordinary(draw).to_apply(framing(deflated, zip64), |_| (), |array| array)
            },
        ),
        Class::random("fortran-order", 1, |draw| {
            Versions::ordinary(draw).to_apply(
                Framing::default(),
                |_| (),
                |array| replaced(&array, "False", "True "),
            )
        }),
        Class::random("windows-text", 1, |draw| {
            edited(&Versions::ordinary(draw).to_plain_apply(), "manifest", as_from_windows)
        }),
        invalid.class(|draw| Versions::ordinary(draw).to_plain_apply()),
    ]);
    classes
}

/// A fault that refuses the archives whose first local header `is_unknown`.
fn refuses_framing(id: &str, summary: &str, is_unknown: fn(&[u8]) -> bool) -> Variant {
    Variant::around_oracle(
        id,
        summary,
        "Read the archive with a complete zip library.",
        move |op, case| {
            if file(case, "patch")?.get(..30).is_some_and(is_unknown) {
                return Err(BackendError::Rejects("not an npz file".to_owned()));
            }
            op.oracle(case)
        },
    )
    .like("xtensor-stack/xtensor-io/pull/181")
    .unrecognisable()
}

fn apply_variants() -> Vec<Variant> {
    vec![
        refuses_framing("stored-only", "refuses a compressed .npz", |header| header[8] != 0),
        refuses_framing("no-zip64", "refuses an .npz with zip64 extra fields", |header| {
            header[28] != 0
        }),
        refuses_byte_order_mark("manifest"),
        Variant::around_oracle(
            "keeps-old-header",
            "keeps the original's header",
            "Write the header from the manifest.",
            |op, case| {
                let (outputs, original) = (
                    op.oracle(case)?,
                    safetensors::split(file(case, "original")?).map_err(refused)?,
                );
                let target = safetensors::split(outputs["target"].bytes());
                files(["target"], target.map(|(_, data)| [safetensors::join(original.0, data)]))
            },
        ),
        accepts(
            "original-hash-unchecked",
            "patches an original that is not the one pinned",
            |case| with_field(case, "original_sha256", &sha256(file(case, "original")?)),
        ),
    ]
}

fn create_classes() -> Vec<Class> {
    let other = |draw: &mut Draw, dtype: &str, shape: &[usize]| {
        tidy(&checkpoint([("w", tensor(draw, dtype, shape))]))
    };
    let mut invalid = damaging(Spoilers::default(), "target");
    for (dtypes, shape) in
        [(["F16", "F16"], [2, 3]), (["BF16", "F16"], [2, 3]), (["BF16", "BF16"], [3, 2])]
    {
        invalid = invalid.with(move |draw, _| {
            Versions {
                original: other(draw, dtypes[0], &[2, 3]),
                target: other(draw, dtypes[1], &shape),
            }
            .to_create()
        });
    }
    let mut classes = Versions::classes(Versions::to_create);
    classes.push(invalid.class(|draw| Versions::ordinary(draw).to_create()));
    classes
}

/// The op, keeping only the changes for which `keep` holds of the index and the old and new bits.
fn keeping(framing: Framing, keep: fn(u64, u16, u16) -> bool) -> impl Fn(&Case) -> Answer {
    move |case| {
        let (original, target) = (file(case, "original")?, file(case, "target")?);
        let before = safetensors::read(original).map_err(refused)?;
        let edit = |all: &mut Vec<Changes>| {
            for changes in all {
                let old = before.tensors[&changes.name].data.as_chunks().0;
                changes.weights.retain(|&(index, new)| {
                    keep(index, u16::from_le_bytes(old[index as usize]), new)
                });
            }
        };
        files(["manifest", "patch"], created(original, target, framing, edit, |array| array))
    }
}

fn create_variants() -> Vec<Variant> {
    let (plain, by_bits) = (Framing::default(), "Compare the weights as 16-bit integers.");
    vec![
        Variant::fault(
            "compares-values",
            "misses a change between +0 and -0",
            by_bits,
            keeping(plain, |_, old, new| (old | new) << 1 != 0),
        ),
        Variant::fault(
            "nans-are-equal",
            "misses a change from one NaN to another",
            by_bits,
            keeping(plain, |_, old, new| old << 1 <= 0xFF00 || new << 1 <= 0xFF00),
        ),
        Variant::fault(
            "first-block-only",
            "misses changes beyond the first 2^16 weights",
            "Compare every block of a tensor.",
            keeping(plain, |index, _, _| index < 1 << 16),
        ),
        Variant::legal(
            "compressed",
            "deflates the arrays, with zip64 fields",
            keeping(framing(true, true), |_, _, _| true),
        ),
    ]
}
