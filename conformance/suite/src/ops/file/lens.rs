//! `file.lens_export`.

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::cast::f32_to_f16;
use bitexact_oracle::file::json::{Json, Style};
use bitexact_oracle::file::{lens, safetensors, sha256};
use bitexact_oracle::float::Format;
use serde_json::json;

use super::pytorch::{self, dict, integer, text, tuple, view};
use super::source::{checkpoint, of_bytes, stored, tidy};
use super::{
    FileOp, as_from_windows, edited, file, files, json_file, output, refuses_byte_order_mark,
    reheaded, replaced, rewriting, with_file,
};
use crate::op::variant::accepts;
use crate::op::{Answer, Class, Draw, Signature, Variant, refused};

pub(super) const OP: FileOp = FileOp {
    name: "file.lens_export",
    signature: || {
        Signature::new(
            &[("source", Dtype::U8), ("recipe", Dtype::U8), ("fp16", Dtype::U8)],
            &[
                ("evaluation", Dtype::U8),
                ("manifest", Dtype::U8),
                ("compatibility", Dtype::U8),
                ("validation", Dtype::U8),
            ],
        )
    },
    oracle,
    classes,
    variants,
    of_matrix,
    is_also_right,
};

const OUTPUTS: [&str; 4] = ["evaluation", "manifest", "validation", "compatibility"];
const FROBENIUS: &str = "relative_frobenius_error";

fn oracle(case: &Case) -> Answer {
    let export = lens::export(file(case, "source")?, file(case, "recipe")?, file(case, "fp16")?);
    files(
        OUTPUTS,
        export.map(|export| {
            [export.evaluation, export.manifest, export.validation, export.compatibility]
        }),
    )
}

/// The Frobenius errors have the tolerance of `cast.f16_error`. All else is exact.
fn is_also_right(case: &Case, expected: &Tensors, got: &Tensors) -> Option<bool> {
    let recipe = json_file(case, "recipe").ok()?;
    let side: f64 = recipe.get("d_model").ok()?.integer().ok()?;
    let elements = side * side * recipe.get("source_layers").ok()?.items().ok()?.len() as f64;
    let text = output(got, "compatibility")?;
    let mut allowed = Json::parse(output(expected, "compatibility")?).ok()?;
    adopt_close_errors(
        &mut allowed,
        &Json::parse(text).ok()?,
        (elements + 8.0) / f64::from(1 << 24),
    )?;
    let others_match = OUTPUTS[..3].iter().all(|name| expected.get(name) == got.get(name));
    Some(others_match && (allowed.write(Style::SORTED) + "\n").as_bytes() == text)
}

fn adopt_close_errors(allowed: &mut Json, found: &Json, tolerance: f64) -> Option<()> {
    let Json::Object(entries) = allowed else { return Some(()) };
    for (key, value) in entries {
        match (value, found.get(key).ok()?) {
            (Json::Float(ours), &Json::Float(theirs))
                if key == FROBENIUS && (theirs - *ours).abs() <= tolerance * *ours =>
            {
                *ours = theirs
            }
            (ours, theirs) => adopt_close_errors(ours, theirs, tolerance)?,
        }
    }
    Some(())
}

/// A lens and its recipe, which a test may make disagree.
struct Lens {
    layers: Vec<usize>,
    side: usize,
    /// All the matrices, in one storage.
    values: Vec<f32>,
    strides: [usize; 2],
    prompts_key: &'static str,
    /// Bits to flip in the last element of each cast.
    cast_error: u8,
}

impl Lens {
    fn new(draw: &mut Draw, layers: &[usize], side: usize, value: fn(&mut Draw) -> f32) -> Self {
        let values = draw.vec(layers.len() * side * side, value);
        Self {
            layers: layers.to_vec(),
            side,
            values,
            strides: [side, 1],
            prompts_key: "n_prompts",
            cast_error: 0,
        }
    }

    fn ordinary(draw: &mut Draw) -> Self {
        Self::new(draw, &[0, 2, 10], 3, Draw::weight)
    }

    fn case(&self) -> Case {
        let (shape, size) = ([self.side; 2], self.side * self.side);
        let matrix = |(index, &layer)| {
            [integer(layer), view([0, self.values.len()], index * size, &shape, &self.strides)]
        };
        let saved = dict([
            [text("J"), dict(self.layers.iter().enumerate().map(matrix))],
            [text(self.prompts_key), integer(1000)],
            [text("source_layers"), tuple(&self.layers)],
            [text("d_model"), integer(self.side)],
        ]);
        let source = pytorch::save(&saved, std::slice::from_ref(&self.values));
        let cast = |(layer, values): (&usize, &[f32])| {
            let mut data: Vec<u8> = bytemuck::cast_slice(&f32_to_f16(values)).to_vec();
            data[2 * size - 2] ^= self.cast_error;
            (format!("J.{layer}"), of_bytes("F16", &shape, data))
        };
        let fp16 = tidy(&checkpoint(self.layers.iter().zip(self.values.chunks(size)).map(cast)));
        let recipe = json!({
            "source_sha256": sha256(&source),
            "fp16_artifact_sha256": sha256(&fp16),
            "source_fit_checkpoint_sha256": sha256(b"fit"),
            "model_id": "example/model",
            "model_revision": "main",
            "source_layers": self.layers,
            "target_layer": 35,
            "d_model": self.side,
            "n_prompts": 1000,
        });
        let inputs =
            [("source", source), ("fp16", fp16), ("recipe", format!("{recipe:#}").into_bytes())];
        inputs
            .into_iter()
            .fold(Case::new("file.lens_export"), |case, (name, bytes)| with_file(case, name, bytes))
    }

