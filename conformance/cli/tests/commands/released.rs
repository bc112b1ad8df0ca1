//! The first release's flags, names, JSON and files keep working. See `../released/README.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bitexact_api::{Backend, BackendError, Case, Info, Tensors};
use bitexact_suite::tool::{self, Candidate, Expectations, Options};
use serde_json::Value;

use crate::Folder;

crate::tests![
    every_released_flag_is_still_taken,
    every_released_class_and_fault_can_still_be_listed,
    a_backend_with_no_offer_is_sent_nothing_new,
    every_released_json_field_is_still_printed,
    the_files_of_the_first_release_still_open,
];

fn surface(part: &str) -> serde_json::Map<String, Value> {
    let whole: Value = serde_json::from_str(include_str!("../released/surface.json")).unwrap();
    whole[part].as_object().unwrap().clone()
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_str().unwrap().split_whitespace()
}

fn copy_all(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_all(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

fn with_released_files() -> Folder {
    let folder = Folder::new();
    copy_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/files"), &folder.path(""));
    folder
}

fn every_released_flag_is_still_taken() {
    for (command, flags) in surface("flags") {
        let help = Folder::new().run(format!("{command} --help").trim()).exits(0).stdout;
        for flag in words(&flags) {
            assert!(help.split_whitespace().any(|word| word == flag), "{command} {flag}");
        }
    }
}

fn every_released_class_and_fault_can_still_be_listed() {
    for (op, names) in surface("ops") {
        let entry = |field: &str, name: &str| {
            format!("[[expect]]\nop = '{op}'\n{field} = '{name}'\nreason = 'r'\n")
        };
        let classes = words(&names["classes"]).map(|class| entry("class", class));
        let faults = words(&names["faults"])
            .chain(words(&names["legal"]))
            .map(|fault| entry("fault", fault));
        Expectations::parse(&classes.chain(faults).collect::<String>()).unwrap();
    }
}

/// Declines every case, and notes its attribute values and dtypes. Sizes are noted by name only.
#[derive(Clone, Default)]
struct Listener(Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>);

impl Backend for Listener {
    fn info(&self) -> Info {
        Info::new("listener", surface("ops").keys().map(String::as_str))
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let attrs = case.attrs.iter().map(|(name, value)| match value.as_str() {
            // The attributes of file ops are the names of tensors.
            _ if case.op.starts_with("file.") => name.to_owned(),
            Some(text) => format!("{name}={text}"),
            None if ["limit", "digits"].contains(&name) => format!("{name}={value}"),
            None => name.to_owned(),
        });
        let inputs = case.inputs.iter().map(|(name, input)| format!("{name}:{}", input.dtype()));
        self.0.lock().unwrap().entry(case.op.clone()).or_default().extend(attrs.chain(inputs));
        Err(BackendError::Unsupported("listening".to_owned()))
    }
}

fn a_backend_with_no_offer_is_sent_nothing_new() {
    let listener = Listener::default();
    let shared = listener.clone();
    // `large` takes its attributes and dtypes from the same list as `successive`.
    let options =
        Options { classes: ["*[!e]", "*[!g]e"].map(str::to_owned).into(), ..Options::default() };
    tool::run(&[Candidate::new("listener", move || Ok(shared.clone()))], &options, &mut |_| {})
        .unwrap();
    for (op, names) in surface("ops") {
        let sent = listener.0.lock().unwrap()[&op].clone();
        assert_eq!(sent, words(&names["sent"]).map(str::to_owned).collect(), "{op}");
    }
}

/// Whether a path of field names leads somewhere. A list stands for any of its items.
fn has(value: &Value, path: &[&str]) -> bool {
    match (value, path) {
        (_, []) => true,
        (Value::Array(items), _) => items.iter().any(|item| has(item, path)),
        (_, [name, rest @ ..]) => value.get(name).is_some_and(|field| has(field, rest)),
    }
}

fn every_released_json_field_is_still_printed() {
    let folder = with_released_files();
    for (command, released) in surface("json") {
        let code = released["exit"].as_i64().unwrap() as i32;
        let printed = folder.run(&format!("{command} --json")).exits(code).json();
        for field in words(&released["fields"]) {
            assert!(has(&printed, &field.split('.').collect::<Vec<_>>()), "{command}: {field}");
        }
    }
}

fn the_files_of_the_first_release_still_open() {
    let folder = with_released_files();
    let same = |a: &str, b: &str| {
        assert_eq!(fs::read(folder.path(a)).unwrap(), fs::read(folder.path(b)).unwrap(), "{a}")
    };
    let merged =
        folder.run("report merge shard-1.json shard-2.json --output all --json").exits(0).json();
    assert_eq!(merged["complete"], true);
    folder.run("golden check run/evidence").exits(0);
    folder.run("report merge run --output copy").exits(2).says("is missing");
    folder.run("replay counterexample.safetensors @truncates").exits(1);
    folder.run("replay counterexample.safetensors @right").exits(0);
    folder.run("run @truncates --expect known.toml").exits(0);

    let patch = "--original original.safetensors --manifest patch.json --patch patch.npz";
    folder.run(&format!("patch apply {patch} --output patched.safetensors")).exits(0);
    same("patched.safetensors", "target.safetensors");
    folder.run("convert original.safetensors again.safetensors").exits(0);
    same("again.safetensors", "original.safetensors");
    folder
        .run("b93 encode original.safetensors --output again.b93 --digits 2 --group-size 8")
        .exits(0);
    same("again.b93", "model.b93");
    folder.run("b93 decode model.b93 --output again").exits(0);
    folder.run("diff again/model.safetensors decoded/model.safetensors").exits(0);
}
