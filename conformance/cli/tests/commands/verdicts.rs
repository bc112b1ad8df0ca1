//! No command exits 0 having checked little or nothing.

use std::fs;
use std::process::{Command, Stdio};

use bitexact_api::{Container, Tensor, Tensors};

use crate::Folder;
use crate::protocol::wait_for;

crate::tests![
    answering_only_empty_tensors_is_no_pass,
    every_shard_compares_something,
    strict_needs_a_complete_run,
    classes_can_be_selected,
    saved_failures_become_regression_tests,
    an_offer_over_the_protocol_is_kept_to_and_shown,
    shards_of_different_things_do_not_merge,
    a_failed_merge_leaves_the_old_report_whole,
    a_checkpoint_counts_only_what_was_compared,
    evidence_must_be_whole,
    a_diff_against_a_run_that_never_started_cannot_check,
    a_bad_exit_and_a_flag_in_another_case_are_noticed,
    a_replay_holds_the_calls_that_it_needs,
    a_hangup_under_nohup_is_ignored,
];

fn answering_only_empty_tensors_is_no_pass() {
    let folder = Folder::new();
    folder.run("run @empty-only").exits(2).says("no element of cast.f32_to_bf16 was compared");
    folder.run("identify @empty-only").exits(2);
    folder.run("bench @empty-only --workload 256x256").exits(2);
    fs::write(folder.path("all.toml"), "[[expect]]\nop = '*'\nreason = 'r'").unwrap();
    folder.run("run @errs --expect all.toml").exits(2).says("have no outputs");
}

fn every_shard_compares_something() {
    let folder = Folder::new();
    for shard in ["1/1", "1/2", "40/40"] {
        folder.run(&format!("run @declines --shard {shard}")).exits(2);
    }
    let report = folder.run("run @right --shard 40/40 --json").exits(0).json();
    assert_eq!(report["backends"][0]["ops"][0]["classes"][0]["class"], "is-answered");
}

fn strict_needs_a_complete_run() {
    let folder = Folder::new();
    folder.run("run @small-only").exits(0).says("Passed, but incomplete").says("too large");
    folder.run("run @small-only --strict").exits(2).says("the run is strict");
    folder.run("run @right --strict --class ties").exits(0);
    folder.run("run @small-only --report out").exits(0);
    folder.run("report merge out --output all --strict").exits(2);
}

fn classes_can_be_selected() {
    let folder = Folder::new();
    let report = folder.run("run @right --class ties --class sub* --json").exits(0).json();
    let classes = report["backends"][0]["ops"][0]["classes"].as_array().unwrap();
    assert!(classes.iter().all(
        |class| class["class"] == "ties" || class["class"].as_str().unwrap().starts_with("sub")
    ));
    folder.run("run @truncates --class ties").exits(1).says("limits: only the classes ties");
    folder.run("run @right --class tise").exits(2).says("did you mean ties?");
    folder.run("run @right --class peaks").exits(2).says("with a selected class");
}

fn saved_failures_become_regression_tests() {
    let folder = Folder::new();
    folder.run("run @truncates --class ties").exits(1);
    let only = "--cases bitexact-failures --class cases";
    folder.run(&format!("run @truncates {only}")).exits(1).says("in cases");
    folder.run(&format!("run @right {only}")).exits(0);
    folder
        .run(&format!("run @limited {only}"))
        .exits(2)
        .says("outside the selected ops or the offer");
    folder.run("run @right --cases nowhere").exits(2).says("nowhere");
    fs::write(folder.path("bitexact-failures/torn.safetensors"), "<html>").unwrap();
    folder.run(&format!("run @right {only}")).exits(2).says("torn.safetensors");
}

fn an_offer_over_the_protocol_is_kept_to_and_shown() {
    let folder = Folder::new();
    let limits = "limits: cast.f32_to_bf16 on mine: rank 2; columns a multiple of 128";
    folder.run("run @limited --strict --report out").exits(0).says(limits);
    assert!(folder.read("out/report.html").contains(limits));
    assert!(folder.read("out/report.md").contains("columns a multiple of 128"));
    folder.run("run @bad-offer").exits(2).says("did you mean columns?");
    folder.run("run @truncates --class ties --report bad").exits(1);
    let case =
        folder.report("bad")["backends"][0]["ops"][0]["classes"][0]["failure"]["case_file"].clone();
    folder
        .run(&format!("replay {} @limited", case.as_str().unwrap()))
        .exits(2)
        .says("outside what the backend offers");
}

fn shards_of_different_things_do_not_merge() {
    let folder = Folder::new();
    let shard = |act: &str, index: u32| {
        folder
            .run(&format!("run @{act} --class s* --shard {index}/2 --report {act}-{index}"))
            .exits(0);
    };
    shard("right", 1);
    for (act, field) in [
        ("other-device", "device of mine"),
        ("emulated", "emulated of mine"),
        ("limited", "limits"),
    ] {
        shard(act, 2);
        folder.run(&format!("report merge right-1 {act}-2 --output all")).exits(2).says(field);
        assert!(!folder.path("all").exists());
    }
    let mut report = folder.report("right-1");
    report["shard"]["index"] = 2.into();
    report["backends"][0]["ops"][0]["op"] = "cast.f32_to_f16".into();
    fs::write(folder.path("other-op.json"), report.to_string()).unwrap();
    folder
        .run("report merge right-1 other-op.json --output all")
        .exits(2)
        .says("shard 2/2 of mine does not offer cast.f32_to_bf16");

    for index in [1, 2] {
        save(&folder, "w.safetensors", Tensor::vector(vec![index as f32; 64]));
        folder
            .run(&format!(
                "run @right --class s* --tensors w.safetensors --shard {index}/2 --report w{index}"
            ))
            .exits(0);
    }
    folder.run("report merge w1 w2 --output weights").exits(2).says("checkpoint: expected");
}

