//! `table.rows`.

use bitexact_api::{Case, Dtype, Tensor, Tensors, bf16};
use bitexact_oracle::{cast, table};

use super::invalid::Spoilers;
use crate::op::variant::{narrow_offset, strides_ignored, with_output, zero_blocks_skipped};
use crate::op::{
    Answer, Axis, Class, Draw, Effort, Form, Level, Op, Scope, Signature, Tiling, Trial, Variant,
    Weights, Workload, refused, sizes, without,
};

pub(super) struct Rows;

fn case(table: Tensor, ids: Vec<i64>) -> Case {
    Case::new(Rows.name()).with_input("table", table).with_input("ids", Tensor::vector(ids))
}

fn any_bits(draw: &mut Draw) -> bf16 {
    bf16::from_bits(draw.bits() as u16)
}

/// Any bits but a NaN, which has its own class.
pub(super) fn any_number(draw: &mut Draw) -> bf16 {
    bf16::from_bits(draw.below(0x7F81) as u16 | (draw.bits() as u16 & 0x8000))
}

/// `count` ids in any order and of either sign, which begin with the ends of the table.
fn ids(draw: &mut Draw, height: usize, count: usize) -> Vec<i64> {
    let height = height as i64;
    let mut ids = vec![height - 1, -height, 0, -1];
    ids.resize_with(count, || draw.below(2 * height as usize) as i64 - height);
    draw.shuffle(&mut ids);
    ids
}

fn lookup(
    draw: &mut Draw,
    [height, width, count]: [usize; 3],
    value: fn(&mut Draw) -> bf16,
) -> Case {
    case(
        draw.tensor(&[height, width], value),
        ids(draw, height, if height == 0 { 0 } else { count }),
    )
}

/// A table of more than 2^31 elements. Only the rows that are read are filled, so the rest
/// costs no memory until a backend copies it.
fn huge(draw: &mut Draw) -> Case {
    let (height, width) = (200_000, 10_752);
    let mut table = bytemuck::zeroed_vec::<bf16>(height * width);
    let rows = [0, 99_864, 199_728, 199_729, height - 1];
    for row in rows {
        table[row * width..][..width].fill_with(|| any_number(draw));
    }
    case(
        Tensor::new(&[height, width], table),
        rows.iter().map(|&row| row as i64).chain([-1]).collect(),
    )
}

fn with_ids(change: fn(&mut Vec<i64>, i64)) -> impl Fn(&dyn Op, &Case) -> Answer {
    move |op, case| {
        let ([height, _], _) = case.ranked::<bf16, 2>("table")?;
        let mut ids = case.vector::<i64>("ids")?.to_vec();
        change(&mut ids, height as i64);
        op.oracle(&case.clone().with_input("ids", Tensor::vector(ids)))
    }
}

fn rows_from_wrapped_starts(case: &Case) -> Answer {
    let (([height, width], table), ids) = (case.ranked("table")?, case.vector::<i64>("ids")?);
    let rows = ids.iter().flat_map(|id| {
        let start = id.rem_euclid(height as i64) as usize * width % 65_536;
        cast::bf16_to_f32(&table[start..][..width])
    });
    Ok(Tensors::one("rows", Tensor::new(&[ids.len(), width], rows.collect())))
}

