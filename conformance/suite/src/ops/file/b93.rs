//! `file.b93_encode` and `file.b93_decode`.

use bitexact_api::{BackendError, Case, Dtype, Tensor};
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::{Checkpoint, b93q1, safetensors};
use serde_json::{Map, Value, json};

use super::source::{FLOATS, checkpoint, damaging, loose, model, of_bytes, stored, tensor, tidy};
use super::{
    FileOp, as_from_windows, edited, file, files, json_file, nothing_else, refuses_byte_order_mark,
    replaced, rewriting, source, with_file,
};
use crate::op::variant::accepts;
use crate::op::{Answer, Class, Draw, Law, Signature, Variant, refused};
use crate::ops::invalid::Spoilers;

pub(super) const ENCODE: FileOp = FileOp {
    name: "file.b93_encode",
    signature: || {
        Signature::new(
            &[
                ("source", Dtype::U8),
                ("plan", Dtype::U8),
                ("config", Dtype::U8),
                ("provenance", Dtype::U8),
            ],
            &[("text", Dtype::U8), ("manifest", Dtype::U8)],
        )
    },
    oracle: encode,
    classes: encode_classes,
    variants: encode_variants,
    of_matrix: |_, matrix| Some(of_matrix(matrix)),
    is_also_right: nothing_else,
};

pub(super) const DECODE: FileOp = FileOp {
    name: "file.b93_decode",
    signature: || {
        Signature::new(&[("text", Dtype::U8)], &[("model", Dtype::U8), ("config", Dtype::U8)])
    },
    oracle: |case| {
        let (model, config) = b93q1::decode(file(case, "text")?).map_err(refused)?;
        files(
            ["model", "config"],
            safetensors::canonical(&model)
                .map(|model| [model, config.write(Style::INDENTED).into_bytes()]),
        )
    },
    classes: decode_classes,
    variants: decode_variants,
    of_matrix: |_, matrix| to_decode(&of_matrix(matrix)),
    is_also_right: nothing_else,
};

const INTEGERS: [&str; 7] = ["I64", "I32", "I16", "I8", "U32", "U16", "U8"];

/// Numbers on both sides of each rule by which Python spells them.
const NUMBERS: &str = r#"{"z": [0.0001, 0.00001, 1e15, 1e16, 1.5E+300, 10e-1, -0.0, -0, 5e-324, 1125899906842624.25],
    "a": {"big": 123456789012345678901234567890, "limit": [0.0, Infinity], "none": {}, "\u0041\/": [null, true, []]}}"#;

fn encode(case: &Case) -> Answer {
    let (source, plan) = (source(case)?, b93q1::plan(&json_file(case, "plan")?).map_err(refused)?);
    let tensors: Vec<_> =
        source.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    files(
        ["text", "manifest"],
        b93q1::encode(
            &tensors,
            &plan,
            &json_file(case, "config")?,
            &json_file(case, "provenance")?,
        ),
    )
}

fn case(source: Vec<u8>, plan: Value) -> Case {
    let inputs = [
        ("source", source),
        ("plan", format!("{plan:#}").into_bytes()),
        ("config", b"{}".to_vec()),
        ("provenance", b"{\"step\": 3}".to_vec()),
    ];
    inputs
        .into_iter()
        .fold(Case::new("file.b93_encode"), |case, (name, bytes)| with_file(case, name, bytes))
}

fn of_matrix(matrix: &Tensor) -> Case {
    case(tidy(&checkpoint([("w", stored(matrix))])), json!({"w": [1, 64]}))
}

/// Quantises the tensors whose names start with `w`.
fn planned(draw: &mut Draw, model: &Checkpoint) -> Case {
    let chosen = model.tensors.keys().filter(|name| name.starts_with('w'));
    let plan: Map<_, _> = chosen
        .map(|name| (name.clone(), json!([draw.size(1..=2), draw.pick(&[1, 4, 7, 1000])])))
        .collect();
    case(loose(draw, model), plan.into())
}

fn ordinary(draw: &mut Draw) -> Case {
    let mut model =
        checkpoint([("bias", tensor(draw, "F32", &[3])), ("w", tensor(draw, "F32", &[3, 10]))]);
    model.tensors.insert("steps".to_owned(), of_bytes("I64", &[], 7i64.to_le_bytes().to_vec()));
    case(tidy(&model), json!({"w": [1, 4]}))
}

fn of_dtypes(draw: &mut Draw, names: &[&str], dtypes: &[&str]) -> Case {
    let model = model(draw, names, dtypes);
    planned(draw, &model)
}

