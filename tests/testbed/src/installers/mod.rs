//! Stand-ins for what installs the agent in a workload cluster: Flux, or Cluster API's add-on
//! provider for Helm (CAAPH) with ClusterResourceSets.
//!
//! ```text
//! HelmRelease ────────────────────────┐
//! HelmChartProxy ─► HelmReleaseProxy ─┴► helm template ─► workload cluster ─► agent ─► Teleport
//! ClusterResourceSet ─────────────────────────────────────┘ (in memory)
//! ```

mod caaph;
mod charts;
mod conditions;
mod flux;
mod issuer;
mod management;
mod pod;
mod resource_set;
mod selector;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Client;
use kube::api::ApiResource;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub use self::charts::{Charts, TELEPORT_REPOSITORY};
pub use self::issuer::{Issuer, Projection};
use self::management::Management;
pub use self::pod::Pod;
use self::workload::Workloads;
pub use self::workload::{Action, Installed, Workload};
use crate::teleport::Teleport;
use crate::world::Cluster;
use crate::{Crd, World, eventually};

/// Stands for the backoff of controllers and of a crashing pod.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    Flux,
    Caaph,
}

impl Installer {
    /// What makes `berth` use it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Flux => "--install-agent=flux",
            Self::Caaph => "--install-agent=caaph",
        }
    }

    /// The CRDs that come with it, and Cluster API's own ClusterResourceSet.
    pub fn crds(self) -> &'static [Crd] {
        match self {
            Self::Flux => &[
                Crd::HelmRelease,
                Crd::HelmRepository,
                Crd::ClusterResourceSet,
            ],
            Self::Caaph => &[
                Crd::HelmChartProxy,
                Crd::HelmReleaseProxy,
                Crd::ClusterResourceSet,
            ],
        }
    }
}

/// An installer's running controllers. Dropping it stops them.
#[must_use = "the controllers stop when this is dropped"]
pub struct Controllers {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    installer: Installer,
    management: Management,
    teleport: Teleport,
    charts: Charts,
    workloads: Arc<Workloads>,
    /// Held for a whole pass, so that passes take turns.
    flux: Mutex<flux::Memory>,
}

impl Controllers {
    /// Serves `namespace`, or every namespace if it is empty.
    pub async fn start(
        installer: Installer,
        client: &Client,
        teleport: &Teleport,
        namespace: &str,
    ) -> Result<Self> {
        if installer == Installer::Caaph {
            resource_set::enforce_webhook(client).await?;
        }
        let management = Management::new(client, namespace);
        Self::spawn(installer, management, teleport, Arc::default())
    }

    /// The same installer in another world, which reaches the same workload clusters and Teleport.
    pub fn beside(&self, world: &World) -> Self {
        let (ours, management) = (&self.shared, Management::new(&world.client, &world.tenant));
        let workloads = ours.workloads.clone();
        let started = Self::spawn(ours.installer, management, &ours.teleport, workloads);
        started.expect("the installer starts")
    }

    fn spawn(
        installer: Installer,
        management: Management,
        teleport: &Teleport,
        workloads: Arc<Workloads>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            installer,
            management,
            teleport: teleport.clone(),
            charts: Charts::new()?,
            workloads,
            flux: Mutex::default(),
        });
        let _task = AbortOnDropHandle::new(tokio::spawn(run(shared.clone())));
        Ok(Self { shared, _task })
    }

    pub fn charts(&self) -> &Charts {
        &self.shared.charts
    }

    /// The workload cluster that the Cluster's kubeconfig leads to; see [`Cluster::boot`].
    pub async fn workload(&self, cluster: &Cluster<'_>) -> Workload {
        let secret = cluster.admin_kubeconfig().get().await;
        let secret = secret.expect("the Cluster has been provisioned");
        let workload = self.shared.workloads.of_secret(&secret, None);
        workload.expect("the Secret holds a kubeconfig")
    }

    /// Returns once the controllers have acted on everything that was written before the call.
    pub async fn settle(&self) {
        eventually("the installer to settle", async || {
            let before = self.shared.management.writes();
            self.shared.pass().await?;
            ensure!(self.shared.management.writes() == before, "it still writes");
            Ok(())
        })
        .await;
    }

    /// Lets every HelmRelease's `interval` pass, which no test can wait for.
    pub async fn pass_interval(&self) {
        *self.shared.flux.lock().await = flux::Memory::default();
        self.settle().await;
    }
}

impl Shared {
    /// Reconciles every object once. Says whether something failed that is tried again.
    async fn pass(&self) -> Result<bool> {
        let mut flux = self.flux.lock().await;
        let clusters = self.management.list(Crd::Cluster).await?;
        let failing = resource_set::reconcile(self, &clusters).await?
            | match self.installer {
                Installer::Flux => flux::reconcile(self, &mut flux).await?,
                Installer::Caaph => caaph::reconcile(self, &clusters).await?,
            };
        Ok(failing | self.workloads.run_agents(&self.teleport).await)
    }
}

async fn run(shared: Arc<Shared>) {
    let crds = shared.installer.crds().iter().chain(&[Crd::Cluster]);
    let kinds = crds.map(|crd| crd.resource()).chain([
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
    ]);
    let changes = stream::select_all(kinds.map(|kind| shared.management.changes(&kind)));
    let mut changes = changes.ready_chunks(10_000);
    loop {
        let failing = shared.pass().await.unwrap_or(true);
        tokio::select! {
            _ = changes.next() => {}
            () = tokio::time::sleep(RETRY), if failing => {}
        }
    }
}

/// A string in an object, or the empty one that Go would see.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn text_or<'a>(value: &'a serde_json::Value, default: &'a str) -> &'a str {
    Some(text(value))
        .filter(|text| !text.is_empty())
        .unwrap_or(default)
}

fn entries(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
