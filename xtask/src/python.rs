//! The Python helper's environment, tests and lints.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{cache, shell};

/// The folder of the Python package.
pub(crate) fn package() -> PathBuf {
    shell::root().join("conformance/python")
}

/// How much an environment holds. Each has all that the ones before it have.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    NumPy,
    Torch,
    /// Every library of the survey.
    Libraries,
}

/// A virtual environment in the cache, with pinned versions.
pub(crate) struct Environment {
    pub(crate) python: PathBuf,
}

/// The `name==version` lines of a file of requirements, if it is wanted.
fn pins(name: &str, is_wanted: bool) -> Result<Vec<String>> {
    let path = package().join(name);
    let text =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().filter(|line| is_wanted && line.contains("==")).map(str::to_owned).collect())
}

impl Environment {
    pub(crate) fn new(needs: Needs) -> Result<Self> {
        let mut whole = pins("requirements.txt", true)?;
        whole.extend(pins("requirements-torch.txt", needs >= Needs::Torch)?);
        whole.extend(pins("requirements-libraries.txt", needs >= Needs::Libraries)?);
        let sources = pins("requirements-sources.txt", needs >= Needs::Libraries)?;
        // An environment is a link to its interpreter, so another interpreter needs another one.
        let interpreter = shell::read(
            shell::python().args(["-c", "import sys; print(sys.executable, sys.version)"]),
        )?;
        let mut hasher = DefaultHasher::new();
        ([whole.as_slice(), &sources].concat(), interpreter).hash(&mut hasher);
        let python = if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" };
        let folder = cache::folder(&format!("python-{:016x}", hasher.finish()), |folder| {
            shell::run(shell::python().args(["-m", "venv"]).arg(folder))?;
            shell::run(pip_install(&folder.join(python)).args(&whole))?;
            if sources.is_empty() {
                return Ok(());
            }
            shell::run(pip_install(&folder.join(python)).arg("--no-deps").args(&sources))
        })?;
        Ok(Self { python: folder.join(python) })
    }

    /// The installed version of a package.
    pub(crate) fn version(&self, name: &str) -> Result<String> {
        let script = "import sys, importlib.metadata as it; print(it.version(sys.argv[1]))";
        let version = shell::read(Command::new(&self.python).args(["-c", script, name]))
            .with_context(|| format!("expected {} to have {name}", self.python.display()))?;
        Ok(version.trim().to_owned())
    }

    fn module(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.args(["-m", name]).current_dir(package());
        command
    }
}

fn pip_install(python: &Path) -> Command {
    let mut command = Command::new(python);
    command.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
    ]);
    command.stdout(std::io::stderr());
    command
}

/// Tests the package as pip installs it. `BITEXACT_TEST_TORCH=1` adds the PyTorch and Triton tests.
pub(crate) fn test(bitexact: &Path) -> Result<()> {
    let with_torch = env::var_os("BITEXACT_TEST_TORCH").is_some_and(|value| value == "1");
    let environment = Environment::new(if with_torch { Needs::Torch } else { Needs::NumPy })?;
    // pip builds in the source folder, and would ship what an earlier build left there.
    let scratch = tempfile::tempdir()?;
    let (source, installed) = (scratch.path().join("source"), scratch.path().join("installed"));
    let copy = "import shutil, sys; shutil.copytree(*sys.argv[1:])";
    shell::run(Command::new(&environment.python).args(["-c", copy]).args([&package(), &source]))?;
    shell::run(
        pip_install(&environment.python)
            .args(["--no-deps", "--no-build-isolation", "--target"])
            .args([&installed, &source]),
    )?;
    shell::run(
        environment
            .module("pytest")
            .arg("--quiet")
            .env("PYTHONPATH", installed)
            .env("BITEXACT", bitexact),
    )
}

pub(crate) fn lint() -> Result<()> {
    let environment = Environment::new(Needs::NumPy)?;
    shell::run(environment.module("ruff").arg("check").current_dir(shell::root()))?;
    shell::run(environment.module("ruff").args(["format", "--check"]).current_dir(shell::root()))?;
    shell::run(environment.module("mypy").args(["src", "examples", "survey", "peers"]))
}
