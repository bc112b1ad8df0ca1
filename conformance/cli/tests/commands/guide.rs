//! `list`, `explain` and `init`. The Python package's tests run what `init` writes.

use std::fs;

use crate::Folder;

crate::tests![
    explain_gives_an_op_a_format_a_dialect_or_a_fault,
    explain_knows_all_that_is_listed,
    init_never_overwrites_and_names_what_it_does_not_know,
    many_ops_are_shown_in_groups,
];

fn explain_gives_an_op_a_format_a_dialect_or_a_fault() {
    let folder = Folder::new();
    let explain = |words: &str| folder.run(&format!("explain {words}"));
    explain("state.codes").exits(0).says("values F32, scales F16").says("limit: 127, 7");
    explain("awq4_1x128")
        .exits(0)
        .says("I32 [1024, 32]; 4 bits each, packed along N")
        .says("[0, 2, 4, 6, 1, 3, 5, 7]")
        .says("F16 [8, 256]");
    explain("q4_k").exits(0).says("256 values in 144 bytes").says("8 of 6 bits");
    explain("e4m3fn").exits(0).says("448");
    explain("deepgemm").exits(0).says("amax_floor=0.0001");
    explain("rceil").exits(0).says("mx.quantize").says("rounded up");
    explain("ties-away").exits(0).says("cast.f32_to_bf16").says("Fix");
    explain("quant.quantise").exits(2).says("did you mean quant.quantize?");

    fs::write(folder.path("own.toml"), "[format.house]\nlike = 'int8_1x64'\nscale = 'BF16'")
        .unwrap();
    explain("house --format own.toml").exits(0).says("BF16 [256, 16]");
    explain("house --format missing.toml").exits(2).says("missing.toml");
}

fn explain_knows_all_that_is_listed() {
    let folder = Folder::new();
    let list = folder.run("list --json").exits(0).json();
    let kinds =
        [("ops", "op"), ("formats", "format"), ("gguf_types", "format"), ("dialects", "dialect")];
    for (field, kind) in kinds {
        for name in list[field].as_array().unwrap().iter().map(|name| name.as_str().unwrap()) {
            let found = folder.run(&format!("explain {name} --json")).exits(0).json();
            let mut topics = found["topics"].as_array().unwrap().iter();
            let topic = topics.find(|topic| topic["kind"] == kind).unwrap();
            assert!(topic["facts"].as_array().unwrap().len() > 1, "{topic}");
        }
    }
}

fn init_never_overwrites_and_names_what_it_does_not_know() {
    let folder = Folder::new();
    folder.run("init quant.quantize --format int8_row").exits(0).says("pytest test_kernel.py");
    let written = folder.read("test_kernel.py");
    assert!(written.contains(r#"offers={"format": "int8_row"}"#), "{written}");
    folder.run("init cast.f32_to_f16").exits(2).says("test_kernel.py: it exists");
    assert_eq!(folder.read("test_kernel.py"), written);

    folder
        .run("init gguf.dequantize --format q4_k --output a/b.rs")
        .exits(0)
        .says("harness = false");
    assert!(folder.read("a/b.rs").contains(r#"with_attr("type", ["q4_k"])"#));

    folder.run("init quant.quantise --rust").exits(2).says("did you mean quant.quantize?");
    folder.run("init quant.quantize --rust --format nvpf4").exits(2).says(r#"mean "nvfp4"?"#);
    folder.run("init lens.mean --rust --format nvfp4").exits(2).says("--format: expected none");
    assert!(!folder.path("tests").exists());
}

fn many_ops_are_shown_in_groups() {
    let folder = Folder::new();
    folder.run("list").exits(0).says("  Casts\n    cast.f32_to_f16").says("awq4_1x128");
    let run = "run --backend simd --class golden --op cast.* --op b93.*";
    folder.run(&format!("{run} --report report")).exits(0).says("\nBase 93\n  b93.encode_uint");
    assert!(folder.read("report/report.html").contains(r#"<th scope="rowgroup">Base 93"#));
    folder.run("run --backend simd --class golden --op lens.*").exits(0).says("\nlens.mean  pass");
}
