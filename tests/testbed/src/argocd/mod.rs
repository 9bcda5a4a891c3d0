//! Argo CD, with a Git repository to deploy from and a workload cluster to deploy to. It is a
//! stand-in, unless `BERTH_TEST_PROGRAMS` supplies the real one. Methods panic on failure.
//!
//! ```text
//! repository ─► Argo CD ─► Teleport ─► agent (records, cuts watches) ─► workload cluster
//! ```

mod cluster;
mod programs;
mod stand_in;

use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use self::programs::Programs;
use self::stand_in::StandIn;
use crate::installers::are_real;
use crate::process::{Scratch, run};
use crate::proxy::{ApiProxy, Match, Verb};
use crate::world::Object;
use crate::{ControlPlane, World, eventually};

/// On a cluster's Secret it holds a time. On an Application, any value asks for a comparison.
pub const REFRESH: &str = "argocd.argoproj.io/refresh";
/// The repository's folder of manifests.
pub const FOLDER: &str = "deploy";

pub struct ArgoCd {
    controllers: Controllers,
    client: Client,
    namespace: String,
    repository: Scratch,
    agent: ApiProxy,
    workload: ControlPlane,
}

enum Controllers {
    Real(Programs),
    StandIn(StandIn),
}

impl ArgoCd {
    /// Runs in `namespace`, which must exist. From now on Teleport leads to the workload cluster.
    pub async fn start(world: &World, namespace: &str) -> Self {
        let started = Self::try_start(world, namespace).await;
        let argo = started.unwrap_or_else(|error| panic!("Argo CD did not start: {error:#}"));
        let everywhere = json!([{"server": "*", "namespace": "*"}]);
        argo.create_project("default", everywhere).await;
        argo
    }

    async fn try_start(world: &World, namespace: &str) -> Result<Self> {
        let workload = ControlPlane::start().await?;
        let agent = ApiProxy::start(&workload).await?;
        world.teleport.forward_to(agent.endpoint().client()?);
        let controllers = if are_real() {
            // Argo CD prunes in the foreground, which only the garbage collector finishes.
            workload.start_controller_manager().await?;
            Controllers::Real(Programs::start(world, namespace).await?)
        } else {
            Controllers::StandIn(StandIn::start(world, namespace).await?)
        };
        Ok(Self {
            controllers,
            client: world.client.clone(),
            namespace: namespace.into(),
            repository: Scratch::new()?,
            agent,
            workload,
        })
    }

    pub async fn create_project(&self, name: &str, destinations: Value) {
        let spec = json!({
            "sourceRepos": ["*"],
            "destinations": destinations,
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        let project = self.object("AppProject", name);
        project.create(json!({"spec": spec})).await;
    }

    pub fn application(&self, name: &str) -> Object {
        self.object("Application", name)
    }

    pub fn repository_url(&self) -> String {
        format!("file://{}", self.repository.path().display())
    }

    /// Makes the repository hold these ConfigMaps alone, each with the data `from: git`. Argo CD
    /// polls only every few minutes, so give an Application that exists [`REFRESH`].
    pub async fn commit(&self, names: &[&str]) {
        let mut manifests = String::new();
        for name in names {
            let manifest = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": name},
                "data": {"from": "git"},
            });
            manifests += &format!("---\n{manifest}\n");
        }
        let folder = self.repository.path().join(FOLDER);
        std::fs::create_dir_all(&folder).expect("the folder is made");
        std::fs::write(folder.join("all.yaml"), manifests).expect("the file is written");
        // The stand-in reads the files as they are, and so needs no Git.
        if are_real() {
            self.git(&["init", "--initial-branch=main"]).await;
            self.git(&["add", FOLDER]).await;
            self.git(&["commit", "--message=Change"]).await;
        }
    }

    /// A ConfigMap in the workload cluster.
    pub fn deployed(&self, namespace: &str, name: &str) -> Object {
        let client = self.workload.client().expect("a client is made");
        Object::new(
            client,
            ApiResource::erase::<ConfigMap>(&()),
            namespace,
            name,
        )
    }

    /// Waits for the first watch on the workload cluster's ConfigMaps.
    pub async fn starts_watching(&self) {
        eventually("Argo CD to watch the cluster", async || {
            let watches = Match::verb(Verb::Watch).resource("configmaps");
            let requests = self.agent.requests(watches);
            requests.iter().any(|request| request.status == Some(200))
        })
        .await;
    }

    /// Ends the watches that ran through an agent which has left, and waits until Teleport's 404
    /// has made Argo CD give them up.
    pub async fn loses_its_watches(&self) {
        self.agent.cut_watches(Match::any());
        let has_stopped = async || match &self.controllers {
            Controllers::Real(programs) => programs.has_stopped_watching(),
            Controllers::StandIn(stand_in) => stand_in.has_stopped_watching().await,
        };
        eventually("Argo CD to give up its watch", has_stopped).await;
    }

    fn object(&self, kind: &str, name: &str) -> Object {
        Object::new(self.client.clone(), resource(kind), &self.namespace, name)
    }

    async fn git(&self, arguments: &[&str]) {
        let mut git = Command::new("git");
        git.current_dir(self.repository.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
            .args(arguments);
        run(&mut git).await.expect("git runs").success();
    }
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("argoproj.io", "v1alpha1", kind))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
