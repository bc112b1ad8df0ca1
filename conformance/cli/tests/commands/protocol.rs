//! External backends that are right, wrong, and badly behaved.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bitexact_api::Container;

use crate::Folder;

crate::tests![
    a_right_kernel_passes,
    a_wrong_kernel_is_named_and_its_replay_line_works,
    a_crash_fails_its_case_and_the_backend_is_restarted,
    stray_output_and_absurd_lengths_fail_at_once,
    bad_replies_are_failures,
    no_greeting_or_no_answer_cannot_be_checked,
    a_hang_times_out_and_leaves_no_process,
    ctrl_c_leaves_no_process_and_an_incomplete_report,
];

fn a_right_kernel_passes() {
    let folder = Folder::new();
    let report = folder.run("run @right --json").exits(0).json();
    assert_eq!(
        (&report["passed"], &report["complete"], &report["schema_version"]),
        (&true.into(), &true.into(), &1.into())
    );
    assert_eq!(
        ["failed", "skipped", "expected_failures"].map(|count| report["summary"][count].as_u64()),
        [Some(0); 3]
    );
    assert!(report["summary"]["passed"].as_u64() > Some(200));
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 0);
}

fn a_wrong_kernel_is_named_and_its_replay_line_works() {
    let folder = Folder::new();
    let ran = folder.run("run @truncates").exits(1).says("The kernel truncates");
    assert!(ran.stdout.lines().count() <= 24, "{}", ran.stdout);
    let line =
        ran.stdout.lines().find_map(|line| line.trim().strip_prefix("bitexact replay ")).unwrap();
    let pasted = Command::new("sh")
        .arg("-c")
        .arg(format!("'{}' replay {line}", env!("CARGO_BIN_EXE_bitexact")))
        .current_dir(folder.path(""))
        .output()
        .unwrap();
    assert_eq!(pasted.status.code(), Some(1), "{pasted:?}");

    let path = line.split(' ').next().unwrap();
    folder.run(&format!("replay {path} @right")).exits(0);
    folder.run(&format!("replay {path} --backend half")).exits(0);
    let file = Container::from_bytes(&fs::read(folder.path(path)).unwrap()).unwrap();
    let [x, expected, got] = ["in.x", "out.y", "got.y"].map(|name| &file.tensors[name]);
    assert_eq!(
        (x.len(), got.bits(0), expected.bits(0)),
        (1, x.bits(0) >> 16, (x.bits(0) >> 16) + 1)
    );
    folder.run("golden check bitexact-failures").exits(0);
}

fn a_crash_fails_its_case_and_the_backend_is_restarted() {
    let folder = Folder::new();
    folder
        .run("run @crashes --report out")
        .exits(1)
        .says("process ended")
        .says("index 33 is out of range");
    let (report, right) = (folder.report("out"), folder.run("run @right --json").json());
    let count = |name| report["summary"][name].as_u64().unwrap();
    assert_eq!(Some(count("passed") + count("failed")), right["summary"]["passed"].as_u64());
    assert!(
        count("failed") < 4
            && report["backends"][0]["stderr"].as_str().unwrap().contains("out of range")
    );
}

fn stray_output_and_absurd_lengths_fail_at_once() {
    let folder = Folder::new();
    folder
        .run("run @prints")
        .exits(1)
        .says("debug: l")
        .says("only frames may go to standard output");
    folder.run("run @prints-newline").exits(1).says("only frames may go to standard output");
    folder.run("run @absurd-length").exits(1).says("as a length is 1152921504606846976");
}

fn bad_replies_are_failures() {
    let folder = Folder::new();
    folder.run("run @errs").exits(1).says("out of memory");
    folder.run("run @misnames").exits(1).says("output y: expected BF16").says("no such tensor");
    folder.run("run @wrong-dtype").exits(1).says("found U16");
}

fn no_greeting_or_no_answer_cannot_be_checked() {
    let folder = Folder::new();
    folder.run("run @exits").exits(2).says("no greeting").says("No module named torch");
    folder.run("run @future").exits(2).says("metadata protocol: expected \"1\", found \"2\"");
    folder.run("run --exec ./nothing-here").exits(2).says("cannot start ./nothing-here");
    folder.run("run @declines").exits(2).says("no case of cast.f32_to_bf16 was judged");
    folder.run("run @right --op state.scan").exits(2).says("offers none of the selected ops");
    folder
        .run("run @right --op cast.f32_to_bf16 --op state.scan")
        .exits(2)
        .says("matches \"state.scan\"");
}

#[track_caller]
pub(crate) fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn assert_processes_are_gone(folder: &Folder) {
    // A killed orphan stays as a zombie until the system reaps it.
    let is_gone = |pid: &str| {
        if cfg!(target_os = "linux") {
            return fs::read_to_string(format!("/proc/{pid}/stat"))
                .map_or(true, |stat| stat.contains(") Z"));
        }
        !Command::new("sh").args(["-c", &format!("kill -0 {pid}")]).status().unwrap().success()
    };
    wait_for("the backend's processes to end", || folder.read("pids").split(' ').all(is_gone));
}

fn a_hang_times_out_and_leaves_no_process() {
    let folder = Folder::new();
    let report = folder
        .run("run @hangs --timeout 2 --class sizes --class golden --json")
        .exits(1)
        .says("did not reply within 2 s")
        .json();
    assert_eq!(report["complete"], false);
    let classes = report["backends"][0]["ops"][0]["classes"].as_array().unwrap();
    assert_eq!(
        classes.iter().find(|class| class["class"] == "golden").unwrap()["status"],
        "passed"
    );
    assert_processes_are_gone(&folder);
}

fn ctrl_c_leaves_no_process_and_an_incomplete_report() {
    let folder = Folder::new();
    let mut run = folder
        .command("run @hangs --report out")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the backend to hang", || folder.path("pids").exists());
    assert_eq!(folder.report("out")["complete"], false);
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", run.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_processes_are_gone(&folder);

    let report = folder.report("out");
    assert_eq!(
        (&report["complete"], &report["passed"], &report["summary"]["failed"]),
        (&false.into(), &false.into(), &0.into())
    );
    assert!(report["summary"]["passed"].as_u64() > Some(0));
    assert!(folder.read("out/report.md").contains("◐ partial"));
    assert!(
        folder.read("out/report.html").contains("Incomplete: interrupted")
            && folder.read("out/junit.xml").contains("<error")
    );
}
