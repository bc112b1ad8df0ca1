//! The staged quantiser against the plain ones, and against values worked out from the sources.

use bitexact_oracle::float::{self, Ties};
use bitexact_oracle::gguf::{self, Quantizer};
use bitexact_oracle::mx::{self, ScaleRule};
use bitexact_oracle::quant::*;
use bitexact_oracle::{b93, state};

use crate::refused;

const BLOCKS: usize = 2000;

/// Blocks of 32. Half have values with few bits, which lie on ties, and some hold only zeros.
fn values(exponents: std::ops::Range<i32>) -> Vec<f32> {
    let mut state = 0x9E37_79B9_7F4A_7C15u64;
    let mut next = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) as i32
    };
    let mut values = Vec::new();
    for block in 0..BLOCKS {
        let exponent = exponents.start + next().rem_euclid(exponents.len() as i32);
        let dropped = [0, 24, 7, 27][block % 4];
        let size = if block % 50 == 0 { 0.0 } else { 2f64.powi(exponent + dropped - 31) };
        values.extend((0..32).map(|_| (f64::from(next() >> dropped) * size) as f32));
    }
    values
}

fn staged(format: Format, dialect: Dialect, values: &[f32]) -> Quantized {
    let blocks = Blocks::new([1, values.len()], [1, 32]);
    let writer = Writer::new(format, dialect, Precision::F32);
    writer.quantize(&blocks, values, &Given::default()).unwrap()
}

fn integers(lowest: i32, highest: i32, scale: Precision) -> Format {
    let mut format = Format::new(Element::Int { lowest, highest });
    format.scale = ScaleType::Float(scale);
    format
}

fn items<T: Copy + Into<i32>>(plain: &[T]) -> Vec<i32> {
    plain.iter().map(|&item| item.into()).collect()
}

fn bits(values: &[f32]) -> Vec<i32> {
    values.iter().map(|value| value.to_bits() as i32).collect()
}

#[test]
fn the_stages_equal_mx() {
    let values = values(-140..120);
    let rules = [
        (ScaleRule::Floor, Exponent::Floor),
        (ScaleRule::Ceil, Exponent::Ceil),
        (ScaleRule::Even, Exponent::Even),
        (ScaleRule::RCeil, Exponent::Up),
    ];
    let ties = [
        (Ties::Even, Rounding::Even),
        (Ties::Away, Rounding::Away),
        (Ties::TowardZero, Rounding::TiesTowardZero),
    ];
    for element in [mx::Element::E2M1, mx::Element::E4M3, mx::Element::E5M2] {
        let mut format = Format::new(Element::Float(element.format()));
        format.scale = ScaleType::E8M0;
        for (rule, exponent) in rules {
            for (ties, rounding) in ties {
                let mut dialect = Dialect::plain(element.largest());
                dialect.exponent = Some(exponent);
                dialect.rounding = rounding;
                let plain = mx::quantize(&values, element, rule, ties).unwrap();
                let staged = staged(format, dialect, &values);
                assert!(staged.scales == items(&plain.scales), "{element:?} {rule:?}");
                assert!(staged.codes == items(&plain.codes), "{element:?} {rule:?} {ties:?}");

                let blocks = Blocks::new([BLOCKS, 32], [1, 32]);
                let read = Reader::new(format, Precision::F32).dequantize(&blocks, &staged, None);
                let plain = mx::dequantize(&plain.scales, &plain.codes, element).unwrap();
                assert!(bits(&read.unwrap()) == bits(&plain), "{element:?}");
            }
        }
    }
}

fn as_gguf(quantized: &Quantized, layout: &Layout) -> Vec<u8> {
    let block = |(&scale, codes): (&i32, &[i32])| {
        [(scale as u16).to_le_bytes().to_vec(), layout.pack(codes, [1, 32]).unwrap()].concat()
    };
    quantized.scales.iter().zip(quantized.codes.chunks(32)).flat_map(block).collect()
}

