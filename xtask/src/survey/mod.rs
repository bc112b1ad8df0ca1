//! `cargo xtask survey`: runs `bitexact identify` on each library's adapter, and tabulates it.

mod table;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::python::{self, Environment, Needs};
use crate::shell;

/// A library's name, the package that it comes in, and the environment that has it. Its adapter is
/// `with_NAME.py`, with `_` for `-`.
const LIBRARIES: [(&str, &str, Needs); 24] = [
    ("numpy", "numpy", Needs::NumPy),
    ("ml_dtypes", "ml_dtypes", Needs::NumPy),
    ("torch", "torch", Needs::Torch),
    ("gguf", "gguf", Needs::NumPy),
    ("gfloat", "gfloat", Needs::NumPy),
    ("gfloat-blocks", "gfloat", Needs::Torch),
    ("torchao", "torchao", Needs::Torch),
    ("compressed-tensors", "compressed-tensors", Needs::Libraries),
    ("modelopt", "nvidia-modelopt", Needs::Libraries),
    ("bitsandbytes", "bitsandbytes", Needs::Libraries),
    ("mlx", "mlx", Needs::Libraries),
    ("onnx", "onnx", Needs::Libraries),
    ("onnxruntime", "onnxruntime", Needs::Libraries),
    ("vllm-torch", "vllm", Needs::Libraries),
    ("vllm-triton", "vllm", Needs::Libraries),
    ("sglang", "sglang", Needs::Libraries),
    ("deepgemm", "vllm", Needs::Libraries),
    ("transformer-engine", "transformer-engine", Needs::Libraries),
    ("auto-gptq", "auto-gptq", Needs::Libraries),
    ("autoawq", "autoawq", Needs::Libraries),
    ("transformers", "transformers", Needs::Libraries),
    ("torch-matmul", "torch", Needs::Torch),
    ("onnxruntime-matmul", "onnxruntime", Needs::Libraries),
    ("mlx-matmul", "mlx", Needs::Libraries),
];

/// Surveys the named libraries, or all, and replaces their rows in the docs.
pub(crate) fn run(named: &[String], python: Option<PathBuf>) -> Result<()> {
    let names = LIBRARIES.map(|(name, ..)| name);
    for name in named {
        let expected = names.join(", ");
        ensure!(names.contains(&name.as_str()), "expected one of {expected}, found {name:?}");
    }
    let mut libraries = LIBRARIES.to_vec();
    libraries.retain(|(library, ..)| named.is_empty() || named.iter().any(|name| name == library));
    let needs = libraries.iter().map(|&(.., needs)| needs).max().unwrap_or(Needs::NumPy);
    let environment = match python {
        // Adapters run in the package's folder. A bare name is looked up in PATH.
        Some(python) if python.components().count() > 1 => {
            Environment { python: path::absolute(python)? }
        }
        Some(python) => Environment { python },
        None => Environment::new(needs)?,
    };
    shell::run(shell::cargo().args(["build", "--package=bitexact"]))?;
    let bitexact = shell::target()?.join(format!("debug/bitexact{}", env::consts::EXE_SUFFIX));

    let page = shell::root().join("docs/survey.md");
    print!("{}", table::HEADER);
    for (library, package, _) in libraries {
        let version = environment.version(package)?;
        let title = if package.ends_with(library) {
            format!("{library} {version}")
        } else {
            format!("{library} ({package} {version})")
        };
        eprintln!("surveying {title}");
        let identified =
            identify(&bitexact, &environment, library).with_context(|| title.clone())?;
        let rows = table::rows(&title, &identified["findings"]);
        print!("{rows}");
        let text = table::with_rows(&fs::read_to_string(&page)?, library, &rows, &names)
            .with_context(|| format!("{}: expected the survey's table", page.display()))?;
        write(&page, &text)?;
        if library == "onnx" {
            check_node_cases(&bitexact, &environment)?;
        }
    }
    eprintln!("wrote {}", page.display());
    Ok(())
}

/// Judges the test cases of the installed ONNX against the oracle.
fn check_node_cases(bitexact: &Path, environment: &Environment) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut python = Command::new(&environment.python);
    python.arg("survey/onnx_cases.py").arg(folder.path()).current_dir(python::package());
    shell::run(python.env("PYTHONPATH", python::package().join("src")))?;
    shell::run(Command::new(bitexact).args(["golden", "check"]).arg(folder.path()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_extension("partial");
    let written = fs::write(&partial, text).and_then(|()| fs::rename(&partial, path));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn identify(bitexact: &Path, environment: &Environment, library: &str) -> Result<Value> {
    let python = environment.python.to_string_lossy().replace('\'', r"'\''");
    let adapter = format!("survey/with_{}.py", library.replace('-', "_"));
    let output = Command::new(bitexact)
        .args(["identify", "--json", "--op=*", "--exec"])
        .arg(format!("'{python}' -W ignore -m bitexact {adapter}"))
        .current_dir(python::package())
        .env("PYTHONPATH", python::package().join("src"))
        .stderr(Stdio::inherit())
        .output()?;
    // 1 means that the library deviates, which is a result.
    ensure!(
        matches!(output.status.code(), Some(0 | 1)),
        "bitexact identify failed ({})",
        output.status
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}
