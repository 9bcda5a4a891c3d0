//! A Cluster of giantswarm/teleport-operator, which berth takes over amid faults.

use std::collections::BTreeSet;

use testbed::World;
use testbed::tbot::Tbot;
use testbed::world::{Cluster, Revisions, Snapshot};

use crate::enrolment::live_tokens;
use crate::old_operator;

pub struct Adoption<'w> {
    world: &'w World,
    pub cluster: Cluster<'w>,
    secret: Revisions,
    tokens: BTreeSet<String>,
}

impl<'w> Adoption<'w> {
    pub async fn prepare(world: &'w World, tbot: &Tbot, name: &str) -> Self {
        let cluster = old_operator::cluster(world, tbot, name).await;
        Self {
            world,
            secret: cluster.secret().record().await,
            tokens: live_tokens(world, &cluster),
            cluster,
        }
    }

    /// The Secret had a kubeconfig at every moment, and the old tokens still work.
    pub async fn assert_was_seamless(&self) {
        for revision in self.secret.all().await {
            let secret = revision.expect("the Secret never goes");
            assert!(secret.kubeconfig().is_some(), "{secret:?} was emptied");
        }
        let live = live_tokens(self.world, &self.cluster);
        assert!(live.is_superset(&self.tokens), "only {live:?} are left");
        let cluster = &self.cluster;
        let is_adopted = |now: &Snapshot| !now.has_finalizer(old_operator::FINALIZER);
        cluster.until("is adopted", is_adopted).await;
    }
}
