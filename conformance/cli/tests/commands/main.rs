//! The suite's commands, run as a user runs them.
//!
//! This binary is also the external backend that they are run on: see `kernel.rs`.

mod guide;
mod kernel;
mod protocol;
mod released;
mod reports;
mod usage;
mod verdicts;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

/// A list of test functions with their names.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(crate) const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}

/// An empty folder to run commands in.
struct Folder(tempfile::TempDir);

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn report(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{name}/report.json"))).unwrap()
    }

    /// `bitexact` with these words. `@ACT` stands for `--exec` on a kernel that acts in that way.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bitexact"));
        for word in words.split(' ') {
            match word.strip_prefix('@') {
                Some(act) => command
                    .arg("--exec")
                    .arg(format!("'{}' --act {act}", std::env::current_exe().unwrap().display())),
                None => command.arg(word),
            };
        }
        command.current_dir(&self.0);
        command
    }

    fn run(&self, words: &str) -> Ran {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    if let [_, flag, act] = &arguments[..]
        && flag == "--act"
    {
        return kernel::serve(act);
    }
    let tests = [
        guide::TESTS,
        protocol::TESTS,
        released::TESTS,
        reports::TESTS,
        usage::TESTS,
        verdicts::TESTS,
    ]
    .concat()
    .into_iter()
    .map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), tests.collect()).exit_code()
}