fn save(folder: &Folder, name: &str, tensor: Tensor) {
    let file = Container::default().with_group("", &Tensors::one("w", tensor));
    fs::write(folder.path(name), file.to_bytes()).unwrap();
}

fn count_files(folder: &Folder, name: &str) -> usize {
    fs::read_dir(folder.path(name)).unwrap().count()
}

fn remove_some_evidence(folder: &Folder, report: &str) {
    let class = folder.report(report)["backends"][0]["ops"][0]["classes"][0].clone();
    fs::remove_file(folder.path(report).join(class["evidence"][0]["path"].as_str().unwrap()))
        .unwrap();
}

fn a_failed_merge_leaves_the_old_report_whole() {
    let folder = Folder::new();
    folder.run("run @truncates --class ties --report old").exits(1);
    let before = (folder.read("old/report.json"), count_files(&folder, "old/failures"));
    folder.run("run @right --class ties --report new --evidence").exits(0);
    remove_some_evidence(&folder, "new");
    folder.run("report merge new --output old --overwrite").exits(2);
    assert_eq!((folder.read("old/report.json"), count_files(&folder, "old/failures")), before);
    assert!(!before.0.contains(folder.path("").to_str().unwrap()) && before.1 > 0);
}

fn a_checkpoint_counts_only_what_was_compared() {
    let folder = Folder::new();
    let run = "run --backend simd --op state.quantize --class code-ties --class checkpoint --tensors w.safetensors";
    save(&folder, "w.safetensors", Tensor::vector(vec![0.5f32; 100]));
    folder.run(run).exits(2).says("0 of 100 elements");
    save(&folder, "w.safetensors", Tensor::vector(vec![0.5f32; 300]));
    folder.run(run).exits(0).says("256 of 300 elements");
}

fn evidence_must_be_whole() {
    let folder = Folder::new();
    folder.run("run @right --class ties --report whole --evidence").exits(0);
    fs::rename(folder.path("whole/evidence"), folder.path("moved")).unwrap();
    folder.run("golden check moved").exits(0);
    fs::rename(folder.path("moved"), folder.path("whole/evidence")).unwrap();
    remove_some_evidence(&folder, "whole");
    for path in ["whole", "whole/evidence", "whole/evidence/mine"] {
        folder.run(&format!("golden check {path}")).exits(2).says("but missing");
    }
    folder.run("run @errs-when-long --class sizes --report errors --evidence").exits(1);
    folder.run("golden check errors/evidence").exits(2).says("failed in its run");

    // A model of 5 GiB that is all a hole: only its header can be read quickly.
    folder.run("run @right --class ties --report beside --evidence").exits(0);
    let header = br#"{"w":{"dtype":"U8","shape":[5368709120],"data_offsets":[0,5368709120]}}"#;
    let path = folder.path("beside/model.safetensors");
    fs::write(&path, [&(header.len() as u64).to_le_bytes()[..], header].concat()).unwrap();
    folder.run("golden check beside").exits(0).says("1 ignored");
}

fn a_diff_against_a_run_that_never_started_cannot_check() {
    let folder = Folder::new();
    folder.run("run @right --class ties --report old").exits(0);
    folder.run("run @exits --report new").exits(2);
    folder.run("report diff old new").exits(2).says("is unavailable");
}

fn a_bad_exit_and_a_flag_in_another_case_are_noticed() {
    let folder = Folder::new();
    folder
        .run("run @aborts-on-exit --class ties")
        .exits(0)
        .says("after the last case, its process ended badly");
    folder.run("run @emulated --class ties").exits(0).says("pass (emulated)");
    folder.run("run @half-emulated").exits(2).says("metadata emulated: expected");
    let ran = folder.run("run @right --class ties").exits(0).says("the op \"not.an.op\"");
    assert!(!ran.stdout.contains("warning"));
}

fn a_replay_holds_the_calls_that_it_needs() {
    for act in ["caches-by-shape", "caches-by-start"] {
        let folder = Folder::new();
        let ran = folder
            .run(&format!("run @{act} --class *[!e] --class successive"))
            .exits(1)
            .says("something is kept between calls");
        let lines =
            ran.stdout.lines().filter_map(|line| line.trim().strip_prefix("bitexact replay "));
        let paths: Vec<&str> = lines.map(|line| line.split(' ').next().unwrap()).collect();
        assert!(!paths.is_empty());
        for path in paths {
            folder.run(&format!("replay {path} @{act}")).exits(1);
            folder.run(&format!("replay {path} @right")).exits(0);
        }
    }
}

fn a_hangup_under_nohup_is_ignored() {
    let folder = Folder::new();
    let inner = folder.command("run @waits --class sizes");
    let mut nohup = Command::new("nohup");
    nohup.arg(inner.get_program()).args(inner.get_args()).current_dir(folder.path(""));
    let mut run = nohup.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the backend to wait", || folder.path("waiting").exists());
    let hangup =
        Command::new("sh").args(["-c", &format!("kill -HUP {}; sleep 0.2", run.id())]).status();
    assert!(hangup.unwrap().success());
    fs::write(folder.path("go"), "").unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(0));
}