    fn with_recipe(&self, old: &str, new: &str) -> Case {
        edited(&self.case(), "recipe", |recipe| replaced(recipe, old, new))
    }
}

fn of_matrix(draw: &mut Draw, matrix: &Tensor) -> Option<Case> {
    let (side, mut values) = (matrix.len().isqrt(), stored(matrix).floats().ok()?);
    values.truncate(side * side);
    (side > 0).then(|| Lens { values, ..Lens::new(draw, &[0], side, |_| 0.0) }.case())
}

/// The case with its recipe's hash of an input changed to `hash`.
fn pinning(case: &Case, key: &str, hash: &str) -> Result<Case, BackendError> {
    let recipe = json_file(case, "recipe")?;
    let old = recipe.get(key).and_then(Json::text).map_err(refused)?;
    Ok(edited(case, "recipe", |recipe| replaced(recipe, old, hash)))
}

fn classes() -> Vec<Class> {
    let values: [fn(&mut Draw) -> f32; 3] = [
        |draw| draw.signed(0.0),
        |draw| draw.tie(Format::F16, 0..=0x0800),
        |draw| draw.tie(Format::F16, 0x3000..=0x7BFD),
    ];
    let spoilers: [fn(Lens) -> Case; 12] = [
        |lens| pinning(&lens.case(), "source_sha256", &sha256(b"")).expect("the recipe is valid"),
        |lens| {
            pinning(&lens.case(), "fp16_artifact_sha256", &sha256(b""))
                .expect("the recipe is valid")
        },
        |lens| lens.with_recipe("\"n_prompts\": 1000", "\"n_prompts\": 999"),
        |lens| lens.with_recipe("\"d_model\": 3", "\"d_model\": 2"),
        |lens| lens.with_recipe("    10\n", "    11\n"),
        |lens| lens.with_recipe("example/", "/Users/"),
        |lens| lens.with_recipe("{", r#"{"provenance": {"model": {"d_model": 4}},"#),
        |lens| Lens { prompts_key: "prompts", ..lens }.case(),
        |lens| Lens { cast_error: 1, ..lens }.case(),
        |lens| Lens { strides: [1, 3], values: vec![0.5; 27], ..lens }.case(),
        |lens| Lens { values: [vec![0.5; 26], vec![f32::INFINITY]].concat(), ..lens }.case(),
        |lens| Lens { values: [vec![f32::NAN], vec![0.5; 26]].concat(), ..lens }.case(),
    ];
    vec![
        Class::random("ordinary", 2, |draw| Lens::ordinary(draw).case()),
        Class::each(
            "layers",
            [(&[7][..], 1), (&[30, 4, 100], 2), (&[1], 363)],
            |draw, (layers, side)| Lens::new(draw, layers, *side, Draw::weight).case(),
        ),
        Class::each("values", values, |draw, &value| Lens::new(draw, &[1], 9, value).case()),
        Class::random("windows-text", 1, |draw| {
            edited(&Lens::ordinary(draw).case(), "recipe", as_from_windows)
        }),
        Class::random("non-ascii", 1, |draw| {
            Lens::ordinary(draw).with_recipe("example", "caf\u{e9}")
        }),
        Class::invalid(spoilers, |draw, spoil| spoil(Lens::ordinary(draw))),
    ]
}

/// The compatibility record with each Frobenius error changed.
fn with_errors(record: &[u8], change: fn(f64) -> f64) -> Vec<u8> {
    let line = |line: &str| match line.split_once(&format!("{FROBENIUS}\": ")) {
        Some((start, rest)) => {
            let number = rest.trim_end_matches([',', '\n']);
            let changed =
                Json::Float(change(number.parse().unwrap_or_default())).write(Style::COMPACT);
            format!("{start}{FROBENIUS}\": {changed}{}", &rest[number.len()..])
        }
        None => line.to_owned(),
    };
    String::from_utf8_lossy(record).split_inclusive('\n').map(line).collect::<String>().into_bytes()
}

fn variants() -> Vec<Variant> {
    let squared = [
        "squared-error",
        "records the squares of the Frobenius errors",
        "Take the square root of both sums.",
    ];
    vec![
        rewriting(
            [
                "numeric-layer-order",
                "puts J.2 before J.10",
                "Sort the names as text, by code point.",
            ],
            "evaluation",
            |file| {
                let lens = safetensors::read(file)?;
                let mut tensors: Vec<_> =
                    lens.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
                tensors.sort_by_key(|(name, _)| name.len());
                let (ordered, data) = safetensors::lay_out(tensors);
                let file = safetensors::join(safetensors::split(file)?.0, &data);
                reheaded(&file, Style::RAW, |entries| drop(entries.splice(1.., ordered)))
            },
        ),
        rewriting(
            [
                "no-final-newline",
                "ends the manifest without a newline",
                "End each JSON record with one newline.",
            ],
            "manifest",
            |text| Ok(text.trim_ascii_end().to_vec()),
        ),
        rewriting(squared, "compatibility", |record| {
            Ok(with_errors(record, |error| error * error))
        }),
        refuses_byte_order_mark("recipe"),
        accepts("source-hash-unchecked", "exports a source that is not the one pinned", |case| {
            pinning(case, "source_sha256", &sha256(file(case, "source")?))
        }),
        Variant::legal("f32-errors", "works the Frobenius errors out in f32", |case| {
            let outputs = oracle(case)?;
            let record =
                with_errors(outputs["compatibility"].bytes(), |error| f64::from(error as f32));
            Ok(outputs.with("compatibility", Tensor::vector(record)))
        }),
    ]
}
