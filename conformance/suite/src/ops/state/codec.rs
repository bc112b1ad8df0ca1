//! The state codec as the staged quantiser, and its faults. The scan's faults use it too.

use bitexact_api::{BackendError, f16};
use bitexact_oracle::quant::{
    self, Blocks, Dialect, Element, Factor, Format, Precision, Reader, Rounding, ScaleType, Stages,
    Writer,
};
use bitexact_oracle::state::{self, Layout, Packed, Tier, WIDTH};

use crate::op::values::{nudge, to_f16};
use crate::ops::staged::{Bytes, Change, Layouts, Reading, Stage, Task, fault, read_fault};

const RIGHT: Stages = Stages::RIGHT;
const ROUND: &str = "Use roundf, or trunc(z) plus the sign where |z - trunc(z)| >= 0.5.";

fn format(lowest: i32, highest: i32) -> Format {
    let mut format = Format::new(Element::Int { lowest, highest });
    format.scale = ScaleType::Float(Precision::F16);
    format
}

pub(super) fn writer(tier: Tier) -> Writer {
    let limit = i32::from(tier.limit());
    let mut dialect = Dialect::plain(limit as f32);
    dialect.scale_floor = 1e-8;
    dialect.zero_multiplier = Some(f32::INFINITY);
    dialect.rounding = Rounding::Away;
    Writer::new(format(-limit, limit), dialect, Precision::F32)
}

pub(super) fn layouts(tier: Tier) -> Layouts {
    let mut codes = quant::Layout::new(if tier == Tier::Int8 { 8 } else { 4 });
    codes.signed = true;
    Layouts::new(codes, 16)
}

/// One tier of every row.
pub(super) fn task(state: &[f32], layout: Layout, tier: Tier) -> Task {
    let values = state.chunks(WIDTH).flat_map(|row| &row[layout.range(tier)]);
    Task::row(writer(tier), layouts(tier), values.copied().collect(), layout.range(tier).len())
}

/// One tier's bytes. Those of the int8 tier are put together from their two halves.
pub(super) fn bytes(packed: &Packed, tier: Tier) -> Bytes {
    let joined = |(lo, hi): (&u8, &u8)| [hi << 4 | lo & 15, hi & 0xF0 | lo >> 4];
    let (codes, scales) = match tier {
        Tier::Int8 => (packed.lo.iter().zip(&packed.hi).flat_map(joined).collect(), &packed.s8),
        _ => (packed.q4.clone(), &packed.s4),
    };
    Bytes { codes, scales: bytemuck::cast_slice(scales).to_vec(), ..Bytes::default() }
}

fn push(packed: &mut Packed, tier: Tier, bytes: &Bytes) {
    let scales: Vec<f16> = bytemuck::pod_collect_to_vec(&bytes.scales);
    if tier == Tier::Int8 {
        packed.lo.extend(bytes.codes.chunks(2).map(|pair| pair[0] & 15 | pair[1] << 4));
        packed.hi.extend(bytes.codes.chunks(2).map(|pair| pair[0] >> 4 | pair[1] & 0xF0));
        packed.s8.extend(scales);
    } else {
        packed.q4.extend(&bytes.codes);
        packed.s4.extend(scales);
    }
}

/// Appends one tier of one row.
pub(in crate::ops) fn push_tier(packed: &mut Packed, tier: Tier, codes: &[i8], scale: f16) {
    let items = Vec::from_iter(codes.iter().map(|&code| i32::from(code)));
    let codes = layouts(tier).codes.pack(&items, [1, items.len()]).expect("the shape is theirs");
    push(packed, tier, &Bytes { codes, scales: scale.to_le_bytes().into(), ..Bytes::default() });
}

/// The codes of one tier of all rows.
pub(in crate::ops) fn stored_codes(packed: &Packed, tier: Tier) -> Vec<i32> {
    let layout = layouts(tier).codes;
    let bytes = bytes(packed, tier).codes;
    let count = bytes.len() * 8 / layout.slot_bits as usize;
    layout.unpack(&bytes, [1, count]).expect("the shape is theirs")
}

/// Unlike the oracle, it takes rows that are not finite.
pub(in crate::ops) fn quantize(
    state: &[f32],
    layout: Layout,
    changes: &[&Change],
) -> Result<Packed, BackendError> {
    let mut packed = Packed::default();
    for tier in Tier::ALL {
        push(&mut packed, tier, &task(state, layout, tier).write(changes)?);
    }
    Ok(packed)
}

pub(in crate::ops) fn decode(
    packed: &Packed,
    layout: Layout,
    changes: &[&Change],
) -> Result<Vec<f32>, BackendError> {
    let mut state = vec![0.0; packed.s8.len() * WIDTH];
    for tier in Tier::ALL {
        let limit = i32::from(tier.limit());
        let len = layout.range(tier).len();
        let reading = Reading {
            reader: Reader::new(format(-limit - 1, limit), Precision::F32),
            layouts: layouts(tier),
            blocks: Blocks::new([1, packed.s8.len() * len], [1, len]),
            bytes: bytes(packed, tier),
            nested: None,
        };
        for (row, values) in state.chunks_mut(WIDTH).zip(reading.read(changes)?.chunks(len)) {
            row[layout.range(tier)].copy_from_slice(values);
        }
    }
    Ok(state)
}

/// [`quantize`], by the plain oracle where that will do. The scan calls it for every token.
pub(in crate::ops) fn requantize(
    state: &[f32],
    layout: Layout,
    changes: &[&Change],
) -> Result<Packed, BackendError> {
    let is_right = changes.iter().all(|change| change.stage == Stage::Reading);
    let plain = is_right.then(|| state::quantize(state, layout).ok()).flatten();
    plain.map_or_else(|| quantize(state, layout, changes), Ok)
}

