//! When joins have to wait, they are made in order of need, and only while someone wants them.
//!
//! berth may join only every five seconds here. The tests count what reaches Teleport, and leave
//! room for joins that had their turn just before berth learnt of a change.

use futures::future::join_all;
use testbed::teleport::Method;
use testbed::world::{Berth, Cluster};
use testbed::{World, eventually};

use crate::enrolment::{join_as_itself, next_kubeconfig, ready_in};
use crate::teams::REVOKE;

const SLOW: &str = "--join-rate=12";
const RENEW: &str = "berth.dev/renew";
const CROWD: usize = 9;
/// How many joins may be on their way to Teleport, and so can no longer be passed or dropped.
const UNDER_WAY: usize = 2;

fn crowd_names() -> Vec<String> {
    Vec::from_iter((0..CROWD).map(|number| format!("crowd-{number}")))
}

/// The clusters that got a kubeconfig from this call on, in order. Each took one join.
fn served_since(world: &World, first_call: usize) -> Vec<String> {
    let calls = world.teleport.calls().into_iter().skip(first_call);
    let mintings = calls.filter(|call| call.method == Method::GenerateUserCerts);
    let clusters = mintings.map(|call| call.name);
    Vec::from_iter(clusters.filter(|name| !name.is_empty()))
}

/// Waits until `count` joins were asked for from this call on, be they made or still waiting.
async fn joins_are_asked_for(world: &World, berth: &Berth, first_call: usize, count: usize) {
    eventually("the joins to be asked for", async || {
        // In this order, a join that is made meanwhile is not counted twice.
        let made = served_since(world, first_call).len();
        let waiting = berth.metrics().await.get("berth_waiting_joins", &[]);
        made + waiting.unwrap_or_default() as usize == count
    })
    .await;
}

/// A ready Cluster, in a namespace whose other Clusters all wait for a renewal.
struct Queue<'w> {
    world: &'w World,
    berth: Berth,
    cluster: Cluster<'w>,
    /// The first call that the slow berth made.
    first_call: usize,
}

impl<'w> Queue<'w> {
    async fn of_renewals(world: &'w World) -> Self {
        let quick = world.start_berth().await;
        let names = crowd_names();
        let crowd = join_all(names.iter().map(|name| world.ready_cluster(name))).await;
        let cluster = world.ready_cluster("revoked").await;
        quick.stop().await;

        for other in &crowd {
            other.annotate(RENEW, Some("1")).await;
        }
        let first_call = world.teleport.calls().len();
        let berth = world.berth().args([SLOW]).start().await;
        joins_are_asked_for(world, &berth, first_call, CROWD).await;
        Self {
            world,
            berth,
            cluster,
            first_call,
        }
    }

    async fn assert_a_revocation_goes_ahead(&self) {
        let revoked = self.cluster.kubeconfig().await;
        self.cluster.annotate(REVOKE, Some("1")).await;
        next_kubeconfig(&self.cluster, &revoked).await;

        let name = self.cluster.teleport_name();
        let served = served_since(self.world, self.first_call);
        let place = served.iter().position(|other| *other == name).unwrap();
        assert!(place < CROWD, "it came after every renewal: {served:?}");

        // The lock shows when berth knew of the revocation.
        let calls = self.world.teleport.calls();
        let lock = calls
            .iter()
            .position(|call| call.method == Method::UpsertLock);
        let since_lock = served_since(self.world, lock.unwrap_or(calls.len()));
        let ahead = since_lock.iter().position(|other| *other == name);
        assert!(
            ahead.is_none_or(|ahead| ahead <= UNDER_WAY),
            "renewals went ahead of it: {since_lock:?}"
        );
    }
}

#[tokio::test]
async fn a_revoked_cluster_joins_ahead_of_the_renewals_that_wait() {
    let world = crate::world().defaults().start().await;
    let queue = Queue::of_renewals(&world).await;

    queue.assert_a_revocation_goes_ahead().await;
}

#[tokio::test]
async fn so_does_one_whose_own_renewal_was_the_last_in_line() {
    let world = crate::world().defaults().start().await;
    let queue = Queue::of_renewals(&world).await;
    queue.cluster.annotate(RENEW, Some("1")).await;
    joins_are_asked_for(&world, &queue.berth, queue.first_call, CROWD + 1).await;

    queue.assert_a_revocation_goes_ahead().await;
}

#[tokio::test]
async fn a_new_cluster_does_not_wait_for_the_joins_of_deleted_ones_which_are_never_made() {
    let world = crate::world().defaults().start().await;
    let berth = world.berth().args([SLOW]).start().await;
    let names = crowd_names();
    let crowd = join_all(names.iter().map(|name| world.create_cluster(name))).await;
    join_all(crowd.iter().map(|cluster| join_as_itself(&world, cluster))).await;
    joins_are_asked_for(&world, &berth, 0, CROWD).await;

    join_all(crowd.iter().map(|cluster| cluster.delete())).await;
    join_all(crowd.iter().map(|cluster| cluster.gone())).await;
    let joins_before = world.teleport.joins().len();
    ready_in(&world, &world.tenant, "new").await;
    berth
        .metric("berth_waiting_joins", &[], |waiting| waiting == 0.0)
        .await;

    let served = served_since(&world, 0);
    assert!(served.len() <= CROWD, "no join was dropped: {served:?}");
    let for_deleted = world.teleport.joins().len() - joins_before - 1;
    assert!(
        for_deleted <= UNDER_WAY,
        "{for_deleted} joins were made for Clusters that had gone"
    );
}
