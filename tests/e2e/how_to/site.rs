//! A management cluster under the manual's own names, and a terminal to type its commands in.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::process::{Output, Process};
use testbed::teleport::IdentitySpec;
use testbed::world::{Berth, Builder, Cluster, Snapshot};
use testbed::{Endpoint, Tool, World, chart, eventually};
use tokio::sync::Mutex;

use super::page::{Page, ROOT, Steps};

/// It records its arguments. It hands the input of `tctl create` to [`Site::run_tctl`], and waits.
const TCTL: &str = r#"#!/bin/sh
echo "$*" >> "$HOME/tctl.calls"
if [ "$1" = create ]; then
  cat > "$HOME/tctl.created"
  touch "$HOME/tctl.waits"
  while [ -e "$HOME/tctl.waits" ]; do sleep 0.05; done
fi
"#;
/// Stands for the pods, which hold up a Deployment's deletion in the foreground.
const PODS: &str = "testbed/pods";

pub struct Site {
    /// The running `berth`, and the generation of the Deployment that it came from.
    pod: Mutex<Option<(Berth, Value)>>,
    pub world: World,
}

impl Site {
    /// A cluster without berth. `builder` must be private, since the names are fixed.
    pub async fn empty(builder: Builder) -> Self {
        let mut world = builder.defaults().start().await;
        world.operator = "berth".into();
        world.output = "cluster-access".into();
        world.tenant = "org-acme".into();

        let home = world.files.path();
        let bin = home.join("bin");
        fs::create_dir(&bin).unwrap();
        symlink(Path::new(ROOT).join("charts"), home.join("charts")).unwrap();
        symlink(env!("CARGO_BIN_EXE_berth"), bin.join("berth")).unwrap();
        for tool in [Tool::Helm, Tool::Kubectl, Tool::Jq] {
            symlink(tool.path().await.unwrap(), bin.join(tool.name())).unwrap();
        }
        let tctl = world.files.write("bin/tctl", TCTL).unwrap();
        fs::set_permissions(tctl, fs::Permissions::from_mode(0o755)).unwrap();

        let site = Self {
            pod: Mutex::default(),
            world,
        };
        site.log_in(&site.world.plane.admin());
        site
    }

    /// With berth installed by the README's commands, but with the chart's default of no installer.
    pub async fn installed(builder: Builder) -> Self {
        let site = Self::empty(builder).await;
        let blocks = Page::read("README.md").blocks;
        let install = blocks.iter().find(|block| block.heading == "Install");
        let commands = &install.unwrap().text;
        let start = commands.find("berth bootstrap").unwrap();
        let end = commands.find("--set agent.install=flux").unwrap();
        site.run(&commands[start..end]).await;
        site.world.namespace("org-acme").create(json!({})).await;
        site
    }

