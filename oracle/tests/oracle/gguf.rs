//! The layouts of the GGUF types, and what their quantisers leave open.

use bitexact_oracle::gguf::{Formula, Role, Type, Undefined, dequantize};

use crate::case::Case;
use crate::refused;

#[test]
fn each_bit_of_a_block_belongs_to_one_item() {
    for &stored in Type::ALL {
        let mut places = Vec::new();
        for field in stored.fields() {
            places.extend((0..field.count).flat_map(|item| field.places(item)));
        }
        places.sort_unstable();
        assert_eq!(places, Vec::from_iter(0..8 * stored.block_bytes()), "{stored:?}");
    }
}

#[test]
fn an_item_is_read_as_written_and_moves_only_its_own_values() {
    for &stored in Type::ALL {
        let block = Vec::from_iter((0..stored.block_bytes()).map(|at| (at * 37 % 59 + 1) as u8));
        let before = dequantize(&block, stored).unwrap();
        for field in stored.fields() {
            for item in 0..field.count {
                let bits = field.read(&block, item) ^ ((1 << field.width()) - 1);
                let mut changed = block.clone();
                field.write(&mut changed, item, bits);
                assert_eq!(field.read(&changed, item), bits);
                let after = dequantize(&changed, stored).unwrap();
                let moved = Vec::from_iter((0..after.len()).filter(|&i| after[i] != before[i]));
                assert!(moved.iter().all(|&i| stored.item_of(field, i) == item), "{stored:?}");
            }
        }
    }
}

#[test]
fn the_vectors_reach_every_row_of_every_grid() {
    let cases = Case::all("gguf/gguf.dequantize");
    // IQ1_M has the grid of IQ1_S.
    for stored in [Type::Iq1S, Type::Iq2Xxs, Type::Iq2Xs, Type::Iq2S, Type::Iq3Xxs, Type::Iq3S] {
        let field = stored.field(Role::GridIndex).unwrap();
        let mut is_reached = vec![false; 1 << field.width()];
        for case in cases.iter().filter(|case| case.text("type") == stored.name()) {
            for block in case.get::<u8>("in.blocks").chunks(stored.block_bytes()) {
                (0..field.count)
                    .for_each(|item| is_reached[field.read(block, item) as usize] = true);
            }
        }
        assert!(!is_reached.contains(&false), "{stored:?}");
    }
}

#[test]
fn every_type_agrees_with_both_libraries() {
    let cases = Case::all("gguf/gguf.dequantize");
    for case in &cases {
        let stored = Type::from_name(&case.text("type")).unwrap();
        let ours = dequantize(&case.get("in.blocks"), stored).unwrap();
        let bits = |values: Vec<f32>| {
            Vec::from_iter(values.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())))
        };
        assert!(bits(ours) == bits(case.get("out.values")), "{:?}", case.path);
    }
    for stored in &Type::ALL[2..] {
        assert_eq!(cases.iter().filter(|case| case.text("type") == stored.name()).count(), 2);
    }
}

#[test]
fn every_formula_agrees_with_the_libraries() {
    let cases = Case::all("gguf/gguf.quantize");
    let formulas = [
        Formula::Q4_1 { fused: false },
        Formula::Q5_0 { fused: false },
        Formula::Q5_1 { fused: false },
        Formula::Tq1_0,
        Formula::Tq2_0,
        Formula::Mxfp4,
        Formula::Nvfp4,
    ];
    for formula in formulas {
        let name = formula.stores().name();
        let mut cases = cases.iter().filter(|case| case.text("type") == name).peekable();
        assert!(cases.peek().is_some(), "{name}");
        for case in cases {
            let ours = formula.quantize(&case.get("in.values")).unwrap();
            assert!(ours == case.get::<u8>("out.blocks"), "{:?}", case.path);
        }
    }
}

fn starting_with(values: &[f32]) -> Vec<f32> {
    Vec::from_iter(values.iter().copied().chain([0.0; 32]).take(32))
}

#[test]
fn the_dialects_differ_where_they_should() {
    let second_code = |formula: Formula, values: &[f32]| {
        let block = formula.quantize(&starting_with(values)).unwrap();
        formula.stores().field(Role::Code).unwrap().read(&block, 1)
    };
    // 1/3 rounds up in f32, so −46.5 times it is just below −15.5, and rounds to −15.5.
    let codes = [false, true].map(|fused| second_code(Formula::Q5_0 { fused }, &[-48.0, -46.5]));
    assert_eq!(codes, [1, 0]);

    let below = starting_with(&[1024f32.next_down()]);
    let scales = [Formula::Mxfp4, Formula::Mxfp4Exact].map(|one| one.quantize(&below).unwrap()[0]);
    assert_eq!(scales, [127 + 10 - 2, 127 + 9 - 2]);
}

#[test]
fn only_what_c_leaves_open_is_undefined() {
    let (q4_1, q5_0) = (Formula::Q4_1 { fused: false }, Formula::Q5_0 { fused: false });
    let smallest_mx = 2f32.powi(-125);
    for (formula, values, expected) in [
        (q4_1, &[1.0, -0.0][..], Some(Undefined::ScaleSign)),
        (q4_1, &[-1.0, -0.0], None),
        (q4_1, &[3e38, -3e38], Some(Undefined::Codes)),
        (q4_1, &[1e-40, -0.0], Some(Undefined::Block)),
        (q5_0, &[-0.0], Some(Undefined::ScaleSign)),
        (q5_0, &[0.0, -0.0], None),
        (q5_0, &[1e-38], Some(Undefined::Codes)),
        (Formula::Tq2_0, &[1e-38], None),
        (Formula::Tq2_0, &[1e-39], Some(Undefined::Codes)),
        (Formula::Mxfp4, &[smallest_mx], None),
        (Formula::Mxfp4, &[smallest_mx * 0.9], Some(Undefined::Block)),
        (Formula::Nvfp4, &[f32::MAX], None),
        (Formula::Nvfp4, &[f32::NAN], Some(Undefined::Block)),
    ] {
        assert_eq!(formula.undefined(&starting_with(values)), expected, "{formula:?} {values:?}");
    }
    refused(Formula::Nvfp4.quantize(&[0.0; 32]), "a multiple of 64");
    refused(dequantize(&[0; 143], Type::Q4K), "a multiple of 144");
}
