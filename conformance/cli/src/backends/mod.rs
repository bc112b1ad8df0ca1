//! The built-in backends, and choosing among them and other people's.

mod cuda;
mod hangup;
mod torch;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bitexact_backend_half::{Half, KNOWN_DEVIATIONS};
use bitexact_backend_simd::SimdBackend;
use bitexact_files::FilesBackend;
use bitexact_suite::Level;
use bitexact_suite::tool::{self, Candidate, DEFAULT_TIMEOUT, Expectations, suggestion};
use clap::Args;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn was_interrupted() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}

/// The first Ctrl-C kills every child and lets the run end in order. The second ends it at once.
fn handle_interrupts() -> Result<()> {
    let is_under_nohup = hangup::ignore();
    ctrlc::set_handler(|| {
        let is_second = INTERRUPTED.swap(true, Ordering::SeqCst);
        tool::interrupt();
        if is_second {
            std::process::exit(130);
        }
    })?;
    if is_under_nohup {
        hangup::ignore();
    }
    Ok(())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a positive number of seconds".to_owned())
}

/// The arguments that choose backends.
#[derive(Args)]
pub(crate) struct Choice {
    /// A built-in backend; `bitexact list` shows them
    #[arg(long, value_name = "NAME")]
    backend: Vec<String>,
    /// A program that speaks the backend protocol; it is split into words, and no shell is started
    #[arg(long, value_name = "CMD ARGS")]
    exec: Vec<String>,
    /// The longest wait for one reply from such a program [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// A TOML file that names formats and dialects, which a backend may then offer
    #[arg(long, value_name = "FILE")]
    format: Vec<PathBuf>,
}

impl Choice {
    fn add_descriptions(&self) -> Result<()> {
        for path in &self.format {
            let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
            text.and_then(|text| tool::add_descriptions(&text))
                .map_err(|reason| anyhow!("{}: {reason}", path.display()))?;
        }
        Ok(())
    }
}

pub(crate) struct Backends {
    /// The torch backends, if this binary links them.
    pub(crate) torch: Option<[Candidate; 2]>,
    /// The level that they are wanted for. The emulator offers less at the quick one.
    pub(crate) level: Level,
}

impl Backends {
    /// Every built-in backend. If torch is wanted and lives in another binary, that one takes over.
    pub(crate) fn built_in(&self, wants_torch: bool) -> Result<Vec<Candidate>> {
        let half = Candidate::new("half", || Ok(Half))
            .with_known_failures(Expectations::parse(KNOWN_DEVIATIONS)?);
        let mut all = vec![half, Candidate::new("simd", || Ok(SimdBackend::default()))];
        all.extend(self.torch.clone().unwrap_or_else(|| torch::hand_over_or_explain(wants_torch)));
        all.extend(cuda::candidates(self.level));
        all.push(Candidate::new("files", || Ok(FilesBackend::new())));
        Ok(all)
    }

    /// The backends that were named, or else every built-in one that is available.
    pub(crate) fn chosen(&self, choice: &Choice) -> Result<Vec<Candidate>> {
        choice.add_descriptions()?;
        let is_default = choice.backend.is_empty() && choice.exec.is_empty();
        let all = self.built_in(
            is_default || choice.backend.iter().any(|name| torch::NAMES.contains(&name.as_str())),
        )?;
        handle_interrupts()?;
        if is_default {
            return Ok(all.into_iter().map(Candidate::optional).collect());
        }
        let mut chosen: Vec<Candidate> = Vec::new();
        for name in &choice.backend {
            if chosen.iter().all(|candidate| candidate.name() != name) {
                chosen.push(named(&all, name)?);
            }
        }
        for command in &choice.exec {
            chosen.push(Candidate::exec(command, choice.timeout.unwrap_or(DEFAULT_TIMEOUT))?);
        }
        Ok(chosen)
    }

    /// The one backend that was named.
    pub(crate) fn single(&self, choice: &Choice) -> Result<Candidate> {
        let count = choice.backend.len() + choice.exec.len();
        if count != 1 {
            bail!("expected exactly one --backend or --exec, found {count}");
        }
        Ok(self.chosen(choice)?.remove(0))
    }

    pub(crate) fn serve(&self, name: &str) -> Result<u8> {
        let candidate = match cuda::in_child(name, self.level) {
            Some(candidate) => candidate,
            None => named(&self.built_in(torch::NAMES.contains(&name))?, name)?,
        };
        let mut backend =
            candidate.open().map_err(|reason| anyhow!("{name} is unavailable: {reason}"))?;
        bitexact_api::protocol::serve(backend.as_mut())?;
        Ok(0)
    }
}

fn named(all: &[Candidate], name: &str) -> Result<Candidate> {
    all.iter().find(|candidate| candidate.name() == name).cloned().ok_or_else(|| {
        let names: Vec<&str> = all.iter().map(Candidate::name).collect();
        anyhow!(
            "--backend: expected one of {}, found {name:?}{}",
            names.join(", "),
            suggestion(name, names.iter().copied())
        )
    })
}