#[test]
fn the_stages_equal_q8_0() {
    let values = values(-40..30);
    for (quantizer, apply, rounding) in [
        (Quantizer::Q8Reference, Apply::Reciprocal, Rounding::Away),
        (Quantizer::Q8Neon, Apply::Reciprocal, Rounding::Even),
        (Quantizer::Q8Avx, Apply::Multiplier, Rounding::Even),
    ] {
        let mut dialect = Dialect::plain(127.0);
        dialect.uses_unrounded = true;
        dialect.zero_multiplier = Some(0.0);
        dialect.apply = apply;
        dialect.rounding = rounding;
        let staged = staged(integers(-128, 127, Precision::F16), dialect, &values);
        let plain = gguf::quantize(&values, quantizer).unwrap();
        assert!(as_gguf(&staged, &Layout::new(8)) == plain, "{quantizer:?}");
    }
}

#[test]
fn the_stages_equal_q4_0_unless_two_peaks_tie() {
    let mut values = values(-40..30);
    for block in values.chunks_mut(32) {
        // Q4_0 takes the first of two opposite peaks, and the statistic takes the negative one.
        block[0] = -Extremes::of(block).amax() * if block[1] < 0.0 { 1.0 } else { -1.25 };
    }
    let mut format = integers(0, 15, Precision::F16);
    format.zero = Zero::Constant(8);
    let mut dialect = Dialect::plain(-8.0);
    dialect.stat = Statistic::Peak;
    dialect.uses_unrounded = true;
    dialect.apply = Apply::Reciprocal;
    dialect.zero_multiplier = Some(0.0);
    dialect.adds_zero_first = true;
    dialect.rounding = Rounding::Away;
    let mut layout = Layout::new(4);
    layout.order = (0..32).map(|slot| slot / 2 + slot % 2 * 16).collect();
    let staged = as_gguf(&staged(format, dialect, &values), &layout);
    let plain = gguf::quantize(&values, Quantizer::Q4Reference).unwrap();
    for (index, (staged, plain)) in staged.chunks(18).zip(plain.chunks(18)).enumerate() {
        // The sign of a zero scale is left open.
        let start = if values[32 * index] == 0.0 { 2 } else { 0 };
        assert_eq!(staged[start..], plain[start..], "block {index}");
    }
}

#[test]
fn the_stages_equal_base_93() {
    let values = values(-150..120);
    for (digits, top) in [(1, 46), (2, 4324)] {
        let mut dialect = Dialect::plain(top as f32);
        dialect.zero_scale = Some(1.0);
        let staged = staged(integers(-top, top, Precision::F32), dialect, &values);
        let plain = b93::quantize(&values, &[values.len()], digits, 32).unwrap();
        assert!(staged.scales == bits(&plain.scales));
        assert!(staged.codes.iter().map(|code| code + top).eq(items(&plain.codes)));
    }
}

#[test]
fn the_stages_equal_the_state_codec() {
    let values = values(-30..15);
    for tier in state::Tier::ALL {
        let limit = i32::from(tier.limit());
        let mut dialect = Dialect::plain(limit as f32);
        dialect.scale_floor = 1e-8;
        dialect.zero_multiplier = Some(f32::INFINITY);
        dialect.rounding = Rounding::Away;
        let staged = staged(integers(-limit, limit, Precision::F16), dialect, &values);
        for (index, block) in values.chunks(32).enumerate() {
            let scale = state::scale(Extremes::of(block).amax(), tier);
            let codes = Vec::from_iter(block.iter().map(|&value| state::code(value, scale, tier)));
            assert_eq!(staged.scales[index], i32::from(scale.to_bits()));
            assert_eq!(staged.codes[32 * index..][..32], items(&codes));
        }
    }
}

