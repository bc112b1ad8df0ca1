//! The generators reach what they promise, the laws have teeth, and failures name their fields.

use std::collections::BTreeSet;

use bitexact_api::{Case, Tensor, Tensors};
use bitexact_oracle::gguf::{Encoding, Role, Type};

use super::dequantize::{self, Dequantize, decoded};
use super::quantize::Quantize;
use super::writer::{Writer, dialects};
use super::{search, stored, values};
use crate::judge::{Failed, Verdict, judge};
use crate::op::variant::with_output;
use crate::op::{Answer, Draw, Op, Trial};

fn case_of(op: &dyn Op, stored: Type) -> Case {
    Case::new(op.name()).with_attr("type", stored.name())
}

fn failure(op: &dyn Op, case: Case, mut kernel: impl FnMut(&Case) -> Answer) -> Option<Failed> {
    match judge(op, &Trial::from(case), &mut kernel) {
        Verdict::Failed(failed) => Some(*failed),
        Verdict::Passed(_) => None,
        other => panic!("expected a pass or a failure, found {other:?}"),
    }
}

fn searched_types() -> impl Iterator<Item = Type> {
    Type::ALL.iter().copied().filter(|stored| stored.is_searched())
}

#[test]
fn each_flipped_bit_moves_a_value_unless_the_type_ignores_it() {
    for &stored in Type::ALL {
        let blocks = stored::each_bit(&mut Draw::seeded("bits"), stored);
        let blocks = Vec::from_iter(blocks.bytes().chunks(stored.block_bytes()));
        let first = decoded(stored, blocks[0]);
        for field in stored.fields() {
            for item in 0..field.count {
                for place in field.places(item) {
                    let flipped = blocks[place + 1];
                    let [before, after] = [blocks[0], flipped].map(|block| field.read(block, item));
                    assert_eq!((before ^ after).count_ones(), 1);
                    let is_same_number =
                        field.encoding.number(before) == field.encoding.number(after);
                    let values = decoded(stored, flipped);
                    assert!(values.iter().all(|value| value.is_finite()), "{stored:?} {place}");
                    // 256 bytes stand for 243 sets of digits.
                    let may_be_ignored = is_same_number || field.role == Role::Digits;
                    assert!(values != first || may_be_ignored, "{stored:?} {place}");
                }
            }
        }
    }
}

#[test]
fn each_item_takes_every_value_and_each_grid_row_is_read() {
    for &stored in Type::ALL {
        let blocks = stored::each_field(&mut Draw::seeded("fields"), stored);
        for field in stored.fields().iter().filter(|field| field.encoding != Encoding::F16) {
            let mut of_all_items = BTreeSet::new();
            for item in 0..field.count {
                let blocks = blocks.bytes().chunks(stored.block_bytes());
                let seen = BTreeSet::from_iter(blocks.map(|block| field.read(block, item)));
                assert!(seen.len() >= 1 << field.width().min(8), "{stored:?} {:?}", field.role);
                of_all_items.extend(seen);
            }
            assert_eq!(of_all_items.len(), 1 << field.width(), "{stored:?} {:?}", field.role);
        }
    }
}

/// The remarks on a dequantiser that reads each block as `edit` leaves it.
fn remarks_on_reader(stored: Type, edit: impl Fn(&mut [u8])) -> Vec<String> {
    let draw = &mut Draw::seeded("reader");
    let case = stored::under(stored::typical)(draw, case_of(&Dequantize, stored), stored, &[64]);
    let read = |stored, bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        edit(&mut bytes);
        decoded(stored, &bytes)
    };
    let failed = failure(&Dequantize, case, |case| dequantize::answer(case, read));
    Dequantize.remarks(&failed.expect("the reader is wrong"))
}

#[test]
fn a_lost_bit_is_named_by_its_field() {
    // The places are those of ggml's structs, counted by hand.
    for (stored, byte, bit, expected) in [
        (Type::Q4K, 5, 6, "sub-scale 5, bit 4"),
        (Type::Q4K, 14, 7, "sub-minimum 6, bit 3"),
        (Type::Q5K, 16 + 3, 2, "code 67, bit 4"),
        (Type::Q6K, 208, 1, "the scale, bit 1"),
        (Type::Q5_1, 2, 0, "the minimum, bit 0"),
        (Type::Iq4Xs, 3, 1, "sub-scale 4, bit 5"),
        (Type::Iq2Xs, 5, 0, "grid index 1, bit 8"),
        (Type::Iq3S, 74 + 9, 3, "sign mask 9, bit 3"),
        (Type::Iq1S, 37, 7, "shift 1, bit 0"),
        (Type::Nvfp4, 2, 1, "scale 2, bit 1"),
    ] {
        let remarks = remarks_on_reader(stored, |bytes| bytes[byte] &= !(1 << bit));
        assert_eq!(remarks, [format!("as if {expected} is read as 0")]);
    }
}

#[test]
fn several_items_are_listed_and_two_unrelated_faults_are_not_explained() {
    let top_bits_lost = |bytes: &mut [u8]| bytes[4..12].iter_mut().for_each(|byte| *byte %= 64);
    assert_eq!(
        remarks_on_reader(Type::Q4K, top_bits_lost),
        [
            "as if sub-scales 4 to 7, bits 4 and 5 are read as 0",
            "as if sub-minimums 4 to 7, bits 4 and 5 are read as 0"
        ]
    );
    let inverted = |bytes: &mut [u8]| bytes[..32].iter_mut().for_each(|byte| *byte ^= 0xFF);
    assert_eq!(remarks_on_reader(Type::Q3K, inverted), ["as if every code, bit 2 is misread"]);
    let scale_and_code = |bytes: &mut [u8]| [0, 20].into_iter().for_each(|byte| bytes[byte] ^= 1);
    assert_eq!(remarks_on_reader(Type::Q4K, scale_and_code), [""; 0]);
}

