//! Reports, shards, expected failures and evidence.

use std::fs;

use bitexact_api::{Container, Tensor};
use serde_json::Value;

use crate::Folder;

crate::tests![
    a_backends_name_stays_text_everywhere,
    a_report_is_not_replaced_silently,
    a_report_is_written_when_nothing_could_be_checked,
    merged_shards_give_the_verdicts_of_one_run,
    a_merge_notices_missing_and_foreign_shards,
    a_stale_expectation_is_found_by_the_merge,
    timings_merge_into_a_run_of_the_same_backend,
    a_diff_lists_what_changed,
    evidence_is_judged_again,
    a_version_1_report_still_opens,
];

fn a_backends_name_stays_text_everywhere() {
    let folder = Folder::new();
    let ran = folder.run("run @hostile --report out").exits(1);
    assert_eq!(folder.report("out")["backends"][0]["name"], crate::kernel::HOSTILE_NAME);
    assert!(!ran.stdout.contains(['\u{1b}', '\0']) && ran.stdout.contains("<script>"));
    for name in ["out/report.html", "out/junit.xml", "out/report.md"] {
        let text = folder.read(name);
        assert!(
            !text.contains("<script")
                && text.contains("&lt;script&gt;")
                && !text.contains(['\u{1b}', '\0']),
            "{name}"
        );
    }
    assert!(folder.read("out/report.md").contains(r"\|\*b\*"));
}