impl Op for Rows {
    fn name(&self) -> &'static str {
        "table.rows"
    }

    fn signature(&self) -> Signature {
        let inputs = &[("table", Dtype::BF16), ("ids", Dtype::I64)];
        Signature::new(inputs, &[("rows", Dtype::F32)]).form(Form::Rank(2))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let ((shape, values), ids) = (case.ranked("table")?, case.vector("ids")?);
        let rows = table::rows(values, shape, ids).map_err(refused)?;
        Ok(Tensors::one("rows", Tensor::new(&[ids.len(), shape[1]], rows)))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let mut extents: Vec<[usize; 3]> = vec![[257, 577, 9], [300, 257, 259], [70, 1025, 65]];
        extents.extend(sizes::up_to(sizes::WIDTHS).into_iter().map(|width| [5, width, 6]));
        extents.extend(
            sizes::up_to(sizes::ELEMENTS).into_iter().flat_map(|size| [[size, 2, 9], [5, 2, size]]),
        );
        let with_sign = |name, sign: i64| {
            Class::random(name, 8, move |draw| {
                let ids = draw.vec(40, |draw| sign * draw.below(19) as i64 + sign.min(0));
                case(draw.tensor(&[19, 7], any_number), ids)
            })
        };
        vec![
            with_sign("repeats", 1),
            with_sign("negative-ids", -1),
            Class::random("every-value", 1, |_| {
                let table = Tensor::new(&[256, 256], (0..=u16::MAX).map(bf16::from_bits).collect());
                case(table, (0..256).rev().collect())
            })
            .with_effort(Effort::Fixed),
            Class::each("uniform-rows", [1, 8, 33, 64, 257], |draw, &width| {
                let values = draw.runs([48, width], |draw| {
                    let any = any_number(draw).to_bits();
                    bf16::from_bits(draw.pick(&[0, 0x8000, 0x8000, 1, 0x8001, 0xFF80, any, any]))
                });
                case(Tensor::new(&[48, width], values), (0..48).rev().collect())
            }),
            Class::each("nans", 1..=17, |draw, &width| {
                lookup(draw, [4, width, 4], |draw| {
                    bf16::from_bits(any_bits(draw).to_bits() | 0x7F80)
                })
            }),
            // Whole tables, so that some row lies across each power of two of the offset.
            Class::each("every-row", [[700, 97], [230, 577]], |draw, shape| {
                case(draw.tensor(shape, any_number), (0..shape[0] as i64).collect())
            }),
            Class::each("sizes", extents, |draw, &extents| lookup(draw, extents, any_number)),
            Spoilers::default()
                .values("ids", &[9i64, -10, 1 << 32, i64::MAX, i64::MIN])
                .dtype("table", Dtype::F16)
                .higher_rank("table")
                .higher_rank("ids")
                .with(|_, case| case.with_input("table", Tensor::new::<bf16>(&[0, 5], Vec::new())))
                .class(|draw| lookup(draw, [9, 5, 21], any_number)),
            Class::random("huge", 1, huge).with_effort(Effort::Huge(10 << 30)),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let wrap = "Add the number of rows to a negative id.";
        vec![
            Variant::around_oracle(
                "negative-ids-clamped",
                "reads row 0 for a negative id; it counts from the end",
                wrap,
                with_ids(|ids, _| ids.iter_mut().for_each(|id| *id = 0.max(*id))),
            ),
            Variant::around_oracle(
                "ids-sorted",
                "returns the rows in the order of the table, not of the ids",
                "Undo the sort after gathering.",
                with_ids(|ids, height| ids.sort_by_key(|id| id.rem_euclid(height))),
            ),
            Variant::around_oracle(
                "16-bit-ids",
                "keeps only 16 bits of an id",
                "Keep ids in 64 bits.",
                with_ids(|ids, height| {
                    ids.iter_mut().for_each(|id| *id = id.rem_euclid(height) % 65_536)
                }),
            ),
            Variant::around_oracle(
                "quiets-nans",
                "sets the quiet bit of a signalling NaN; this op only shifts the bits",
                "Shift the bits left by 16 as an integer, with no float operation or test.",
                |op, case| {
                    with_output(op, case, "rows", |bytes, _| {
                        for value in bytes.as_chunks_mut().0 {
                            value[2] |= u8::from(f32::from_le_bytes(*value).is_nan()) << 6;
                        }
                    })
                },
            ),
            zero_blocks_skipped("rows"),
            narrow_offset("table"),
            Variant::fault(
                "16-bit-row-offset",
                "starts a row at an offset that wraps at 2^16 elements (the small analogue of a 32-bit offset)",
                "Compute offsets in 64 bits, before multiplying.",
                rows_from_wrapped_starts,
            )
            .like("pytorch/pytorch/issues/188756"),
            strides_ignored("table"),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        let workload = |(name, count)| {
            Workload::new(name, move |draw| lookup(draw, [49_152, 576, count], any_number))
        };
        [("128-of-49152x576", 128), ("32768-of-49152x576", 32_768)]
            .into_iter()
            .map(workload)
            .collect()
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let table = match weights.stored.dtype() {
            Dtype::BF16 => weights.stored.clone(),
            _ => Tensor::new(weights.shape(), cast::f32_to_bf16(&weights.values)),
        };
        let height = weights.shape()[0];
        Some(case(table, (0..height as i64).rev().chain(ids(draw, height, 4)).collect()).into())
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let source = tiling.sources.first()?;
        let ([old_height, _], _) = source.ranked::<bf16, 2>("table").ok()?;
        let (old_height, height) = (old_height as i64, *tiling.shape.first()? as i64);
        // An id keeps its sign, and its place outside the table if it has one.
        let follow = |&id: &i64| match id {
            _ if height == 0 || !(-old_height..old_height).contains(&id) => {
                id.saturating_add(id.signum() * height)
            }
            0.. => id % height,
            _ => (id + 1) % height - 1,
        };
        let ids = source.vector::<i64>("ids").ok()?.iter().map(follow).collect();
        Some(self.steps(source).tile(tiling, draw)?.with_input("ids", Tensor::vector(ids)))
    }

    /// A gather costs little, so the quick level has a real vocabulary too.
    fn large_shapes(&self, level: Level) -> Vec<Vec<usize>> {
        let vocabulary = if level == Level::Quick { [151_936, 129] } else { [128_256, 576] };
        [sizes::large(Form::Rank(2), level), vec![vocabulary.into()]].concat()
    }

    /// As many ids as rows, or more, as far as the output stays near 2^22 elements.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let &[height, width] = tiling.shape else { return None };
        let count = (height + 300).min((1 << 22) / width.max(1)).max(4);
        let table = self.steps(tiling.sources.first()?).tile(tiling, draw)?;
        Some(table.with_input("ids", Tensor::vector(ids(draw, height, count))))
    }

    /// Only the rows that are asked for are read, at half of the size that is written.
    fn traffic(&self, case: &Case, outputs: &Tensors) -> usize {
        case.inputs["ids"].bytes().len() + outputs["rows"].bytes().len() / 2 * 3
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        let height =
            case.inputs.get("table").and_then(|table| table.shape().first().copied()).unwrap_or(0);
        let whole = case.clone();
        // Ids follow their rows, so only rows that nobody reads can go.
        let rows = Axis::new("row", height, move |gone| {
            let follow = |&id: &i64| {
                let row = if id < 0 { id.checked_add(height as i64)? } else { id };
                let (start, end, len) = (gone.start as i64, gone.end as i64, gone.len() as i64);
                let moved = if id < 0 {
                    id + len * i64::from(row < start)
                } else {
                    id - len * i64::from(row >= end)
                };
                (!(start..end).contains(&row)).then_some(moved)
            };
            let ids = whole.vector::<i64>("ids").ok()?.iter().map(follow).collect::<Option<_>>()?;
            let table = without(&whole.inputs["table"], 0, gone)?;
            Some(whole.clone().with_input("table", table).with_input("ids", Tensor::vector(ids)))
        });
        vec![
            Axis::along("id", case, &[("ids", 0, 1)]),
            Axis::along("column", case, &[("table", 1, 1)]),
            rows,
        ]
    }
}
