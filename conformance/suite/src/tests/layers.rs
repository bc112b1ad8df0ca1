//! Imports run one way.

use std::fs;
use std::path::Path;

/// Each module may use only those before it.
const LAYERS: [&str; 30] = [
    "error",
    "text",
    "disk",
    "interrupt",
    "progress",
    "selection",
    "op",
    "compare",
    "judge",
    "ops",
    "catalogue",
    "offer",
    "case_file",
    "cases",
    "shrink",
    "diagnose",
    "expect",
    "report",
    "golden",
    "exec",
    "mutants",
    "run",
    "identify",
    "bench",
    "filters",
    "harness",
    "strategy",
    "service",
    "guide",
    "tests",
];

/// The modules that a file names after `crate::`, above its own tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code = code.split("#[cfg(test)]\npub(super) fn").next().unwrap_or_default();
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let list = rest.strip_prefix('{').and_then(|list| list.split('}').next()).unwrap_or(rest);
        let items = list.split(',').take(if rest.starts_with('{') { usize::MAX } else { 1 });
        names.extend(items.filter_map(|item| {
            item.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()
        }));
    }
    names
}

#[test]
fn no_module_uses_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for entry in walkdir::WalkDir::new(&root).into_iter().flatten() {
        let path = entry.path().strip_prefix(&root).unwrap();
        let is_source = path.extension().is_some_and(|extension| extension == "rs");
        if !is_source || path.ends_with("lib.rs") || path.ends_with("tests.rs") {
            continue;
        }
        let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap();
        let own =
            LAYERS.iter().position(|layer| module == *layer).expect("every module has a layer");
        let source = fs::read_to_string(entry.path()).unwrap();
        let later = imports(&source).into_iter().filter(|name| LAYERS[own + 1..].contains(name));
        upward.extend(later.map(|name| format!("{} uses {name}", path.display())));
    }
    assert_eq!(upward, [""; 0]);
}
