//! `--install-agent`: berth makes the release, and a stand-in for Flux or CAAPH installs it.

/// Makes the tests `flux::NAME` and `caaph::NAME` of each `async fn NAME(Installer)`.
macro_rules! with_each_installer {
    ($($name:ident),+ $(,)?) => {
        mod flux {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Installer::Flux).await;
            })+
        }
        mod caaph {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Installer::Caaph).await;
            })+
        }
    };
}

mod chart;
mod checking_the_key;
mod choosing_the_join;
mod cluster_api;
mod installing;
mod leaving;
mod moving;
mod no_secret;
mod others;
mod recovering;
mod restoring;
mod stand_ins;
mod tokens;
mod values;
mod vanishing;
mod verdicts;
mod viewers;

use serde_json::{Value, json};
use testbed::installers::{Action, Controllers, Installer, Issuer, Workload};
use testbed::teleport::KeyKind;
use testbed::world::{Builder, Cluster, Launch, Object};
use testbed::{World, eventually};

use crate::enrolment::message;

const CHART: &str = "teleport-kube-agent";
/// The label that CAAPH and the ClusterResourceSet select a Cluster by.
const CAAPH_LABEL: &str = "berth.dev/agent";

/// A world in which an installer runs.
struct Stack {
    installer: Installer,
    controllers: Controllers,
    world: World,
}

impl Stack {
    async fn start(installer: Installer) -> Self {
        Self::on(crate::world(), installer).await
    }

    async fn on(builder: Builder, installer: Installer) -> Self {
        let world = builder.start().await;
        Self {
            installer,
            controllers: world.start_installer(installer).await,
            world,
        }
    }

    fn berth(&self) -> Launch {
        self.world.berth().args([self.installer.flag()])
    }

    /// Creates a Cluster whose control plane comes up at once.
    async fn boot(&self, name: &str) -> (Cluster<'_>, Workload) {
        let cluster = self.world.create_cluster(name).await;
        cluster.boot().await;
        let workload = self.controllers.workload(&cluster).await;
        (cluster, workload)
    }

    /// Also waits until it is Ready, and the installer has reported.
    async fn ready(&self, name: &str) -> (Cluster<'_>, Workload) {
        let (cluster, workload) = self.boot(name).await;
        cluster.condition("Ready").await;
        self.installed(&workload).await;
        cluster.condition("AgentConfigured").await;
        (cluster, workload)
    }

    /// What Helm does to install an agent with a secret token, and then `later`. With CAAPH the
    /// first revision has the marker, by which Cluster API shows that it reaches the same cluster.
    fn install_and(&self, later: &[Action]) -> Vec<Action> {
        let install: &[Action] = match self.installer {
            Installer::Flux => &[Action::Install],
            Installer::Caaph => &[Action::Install, Action::Upgrade],
        };
        [install, later].concat()
    }

    /// Waits until an agent with a secret token is installed, and the installer has reported.
    async fn installed(&self, workload: &Workload) {
        eventually("the whole install", async || {
            workload.actions().starts_with(&self.install_and(&[]))
        })
        .await;
        self.controllers.settle().await;
    }

    /// Creates a Cluster from `body` whose key is in `<cluster>-sa`, and brings its control plane up.
    async fn boot_with_key(&self, name: &str, body: Value) -> (Cluster<'_>, Workload) {
        let issuer = Issuer::shared(KeyKind::Ecdsa).await;
        let cluster = self.world.cluster(name).create_with(body).await;
        cluster.provision().await;
        let workload = self.controllers.workload(&cluster).await;
        workload.run_on(issuer);
        cluster.signing_key().create(issuer.secret(name)).await;
        cluster.boot().await;
        (cluster, workload)
    }

    /// What berth makes for the installer. The last is the release.
    fn objects(&self, cluster: &Cluster) -> [Object; 3] {
        match self.installer {
            Installer::Flux => [
                cluster.agent_defaults(),
                cluster.agent_helm_repository(),
                cluster.agent_helm_release(),
            ],
            Installer::Caaph => [
                cluster.join_manifests(),
                cluster.join_resource_set(),
                cluster.agent_chart_proxy(),
            ],
        }
    }

    fn release(&self, cluster: &Cluster) -> Object {
        let [.., release] = self.objects(cluster);
        release
    }

    async fn assert_nothing_is_made(&self, cluster: &Cluster<'_>) {
        for object in self.objects(cluster) {
            assert_eq!(object.get().await, None, "{object}");
        }
    }

    /// The flag that gives the whole fleet these values.
    fn fleet_values(&self, values: Value) -> String {
        let file = self.world.files.write("fleet.yaml", both(values)).unwrap();
        format!("--agent-values={}", file.display())
    }
}

/// The body of a Cluster whose control plane is of this kind.
fn with_control_plane(kind: &str) -> Value {
    let name = format!("control-plane-{:x}", fastrand::u32(..));
    let reference =
        json!({"apiGroup": "controlplane.cluster.x-k8s.io", "kind": kind, "name": name});
    json!({"spec": {"controlPlaneRef": reference}})
}

/// In the layouts of both Teleport's chart and Giant Swarm's.
fn both(values: Value) -> String {
    let mut both = values.clone();
    both[CHART] = values;
    both.to_string()
}

async fn set_user_values(cluster: &Cluster<'_>, values: Value) {
    let (object, body) = (
        cluster.user_values(),
        json!({"data": {"values": both(values)}}),
    );
    if object.patch_if_present(body.clone()).await.is_none() {
        object.create(body).await;
    }
}

/// Does what `flux reconcile helmrelease --reset` does.
async fn reset(release: &Object) {
    let annotations = json!({
        "reconcile.fluxcd.io/requestedAt": "reset",
        "reconcile.fluxcd.io/resetAt": "reset",
    });
    release
        .patch(json!({"metadata": {"annotations": annotations}}))
        .await;
}

/// Waits until `AgentConfigured` has this reason, and a message with these words.
async fn complaint(cluster: &Cluster<'_>, reason: &str, words: &str) -> String {
    const CONDITION: &str = "AgentConfigured";
    let (access, what) = (cluster.access(), format!("has {reason} with {words:?}"));
    let found = access.until(&what, |now| {
        now.condition(CONDITION)["reason"] == reason && message(now, CONDITION).contains(words)
    });
    message(&found.await, CONDITION)
}
