//! Several replicas, of which one works.

mod catching_up;
mod fencing;
mod handover;
mod shards;
mod sharing;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ApiResource;
use testbed::World;
use testbed::proxy::{ApiProxy, Match, Request};
use testbed::world::{Berth, Object};

/// A Lease that no test outlasts, so that a handover can only come from a release.
const LONG: &str = "10m";
const SHORT: &str = "3s";

/// A `berth` behind a proxy of its own, which tells its requests from its rival's.
struct Replica {
    berth: Berth,
    api: ApiProxy,
}

impl Replica {
    async fn start(world: &World, flags: &[&str]) -> Self {
        let api = ApiProxy::start(&world.plane).await.unwrap();
        let launch = world.berth().endpoint(api.endpoint());
        let berth = launch.args(["--leader-elect"]).args(flags).start().await;
        Self { berth, api }
    }

    /// Finds a vacant Lease, and so has no wait before it leads.
    async fn leader(world: &World, lease_duration: &str) -> Self {
        lease(world, "berth").create(serde_json::json!({})).await;
        let leader = Self::standby(world, lease_duration).await;
        leader.leads().await;
        leader
    }

    async fn standby(world: &World, lease_duration: &str) -> Self {
        Self::start(world, &["--lease-duration", lease_duration]).await
    }

    async fn leads(&self) {
        self.berth.metric("berth_leader", &[], |is| is == 1.0).await;
    }

    async fn stands_by(&self) {
        self.berth.metric("berth_leader", &[], |is| is == 0.0).await;
    }

    /// What it wrote since `mark`, apart from the Lease.
    fn work_since(&self, mark: usize) -> Vec<Request> {
        let work = Match::writes().when(|write| write.resource != "leases");
        self.api.requests_since(mark, work)
    }

    #[track_caller]
    fn did_no_work_since(&self, mark: usize) {
        let work = self.work_since(mark);
        assert!(work.is_empty(), "{work:#?}");
    }
}

pub fn lease(world: &World, name: &str) -> Object {
    world.object(ApiResource::erase::<Lease>(&()), &world.operator, name)
}
