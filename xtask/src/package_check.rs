//! `cargo xtask package-check`: each way of installing, from outside the checkout, with no libtorch.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{shell, wheel};

const ORACLE_USER: &str = "\
fn main() {
    let rounded = bitexact_oracle::cast::f32_to_bf16(&[f32::from_bits(0x4048_F5C3)]);
    assert_eq!(rounded[0].to_bits(), 0x4049);
}
";

/// A temporary folder outside the checkout, and a target folder that its builds share.
struct Outside {
    folder: tempfile::TempDir,
    target: PathBuf,
}

impl Outside {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn cargo(&self) -> Command {
        let mut cargo = shell::cargo();
        cargo
            .current_dir(&self.folder)
            .env("CARGO_TARGET_DIR", &self.target)
            .env_remove("LIBTORCH");
        cargo
    }

    /// Installs the binary from a source, and runs the two commands that a new user would.
    fn install(&self, root: &str, source: &[String]) -> Result<PathBuf> {
        shell::run(self.cargo().arg("install").args(source).arg("--root").arg(self.path(root)))?;
        let bitexact = self.path(root).join("bin/bitexact");
        for arguments in [&["run"][..], &["golden", "check"]] {
            shell::run(
                Command::new(&bitexact)
                    .args(arguments)
                    .current_dir(&self.folder)
                    .env_remove("LD_LIBRARY_PATH"),
            )?;
        }
        Ok(bitexact)
    }

    /// Makes a crate of one source file, and gives the arguments that build it from the packages.
    fn new_crate(
        &self,
        name: &str,
        manifest: &str,
        (file, source): (&str, &str),
    ) -> Result<String> {
        let path = self.path(name).join(file);
        fs::create_dir_all(path.parent().context("the source file has no folder")?)?;
        fs::write(path, source)?;
        fs::write(
            self.path(name).join("Cargo.toml"),
            format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n{manifest}"),
        )?;
        Ok(format!("--manifest-path={name}/Cargo.toml"))
    }

    /// Unpacks what `cargo package` builds, and gives the setting that puts those in the registry's place.
    fn unpack_packages(&self) -> Result<String> {
        let unpublished = ["--exclude=xtask", "--exclude=bitexact-benches"];
        let mut package = shell::cargo();
        package
            .args(["package", "--workspace", "--no-verify", "--allow-dirty"])
            .args(unpublished)
            .arg("--target-dir")
            .arg(self.path("packaging"));
        shell::run(&mut package)?;
        let mut patches = String::from("[patch.crates-io]\n");
        for entry in fs::read_dir(self.path("packaging/package"))? {
            let archive = entry?.path();
            let file = archive.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let Some(folder) = file.strip_suffix(".crate") else { continue };
            shell::run(Command::new("tar").arg("-xzf").arg(&archive).current_dir(&self.folder))?;
            let name = folder
                .strip_suffix(concat!("-", env!("CARGO_PKG_VERSION")))
                .context("a package has another version")?;
            if name != "bitexact" {
                patches += &format!("{name} = {{ path = {:?} }}\n", self.path(folder));
            }
        }
        fs::write(self.path("patches.toml"), patches)?;
        Ok(format!("--config={}", self.path("patches.toml").display()))
    }

    /// Installs the wheel, and uses it in an empty folder with nothing else on the path: no Rust,
    /// and no other `bitexact`.
    fn wheel(&self, wheel: &Path) -> Result<()> {
        let (bin, empty) = (self.path("wheel-venv/bin"), self.path("empty"));
        shell::run(shell::python().args(["-m", "venv"]).arg(self.path("wheel-venv")))?;
        let install = ["-m", "pip", "install", "--quiet", "--only-binary=:all:", "pytest"];
        shell::run(Command::new(bin.join("python")).args(install).arg(wheel))?;
        fs::create_dir(&empty)?;
        let commands: [&[&str]; 4] = [
            &["bitexact", "golden", "check"],
            &["bitexact", "run", "--backend=simd", "--op=cast.*"],
            &["bitexact", "init", "quant.quantize"],
            &["pytest", "--quiet", "test_kernel.py"],
        ];
        for words in commands {
            let mut command = Command::new(bin.join(words[0]));
            shell::run(
                command.args(&words[1..]).current_dir(&empty).env_clear().env("PATH", &bin),
            )?;
        }
        Ok(())
    }

