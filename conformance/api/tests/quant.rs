//! Descriptions of quantised formats: names, stored shapes and refusals.

use bitexact_api::quant::{Apply, Catalogue, Dialect, Format, Static};
use serde_json::{Value, json};

fn stored(name: &str, shape: &[usize]) -> String {
    let stored = Format::named(name).unwrap().stored(shape).unwrap();
    let parts = stored.iter().map(|part| format!("{} {} {:?}", part.name, part.dtype, part.shape));
    Vec::from_iter(parts).join(", ")
}

#[test]
fn stored_tensors_have_the_shapes_of_checkpoints() {
    for (name, expected) in [
        ("fp8_tensor", "codes U8 [160, 384], scales F32 [1, 1]"),
        ("fp8_row", "codes U8 [160, 384], scales F32 [160, 1]"),
        ("fp8_128x128", "codes U8 [160, 384], scales F32 [2, 3]"),
        ("int8_7x100", "codes I8 [160, 384], scales F32 [23, 4]"),
        ("fp8_1x128_e8m0_words", "codes U8 [160, 384], scales I32 [160, 1]"),
        ("nvfp4", "codes U8 [160, 192], scales U8 [160, 24], outer F32 []"),
        ("mxfp6_swizzled", "codes U8 [160, 288], scales U8 [256, 12]"),
        ("gptoss", "codes U8 [160, 12, 16], scales U8 [160, 12]"),
        ("awq4_1x128", "codes I32 [384, 20], scales F16 [3, 160], zeros I32 [3, 20]"),
        (
            "gptq3_1x128_gidx",
            "codes I32 [36, 160], scales F16 [3, 160], zeros I32 [3, 15], g_idx I32 [384]",
        ),
        ("ct4_1x128_asym", "codes I32 [160, 48], scales BF16 [160, 3], zeros I32 [20, 3]"),
        ("nbits4_1x128_asym", "codes U8 [160, 3, 64], scales F32 [160, 3], zeros U8 [160, 2]"),
        ("mlx6_1x64", "codes U32 [160, 72], scales F16 [160, 6], zeros F16 [160, 6]"),
        ("nf4", "codes U8 [30720, 1], scales F32 [960]"),
    ] {
        assert_eq!(stored(name, &[160, 384]), expected, "{name}");
    }
    assert_eq!(stored("fp8_row", &[1, 2, 4]), "codes U8 [1, 2, 4], scales F32 [1, 2, 1]");
    assert_eq!(stored("fp8_tensor", &[3, 2, 4]), "codes U8 [3, 2, 4], scales F32 [1, 1, 1]");
}

#[test]
fn a_dialects_row_is_chosen_by_the_format_and_by_what_is_given() {
    let row = Format::named("fp8_row").unwrap();
    let resolve = |description: Value| Dialect::resolve(&description, &row).unwrap();
    assert_eq!(resolve(json!("vllm-cuda")).apply, Apply::Divide);
    assert_eq!(resolve(json!({"like": "vllm-cuda", "static": true})).apply, Apply::Reciprocal);
    assert_eq!(resolve(json!("onnx")).given, Static::All);
}

#[test]
fn every_dialect_is_for_a_listed_format_and_reads_back_from_its_fields() {
    let catalogue = Catalogue::built_in();
    let formats = catalogue.format_names().into_iter().map(|name| Format::named(&name).unwrap());
    let formats: Vec<Format> = formats.collect();
    for name in catalogue.dialect_names() {
        let rows = formats.iter().filter_map(|f| Some((f, Dialect::named(name, f).ok()?)));
        let rows: Vec<_> = rows.collect();
        assert!(!rows.is_empty(), "{name}");
        for (format, dialect) in rows {
            assert_eq!(Dialect::resolve(&dialect.fields().into(), format), Ok(dialect), "{name}");
        }
    }
}

#[test]
fn a_bad_description_names_its_field() {
    let format = |description: Value| Format::resolve(&description).unwrap_err().to_string();
    let dialect = |description: Value| {
        Dialect::resolve(&description, &Format::named("nvfp4").unwrap()).unwrap_err().to_string()
    };
    let file = |text| Catalogue::built_in().extended(text).unwrap_err().to_string();
    for (message, start, end) in [
        (format(json!("nvpf4")), "format: no format", "mean \"nvfp4\"?"),
        (format(json!("fp8")), "format.block: expected", "null"),
        (format(json!({"like": "fp8_row", "scael": "F16"})), "format.scael:", "mean \"scale\"?"),
        (format(json!({"like": "fp8_row", "zero": 3})), "format.zero:", "integer element"),
        (
            format(json!({"like": "nvfp4", "layout": {"codes": {"order": [0, 0]}}})),
            "format.layout.codes.order:",
            "[0,0]",
        ),
        (dialect(json!("torchoa")), "dialect: no dialect", "mean \"torchao\"?"),
        (dialect(json!("awq")), "dialect.like: \"awq\" has no row", "int asymmetric"),
        (dialect(json!({"apply": "x/s"})), "dialect.apply:", "found \"x/s\""),
        (file("[format.a]\nlike = 'b'\n[format.b]\nlike = 'a'"), "format.a.like:", "circle"),
        (file("[format.fp8_row]\nlike = 'nvfp4'"), "format.fp8_row:", "taken"),
        (file("[dialect.mine]\nrounding = 'evn'"), "dialect.mine.rounding:", "mean \"even\"?"),
        (file("\n[format"), "line 2:", ""),
    ] {
        assert!(message.starts_with(start) && message.ends_with(end), "{message}");
    }
}

#[test]
fn a_users_file_may_have_a_byte_order_mark_and_crlf() {
    let text = "\u{feff}[format.house]\r\nlike = 'int8_1x128'\r\nscale = 'bf16'\r\n";
    let house = Catalogue::built_in().extended(text).unwrap().format(&json!("house"));
    assert_eq!(house, Format::named("int8_1x128_bf16"));
}
