//! A mistake in a fleet-wide change stops early, and undoing it mends the agents that it broke.

use futures::future::join_all;
use serde_json::{Value, json};
use testbed::agent::Agent;
use testbed::release::Release;
use testbed::teleport::SERVER_VERSION;
use testbed::world::{Berth, Cluster};
use testbed::{World, eventually};

const FLEET: usize = 50;
/// No such chart exists, so an agent that is sent it goes on as it was.
const BAD_VERSION: &str = "18.99.0";

struct Fleet<'a> {
    world: &'a World,
    clusters: Vec<Cluster<'a>>,
}

impl<'a> Fleet<'a> {
    async fn start(world: &'a World) -> (Self, Berth) {
        let mut fleet = Self {
            world,
            clusters: Vec::new(),
        };
        let berth = fleet.berth(&[]).await;
        let boot = async |number| {
            let cluster = world.create_cluster(&format!("c{number:02}")).await;
            cluster.boot().await;
            cluster.agent_helm_release().exists().await;
            cluster.condition("TokensReady").await;
            cluster
        };
        fleet.clusters = join_all((0..FLEET).map(boot)).await;
        fleet.run_agents().await;
        join_all(fleet.clusters.iter().map(Cluster::kubeconfig)).await;
        (fleet, berth)
    }

    async fn berth(&self, flags: &[&str]) -> Berth {
        self.world
            .berth()
            .args(["--install-agent=flux"])
            .args(flags)
            .start()
            .await
    }

    /// Each agent restarts with what its release has now. Returns how many cannot.
    async fn run_agents(&self) -> usize {
        let world = self.world;
        let is_broken = async |cluster: &Cluster| {
            let name = cluster.agent_helm_release().name;
            // berth writes the version before the label that reports the change. Read in the same
            // order, the two could make an agent that has the new label and the old version.
            let install = async || Agent::install(&world.client, &world.tenant, &name).await;
            let agent = eventually("the values", install).await;
            let read = async || Release::read(&world.client, &world.tenant, &name).await;
            let release = eventually("the release", read).await;
            let version = release.chart_version.unwrap();
            if version == BAD_VERSION || release.values["broken"] == true {
                return true;
            }
            world
                .teleport
                .set_agent_version(&agent.kube_cluster_name, &version);
            agent.join(&world.teleport).unwrap();
            false
        };
        let broken = join_all(self.clusters.iter().map(is_broken)).await;
        broken.into_iter().filter(|is_broken| *is_broken).count()
    }

    /// The Clusters whose `status.agent` has this value.
    async fn having(&self, field: &str, value: impl Into<Value>) -> Vec<&Cluster<'a>> {
        let value = value.into();
        let accesses = self
            .world
            .list(testbed::world::cluster_access(), &self.world.tenant)
            .await;
        let has_it = |cluster: &&Cluster| {
            let access = accesses.iter().find(|access| access.name() == cluster.name);
            access.is_some_and(|access| access["status"]["agent"][field] == value)
        };
        self.clusters.iter().filter(has_it).collect()
    }

    async fn finish_rollout(&self) {
        eventually("every agent to come back", async || {
            self.run_agents().await == 0 && self.having("rollout", Value::Null).await.len() == FLEET
        })
        .await;
    }
}

/// As if the change had been sent long ago.
async fn backdate(cluster: &Cluster<'_>) {
    let secret = cluster.ledger().await;
    let mut ledger = secret.exists().await.yaml("ledger.json");
    ledger["agent"]["changingSince"] = "2020-01-01T00:00:00Z".into();
    secret
        .patch(json!({"stringData": {"ledger.json": ledger.to_string()}}))
        .await;
}

#[tokio::test]
async fn a_mistake_reaches_a_tenth_of_the_fleet_and_a_good_version_all_of_it() {
    let world = crate::world().start().await;
    let (fleet, mut berth) = Fleet::start(&world).await;
    let file = world.files.write("broken.yaml", "broken: true").unwrap();
    let mistakes = [
        format!("--agent-chart-version={BAD_VERSION}"),
        format!("--agent-values={}", file.display()),
    ];

    for mistake in &mistakes {
        berth.stop().await;
        berth = fleet.berth(&[mistake]).await;
        eventually("five agents to get it", async || {
            fleet.having("rollout", "Updating").await.len() == 5
        })
        .await;
        berth.kill().await;
        let reached = fleet.having("rollout", "Updating").await;
        join_all(reached.iter().map(|cluster| backdate(cluster))).await;

        berth = fleet.berth(&[mistake]).await;
        berth
            .metric("berth_agent_rollout_halted", &[], |halted| halted == 1.0)
            .await;
        let waiting = [("state", "waiting")];
        berth
            .metric("berth_agent_rollout", &waiting, |count| count == 45.0)
            .await;
        for cluster in reached {
            cluster.reason("AgentConfigured", "AgentUpdateStuck").await;
            let named = [("cluster_name", &*cluster.name)];
            berth
                .metric("berth_agent_stuck", &named, |stuck| stuck == 1.0)
                .await;
        }
        assert_eq!(fleet.run_agents().await, 5);

        berth.stop().await;
        berth = fleet.berth(&[]).await;
        fleet.finish_rollout().await;
    }

    assert_eq!(fleet.having("version", SERVER_VERSION).await.len(), FLEET);
    let advertise = |settings: &mut testbed::teleport::Settings| {
        settings.agent_version = Some("18.50.0".into())
    };
    world.teleport.configure(advertise).unwrap();
    world.teleport.cut_streams();
    berth
        .metric("berth_agent_rollout", &[("state", "updating")], |count| {
            count == 5.0
        })
        .await;
    eventually("the fleet to wait", async || {
        fleet.having("rollout", "Waiting").await.len() == 45
    })
    .await;
    fleet.finish_rollout().await;
    berth
        .metric("berth_agents", &[("version", "18.50.0")], |count| {
            count == FLEET as f64
        })
        .await;
}

#[tokio::test]
async fn an_agent_that_is_a_major_version_behind_is_counted_whoever_installed_it() {
    let world = crate::world().start().await;
    let berth = world.start_berth().await;
    let cluster = world.ready_cluster("prod").await;
    berth
        .metric("berth_outdated_agents", &[], |count| count == 0.0)
        .await;

    world
        .teleport
        .set_agent_version(&cluster.teleport_name(), "17.5.4");

    let expected = json!({"version": "17.5.4", "joinMethod": "token"});
    cluster
        .access()
        .until("shows the version", |now| {
            now["status"]["agent"] == expected
        })
        .await;
    berth
        .metric("berth_outdated_agents", &[], |count| count == 1.0)
        .await;
}
