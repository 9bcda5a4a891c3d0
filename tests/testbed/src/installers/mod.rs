//! Stand-ins for what installs the agent in a workload cluster: Flux, or Cluster API's add-on
//! provider for Helm (CAAPH) with ClusterResourceSets. With `BERTH_TEST_PROGRAMS`, the real ones run.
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
mod programs;
mod resource_set;
mod selector;
mod server;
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
use self::programs::Programs;
pub use self::programs::{are_real, program_path};
use self::workload::Workloads;
pub use self::workload::{Action, Installed, Workload};
use crate::process::Signal;
use crate::teleport::Teleport;
use crate::world::Cluster;
use crate::{Crd, World, eventually, lock};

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
    programs: Option<Programs>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    installer: Installer,
    management: Management,
    teleport: Teleport,
    charts: Arc<Charts>,
    workloads: Arc<Workloads>,
    /// Held for a whole pass, so that passes take turns.
    flux: Mutex<flux::Memory>,
    cluster_api: std::sync::Mutex<resource_set::Manager>,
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

    /// Serves the world's tenant namespace, with the real programs if there are any.
    pub async fn start_in(world: &World, installer: Installer) -> Result<Self> {
        let controllers = Self::start(installer, &world.client, &world.teleport, &world.tenant);
        controllers.await?.with_programs(world).await
    }

    /// The same installer in another world, which reaches the same workload clusters and Teleport.
    pub async fn beside(&self, world: &World) -> Self {
        let ours = &self.shared;
        let management = Management::new(&world.client, &world.tenant);
        let workloads = ours.workloads.clone();
        let started = Self::spawn(ours.installer, management, &ours.teleport, workloads);
        let started = started.expect("the installer starts").with_programs(world);
        started.await.expect("its programs start")
    }

    async fn with_programs(mut self, world: &World) -> Result<Self> {
        if are_real() {
            let charts = self.shared.charts.clone();
            self.programs = Some(Programs::start(world, self.shared.installer, charts).await?);
        }
        Ok(self)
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
            charts: Arc::new(Charts::new()?),
            workloads,
            flux: Mutex::default(),
            cluster_api: std::sync::Mutex::default(),
        });
        let _task = AbortOnDropHandle::new(tokio::spawn(run(shared.clone())));
        Ok(Self {
            shared,
            programs: None,
            _task,
        })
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

    /// Returns once the controllers have acted on everything that was written before the call. Of the
    /// real programs, it can tell only that they have answered each release.
    pub async fn settle(&self) {
        eventually("the installer to settle", async || {
            if are_real() {
                self.shared.ensure_answered().await?;
            }
            let before = self.shared.management.writes();
            self.shared.pass().await?;
            ensure!(self.shared.management.writes() == before, "it still writes");
            Ok(())
        })
        .await;
    }

    /// Cluster API is too busy to look at anything while `work` is done.
    pub async fn unnoticed<T>(&self, work: impl Future<Output = T>) -> T {
        let signal = |signal| {
            if let Some(programs) = &self.programs {
                programs.signal_cluster_api(signal);
            }
        };
        let _turn = self.shared.flux.lock().await;
        signal(Signal::Stop);
        let result = work.await;
        signal(Signal::Cont);
        result
    }

    /// Starts Cluster API's manager again, with this `--watch-filter`. It loses its connections.
    pub async fn restart_cluster_api(&self, world: &World, watch_filter: Option<&str>) {
        let turn = self.shared.flux.lock().await;
        *lock(&self.shared.cluster_api) = resource_set::Manager::filtering(watch_filter);
        drop(turn);
        if let Some(programs) = &self.programs {
            let restarted = programs.start_cluster_api(world, watch_filter);
            restarted.expect("Cluster API starts");
        }
    }

    /// Lets every HelmRelease's `interval` pass, which no test can wait for.
    pub async fn pass_interval(&self) {
        self.shared.flux.lock().await.pass_interval();
        if are_real() && self.shared.installer == Installer::Flux {
            eventually("a request to reconcile", async || {
                self.shared.request_reconciles().await
            })
            .await;
        }
        self.settle().await;
    }
}

impl Shared {
    /// Reconciles every object once. Says whether something failed that is tried again.
    async fn pass(&self) -> Result<bool> {
        let mut flux = self.flux.lock().await;
        let clusters = self.management.list(Crd::Cluster).await?;
        let failing = match self.installer {
            Installer::Caaph if are_real() => false,
            Installer::Caaph => {
                resource_set::reconcile(self, &clusters).await?
                    | caaph::reconcile(self, &clusters).await?
            }
            Installer::Flux if are_real() => resource_set::reconcile(self, &clusters).await?,
            Installer::Flux => {
                resource_set::reconcile(self, &clusters).await?
                    | flux::reconcile(self, &mut flux).await?
            }
        };
        if are_real() {
            // Connecting is what makes a workload cluster's kubelet run.
            for cluster in &clusters {
                resource_set::connect(self, cluster).await?.ok();
            }
        }
        Ok(failing | self.workloads.run_agents(&self.teleport).await)
    }

    async fn ensure_answered(&self) -> Result<()> {
        let kinds: &[Crd] = match self.installer {
            Installer::Flux => &[Crd::HelmRelease],
            Installer::Caaph => &[Crd::HelmChartProxy, Crd::HelmReleaseProxy],
        };
        for &kind in kinds {
            for release in self.management.list(kind).await? {
                let status = conditions::Status::of(&release);
                let ready = status.get("Ready");
                let metadata = &release["metadata"];
                let is_answered = ready["observedGeneration"] == metadata["generation"]
                    && ready["status"] != "Unknown"
                    && metadata["annotations"][flux::REQUEST_ANNOTATION]
                        == status.fields["lastHandledReconcileAt"];
                ensure!(is_answered || release["spec"]["suspend"] == true, "{ready}");
            }
        }
        Ok(())
    }

    async fn request_reconciles(&self) -> Result<()> {
        for mut release in self.management.list(Crd::HelmRelease).await? {
            let annotations =
                serde_json::json!({flux::REQUEST_ANNOTATION: fastrand::u64(..).to_string()});
            let patch = serde_json::json!({"metadata": {"annotations": annotations}});
            self.management.patch(&mut release, patch).await?;
        }
        Ok(())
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
            () = tokio::time::sleep(RETRY), if failing || shared.workloads.has_real_one() => {}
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
