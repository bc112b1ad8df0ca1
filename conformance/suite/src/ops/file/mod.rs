//! The `file` ops. Their inputs and outputs are whole files, as 1-D U8 tensors.

mod b93;
mod convert;
mod lens;
mod patch;
mod pytorch;
mod source;
mod table;

use bitexact_api::{BackendError, Case, Tensor, Tensors};
use bitexact_oracle::Refusal;
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::{Checkpoint, safetensors};
use bitexact_oracle::float::Format;

use crate::judge::{self, Verdict};
use crate::op::{
    Answer, Axis, Class, Draw, Form, Kernel, Level, Limits, Op, Scope, Signature, Steps, Tiling,
    Trial, Variant, Weights, Workload, refused,
};

pub(super) const OPS: &[&dyn Op] = &[
    &convert::OP,
    &table::ROWS,
    &table::EXTRACT,
    &lens::OP,
    &patch::APPLY,
    &patch::CREATE,
    &b93::ENCODE,
    &b93::DECODE,
];

/// What differs between the file ops.
struct FileOp {
    name: &'static str,
    signature: fn() -> Signature,
    oracle: fn(&Case) -> Answer,
    classes: fn() -> Vec<Class>,
    variants: fn() -> Vec<Variant>,
    /// A case about one matrix, for benchmarks and real weights.
    of_matrix: fn(&mut Draw, &Tensor) -> Option<Case>,
    /// Whether outputs (the last argument) are as right as the oracle's although their bytes differ.
    is_also_right: fn(&Case, &Tensors, &Tensors) -> Option<bool>,
}

/// For an op that has only one right answer.
fn nothing_else(_: &Case, _: &Tensors, _: &Tensors) -> Option<bool> {
    None
}

impl Op for FileOp {
    fn name(&self) -> &'static str {
        self.name
    }

    fn signature(&self) -> Signature {
        (self.signature)().form(Form::Axes(&["elements"]))
    }

    fn oracle(&self, case: &Case) -> Answer {
        (self.oracle)(case)
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        (self.classes)()
    }

    fn variants(&self) -> Vec<Variant> {
        (self.variants)()
    }

    fn workloads(&self) -> Vec<Workload> {
        let of_matrix = self.of_matrix;
        vec![Workload::new("2048x2048", move |draw| {
            let weights = draw.vec(2048 * 2048, Draw::weight);
            let matrix = Tensor::new(&[2048, 2048], bitexact_oracle::cast::f32_to_bf16(&weights));
            of_matrix(draw, &matrix).expect("every file op takes a square BF16 matrix")
        })]
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        (self.of_matrix)(draw, &weights.stored).map(Trial::from)
    }

    /// A file with two bytes exchanged is seldom another valid file.
    fn can_have(&self, _: &str) -> bool {
        false
    }

    /// The elements of a file are its bytes.
    fn shape(&self, case: &Case) -> Option<Vec<usize>> {
        Some(vec![case.inputs.get(self.signature().main_input())?.len()])
    }

    fn extents(&self, shape: &[usize]) -> Vec<(&'static str, usize)> {
        vec![("elements", shape.iter().product())]
    }

    /// A file cannot be cut to size, so one that is outside the limits is left out.
    fn fit(&self, _: &Case, wanted: &[usize], _: &Limits, _: &mut Draw) -> Option<Vec<usize>> {
        Some(wanted.to_vec())
    }

    fn tiled(&self, _: &Tiling<'_>, _: &mut Draw) -> Option<Case> {
        None
    }

    /// The shapes of a matrix in the file. The oracle reads files slowly, so only the full level
    /// goes past 2^24 elements.
    fn large_shapes(&self, level: Level) -> Vec<Vec<usize>> {
        match level {
            Level::Quick => vec![vec![4, 7168], vec![130, 288], vec![1000, 576], vec![65_601, 33]],
            _ => vec![vec![3, 151_936], vec![1030, 2080], vec![4131, 4099]],
        }
    }

    /// Ties of both 16-bit formats among ordinary weights. Some ops take only BF16.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let values = draw.vec(4096, |draw| match draw.below(4) {
            0 => draw.tie(Format::F16, 0..=0x7000),
            1 => draw.tie(Format::BF16, 0x3000..=0x4600),
            _ => draw.weight(),
        });
        let halves = Tensor::vector(bitexact_oracle::cast::f32_to_bf16(&values));
        [Tensor::vector(values), halves].into_iter().find_map(|pool| {
            let sources = &[Case::new(self.name).with_input("w", pool)];
            let matrix = Steps::new(1, &[("w", 1)]).tile(&Tiling { sources, ..*tiling }, draw)?;
            (self.of_matrix)(draw, &matrix.inputs["w"]).filter(|case| self.oracle(case).is_ok())
        })
    }

    /// Taking bytes out of a file only breaks it, so a source shrinks by whole tensors.
    fn axes(&self, case: &Case) -> Vec<Axis> {
        let Ok(whole) =
            file(case, "source").and_then(|bytes| safetensors::read(bytes).map_err(refused))
        else {
            return Vec::new();
        };
        let case = case.clone();
        vec![Axis::new("tensor", whole.tensors.len(), move |range| {
            let (mut fewer, mut indices) = (whole.clone(), 0..);
            fewer
                .tensors
                .retain(|_, _| indices.next().is_some_and(|index| !range.contains(&index)));
            Some(with_file(case.clone(), "source", safetensors::canonical(&fewer).ok()?))
        })]
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(judge::against_oracle(self, trial, &mut |case| {
            let got = kernel(case)?;
            let is_also_right =
                |expected: &Tensors| (self.is_also_right)(case, expected, &got) == Some(true);
            Ok(trial.expected(self).clone().ok().filter(is_also_right).unwrap_or(got))
        }))
    }
}