/// The valid classes of both ops, each case passed through `finish`.
fn shared_classes(finish: fn(Case) -> Case) -> Vec<Class> {
    let shapes: [&[usize]; 6] = [&[], &[0], &[0, 3], &[3, 0], &[2, 3, 1, 5], &[2, 40_001]];
    vec![
        Class::random("ordinary", 2, move |draw| finish(ordinary(draw))),
        Class::each("dtypes", FLOATS.into_iter().chain(INTEGERS), move |draw, dtype| {
            finish(of_dtypes(draw, &["plain", "w"], &[dtype]))
        }),
        Class::each("shapes", shapes, move |draw, shape| {
            let model = checkpoint(
                [("f", "F32"), ("i", "I8"), ("w", "F32")]
                    .map(|(name, dtype)| (name, tensor(draw, dtype, shape))),
            );
            finish(planned(draw, &model))
        }),
        Class::random("names", 1, move |draw| {
            finish(of_dtypes(draw, &["", "w.10", "w.2", "say \"a\",\t"], &FLOATS))
        }),
        Class::random("json", 1, move |draw| finish(with_file(ordinary(draw), "config", NUMBERS))),
    ]
}

static OFFSETS: Law = Law {
    name: "law-offsets",
    holds: |_, outputs| {
        let manifest: Value = serde_json::from_slice(outputs["manifest"].bytes())
            .map_err(|error| error.to_string())?;
        let separators =
            outputs["text"].bytes().iter().enumerate().filter(|&(_, &byte)| byte == b'\\');
        let starts: Vec<usize> = separators.map(|(index, _)| index + 1).collect();
        for (record, fields) in starts.get(4..).unwrap_or_default().chunks_exact(7).enumerate() {
            for (key, field) in [("record_offset", 0), ("scale_offset", 5), ("payload_offset", 6)] {
                let found = &manifest["tensors"][record][key];
                if *found != fields[field] {
                    return Err(format!(
                        "{key} of record {record} is {found}, but its field starts at {}",
                        fields[field]
                    ));
                }
            }
        }
        Ok(())
    },
};

