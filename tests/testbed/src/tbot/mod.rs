//! A stand-in for the shared tbot, and for what deploys it.
//!
//! It runs once the HelmRelease or App `teleport-tbot` exists. A change to the `outputs` in its
//! values, or to the pod template of the Deployment of that name, replaces the pod.

mod destination;
mod process;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::TimeDelta;
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::release::Release;
use crate::teleport::{Flaw, Teleport};
use crate::{Crd, PATIENCE};

/// The name of tbot's HelmRelease or App, and of its Deployment.
pub const NAME: &str = "teleport-tbot";

/// From a cluster's name in Teleport to the middle of `teleport-<…>-kubeconfig`.
pub type Outputs = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Options {
    /// Multiplies every pause of tbot's, and the renewal interval.
    pub time_scale: f64,
    pub renewal_interval: Duration,
    /// Not scaled.
    pub credential_ttl: TimeDelta,
}

/// tbot as Giant Swarm's chart runs it.
impl Default for Options {
    fn default() -> Self {
        Self {
            time_scale: 1.0,
            renewal_interval: Duration::from_mins(20),
            credential_ttl: TimeDelta::hours(24),
        }
    }
}

impl Options {
    /// Gives up on a cluster within 150 ms, and sleeps for longer than a test lasts.
    pub fn quick() -> Self {
        Self {
            time_scale: 0.01,
            renewal_interval: Duration::from_hours(100),
            ..Self::default()
        }
    }
}

/// What tbot has done so far.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// How often the process has started, the first time included.
    pub starts: usize,
    /// The outputs of the latest process.
    pub outputs: Outputs,
    /// The cluster of each round that succeeded.
    pub written: Vec<String>,
    /// The last error of each round that failed.
    pub given_up: Vec<String>,
    /// Each error that ended the process.
    pub crashes: Vec<String>,
}

impl Activity {
    /// Leaves out a write that came between tbot's read and its own, which the next start mends.
    pub fn lasting_crashes(mut self) -> Vec<String> {
        (self.crashes).retain(|crash| !crash.contains("the object has been modified"));
        self.crashes
    }
}

/// A running tbot. Dropping it stops it.
#[must_use = "tbot stops when this is dropped"]
pub struct Tbot {
    shared: Arc<Shared>,
    _deployer: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    teleport: Teleport,
    namespace: String,
    options: Options,
    activity: watch::Sender<Activity>,
    /// What to write from now on. Sending is SIGHUP.
    flaw: watch::Sender<Option<Flaw>>,
}

impl Shared {
    fn scaled(&self, real: Duration) -> Duration {
        real.mul_f64(self.options.time_scale)
    }
}

impl Tbot {
    pub fn start(client: &Client, teleport: &Teleport, namespace: &str, options: Options) -> Self {
        let shared = Arc::new(Shared {
            client: client.clone(),
            teleport: teleport.clone(),
            namespace: namespace.into(),
            options,
            activity: watch::Sender::default(),
            flaw: watch::Sender::default(),
        });
        let _deployer = AbortOnDropHandle::new(tokio::spawn(deploy(shared.clone())));
        Self { shared, _deployer }
    }

    /// Starts a round of every output now, with good credentials.
    pub fn renew(&self) {
        self.shared.flaw.send_replace(None);
    }

    /// Starts a round of every output now. It and those after it write a bad kubeconfig.
    pub fn renew_with(&self, flaw: Flaw) {
        self.shared.flaw.send_replace(Some(flaw));
    }

    pub fn activity(&self) -> Activity {
        self.shared.activity.borrow().clone()
    }

    /// Waits until `holds`. Panics after [`PATIENCE`].
    pub async fn until(&self, what: &str, holds: impl FnMut(&Activity) -> bool) -> Activity {
        let mut activity = self.shared.activity.subscribe();
        let held = tokio::time::timeout(PATIENCE, activity.wait_for(holds))
            .await
            .is_ok();
        assert!(
            held,
            "gave up waiting until tbot {what}; last saw {:?}",
            self.activity()
        );
        self.activity()
    }
}

/// A body for tbot's Deployment, which only needs to exist for someone to restart it.
pub fn deployment() -> Value {
    let labels = json!({"app": NAME});
    json!({"spec": {
        "selector": {"matchLabels": labels},
        "strategy": {"type": "Recreate"},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "tbot", "image": "tbot"}]},
        },
    }})
}

#[derive(PartialEq)]
struct Pod {
    outputs: Outputs,
    template: Option<PodTemplateSpec>,
}

impl Pod {
    async fn wanted(
        Shared {
            client, namespace, ..
        }: &Shared,
    ) -> Result<Self> {
        let release = Release::read(client, namespace, NAME).await?;
        let deployment = Api::<Deployment>::namespaced(client.clone(), namespace)
            .get_opt(NAME)
            .await?;
        Ok(Self {
            outputs: Option::deserialize(&release.values["outputs"])?.unwrap_or_default(),
            template: deployment
                .and_then(|entry| entry.spec)
                .map(|spec| spec.template),
        })
    }
}

/// Plays Flux and the Deployment controller. While an upgrade fails, the old pod runs on.
async fn deploy(shared: Arc<Shared>) {
    let kinds = [
        Crd::HelmRelease.resource(),
        Crd::App.resource(),
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ConfigMap>(&()),
    ];
    let changes = stream::select_all(kinds.map(|kind| changes(&shared, &kind).boxed()));
    let mut changes = changes.ready_chunks(10_000);
    let mut running: Option<(Pod, AbortOnDropHandle<()>)> = None;
    while changes.next().await.is_some() {
        if let Ok(pod) = Pod::wanted(&shared).await
            && running.as_ref().is_none_or(|(old, _)| *old != pod)
        {
            drop(running.take());
            let task = tokio::spawn(process::run(shared.clone(), pod.outputs.clone()));
            running = Some((pod, AbortOnDropHandle::new(task)));
        }
    }
}

/// Outlasts a CRD that is absent and an API server that restarts.
fn changes(shared: &Shared, kind: &ApiResource) -> impl Stream<Item = ()> + use<> {
    let api = Api::<DynamicObject>::namespaced_with(shared.client.clone(), &shared.namespace, kind);
    watcher(api, watcher::Config::default()).filter_map(async |event| match event {
        Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => None,
        Ok(_) => Some(()),
        Err(_) => {
            tokio::time::sleep(Duration::from_millis(250)).await;
            None
        }
    })
}