    /// The Cluster `prod`, ready, with an agent that the test has installed.
    pub async fn prod(&self) -> Cluster<'_> {
        self.world.ready_cluster("prod").await
    }

    /// Sets the terminal's kubeconfig.
    pub fn log_in(&self, endpoint: &Endpoint) {
        let files = &self.world.files;
        files.write("kubeconfig", endpoint.kubeconfig()).unwrap();
    }

    pub async fn service_account(&self, namespace: &str, name: &str) -> Endpoint {
        let plane = &self.world.plane;
        let token = plane.service_account_token(namespace, name).await.unwrap();
        plane.admin().with_token(&token)
    }

    /// Saves the page's next files, runs its next commands, and returns their standard output.
    pub async fn follow(&self, steps: &mut Steps, heading: &str) -> String {
        loop {
            let block = steps.take(heading);
            match block.file_name() {
                Some(name) => self.world.files.write(name, &block.text).unwrap(),
                None => return self.run(&block.text).await,
            };
        }
    }

    /// Panics if any command fails.
    pub async fn run(&self, commands: &str) -> String {
        let output = self.try_run(commands).await.checked();
        output.unwrap_or_else(|error| panic!("{commands}\nfailed with {error}"))
    }

    /// Stops at the first command that fails.
    async fn try_run(&self, commands: &str) -> Output {
        let world = &self.world;
        let home = world.files.path();
        let proxy = world.link.address().to_string();
        let mut shell = Command::new("/bin/bash");
        shell
            .current_dir(home)
            .env_clear()
            .env("PATH", format!("{}/bin:/usr/bin:/bin", home.display()))
            .env("HOME", home)
            .env("KUBECONFIG", home.join("kubeconfig"))
            .env("SSL_CERT_FILE", world.teleport.web_ca_file())
            .env("REGISTRY", "registry.example.com")
            .args(["-euo", "pipefail", "-c"])
            .arg(commands.replace("teleport.example.com:443", &proxy));
        let shell = Process::spawn(&mut shell).unwrap();
        eventually(commands, async || {
            self.run_tctl();
            self.run_pods().await;
            if shell.exit_status().is_none() {
                self.end_pods().await;
            }
            shell.exit_status().ok_or_else(|| shell.stderr())
        })
        .await;
        shell.output().await
    }

    /// Whether Teleport turns this kubeconfig away.
    pub async fn refuses(&self, kubeconfig: &str) -> bool {
        let request = ["get", "--raw", "/api"];
        let reply = self.world.kubectl_as(kubeconfig, &request).await;
        reply.stderr.contains("Forbidden")
    }

    /// Whether the terminal's user may do what `kubectl auth can-i` is asked.
    pub async fn may(&self, question: &str) -> bool {
        let answer = self
            .try_run(&format!("kubectl auth can-i {question}"))
            .await;
        assert!(["yes\n", "no\n"].contains(&&*answer.stdout), "{answer:?}");
        answer.status.success()
    }

    /// A file in the terminal's folder.
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.world.files.path().join(name)).unwrap()
    }

    /// Stops `berth` until the next command runs.
    pub async fn stop_berth(&self) {
        if let Some((berth, _)) = self.pod.lock().await.take() {
            berth.stop().await;
        }
    }

    /// Gives the Teleport stand-in what a waiting `tctl create` was given.
    fn run_tctl(&self) {
        let marker = self.world.files.path().join("tctl.waits");
        if !marker.exists() {
            return;
        }
        let resources = self.file("tctl.created");
        let teleport = &self.world.teleport;
        if self.file("tctl.calls").ends_with("create -f\n") {
            teleport.force_create(&resources).unwrap();
        } else {
            teleport.create(&resources).unwrap();
        }
        fs::remove_file(marker).unwrap();
    }

    /// Does for the chart's Deployments what their controller, a kubelet and tbot would.
    async fn run_pods(&self) {
        let world = &self.world;
        if let Some(tbot) = chart::deployment(world, "berth-tbot").get().await
            && tbot["status"]["observedGeneration"] != tbot["metadata"]["generation"]
        {
            world.issue_identity(&IdentitySpec::default()).await;
            chart::report_available(&chart::deployment(world, "berth-tbot")).await;
        }

        let deployment = chart::deployment(world, "berth");
        let Some(now) = deployment.get().await else {
            return;
        };
        if is_being_deleted(&now) {
            return;
        }
        let generation = &now["metadata"]["generation"];
        let running = self.pod.lock().await.as_ref().map(|(_, of)| of.clone());
        if running.as_ref() != Some(generation) {
            self.stop_berth().await;
            let held = json!({"metadata": {"finalizers": [PODS]}});
            deployment.patch(held).await;
            let berth = chart::start_pod(world, &now, &world.plane.admin()).await;
            *self.pod.lock().await = Some((berth, generation.clone()));
        }
    }

    /// Stops the pods of a deleted Deployment. They outlast `helm uninstall`, as slow pods do, so a
    /// page has to wait for them with a command of its own.
    async fn end_pods(&self) {
        let deployment = chart::deployment(&self.world, "berth");
        if !deployment
            .get()
            .await
            .as_ref()
            .is_some_and(is_being_deleted)
        {
            return;
        }
        let kind = ApiResource::erase::<Secret>(&());
        let secrets = self.world.list(kind, "berth").await;
        let is_release = |secret: &Snapshot| secret.label("owner") == Some("helm");
        if !secrets.iter().any(is_release) {
            self.stop_berth().await;
            let released = json!({"metadata": {"finalizers": null}});
            deployment.patch_if_present(released).await;
        }
    }
}

fn is_being_deleted(object: &Snapshot) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}