fn a_report_is_not_replaced_silently() {
    let folder = Folder::new();
    folder.run("run @truncates --report out").exits(1);
    let before = folder.read("out/report.json");
    fs::write(folder.path("out/failures/notes.txt"), "mine").unwrap();
    folder.run("run @right --report out").exits(2).says("--overwrite");
    folder.run("run @right --report out --overwrite --op nothing").exits(2);
    assert_eq!(folder.read("out/report.json"), before);

    folder.run("run @right --report out --overwrite").exits(0);
    let left: Vec<_> = fs::read_dir(folder.path("out/failures"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(left, ["notes.txt"]);
    assert_eq!(folder.report("out")["mutants"]["passed"], true);
}

fn a_report_is_written_when_nothing_could_be_checked() {
    let folder = Folder::new();
    folder.run("run @exits --report out").exits(2);
    assert_eq!(
        (&folder.report("out")["complete"], &folder.report("out")["passed"]),
        (&false.into(), &false.into())
    );
    assert!(folder.read("out/report.md").contains("No module named torch"));
}

/// Each class with its verdict, its counts and its minimal input.
fn verdicts(report: &Value) -> Vec<String> {
    let list = |value: &Value, name: &str| value[name].as_array().unwrap().clone();
    let classes = list(report, "backends")
        .into_iter()
        .flat_map(|backend| list(&backend, "ops"))
        .flat_map(|op| list(&op, "classes"));
    classes
        .map(|class| {
            format!(
                "{} {} {} {}",
                class["class"], class["status"], class["counts"], class["failure"]["inputs"]
            )
        })
        .collect()
}

fn merged_shards_give_the_verdicts_of_one_run() {
    let (folder, run) = (
        Folder::new(),
        "run @truncates --backend half --op cast.*bf16* --seed 5 --class *[!e] --class successive",
    );
    let whole = folder.run(&format!("{run} --json")).exits(1).json();
    for shard in 1..=3 {
        folder.run(&format!("{run} --shard {shard}/3 --report s{shard}")).exits(1);
        assert!(
            folder.report(&format!("s{shard}"))["summary"]["passed"].as_u64()
                < whole["summary"]["passed"].as_u64()
        );
    }
    folder.run("report merge s3 s1 s2 --output all").exits(1).says("replay all/failures/");
    let merged = folder.report("all");
    assert_eq!(
        (verdicts(&merged), &merged["summary"], &merged["complete"]),
        (verdicts(&whole), &whole["summary"], &true.into())
    );
}

fn a_merge_notices_missing_and_foreign_shards() {
    let folder = Folder::new();
    folder.run("run @right --shard 1/2 --report a").exits(0);
    folder.run("run @right --shard 2/2 --report b --seed 9").exits(0);
    folder.run("report merge a --output partial").exits(2).says("shard 2/2 of mine is missing");
    assert_eq!(folder.report("partial")["complete"], false);
    folder.run("report merge a a --output twice").exits(2).says("given twice");
    folder
        .run("report merge a b --output seeds")
        .exits(2)
        .says("seed: expected 0 as in the other reports, found 9");
    folder.run("report merge a --output a --overwrite").exits(2).says("cannot also be the output");
    assert!(!folder.path("twice").exists() && !folder.path("seeds").exists());
}

fn a_stale_expectation_is_found_by_the_merge() {
    let folder = Folder::new();
    fs::write(
        folder.path("known.toml"),
        "\u{FEFF}[[expect]]\r\nop = \"cast.f32_to_bf16\"\r\nreason = \"it truncates\"\r\n",
    )
    .unwrap();
    folder
        .run("run @truncates --expect known.toml")
        .exits(0)
        .says("expected failure: cast.f32_to_bf16 on mine: it truncates");
    folder.run("run @right --expect known.toml").exits(1).says("now passes");
    folder.run("run @right --expect known.toml --shard 1/2 --report a").exits(0);
    folder.run("run @right --expect known.toml --shard 2/2 --report b").exits(0);
    folder.run("report merge a b --output all").exits(1).says("now passes");
}

fn timings_merge_into_a_run_of_the_same_backend() {
    let folder = Folder::new();
    let bench = "bench --backend half --op cast.f32_to_f16 --workload 256x256 --milliseconds 1";
    folder.run(&format!("{bench} --report timed")).exits(0);
    folder.run("run --backend half --op cast.*_to_f16 --seed 3 --report run").exits(0);
    folder.run("report merge timed run --output all").exits(0);
    let merged = folder.report("all");
    assert_eq!(merged["summary"], folder.report("run")["summary"]);
    assert_eq!(merged["benchmarks"], folder.report("timed")["benchmarks"]);
    folder.run("report merge timed all --output twice").exits(2).says("in one report, found two");
}

fn a_diff_lists_what_changed() {
    let folder = Folder::new();
    folder.run("run @right --report good").exits(0);
    folder.run("run @truncates --report bad").exits(1);
    folder
        .run("report diff good bad")
        .exits(1)
        .says("Newly failing:\n  cast.f32_to_bf16 on mine")
        .says("truncates");
    let back = folder.run("report diff bad good/report.json --json").exits(0).json();
    assert!(
        back["newly_failing"].as_array().unwrap().is_empty()
            && !back["newly_passing"].as_array().unwrap().is_empty()
    );
    folder.run("report diff good nowhere").exits(2).says("nowhere");
}

fn evidence_is_judged_again() {
    let folder = Folder::new();
    folder.run("run @truncates --report bad --evidence").exits(1);
    folder.run("golden check bad/evidence").exits(1);

    folder
        .run("run --backend simd --op state.scan --class bounded-tiny --report scan --evidence")
        .exits(0);
    folder.run("golden check scan").exits(0);
    let classes = folder.report("scan")["backends"][0]["ops"][0]["classes"].clone();
    let bounded = classes
        .as_array()
        .unwrap()
        .iter()
        .find(|class| class["class"].as_str().unwrap().starts_with("bounded"))
        .unwrap();
    let path = folder.path("scan").join(bounded["evidence"][0]["path"].as_str().unwrap());
    let mut file = Container::from_bytes(&fs::read(&path).unwrap()).unwrap();
    assert_eq!((file.text("contract"), file.tensors["in.x"].shape()[1]), (Some("bounded"), 1));
    let y = &file.tensors["out.y"];
    file.tensors.insert("out.y", Tensor::new(y.shape(), vec![bitexact_api::f16::MAX; y.len()]));
    fs::write(&path, file.to_bytes()).unwrap();
    folder.run("golden check scan").exits(1).says("out of bounds: y");
}

fn a_version_1_report_still_opens() {
    let folder = Folder::new();
    let stored = include_str!("report-v1.json");
    fs::write(folder.path("old.json"), stored).unwrap();
    folder.run("report merge old.json --output new").exits(1).says("The kernel truncates");
    assert_eq!(
        verdicts(&folder.report("new")).len(),
        verdicts(&serde_json::from_str(stored).unwrap()).len()
    );
    fs::write(
        folder.path("future.json"),
        stored.replacen("\"schema_version\": 1", "\"schema_version\": 2", 1),
    )
    .unwrap();
    folder
        .run("report diff old.json future.json")
        .exits(2)
        .says("schema_version: expected 1, found 2");
}
