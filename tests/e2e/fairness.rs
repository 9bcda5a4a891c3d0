//! Trouble in one namespace never delays another.
//!
//! The writes to the troubled namespace are never answered, as behind a webhook that hangs, and
//! berth is told to wait for them for an hour. So a neighbour that is held up at all is held up for
//! good, and no test needs a clock.

use futures::future::join_all;
use testbed::proxy::{Injected, Match};
use testbed::teleport::{Fault, Method};
use testbed::world::{Berth, Cluster, Launch};
use testbed::{World, eventually};

use crate::enrolment::ready_in;
use crate::teams::{REVOKE, echoes, granted, open_to_grants};

/// More than berth has workers in any lane.
const MANY: usize = 70;

fn patient(world: &World) -> Launch {
    world.berth().args(["--request-timeout=1h"])
}

struct Site {
    world: World,
    troubled: String,
    berth: Berth,
}

impl Site {
    /// The tenant is the neighbour, and has the ready Cluster `prod`.
    async fn start(flags: &[&str]) -> Self {
        let world = open_to_grants(crate::world()).await;
        let troubled = world.create_namespace("troubled").await;
        world.open_levels(&troubled, &["default"]).await;
        let berth = patient(&world).args(flags).start().await;
        world.ready_cluster("prod").await;
        Self {
            world,
            troubled,
            berth,
        }
    }

    fn hang(&self, writes: Match) -> Injected {
        self.world
            .api
            .inject(writes.namespace(&self.troubled).hang())
    }

    async fn create_clusters(&self, count: usize) -> Vec<Cluster<'_>> {
        let create = |number| {
            let name = format!("stuck-{number}");
            self.world.cluster_in(&self.troubled, &name).create()
        };
        join_all((0..count).map(create)).await
    }

    /// Each names a Cluster of its own, so that each is a piece of work of its own.
    async fn create_grants(&self) {
        let create = async |number| {
            let name = format!("flood-{number}");
            self.world
                .grant_in(&self.troubled, &name)
                .ask(&name, "default")
                .await;
        };
        join_all((0..MANY).map(create)).await;
    }

    /// A repair, an enrolment, a grant and a revocation all go through.
    async fn assert_the_neighbour_is_served(&self, hung: &Injected) {
        eventually("a write to hang", async || hung.hits() > 0).await;
        let values = self.world.cluster("prod").agent_config();
        values.delete().await;
        values.exists().await;

        ready_in(&self.world, &self.world.tenant, "new").await;
        let (grant, _) = granted(&self.world, "ci", "prod").await;
        grant.annotate(REVOKE, Some("1")).await;
        echoes(&grant, "1").await;
    }
}

#[tokio::test]
async fn new_clusters_whose_writes_hang_hold_up_no_neighbour() {
    let site = Site::start(&[]).await;
    let hung = site.hang(Match::writes());

    for cluster in site.create_clusters(MANY).await {
        cluster.state("pending").await;
    }

    site.assert_the_neighbour_is_served(&hung).await;
}

#[tokio::test]
async fn they_hold_up_no_neighbour_at_a_start_either() {
    let mut site = Site::start(&[]).await;
    site.berth.stop().await;
    let hung = site.hang(Match::writes());
    site.create_clusters(MANY).await;

    site.berth = patient(&site.world).start().await;

    site.assert_the_neighbour_is_served(&hung).await;
}

#[tokio::test]
async fn grants_whose_placeholders_hang_hold_up_no_neighbours_placeholder() {
    let site = Site::start(&[]).await;
    let hung = site.hang(Match::writes());

    site.create_grants().await;

    site.assert_the_neighbour_is_served(&hung).await;
}

#[tokio::test]
async fn a_flood_of_grants_past_the_limit_holds_up_no_neighbour() {
    let site = Site::start(&["--max-grants=2"]).await;
    let hung = site.hang(Match::writes().resource("kubeconfiggrants/status"));

    site.create_grants().await;

    site.assert_the_neighbour_is_served(&hung).await;
}

#[tokio::test]
async fn probes_that_hang_hold_up_no_neighbours_probe() {
    // This is more than one namespace's share of the probes.
    const STUCK: usize = 20;
    let site = Site::start(&["--teleport-timeout=1h"]).await;
    let teleport = &site.world.teleport;
    let probes = || teleport.calls_of(Method::Kubernetes).len();
    site.world.cluster("prod").condition("Reachable").await;
    let before = probes();
    teleport.inject(Method::Kubernetes, Fault::WithholdReply, 16);
    for cluster in site.create_clusters(STUCK).await {
        cluster.join().await;
        cluster.kubeconfig().await;
    }
    eventually("the probes to hang", async || probes() >= before + 16).await;

    let cluster = ready_in(&site.world, &site.world.tenant, "new").await;

    cluster.condition("Reachable").await;
}

#[tokio::test]
async fn events_that_hang_hold_up_no_neighbours_event() {
    let site = Site::start(&[]).await;
    let hung = site.hang(Match::writes().resource("events"));
    for cluster in site.create_clusters(MANY).await {
        cluster.reason("Ready", "AgentReleaseMissing").await;
    }
    eventually("an Event to hang", async || hung.hits() > 0).await;

    let cluster = site.world.create_cluster("new").await;

    eventually("its Event", async || !cluster.events().await.is_empty()).await;
}
