//! A management cluster under the manual's own names, and a terminal to type its commands in.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::process::{Output, Process};
use testbed::teleport::IdentitySpec;
use testbed::world::{Berth, Builder, Cluster, Object, Snapshot};
use testbed::{Endpoint, Tool, World, eventually};
use tokio::sync::Mutex;

use super::page::{Page, ROOT, Steps};

/// It records its arguments, and what `tctl create` is given.
const TCTL: &str = r#"#!/bin/sh
echo "$*" >> "$HOME/tctl.calls"
if [ "$1" = create ]; then cat > "$HOME/tctl.created"; fi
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
        let mut world = builder.start().await;
        world.operator = "berth".into();
        world.output = "cluster-access".into();
        world.tenant = "org-acme".into();

        let (home, bin) = (world.files.path(), world.files.path().join("bin"));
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

    /// With berth installed by the README's command, but with no installer of agents.
    pub async fn installed(builder: Builder) -> Self {
        let site = Self::empty(builder).await;
        let blocks = Page::read("README.md").blocks;
        let install = blocks.iter().find(|block| block.heading == "Install");
        let (_, helm) = install.unwrap().text.split_once("\nhelm ").unwrap();
        let (helm, _) = helm.split_once("--set agent.install=flux").unwrap();
        site.run(&format!("helm {helm}")).await;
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
        let (world, home) = (&self.world, self.world.files.path());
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
            self.run_pods().await;
            shell.exit_status().ok_or_else(|| shell.stderr())
        })
        .await;
        shell.output().await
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

    /// Does for the chart's Deployments what their controller, a kubelet and tbot would.
    async fn run_pods(&self) {
        let kind = ApiResource::erase::<Deployment>(&());
        let [tbot, berth] =
            ["berth-tbot", "berth"].map(|name| self.world.object(kind.clone(), "berth", name));
        if let Some(now) = tbot.get().await.filter(is_new) {
            self.world.issue_identity(&IdentitySpec::default()).await;
            report_available(&tbot, &now).await;
        }
        let Some(now) = berth.get().await else { return };
        let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
        if !now["metadata"]["deletionTimestamp"].is_null() {
            self.stop_berth().await;
            berth.patch_if_present(finalizers(Value::Null)).await;
            return;
        }
        let generation = &now["metadata"]["generation"];
        let running = self.pod.lock().await.as_ref().map(|(_, of)| of.clone());
        if running.as_ref() != Some(generation) {
            self.stop_berth().await;
            *self.pod.lock().await = Some((self.start_berth(&now).await, generation.clone()));
            berth.patch(finalizers(json!([PODS]))).await;
            report_available(&berth, &now).await;
        }
    }

    async fn start_berth(&self, deployment: &Snapshot) -> Berth {
        let pod = &deployment["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"].as_str().unwrap();
        let args = pod["containers"][0]["args"].as_array().unwrap();
        let flags = args[1..].iter().map(|arg| arg.as_str().unwrap());
        let mut berth = self.world.cli();
        if let Some(projection) = projected_token(pod) {
            self.project_token(account, projection).await;
            berth = berth.env("BERTH_JOIN_JWT_FILE", self.world.jwt_file());
        }
        berth
            .endpoint(self.service_account("berth", account).await)
            .env("SSL_CERT_FILE", self.world.teleport.web_ca_file())
            .args(flags)
            .args([
                "--metrics-bind-address=127.0.0.1:0",
                "--health-probe-bind-address=127.0.0.1:0",
            ])
            .start()
            .await
    }

    /// Writes the token that the Deployment asks for. Teleport wants it bound to a pod.
    async fn project_token(&self, account: &str, projection: &Value) {
        let pod = (self.world).object(ApiResource::erase::<Pod>(&()), "berth", "berth");
        if pod.get().await.is_none() {
            let containers = json!([{"name": "berth", "image": "berth"}]);
            let spec = json!({"serviceAccountName": account, "containers": containers});
            pod.create(json!({"spec": spec})).await;
        }
        let request = json!({
            "audiences": [projection["audience"]],
            "expirationSeconds": projection["expirationSeconds"],
        });
        self.world.project_token(request).await;
    }
}

fn projected_token(pod: &Value) -> Option<&Value> {
    let mut volumes = pod["volumes"].as_array()?.iter();
    volumes.find_map(|volume| volume.pointer("/projected/sources/0/serviceAccountToken"))
}

fn is_new(deployment: &Snapshot) -> bool {
    deployment["status"]["observedGeneration"].is_null()
}

/// The status that `helm --wait` and `berth check` look for.
async fn report_available(deployment: &Object, now: &Snapshot) {
    let replicas = &now["spec"]["replicas"];
    let status = json!({
        "observedGeneration": now["metadata"]["generation"],
        "replicas": replicas,
        "updatedReplicas": replicas,
        "readyReplicas": replicas,
        "availableReplicas": replicas,
        "conditions": [
            {"type": "Available", "status": "True"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    });
    deployment.patch_status(status).await;
}