/// The first example of ONNX's DynamicQuantizeLinear.
#[test]
fn a_zero_point_shifts_the_codes() {
    let mut format = integers(0, 255, Precision::F32);
    format.zero = Zero::Stored;
    let mut dialect = Dialect::plain(255.0);
    dialect.stat = Statistic::Span0;
    let quantized = staged(format, dialect, &[0.0, 2.0, -3.0, -2.5, 1.34, 0.5]);
    assert_eq!(quantized.scales, bits(&[0.019_607_844]));
    assert_eq!(quantized.zeros, [153]);
    assert_eq!(quantized.codes, [153, 255, 0, 26, 221, 179]);
}

#[test]
fn an_outer_scale_takes_the_largest_block_to_448() {
    let mut format = Format::new(Element::Float(float::Format::E2M1));
    format.scale = ScaleType::E4M3;
    format.outer = Outer::Multiplies;
    let mut dialect = Dialect::plain(6.0);
    dialect.scale = ScaleFormula::OverProduct;
    dialect.apply = Apply::OverProduct;
    let mut values = [0.0; 34];
    values[0] = -5376.0;
    values[32..].copy_from_slice(&[12.0, 5.0]);
    let quantized = staged(format, dialect, &values);
    assert_eq!(quantized.outer, Some(2.0));
    assert_eq!(quantized.scales, [0x7E, 0x38]);
    assert_eq!([0, 32, 33].map(|place| quantized.codes[place]), [0xF, 7, 4]);
}

#[test]
fn stochastic_rounding_goes_up_when_the_random_bits_carry() {
    let mut dialect = Dialect::plain(127.0);
    dialect.rounding = Rounding::Stochastic;
    dialect.random_bits = 8;
    let writer = Writer::new(integers(-128, 127, Precision::F32), dialect, Precision::F32);
    let mut given = Given::default();
    given.scales = Some(bits(&[1.0]));
    given.random = Some(vec![191, 192, 0xFF00 | 191, 255]);
    let blocks = Blocks::new([1, 4], [0, 0]);
    let quantized = writer.quantize(&blocks, &[2.25, -2.25, 2.25, 3.0], &given).unwrap();
    assert_eq!(quantized.codes, [2, -3, 2, 3]);
}

#[test]
fn layouts_put_bits_where_checkpoints_have_them() {
    let mut awq = Layout::new(4);
    awq.order = vec![0, 2, 4, 6, 1, 3, 5, 7];
    awq.word_bytes = 4;
    awq.packs_columns = true;
    let eight = Vec::from_iter(0..8);
    assert_eq!(awq.pack(&eight, [8, 1]).unwrap(), 0x7531_6420u32.to_le_bytes());
    assert_eq!(Layout::new(3).pack(&eight, [1, 8]).unwrap(), 0o7654_3210u32.to_le_bytes()[..3]);

    let mut swizzled = Layout::new(8);
    swizzled.arrange = Arrange::Swizzled;
    assert_eq!(swizzled.byte_len([130, 5]), 256 * 8);
    assert_eq!(swizzled.byte_of([130, 5], 33 * 5 + 2), 16 + 4 + 2);
    assert_eq!(swizzled.byte_of([130, 5], 129 * 5 + 4), 3 * 512 + 16);

    let mut offset = Layout::new(4);
    offset.signed = true;
    offset.offset = 8;
    assert_eq!(offset.pack(&[-8, 7], [1, 2]).unwrap(), [0xF0]);
    for layout in [awq, swizzled, offset] {
        let items = Vec::from_iter((0..130 * 5).map(|item| item % 7));
        let bytes = layout.pack(&items, [130, 5]).unwrap();
        assert_eq!(layout.unpack(&bytes, [130, 5]).unwrap(), items);
    }
}

#[test]
fn wrong_sizes_and_groups_are_refused() {
    let blocks = Blocks::new([1, 3], [1, 2]);
    refused(blocks.clone().grouped(&[0, 2, 1]), "one of 2 groups");
    let writer = Writer::new(integers(-8, 7, Precision::F32), Dialect::plain(7.0), Precision::F32);
    refused(writer.quantize(&blocks, &[1.0], &Given::default()), "values");
    refused(Layout::new(4).unpack(&[0], [1, 3]), "bytes");
}
