//! One child process: its pipes, its time limit, and its end.

use std::io::{self, BufReader, BufWriter, Read};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bitexact_api::protocol::{read_frame, write_frame};
use bitexact_api::{BackendError, Container};

use super::ProcessLog;
use crate::interrupt::is_interrupted;

type StderrLog = Arc<Mutex<Vec<u8>>>;

/// No reply to any case is larger than this.
const LARGEST_FRAME: u64 = 6 << 30;

/// How much of standard error is kept.
const LOG_BYTES: usize = 8192;

/// The time that a process gets to exit by itself.
const GRACE: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(5);

/// The process groups that are running.
static RUNNING: Mutex<Vec<u32>> = Mutex::new(Vec::new());

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills a child together with whatever it has started.
fn kill_group(id: u32) {
    #[cfg(unix)]
    if let Some(group) = rustix::process::Pid::from_raw(id as i32) {
        // The only failure is that the group is already empty.
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
    #[cfg(not(unix))]
    let _ = id;
}

pub(super) fn kill_all() {
    locked(&RUNNING).iter().copied().for_each(kill_group);
}

/// Each pipe has a thread, so that no behaviour of the child can block the suite.
pub(super) struct Child {
    process: process::Child,
    requests: Option<Sender<Container>>,
    replies: Receiver<io::Result<Option<Container>>>,
    /// Standard error since the last request.
    recent: StderrLog,
    log: Arc<ProcessLog>,
    stderr_reader: JoinHandle<()>,
}

fn keep_tail(mut stderr: impl Read, logs: [StderrLog; 2]) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = stderr.read(&mut buffer) {
        for log in &logs {
            let mut log = locked(log);
            log.extend_from_slice(&buffer[..count]);
            let excess = log.len().saturating_sub(LOG_BYTES);
            log.drain(..excess);
        }
    }
}

fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < limit {
        thread::sleep(POLL);
    }
}

impl Child {
    pub(super) fn spawn(words: &[String], log: Arc<ProcessLog>) -> Result<Self, String> {
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).env("BITEXACT_BACKEND", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);

        // The lock is held from the test to the entry, so that an interrupt cannot miss a child.
        let mut running = locked(&RUNNING);
        if is_interrupted() {
            return Err("the run was interrupted".to_owned());
        }
        let mut process =
            command.spawn().map_err(|error| format!("cannot start {program}: {error}"))?;
        running.push(process.id());
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or("the pipes were not opened")?;

        let (requests, unsent) = mpsc::channel::<Container>();
        let mut stdin = BufWriter::with_capacity(1 << 16, stdin);
        thread::spawn(move || {
            unsent.iter().try_for_each(|request| write_frame(&mut stdin, &request))
        });
        let (received, replies) = mpsc::sync_channel(0);
        let mut stdout = BufReader::with_capacity(1 << 16, stdout);
        thread::spawn(
            move || while received.send(read_frame(&mut stdout, LARGEST_FRAME)).is_ok() {},
        );
        let recent = StderrLog::default();
        let logs = [Arc::clone(&log.stderr), Arc::clone(&recent)];
        let stderr_reader = thread::spawn(move || keep_tail(stderr, logs));
        Ok(Self { process, requests: Some(requests), replies, recent, log, stderr_reader })
    }

    /// Queues a request. If the child has gone, `receive` says so.
    pub(super) fn send(&mut self, request: Container) {
        locked(&self.recent).clear();
        if let Some(requests) = &self.requests {
            let _ = requests.send(request);
        }
    }

    /// The next frame. After an error the child is dead.
    pub(super) fn receive(&mut self, timeout: Duration) -> Result<Container, BackendError> {
        let (start, mut has_exited) = (Instant::now(), false);
        let problem = loop {
            match self.replies.recv_timeout(Duration::from_millis(100).min(timeout)) {
                Ok(Ok(Some(frame))) => return Ok(frame),
                Ok(Err(error)) => {
                    break Some(format!(
                        "the backend broke the protocol: {error}; only frames may go to standard output"
                    ));
                }
                Ok(Ok(None)) | Err(RecvTimeoutError::Disconnected) => break None,
                // A grandchild may hold the pipe open after the child has died.
                Err(RecvTimeoutError::Timeout) if has_exited => break None,
                Err(RecvTimeoutError::Timeout) if start.elapsed() >= timeout => {
                    let message =
                        format!("the backend did not reply within {} s", timeout.as_secs_f64());
                    return Err(BackendError::TimedOut(message + &self.kill()));
                }
                Err(RecvTimeoutError::Timeout) => has_exited = self.has_exited(),
            }
        };
        let message = problem.unwrap_or_else(|| {
            wait_until(GRACE, || self.has_exited());
            match self.process.try_wait() {
                Ok(Some(status)) => format!("the backend's process ended ({status})"),
                _ => "the backend closed its standard output".to_owned(),
            }
        });
        Err(BackendError::Crashed(message + &self.kill()))
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Ends the child and its group, and gives its last words.
    fn kill(&mut self) -> String {
        let mut running = locked(&RUNNING);
        if let Some(place) = running.iter().position(|&id| id == self.process.id()) {
            kill_group(running.swap_remove(place));
        }
        drop(running);
        let _ = self.process.kill();
        let _ = self.process.wait();
        wait_until(Duration::from_millis(200), || self.stderr_reader.is_finished());
        self.recent_stderr()
    }

    /// The last lines of standard error, to add to a message.
    pub(super) fn recent_stderr(&self) -> String {
        let text = String::from_utf8_lossy(&locked(&self.recent)).into_owned();
        let lines: Vec<&str> = text.lines().collect();
        match lines[lines.len().saturating_sub(8)..].join("\n") {
            last if last.trim().is_empty() => String::new(),
            last => format!("\nstandard error:\n{last}"),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Closing its input is how a backend is told to finish.
        self.requests = None;
        let was_killed = !locked(&RUNNING).contains(&self.process.id());
        wait_until(GRACE, || self.has_exited());
        let ending = match self.process.try_wait() {
            Ok(Some(status)) if status.success() => None,
            Ok(Some(status)) => Some(format!("its process ended badly ({status})")),
            _ => Some(format!("its process was still running after {} s", GRACE.as_secs())),
        };
        *locked(&self.log.bad_exit) = ending.filter(|_| !was_killed);
        self.kill();
    }
}