fn encode_classes() -> Vec<Class> {
    let unwritable = [
        ("mask", of_bytes("BOOL", &[], vec![1])),
        ("count", of_bytes("U64", &[], vec![0xFF; 8])),
        ("nan", of_bytes("F32", &[], vec![0xFF; 4])),
        ("w", of_bytes("F16", &[], vec![0, 0x7C])),
        ("\u{e9}", of_bytes("U8", &[], vec![1])),
        ("a\\b", of_bytes("U8", &[], vec![1])),
    ];
    let mut invalid = damaging(Spoilers::default(), "source");
    for entry in unwritable {
        invalid = invalid.with(move |draw, _| planned(draw, &checkpoint([entry.clone()])));
    }
    for (input, text) in [
        ("plan", r#"{"w":[3,4]}"#),
        ("plan", r#"{"w":[1,0]}"#),
        ("config", "[\"\u{e9}\"]"),
        ("provenance", r#"["\""]"#),
    ] {
        invalid = invalid.with(move |_, case| with_file(case, input, text));
    }
    let mut classes = shared_classes(|case| case);
    classes.extend([
        Class::random("windows-text", 1, |draw| {
            ["plan", "config"]
                .iter()
                .fold(ordinary(draw), |case, input| edited(&case, input, as_from_windows))
        }),
        Class::law(&OFFSETS, 0..3, |draw, _| {
            of_dtypes(draw, &["a", "b", "w", "wide"], &["F32", "I16"])
        }),
        invalid.class(ordinary),
    ]);
    classes
}

/// A JSON value with every object's keys sorted.
fn sorted(text: &[u8]) -> Vec<u8> {
    Json::parse_file(text).map_or(text.to_vec(), |value| value.write(Style::SORTED).into_bytes())
}

fn sorts_config(input: &'static str, sort: fn(&[u8]) -> Vec<u8>) -> Variant {
    Variant::around_oracle(
        "sorts-config",
        "sorts the keys of the config",
        "Keep JSON objects in the order in which they were read.",
        move |op, case| op.oracle(&edited(case, input, sort)),
    )
}

fn encode_variants() -> Vec<Variant> {
    let as_python = "Spell floats as Python's repr does, such as 1e-05, 1e+16 and 1.0.";
    vec![
        sorts_config("config", sorted),
        rewriting(["short-exponents", "writes 1e-5 for 1e-05", as_python], "text", |text| {
            Ok(replaced(text, ",1e-05,", ",1e-5,"))
        }),
        rewriting(
            [
                "no-final-separator",
                "does not end the last field",
                "End every field with a backslash, the last one too.",
            ],
            "text",
            |text| Ok(text[..text.len() - 1].to_vec()),
        ),
        rewriting(
            ["offsets-from-one", "counts payload offsets from 1", "Count offsets from 0."],
            "manifest",
            |manifest| {
                let line = |line: &str| match line
                    .strip_prefix("      \"payload_offset\": ")
                    .and_then(|rest| rest.trim_end_matches([',', '\n']).parse::<u64>().ok())
                {
                    Some(offset) => format!("      \"payload_offset\": {},\n", offset + 1),
                    None => line.to_owned(),
                };
                Ok(String::from_utf8_lossy(manifest)
                    .split_inclusive('\n')
                    .map(line)
                    .collect::<String>()
                    .into_bytes())
            },
        ),
        refuses_byte_order_mark("plan"),
        accepts("accepts-backslashes", "accepts a config that cannot be read back", |case| {
            Ok(with_file(case.clone(), "config", "{}"))
        }),
    ]
}

fn to_decode(encoding: &Case) -> Option<Case> {
    Some(Case::new("file.b93_decode").with_input("text", encode(encoding).ok()?["text"].clone()))
}

fn decodable(encoding: Case) -> Case {
    to_decode(&encoding).expect("the generator's models can be encoded")
}

/// The text with the field at `index` replaced.
fn with_field(text: &[u8], index: usize, edit: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let fields = text.split(|&byte| byte == b'\\').enumerate();
    fields
        .map(|(at, field)| if at == index { edit(field) } else { field.to_vec() })
        .collect::<Vec<_>>()
        .join(&b'\\')
}

fn decode_classes() -> Vec<Class> {
    // An ordinary text has `bias` in fields 5 to 11, `steps` in 12 to 18, and `w` in 19 to 25.
    let wrong_fields = [
        (0, "B93Q2"),
        (1, "0123456789"),
        (2, "{"),
        (3, ""),
        (4, "2"),
        (4, "4"),
        (12, "bias"),
        (7, "x"),
        (6, "4"),
        (11, "/7MKx/7MKx~~~~~"),
        (11, "/7MKx/7MKx/7MK\""),
        (18, "7,8"),
        (18, "9223372036854775808"),
        (20, "3,9"),
        (22, "3"),
        (23, "0"),
        (23, "5"),
        (26, "more"),
    ];
    let mut invalid = Spoilers::default()
        .with(|_, case| edited(&case, "text", |text| text[..text.len() - 1].to_vec()));
    for (index, field) in wrong_fields {
        invalid = invalid.with(move |_, case| {
            edited(&case, "text", |text| with_field(text, index, |_| field.into()))
        });
    }
    let mut classes = shared_classes(decodable);
    classes.extend([
        Class::each("windows-text", [("", "\n"), ("\u{FEFF}", "\r\n")], |draw, (before, after)| {
            edited(&decodable(ordinary(draw)), "text", |text| {
                [before.as_bytes(), text, after.as_bytes()].concat()
            })
        }),
        invalid.class(|draw| decodable(ordinary(draw))),
    ]);
    classes
}

fn decode_variants() -> Vec<Variant> {
    let compact_sorted = |text: &[u8]| {
        with_field(text, 2, |config| {
            sorted(config).into_iter().filter(|&byte| byte != b'\n').collect()
        })
    };
    vec![
        sorts_config("text", compact_sorted),
        refuses_byte_order_mark("text"),
        rewriting(
            [
                "integers-through-f64",
                "reads integers as floats, which rounds those above 2^53",
                "Parse kind i as 64-bit integers.",
            ],
            "model",
            |model| {
                let mut model = safetensors::read(model)?;
                let integers = model
                    .tensors
                    .values_mut()
                    .filter(|tensor| tensor.dtype == "I64")
                    .flat_map(|tensor| tensor.data.as_chunks_mut().0);
                integers.for_each(|bytes| {
                    *bytes = (i64::from_le_bytes(*bytes) as f64 as i64).to_le_bytes()
                });
                safetensors::canonical(&model)
            },
        ),
        Variant::around_oracle(
            "refuses-empty-integers",
            "refuses an integer tensor with no elements",
            "Read an empty payload as no integers.",
            |op, case| match file(case, "text")?.windows(9).any(|fields| fields == br"\i\0\0\\\") {
                true => Err(BackendError::Rejects("an empty string is not an integer".to_owned())),
                false => op.oracle(case),
            },
        )
        .unrecognisable(),
        accepts("accepts-unterminated", "accepts a text whose last field has no end", |case| {
            Ok(edited(case, "text", |text| [text, b"\\"].concat()))
        }),
    ]
}
