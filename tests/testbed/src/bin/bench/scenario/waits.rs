//! What a team waits for, to compare a quiet berth with one that has other things to do.

use std::time::Instant;

use anyhow::Result;
use testbed::World;
use testbed::world::Cluster;

use crate::load;
use crate::report::{Figure, P50, Unit};

const WAITS: [&str; 4] = [
    "A new Cluster's tokens",
    "A fill",
    "A repair",
    "A revocation",
];

/// The samples of each of [`WAITS`].
#[derive(Default)]
pub struct Waits([Vec<f64>; WAITS.len()]);

impl Waits {
    pub async fn time(world: &World, count: u32) -> Result<Self> {
        let mut waits = Self::default();
        for _ in 0..count {
            waits.sample(world).await?;
        }
        Ok(waits)
    }

    /// Takes a new Cluster through all of them.
    pub async fn sample(&mut self, world: &World) -> Result<()> {
        let [tokens, fills, repairs, revocations] = &mut self.0;
        let since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
        let start = Instant::now();
        let cluster = world.cluster(&load::names(1)[0]).create().await;
        cluster.condition("TokensReady").await;
        tokens.push(since(start));

        let start = join(world, &cluster).await;
        cluster.kubeconfig().await;
        fills.push(since(start));
        cluster.condition("Healthy").await;

        let start = Instant::now();
        cluster.agent_config().delete().await;
        cluster.agent_config().exists().await;
        repairs.push(since(start));

        let locks = world.teleport.locks().len();
        let start = Instant::now();
        cluster.annotate("berth.dev/revoke", Some("1")).await;
        world
            .teleport
            .until("a lock", |teleport| teleport.locks().len() > locks)
            .await?;
        revocations.push(since(start));
        cluster.condition("Revoked").await;
        Ok(())
    }

    pub fn figures(&self, beside: &str, idle: &Self) -> Vec<Figure> {
        let figure = |(index, wait)| {
            let what = format!("{wait} beside {beside}");
            Figure::sampled(&what, P50, Unit::Milliseconds, &self.0[index..=index])
                .against_rounds("idle", &idle.0[index..=index])
                .at_most(2.0)
        };
        WAITS.iter().enumerate().map(figure).collect()
    }
}

/// Has the Cluster's agent join, and says when it did.
pub async fn join(world: &World, cluster: &Cluster<'_>) -> Instant {
    let record = load::agent_record(cluster.exists().await.uid());
    let joined = Instant::now();
    world
        .teleport
        .register(&cluster.teleport_name(), "host", record);
    joined
}
