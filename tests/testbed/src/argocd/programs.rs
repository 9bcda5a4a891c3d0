//! The real Argo CD and its Redis, from the folder that `BERTH_TEST_PROGRAMS` names.

use std::env;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{resource, text};
use crate::installers::program_path;
use crate::process::{Process, Scratch, tail};
use crate::{World, eventually, net};

pub(super) struct Programs {
    processes: Vec<(&'static str, Process)>,
    files: Scratch,
}

impl Programs {
    pub async fn start(world: &World, namespace: &str) -> Result<Self> {
        install(world, namespace).await?;
        let mut programs = Self {
            processes: Vec::new(),
            files: Scratch::new()?,
        };
        let redis = programs.start_redis().await?;

        let repo_server = net::free_address()?;
        let flags = [
            format!("--redis={redis}"),
            "--address=127.0.0.1".into(),
            format!("--port={}", repo_server.port()),
            "--metrics-address=127.0.0.1".into(),
            format!("--metrics-port={}", net::free_address()?.port()),
        ];
        programs.spawn(world, "argocd-repo-server", &flags)?;
        programs.await_port(repo_server).await;

        let metrics = net::free_address()?;
        let flags = [
            format!("--namespace={namespace}"),
            format!("--redis={redis}"),
            format!("--repo-server={repo_server}"),
            // No test uses the commit server, but its default address is a name to look up.
            format!("--commit-server={}", net::free_address()?),
            format!("--metrics-port={}", metrics.port()),
        ];
        programs.spawn(world, "argocd-application-controller", &flags)?;
        programs.await_port(metrics).await;

        let flags = [
            format!("--namespace={namespace}"),
            format!("--argocd-repo-server={repo_server}"),
            format!("--metrics-addr={}", net::free_address()?),
            format!("--probe-addr={}", net::free_address()?),
            format!("--webhook-addr={}", net::free_address()?),
        ];
        programs.spawn(world, "argocd-applicationset-controller", &flags)?;
        Ok(programs)
    }

    pub fn has_stopped_watching(&self) -> bool {
        let mut logs = self.processes.iter().map(|(_, process)| process.stderr());
        logs.any(|log| log.contains("Stop watching: ConfigMap not found"))
    }

    async fn start_redis(&mut self) -> Result<SocketAddr> {
        let address = net::free_address()?;
        let mut command = Command::new(program_path("redis-server")?);
        command
            .current_dir(self.files.path())
            .args(["--bind", "127.0.0.1", "--save", ""])
            .args(["--port", &address.port().to_string()]);
        self.processes
            .push(("redis-server", Process::spawn(&mut command)?));
        self.await_port(address).await;
        Ok(address)
    }

    /// One binary plays every role.
    fn spawn(&mut self, world: &World, role: &'static str, flags: &[String]) -> Result<()> {
        let home = self.files.path();
        // The repo server runs this script of Argo CD's, and git.
        let script = program_path("git-verify-wrapper.sh")?;
        let mut folders = Vec::from_iter(script.parent().map(Path::to_owned));
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let mut command = Command::new(program_path("argocd")?);
        command
            .args(flags)
            .arg("--logformat=text")
            .env_clear()
            .env("PATH", env::join_paths(folders)?)
            .env("HOME", home)
            .env("TMPDIR", home)
            .env("KUBECONFIG", world.plane.kubeconfig())
            .env("ARGOCD_BINARY_NAME", role)
            .env("ARGOCD_GPG_ENABLED", "false")
            .env("ARGOCD_ASK_PASS_SOCK", home.join("ask-pass.sock"));
        self.processes.push((role, Process::spawn(&mut command)?));
        Ok(())
    }

    async fn await_port(&self, address: SocketAddr) {
        let what = format!("a program to listen on {address}");
        eventually(&what, async || TcpStream::connect(address).await).await;
    }
}

/// A test that fails shows what the programs last said.
impl Drop for Programs {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (program, process) in &self.processes {
                eprintln!("{program} said:\n{}", tail(&process.stderr(), 25));
            }
        }
    }
}

async fn install(world: &World, namespace: &str) -> Result<()> {
    let file = std::fs::read_to_string(program_path("argo-cd.yaml")?)?;
    for crd in serde_saphyr::from_multiple::<Value>(&file)? {
        let kind = resource(text(&crd["spec"]["names"]["kind"]));
        world.plane.install_manifest(&kind, crd.to_string()).await?;
    }
    let metadata = json!({"labels": {"app.kubernetes.io/part-of": "argocd"}});
    let settings = json!({"metadata": metadata, "data": {"cluster.inClusterEnabled": "false"}});
    world
        .config_map(namespace, "argocd-cm")
        .create(settings)
        .await;
    let key = json!({"metadata": metadata, "stringData": {"server.secretkey": "unused"}});
    world.secret(namespace, "argocd-secret").create(key).await;
    Ok(())
}