/// The failure of a quantiser that writes the oracle's bytes as `edit` leaves them.
fn of_writer(stored: Type, values: Vec<f32>, edit: impl Fn(&mut [u8])) -> Option<Failed> {
    let case = case_of(&Quantize, stored).with_input("values", Tensor::vector(values));
    failure(&Quantize, case, |case| with_output(&Quantize, case, "blocks", |bytes, _| edit(bytes)))
}

#[test]
fn a_wrong_byte_of_a_quantiser_is_named_by_its_field() {
    let ramp = Vec::from_iter((0..32).map(|step| step as f32));
    let failed = of_writer(Type::Q5_1, ramp, |bytes| bytes[6] &= !2).unwrap();
    assert!(failed.mismatch.message.ends_with("\ncode 17 of block 0 is 1, not 17"));
    assert_eq!(
        Quantize.remarks(&failed),
        ["in the first wrong blocks, code 17, bit 4 is written as 0"]
    );
}

#[test]
fn only_the_bits_that_a_formula_leaves_open_may_differ() {
    let passes = |stored, first: [f32; 2], byte: usize, flip: u8| {
        let values = Vec::from_iter(first.into_iter().chain([0.0; 30]));
        of_writer(stored, values, |bytes| bytes[byte] ^= flip).is_none()
    };
    // The minimum's sign, but not the scale's or any other bit.
    let signs = [(3, 0x80), (1, 0x80), (3, 0x81), (4, 1)];
    let open = signs.map(|(byte, flip)| passes(Type::Q4_1, [1.0, -0.0], byte, flip));
    assert_eq!(open, [true, false, false, false]);
    assert!(!passes(Type::Q4_1, [1.0, 0.0], 3, 0x80));
    // The codes under a multiplier that overflows, but not the scale.
    assert_eq!(
        [2, 21, 0].map(|byte| passes(Type::Q5_0, [1e-38, 0.0], byte, 1)),
        [true, true, false]
    );
}

fn normal_values(len: usize) -> Vec<f32> {
    Draw::seeded("normal").vec(len, Draw::normal)
}

#[test]
fn the_usual_errors_are_those_of_plain_rounding() {
    // `Draw::normal` has short tails, which flatter the grids, so this is Box and Muller's.
    let values = Draw::seeded("normal").vec(32 * 256, |draw| {
        let radius = (-2.0 * libm::logf(1.0 - draw.uniform(0.0, 1.0))).sqrt();
        radius * libm::cosf(draw.uniform(0.0, std::f32::consts::TAU))
    });
    let size = search::distance(&values, &vec![0.0; values.len()]);
    for stored in searched_types() {
        assert_eq!(dialects(stored), [("reference", Writer::Search(stored))]);
        let blocks = values.chunks(stored.block_values());
        let rounded =
            blocks.flat_map(|block| decoded(stored, &Writer::Search(stored).write(block)));
        let error = search::distance(&values, &Vec::from_iter(rounded)) / size;
        assert!((error / search::usual_error(stored) - 1.0).abs() < 0.06, "{stored:?}: {error}");
    }
}

#[test]
fn each_law_fails_with_its_own_message() {
    let message = |stored, values, edit: &dyn Fn(&mut [u8])| {
        of_writer(stored, values, edit).map(|failed| failed.mismatch.message).unwrap_or_default()
    };
    let every_scale_is_larger = |bytes: &mut [u8]| {
        for block in bytes.chunks_mut(18) {
            let scale = u16::from_le_bytes([block[0], block[1]]) + 90;
            block[..2].copy_from_slice(&scale.to_le_bytes());
        }
    };
    let messages = [
        message(Type::Q4K, normal_values(256), &|bytes| bytes[3] = 0x7C),
        message(Type::Iq4Nl, vec![0.0; 32], &|bytes| bytes[0] = 1),
        message(Type::Q4K, normal_values(256).repeat(2), &|bytes| bytes[144] ^= 1),
        message(Type::Q6K, normal_values(256), &|bytes| bytes[192 + 5] = 0),
        message(Type::Iq4Nl, normal_values(32 * 32), &every_scale_is_larger),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_search_that_leaves_its_last_block_unwritten_fails_in_every_type() {
    for stored in searched_types() {
        let (draw, writer) = (&mut Draw::seeded("tail"), Writer::Search(stored));
        let case = values::values(values::mixed)(draw, case_of(&Quantize, stored), writer, &[3]);
        let right = judge(&Quantize, &case.clone().into(), &mut |case| Quantize.oracle(case));
        assert!(matches!(right, Verdict::Passed(_)), "{stored:?}");
        let without_last = |case: &Case| -> Result<Tensors, _> {
            with_output(&Quantize, case, "blocks", |bytes, _| {
                bytes[2 * stored.block_bytes()..].fill(0)
            })
        };
        assert!(failure(&Quantize, case, without_last).is_some(), "{stored:?}");
    }
}
