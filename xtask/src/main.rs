//! `cargo xtask`: set-up and orchestration. The checking itself is all in `bitexact`.

mod bench;
mod build;
mod cache;
mod check;
mod gpu_bundle;
mod libtorch;
mod package_check;
mod peers;
mod ptx;
mod python;
mod shell;
mod survey;
mod wheel;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and reports on bitexact, installing what that needs into `.cache`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build target/release/bitexact with every backend
    Build,
    /// Build, run every available backend, and write the report to target/report
    Report {
        /// Passed on to `bitexact run`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run every test, libtorch's included
    Test,
    /// Score the quick level against every fault, on 20 seeds
    Mutants,
    /// Check formatting, lints and documentation, of Rust and of Python
    Lint,
    /// Run the criterion benchmarks
    Bench {
        /// Passed on to criterion
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Time simd beside torch.compile, natively built ggml, PyTorch and ONNX Runtime
    Peers {
        /// Use the libraries of this interpreter, and install none
        #[arg(long)]
        python: Option<PathBuf>,
        /// The ops to time, with the peers that have them. Give it before any other argument
        #[arg(long = "op", value_name = "GLOB")]
        ops: Vec<glob::Pattern>,
        /// Passed on to `bitexact bench`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Regenerate the committed PTX
    Ptx,
    /// Make a folder that runs the CUDA backends on a machine with a GPU
    GpuBundle,
    /// Find out what other libraries do on each op
    Survey {
        /// The libraries to survey [default: all]
        libraries: Vec<String>,
        /// Use the libraries of this interpreter, and install nothing
        #[arg(long)]
        python: Option<PathBuf>,
    },
    /// Build a wheel with the Python package and the program, into target/wheels
    Wheel {
        /// Cargo's profile
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Try each way of installing, from outside the checkout
    PackageCheck {
        /// Try only this wheel, and build nothing
        #[arg(long, value_name = "FILE")]
        wheel: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    let done = match Task::parse() {
        Task::Build => build::release().map(|binary| eprintln!("built {}", binary.display())),
        Task::Report { arguments } => return build::report(&arguments).unwrap_or_else(fail),
        Task::Test => check::test(),
        Task::Mutants => check::mutants(),
        Task::Lint => check::lint(),
        Task::Bench { arguments } => bench::run(&arguments),
        Task::Peers { python, ops, arguments } => peers::run(python, &ops, &arguments),
        Task::Ptx => ptx::regenerate(),
        Task::GpuBundle => gpu_bundle::make(),
        Task::Survey { libraries, python } => survey::run(&libraries, python),
        Task::Wheel { profile } => {
            wheel::build(&profile).map(|wheel| eprintln!("built {}", wheel.display()))
        }
        Task::PackageCheck { wheel } => package_check::run(wheel),
    };
    done.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    eprintln!("error: {error:#}");
    ExitCode::from(2)
}
