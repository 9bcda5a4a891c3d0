//! Running the real `berth` binary.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::Metrics;
use crate::process::{Output, Process, Scratch, Signal, tail};
use crate::{Endpoint, eventually, net, within};

/// Builds `berth` for a program of the testbed's, in that program's profile, and returns its path.
pub fn build_berth() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(["build", "--bin", "berth"]);
    if !cfg!(debug_assertions) {
        // As the image builds it, without the features that the testbed asks of shared crates.
        cargo.args(["--release", "--package", "berth"]);
    }
    anyhow::ensure!(cargo.status()?.success(), "cannot build berth");
    Ok(std::env::current_exe()?.with_file_name("berth"))
}

/// A `berth` about to be started. The world's settings are in its environment, so flags win.
pub struct Launch {
    command: Command,
    args: Vec<String>,
    endpoint: Endpoint,
}

impl Launch {
    pub(super) fn new(binary: &Path, endpoint: Endpoint) -> Self {
        let mut command = Command::new(binary);
        command.env_clear();
        Self {
            command,
            args: Vec::new(),
            endpoint,
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    /// Takes away one of the world's settings, such as `BERTH_NAMESPACE_SELECTOR`.
    pub fn without(mut self, key: &str) -> Self {
        self.command.env_remove(key);
        self
    }

    /// Reaches the API server another way: through a proxy of its own, or with another token.
    pub fn endpoint(self, endpoint: Endpoint) -> Self {
        Self { endpoint, ..self }
    }

    /// Starts `berth run` and waits until it is ready.
    pub async fn start(self) -> Berth {
        let berth = self.spawn(&["run"]);
        berth.ready().await;
        berth
    }

    /// Runs a subcommand to its end.
    pub async fn output(self, subcommand: &[&str]) -> Output {
        self.spawn(subcommand).output().await
    }

    /// Starts a subcommand and waits for nothing.
    pub fn spawn(mut self, subcommand: &[&str]) -> Berth {
        let home = Scratch::new().expect("a temporary directory");
        let kubeconfig = home.write("kubeconfig", self.endpoint.kubeconfig());
        if !self.command.get_envs().any(|(key, _)| key == "KUBECONFIG") {
            self.command
                .env("KUBECONFIG", kubeconfig.expect("the kubeconfig is written"));
        }
        self.command
            .env("HOME", home.path())
            .args(subcommand)
            .args(&self.args);
        Berth {
            process: Process::spawn(&mut self.command).expect("berth starts"),
            _home: home,
        }
    }
}

/// A running `berth`. Dropping it kills it, and prints its log if the test is failing.
#[must_use = "berth is killed when this is dropped"]
pub struct Berth {
    pub process: Process,
    _home: Scratch,
}

impl Berth {
    pub fn logs(&self) -> String {
        self.process.stderr()
    }

    /// Waits for a log line that contains all of `words`.
    pub async fn logged(&self, words: &[&str]) -> String {
        eventually(&format!("a log line with {words:?}"), async || {
            let ended = self.process.exit_status();
            let logs = self.logs();
            let mut lines = logs
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'));
            let line = lines.find(|line| words.iter().all(|word| line.contains(word)));
            assert!(line.is_some() || ended.is_none(), "berth ended: {ended:?}");
            line.map(str::to_owned)
        })
        .await
    }

    /// Where `server`, which is `metrics` or `probes`, listens.
    pub async fn address(&self, server: &str) -> SocketAddr {
        let line = self.logged(&["listening", server]).await;
        line.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':')
            .find_map(|word| word.parse().ok())
            .expect("the line has an address")
    }

    /// The status code of `/healthz` or `/readyz`.
    pub async fn probe(&self, path: &str) -> u16 {
        self.get("probes", path).await.0
    }

    pub async fn ready(&self) {
        eventually("/readyz", async || self.probe("/readyz").await == 200).await;
    }

    pub async fn metrics(&self) -> Metrics {
        let (status, text) = self.get("metrics", "/metrics").await;
        assert_eq!(status, 200);
        Metrics { text }
    }

    async fn get(&self, server: &str, path: &str) -> (u16, String) {
        let reply = within(path, net::get(self.address(server).await, path)).await;
        reply.unwrap_or_else(|error| panic!("berth does not answer {path}: {error}"))
    }

    /// Waits until [`Metrics::get`] has a value that `holds`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)], holds: impl Fn(f64) -> bool) {
        eventually(&format!("the metric {name} {labels:?}"), async || {
            let value = self.metrics().await.get(name, labels);
            value.filter(|value| holds(*value)).ok_or(value)
        })
        .await;
    }

    /// How many passes it has finished over Clusters in its scope, which other tests' are not.
    pub async fn passes(&self) -> u64 {
        const PASSES: &str = "berth_reconcile_duration_seconds";
        let metrics = self.metrics().await;
        metrics.count(PASSES, &[]) - metrics.count(PASSES, &[("result", "done")])
    }

    /// Waits for `count` more passes. With `--resync 1s`, this gives a wrong write its chance.
    pub async fn more_passes(&self, count: u64) {
        let target = self.passes().await + count;
        eventually("more passes", async || self.passes().await >= target).await;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits for it to end.
    pub async fn output(&self) -> Output {
        within("berth to end", self.process.output()).await
    }

    /// Sends SIGTERM and waits for it to end.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::Term);
        self.output().await.status
    }

    /// Sends SIGKILL and waits for it to end.
    pub async fn kill(&self) {
        self.signal(Signal::Kill);
        self.output().await;
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (pid, log) = (self.process.pid(), tail(&self.logs(), 80));
            eprintln!("---- log of berth (pid {pid}) ----\n{log}");
        }
    }
}