    /// Adds what `bitexact init --rust` writes, with each kind of kernel, and an example of the
    /// strategies, to the tests of a crate.
    fn rust_starters(&self, bitexact: &Path, name: &str) -> Result<()> {
        let mut manifest = fs::read_to_string(self.path(name).join("Cargo.toml"))?;
        for (test, op) in [("cast", "cast.f32_to_bf16"), ("stand_in", "quant.quantize")] {
            let init = ["init", op, "--output", &format!("tests/{test}.rs")];
            shell::run(Command::new(bitexact).args(init).current_dir(self.path(name)))?;
            manifest += &format!("\n[[test]]\nname = \"{test}\"\nharness = false\n");
        }
        manifest += "\n[profile.dev.package.\"*\"]\nopt-level = 2\n";
        let example =
            concat!("bitexact-suite-", env!("CARGO_PKG_VERSION"), "/examples/properties.rs");
        fs::copy(self.path(example), self.path(name).join("tests/properties.rs"))?;
        Ok(fs::write(self.path(name).join("Cargo.toml"), manifest)?)
    }

    /// Installs the Python helper from a copy, so that building it leaves nothing in the checkout.
    fn python_example(&self, bitexact: &Path) -> Result<()> {
        shell::run(
            Command::new("git")
                .args(["clone", "--quiet"])
                .arg(shell::root())
                .arg(self.path("clone")),
        )?;
        shell::run(shell::python().args(["-m", "venv"]).arg(self.path("venv")))?;
        let (python, helper) =
            (self.path("venv/bin/python"), self.path("clone/conformance/python"));
        shell::run(Command::new(&python).args(["-m", "pip", "install", "--quiet"]).arg(&helper))?;
        let example = format!(
            "'{}' '{}'",
            python.display(),
            helper.join("examples/numpy_kernels.py").display()
        );
        shell::run(
            Command::new(bitexact).args(["run", "--exec", &example]).current_dir(&self.folder),
        )
    }
}

/// Tries every way, or else only a wheel that has been built.
pub(crate) fn run(only: Option<PathBuf>) -> Result<()> {
    let outside =
        Outside { folder: tempfile::tempdir()?, target: shell::target()?.join("package-check") };
    ensure!(
        !outside.folder.path().starts_with(shell::root()),
        "the temporary folder is inside the checkout"
    );

    if let Some(wheel) = only {
        return outside.wheel(&wheel).map(|()| eprintln!("the wheel works"));
    }
    outside.wheel(&wheel::build("release")?)?;

    // This takes the last commit, as it would for a user.
    let from_git =
        ["--git", &format!("file://{}", shell::root().display()), "bitexact"].map(str::to_owned);
    let bitexact = outside.install("from-git", &from_git)?;

    let patches = outside.unpack_packages()?;
    let version = env!("CARGO_PKG_VERSION");
    outside.install("from-packages", &[format!("--path=bitexact-{version}"), patches.clone()])?;

    let manifest = format!("[dependencies]\nbitexact-oracle = \"{version}\"\n");
    let oracle_user = outside.new_crate("oracle-user", &manifest, ("src/main.rs", ORACLE_USER))?;
    shell::run(outside.cargo().args(["run", "--release", &oracle_user, &patches]))?;

    let manifest = format!(
        "[dev-dependencies]\nbitexact-suite = \"{version}\"\n\n[[test]]\nname = \"conformance\"\nharness = false\n"
    );
    let example = fs::read_to_string(
        outside.path(&format!("bitexact-suite-{version}/examples/my_backend.rs")),
    )?;
    let suite_user =
        outside.new_crate("suite-user", &manifest, ("tests/conformance.rs", &example))?;
    outside.rust_starters(&bitexact, "suite-user")?;
    shell::run(outside.cargo().args(["test", &suite_user, &patches]))?;

    outside.python_example(&bitexact)?;
    eprintln!("every way of installing works");
    Ok(())
}
