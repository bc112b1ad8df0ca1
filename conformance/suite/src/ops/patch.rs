//! `patch.scatter`.

use bitexact_api::{Case, Dtype, Tensor, Tensors, bf16};
use bitexact_oracle::float::Format;
use bitexact_oracle::{cast, patch};

use super::invalid::{Spoilers, with_element};
use super::table::any_number;
use crate::op::variant::accepts;
use crate::op::{
    Answer, Axis, Class, Draw, Effort, Op, Scope, Signature, Steps, Tiling, Trial, Variant,
    Weights, Workload, refused, sizes, without,
};

pub(super) struct Scatter;

/// `count` rising indices below `len`, which include the last and the first if there is room.
fn rising(draw: &mut Draw, len: usize, count: usize) -> Vec<u64> {
    let count = count.min(len);
    let stretch = |index: usize| index * len / count..=(index + 1) * len / count - 1;
    let mut indices: Vec<u64> = (0..count).map(|index| draw.size(stretch(index)) as u64).collect();
    indices.iter_mut().take(1).for_each(|first| *first = 0);
    indices.iter_mut().rev().take(1).for_each(|last| *last = len as u64 - 1);
    indices
}

fn case(draw: &mut Draw, weights: Tensor, indices: Vec<u64>, bits: fn(&mut Draw) -> u16) -> Case {
    Case::new(Scatter.name())
        .with_input("weights", weights)
        .with_input("bits", draw.tensor(&[indices.len()], bits))
        .with_input("indices", Tensor::vector(indices))
}

fn number_bits(draw: &mut Draw) -> u16 {
    any_number(draw).to_bits()
}

fn patched(draw: &mut Draw, shape: &[usize], count: usize, bits: fn(&mut Draw) -> u16) -> Case {
    let weights = draw.tensor(shape, |draw| bf16::from_bits(bits(draw)));
    let indices = rising(draw, weights.len(), count);
    case(draw, weights, indices, bits)
}

/// Weights and a patch of `count` changes, both made of the sources' values.
fn tiled_with(tiling: &Tiling<'_>, count: usize, draw: &mut Draw) -> Option<Case> {
    let indices = rising(draw, tiling.len(), count);
    let patch = Tiling { shape: &[indices.len()], ..*tiling };
    let bits = Steps::new(1, &[("bits", 1)]).tile(&patch, draw)?.inputs.remove("bits")?;
    let weights = Steps::new(1, &[("weights", 1)]).tile(tiling, draw)?;
    Some(weights.with_input("bits", bits).with_input("indices", Tensor::vector(indices)))
}