/// The same for [`decode`].
pub(in crate::ops) fn reload(
    packed: &Packed,
    layout: Layout,
    changes: &[&Change],
) -> Result<Vec<f32>, BackendError> {
    let is_right =
        changes.iter().all(|change| matches!(change.stage, Stage::Scales | Stage::Codes));
    let plain = is_right.then(|| state::decode(packed, layout).ok()).flatten();
    plain.map_or_else(|| decode(packed, layout, changes), Ok)
}

pub(super) fn nibble_order() -> Change {
    Change::of_layouts(
        [
            "nibble-order",
            "has the nibbles of each byte swapped; the even index is the low half",
            "Use code[2i] & 15 | code[2i + 1] << 4.",
        ],
        |layouts| layouts.codes.order = vec![1, 0],
    )
    .like("paiml/aprender/pull/2127")
}

/// The mistakes in going from a value and a scale to a code.
pub(super) fn of_codes() -> Vec<Change> {
    vec![
        fault("ties-to-even").fixed_by(ROUND),
        fault("truncates").named("codes-truncated").fixed_by(ROUND),
        fault("adds-half").named("floor-of-z-plus-half").fixed_by(ROUND).like(""),
        fault("ties-up").fixed_by(ROUND),
        fault("code-reciprocal"),
        Change::of_codes(
            "scaled precision",
            [
                "approximate-division",
                "divides approximately, so an exact tie can come out just below it",
                fault("code-reciprocal").fix,
            ],
            |writer| {
                writer.stages.apply = |writer, value, scaling, factor| {
                    let is_power_of_two = scaling.scale.to_bits() << 9 == 0;
                    nudge(
                        (RIGHT.apply)(writer, value, scaling, factor),
                        -i32::from(!is_power_of_two),
                    )
                };
            },
        ),
        fault("zero-scale-divides"),
        Change::of_codes(
            "factor",
            [
                "reciprocal-overflows",
                "takes the reciprocal of a tiny scale in f16, where it is infinite",
                "Divide in f32, and give code 0 wherever the stored scale is 0.",
            ],
            |writer| {
                writer.stages.factor = |writer, scaling| {
                    let overflows =
                        scaling.scale != 0.0 && to_f16(1.0 / scaling.scale).is_infinite();
                    let infinite = Factor { by: f32::INFINITY, divides: false };
                    if overflows { infinite } else { (RIGHT.factor)(writer, scaling) }
                };
            },
        )
        .like("pytorch/ao/issues/1766"),
        Change::of_codes(
            "overflow",
            [
                "clamps-to-twos-complement",
                "clamps to -128 or -8; the range is symmetric",
                "Clamp to plus or minus the limit before converting to an integer.",
            ],
            |writer| {
                if let Element::Int { lowest, .. } = &mut writer.format.element {
                    *lowest -= 1;
                }
            },
        ),
        fault("no-clamp"),
    ]
}

/// Those, and the further mistakes in quantising a row.
pub(in crate::ops) fn of_rows() -> Vec<Change> {
    let of_scales = [
        fault("scale-reciprocal"),
        fault("scale-truncated"),
        fault("scale-flushed"),
        Change::of_scales(
            "store",
            [
                "scale-never-zero",
                "keeps the scale above zero; the floor of 1e-8 rounds to f16 zero",
                "Compute max(absmax / limit, 1e-8) in f32, round it to nearest f16, and keep subnormals.",
            ],
            |writer| writer.stages.store = |writer, scale| (RIGHT.store)(writer, scale).max(1),
        ),
        Change::of_codes(
            "scale_used",
            [
                "unrounded-scale",
                "computes codes from the scale before it is rounded to f16",
                "Round the scale to f16, widen it again, and divide by that.",
            ],
            |writer| {
                writer.dialect.uses_unrounded = true;
                // A scale that is stored as zero still gives codes of zero.
                writer.stages.power_of_two =
                    |_, _, scale| if to_f16(scale) == f16::ZERO { 0.0 } else { scale };
            },
        )
        .like("huggingface/transformers/pull/46763"),
        fault("signed-maximum"),
        fault("peak-skips-last-value").named("maximum-misses-last"),
        nibble_order(),
    ];
    of_codes().into_iter().chain(of_scales).collect()
}

fn is_int8(reader: &Reader) -> bool {
    reader.format.element.range().1 > 7.0
}

pub(in crate::ops) fn no_sign_extension() -> Change {
    Change::of_reader(
        "element",
        [
            "no-sign-extension",
            "reads int4 codes as unsigned, with no sign extension",
            "Use (nibble ^ 8) - 8.",
        ],
        |reader| {
            if !is_int8(reader) {
                reader.stages.element = |_, code| (code & 15) as f32;
            }
        },
    )
    .like("onnxruntime/onnxruntime-qnn/pull/728")
}

/// The mistakes in decoding a row.
pub(super) fn of_decoding() -> Vec<Change> {
    vec![
        nibble_order(),
        no_sign_extension(),
        Change::of_reader(
            "halves",
            [
                "lo-and-hi-swapped",
                "has the lo and hi buffers swapped",
                "An int8 code is hi << 4 | lo.",
            ],
            |reader| {
                if is_int8(reader) {
                    reader.stages.element = |_, code| (code as i8).rotate_left(4).into();
                }
            },
        ),
        read_fault("multiplies-in-f16").named("decodes-in-f16"),
        Change::of_reader(
            "value",
            [
                "lowest-code-clamped",
                "reads -128 as -127 and -8 as -7",
                "Decode every two's complement code as it is.",
            ],
            |reader| {
                reader.stages.value =
                    |reader, code, scale, _| code.max(-reader.format.element.range().1) * scale;
            },
        ),
    ]
}
