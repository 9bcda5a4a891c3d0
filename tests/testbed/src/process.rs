//! Child processes and temporary directories that never outlive this process, however it ends.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::lock;

/// A shell that runs its script once our end of its standard input closes. The kernel closes it
/// for us on SIGKILL and for values in statics, where no destructor runs.
struct Watchdog(Child);

impl Watchdog {
    fn start(script: &str, argument: &Path) -> Result<Self> {
        let shell = Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r _; {script}"))
            .arg("watchdog")
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the terminal's Ctrl-C.
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self(shell))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A temporary directory.
pub struct Scratch {
    path: PathBuf,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("berth-").tempdir()?;
        // The second try is for a process that was still writing when the first one ran.
        let script = r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        Ok(Self {
            _watchdog: Watchdog::start(script, directory.path())?,
            path: directory.keep(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file in the directory and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        std::fs::write(&path, content)?;
        Ok(path)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Term,
    Kill,
    Stop,
    Cont,
}

/// A running program with its output captured. Dropping it kills it, and all that it started.
pub struct Process {
    child: Mutex<Child>,
    stdout: File,
    stderr: File,
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // The program joins the watchdog's process group, so no recycled pid is ever signalled.
        let watchdog = Watchdog::start("kill -s KILL 0", Path::new(""))?;
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(watchdog.0.id().try_into()?)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self {
            child: Mutex::new(child),
            stdout,
            stderr,
            watchdog: Some(watchdog),
        })
    }

    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Does nothing once the program has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = lock(&self.child);
        if let Ok(None) = child.try_wait() {
            let name = format!("{signal:?}").to_uppercase();
            let script = format!("kill -s {name} {}", child.id());
            let sent = Command::new("/bin/sh").args(["-c", &script]).status();
            assert!(sent.is_ok_and(|status| status.success()), "{script} failed");
        }
    }

    /// `None` while the program runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    /// Waits, for as long as it takes, until the program ends.
    pub async fn output(&self) -> Output {
        loop {
            if let Some(status) = self.exit_status() {
                return Output {
                    status,
                    stdout: self.stdout(),
                    stderr: self.stderr(),
                };
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.watchdog.take());
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Reads by position, because the file's offset is shared with the program that writes it.
fn read(file: &File) -> String {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0)
        .expect("the captured output is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The last `lines` lines of `text`.
pub fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error that quotes both streams if the program failed.
    pub fn checked(self) -> Result<String> {
        ensure!(
            self.status.success(),
            "{}\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        Ok(self.stdout)
    }

    /// The standard output. Panics if the program failed.
    #[track_caller]
    pub fn success(self) -> String {
        self.checked().expect("the program succeeds")
    }
}

/// Runs a program to its end.
pub async fn run(command: &mut Command) -> Result<Output> {
    Ok(Process::spawn(command)?.output().await)
}