/// The op with `write` in place of the assignment. It is given the weights, the position in the
/// patch, the index and the bits.
fn writing(write: fn(&mut [bf16], usize, usize, bf16)) -> impl Fn(&Case) -> Answer {
    move |case| {
        let weights = case.input::<bf16>("weights")?;
        let mut patched = weights.to_vec();
        for (position, (&index, &bits)) in
            case.vector::<u64>("indices")?.iter().zip(case.vector("bits")?).enumerate()
        {
            write(&mut patched, position, index as usize, bf16::from_bits(bits));
        }
        Ok(Tensors::one("weights", Tensor::new(weights.shape, patched)))
    }
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        "patch.scatter"
    }

    fn signature(&self) -> Signature {
        let inputs = &[("weights", Dtype::BF16), ("indices", Dtype::U64), ("bits", Dtype::U16)];
        Signature::new(inputs, &[("weights", Dtype::BF16)])
    }

    fn oracle(&self, case: &Case) -> Answer {
        let weights = case.input::<bf16>("weights")?;
        let patched = patch::scatter(&weights, case.vector("indices")?, case.vector("bits")?)
            .map_err(refused)?;
        Ok(Tensors::one("weights", Tensor::new(weights.shape, patched)))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let mut extents: Vec<(Vec<usize>, usize)> =
            sizes::shapes().into_iter().map(|shape| (shape, 9)).collect();
        extents.extend(
            sizes::up_to(sizes::ELEMENTS).into_iter().map(|count| (vec![count + 7], count)),
        );
        let of_bits =
            |name, bits| Class::random(name, 8, move |draw| patched(draw, &[7, 11], 30, bits));
        vec![
            of_bits("ordinary", number_bits),
            of_bits("zeros", |draw| draw.pick(&[0, 0x8000, 0x3F80, 1, 0x8001])),
            of_bits("nans", |draw| draw.bits() as u16 | 0x7F80),
            Class::each("dense", 1..=9, |draw, &len| patched(draw, &[len], len, number_bits)),
            // A kernel may copy what looks like a run of neighbours as one block.
            Class::each("runs", [8, 16, 32, 33, 64, 128, 256, 1024], |draw, &len| {
                let hole = draw.size(1..=len - 1) as u64;
                let indices = (0..=2 * len as u64).filter(|&index| index != hole);
                let weights = draw.tensor(&[2 * len + 5], any_number);
                case(draw, weights, indices.collect(), number_bits)
            }),
            // A kernel may store the steps between indices, and not the indices.
            Class::each("gaps", sizes::from_one_to(sizes::ELEMENTS), |draw, &gap| {
                let weights = draw.tensor(&[gap + 9], any_number);
                case(
                    draw,
                    weights,
                    [0, 3, 3 + gap, 7 + gap].map(|index| index as u64).into(),
                    number_bits,
                )
            }),
            Class::each("sizes", extents, |draw, (shape, count)| {
                patched(draw, shape, *count, number_bits)
            }),
            Spoilers::default()
                .values("indices", &[77u64, 1 << 32, 1 << 63, u64::MAX])
                .with(|_, case| with_element(case, "indices", 1, 0u64))
                .with(|_, case| with_element(case, "indices", 19, 76u64))
                .with(|_, case| with_element(case, "indices", 8, 1u64))
                .shorter("bits")
                .dtype("indices", Dtype::I64)
                .dtype("weights", Dtype::F16)
                .higher_rank("indices")
                .class(|draw| patched(draw, &[7, 11], 21, number_bits)),
            Class::random("huge", 1, |draw| {
                let len = (1 << 31) + 4096;
                let indices = vec![0, (1 << 30) + 1, (1 << 31) - 1, 1 << 31, len as u64 - 1];
                case(draw, Tensor::vector(bytemuck::zeroed_vec::<bf16>(len)), indices, |draw| {
                    draw.bits() as u16 | 1
                })
            })
            .with_effort(Effort::Huge(18 << 30)),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let copy_bits = "Copy the 16 bits as an integer, with no float operation or test.";
        vec![
            Variant::fault(
                "adds",
                "adds the patch to the weight; it replaces it",
                copy_bits,
                writing(|weights, _, index, bits| weights[index] += bits),
            ),
            Variant::fault(
                "skips-equal-values",
                "skips a write when the values compare equal, so +0 and -0 stay as they were",
                copy_bits,
                writing(|weights, _, index, bits| {
                    if weights[index] != bits {
                        weights[index] = bits;
                    }
                }),
            ),
            Variant::fault(
                "through-f32",
                "passes the bits through f32, which quiets a signalling NaN",
                copy_bits,
                writing(|weights, _, index, bits| weights[index] = bf16::from_f32(bits.to_f32())),
            ),
            Variant::fault(
                "16-bit-offset",
                "writes to an index that wraps at 2^16 (the small analogue of a 32-bit offset)",
                "Keep indices in 64 bits.",
                writing(|weights, _, index, bits| weights[index % 65_536] = bits),
            )
            .like("pytorch/pytorch/issues/188756"),
            Variant::fault(
                "16-bit-gaps",
                "keeps only 16 bits of the step from one index to the next",
                "Keep the steps in 64 bits, or escape the long ones.",
                |case| {
                    let (mut right, mut wrong) = (0, 0);
                    let indices = case.vector::<u64>("indices")?.iter().map(|&index| {
                        wrong += (index - std::mem::replace(&mut right, index)) % 65_536;
                        wrong
                    });
                    let moved =
                        case.clone().with_input("indices", Tensor::vector(indices.collect()));
                    writing(|weights, _, index, bits| weights[index] = bits)(&moved)
                },
            ),
            Variant::fault(
                "first-block-only",
                "applies only the first 1024 changes",
                "Launch enough blocks for all of the patch, or loop over it.",
                writing(|weights, position, index, bits| {
                    if position < 1024 {
                        weights[index] = bits;
                    }
                }),
            ),
            accepts("accepts-repeats", "accepts an index that is given twice", |case| {
                let (indices, bits) = (case.vector::<u64>("indices")?, case.vector::<u16>("bits")?);
                let mut changes: Vec<(u64, u16)> =
                    indices.iter().copied().zip(bits.iter().copied()).collect();
                changes.dedup_by_key(|change| change.0);
                if indices.len() != bits.len() {
                    return Ok(case.clone());
                }
                let (indices, bits): (Vec<u64>, Vec<u16>) = changes.into_iter().unzip();
                Ok(case
                    .clone()
                    .with_input("indices", Tensor::vector(indices))
                    .with_input("bits", Tensor::vector(bits)))
            }),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| {
            patched(draw, shape, shape[0] * shape[1] / 100, number_bits)
        })
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let indices = rising(draw, weights.values.len(), weights.values.len() / 100 + 2);
        Some(
            case(
                draw,
                Tensor::new(weights.shape(), cast::f32_to_bf16(&weights.values)),
                indices,
                number_bits,
            )
            .into(),
        )
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        tiled_with(tiling, tiling.sources.first()?.inputs.get("bits")?.len(), draw)
    }

    /// The largest patch has more than 2^21 changes.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        tiled_with(tiling, tiling.len().div_ceil(8), draw)
    }

    fn code_format(&self, _: &Case, tensor: &str) -> Option<Format> {
        (tensor == "bits").then_some(Format::BF16)
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let whole = case.clone();
        let len = case.vector::<bf16>("weights").map_or(0, <[bf16]>::len);
        // Indices follow their weights, so only weights that are not patched can go.
        let weights = Axis::new("weight", len, move |gone| {
            let (start, end) = (gone.start as u64, gone.end as u64);
            let follow = |&index: &u64| {
                if index < start { Some(index) } else { Some(index.checked_sub(end)? + start) }
            };
            let indices =
                whole.vector::<u64>("indices").ok()?.iter().map(follow).collect::<Option<_>>()?;
            let weights = without(&whole.inputs["weights"], 0, gone)?;
            Some(
                whole
                    .clone()
                    .with_input("weights", weights)
                    .with_input("indices", Tensor::vector(indices)),
            )
        });
        vec![Axis::along("change", case, &[("indices", 0, 1), ("bits", 0, 1)]), weights]
    }
}
