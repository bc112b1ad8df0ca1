//! The `bitexact` command line: arguments and printing only. This crate has no library interface.
//!
//! To check a Rust kernel from `cargo test`, use `bitexact-suite`.

mod backends;
mod bench;
mod files;
mod guide;
mod output;
mod reports;
mod run;
mod suite;

use std::process::ExitCode;

use bitexact_suite::Level;
use bitexact_suite::tool::Candidate;
use clap::{CommandFactory, Parser, Subcommand};

use crate::backends::Backends;
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  bitexact init quant.quantize                  write a first kernel and its test
  bitexact explain fp8_1x128                    say what a name means
  bitexact run                                  check every available backend
  bitexact run --exec 'python my_kernel.py'     check your own kernel
  bitexact identify --exec 'python my_fp8.py'   find out which dialect it follows
  bitexact verify-cast f32.safetensors bf16.safetensors

Exit code: 0 if the thing checked holds, 1 if it does not, 2 if it could not be checked.";

/// A conformance suite for the ways ML tensors are stored.
#[derive(Parser)]
#[command(name = "bitexact", bin_name = "bitexact", version, after_help = EXAMPLES)]
struct Cli {
    /// Print one JSON value on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the ops, formats and dialects, and the backends with their availability
    List,
    Explain(guide::Explain),
    Init(guide::Init),
    Run(run::Run),
    Replay(run::Replay),
    Identify(suite::Identify),
    Mutants(suite::Mutants),
    Bench(bench::Bench),
    #[command(subcommand)]
    Golden(suite::Golden),
    #[command(subcommand)]
    Report(reports::Command),
    #[command(flatten)]
    Files(files::Command),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  bitexact completions bash > ~/.local/share/bash-completion/completions/bitexact"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Answer the Python package's requests for the oracle and the generators
    #[command(hide = true)]
    Answer,
    /// Speak the backend protocol for a built-in backend
    #[command(hide = true)]
    Serve {
        name: String,
        #[arg(long, default_value = "quick", value_parser = run::level_parser())]
        level: Level,
    },
}

/// The `main` of both binaries. Only one of them links the two torch backends.
#[doc(hidden)]
pub fn main(torch: Option<[Candidate; 2]>) -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let level = match &command {
        Command::Run(command) => command.level,
        Command::Serve { level, .. } => *level,
        // A saved case may come from any level.
        Command::Replay(_) => Level::Full,
        _ => Level::Quick,
    };
    let (output, backends) = (Output { json }, Backends { torch, level });
    let exit_code = match command {
        Command::List => suite::list(&backends, output),
        Command::Explain(command) => command.run(output),
        Command::Init(command) => command.run(output),
        Command::Answer => suite::answer(),
        Command::Run(command) => command.run(&backends, output),
        Command::Replay(command) => command.run(&backends, output),
        Command::Identify(command) => command.run(&backends, output),
        Command::Mutants(command) => command.run(output),
        Command::Bench(command) => command.run(&backends, output),
        Command::Golden(command) => command.run(output),
        Command::Report(command) => command.run(output),
        Command::Files(command) => command.run(output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "bitexact", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
        Command::Serve { name, .. } => backends.serve(&name),
    };
    let exit_code = exit_code.unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        2
    });
    ExitCode::from(if backends::was_interrupted() { 130 } else { exit_code })
}