fn file<'a>(case: &'a Case, input: &str) -> Result<&'a [u8], BackendError> {
    case.vector(input)
}

fn with_file(case: Case, input: &str, bytes: impl Into<Vec<u8>>) -> Case {
    case.with_input(input, Tensor::vector(bytes.into()))
}

/// The case with one of its files changed.
fn edited(case: &Case, input: &str, edit: impl FnOnce(&[u8]) -> Vec<u8>) -> Case {
    with_file(case.clone(), input, edit(case.inputs[input].bytes()))
}

/// The tensors of the input `source`.
fn source(case: &Case) -> Result<Checkpoint, BackendError> {
    bitexact_oracle::file::read(file(case, "source")?).map_err(refused)
}

fn json_file(case: &Case, input: &str) -> Result<Json, BackendError> {
    Json::parse_file(file(case, input)?).map_err(refused)
}

fn files<const N: usize>(names: [&str; N], contents: Result<[Vec<u8>; N], Refusal>) -> Answer {
    Ok(names.into_iter().zip(contents.map_err(refused)?.map(Tensor::vector)).collect())
}

/// An output that is a file.
fn output<'a>(outputs: &'a Tensors, name: &str) -> Option<&'a [u8]> {
    outputs.get(name).filter(|tensor| tensor.shape().len() == 1)?.values()
}

/// A fault that changes one of the files that the oracle writes.
fn rewriting(
    [id, summary, fix]: [&'static str; 3],
    output: &'static str,
    rewrite: impl Fn(&[u8]) -> Result<Vec<u8>, Refusal> + Send + Sync + 'static,
) -> Variant {
    Variant::around_oracle(id, summary, fix, move |op, case| {
        let outputs = op.oracle(case)?;
        let changed = rewrite(outputs[output].bytes()).map_err(refused)?;
        Ok(outputs.with(output, Tensor::vector(changed)))
    })
}

/// A safetensors file with its header written again, in this style and after `edit`.
fn reheaded(
    file: &[u8],
    style: Style,
    edit: impl FnOnce(&mut Vec<(String, Json)>),
) -> Result<Vec<u8>, Refusal> {
    let (header, data) = safetensors::split(file)?;
    let mut entries = Json::parse(header)?.entries()?.to_vec();
    edit(&mut entries);
    let header = Json::Object(entries).write(style);
    let padding = " ".repeat(header.len().next_multiple_of(8) - header.len());
    Ok(safetensors::join((header + &padding).as_bytes(), data))
}

/// The bytes with the first `old` replaced, if there is one.
fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    match bytes.windows(old.len()).position(|found| found == old.as_bytes()) {
        Some(start) => [&bytes[..start], new.as_bytes(), &bytes[start + old.len()..]].concat(),
        None => bytes.to_vec(),
    }
}

/// JSON text as a Windows editor saves it, with any hashes in upper case.
fn as_from_windows(text: &[u8]) -> Vec<u8> {
    let is_hash =
        |part: &str| part.len() == 64 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
    let text = String::from_utf8_lossy(text);
    let parts = text
        .split('"')
        .map(|part| if is_hash(part) { part.to_uppercase() } else { part.to_owned() });
    format!("\u{FEFF}{}\n", parts.collect::<Vec<_>>().join("\"")).replace('\n', "\r\n").into_bytes()
}

/// A fault that refuses a byte-order mark before this input.
fn refuses_byte_order_mark(input: &'static str) -> Variant {
    let summary = format!("refuses a byte-order mark before the {input}");
    Variant::around_oracle(
        "refuses-byte-order-mark",
        &summary,
        "Skip EF BB BF at the start of a text file.",
        move |op, case| {
            if file(case, input)?.starts_with("\u{FEFF}".as_bytes()) {
                return Err(BackendError::Rejects("unexpected character at the start".to_owned()));
            }
            op.oracle(case)
        },
    )
    .unrecognisable()
}
