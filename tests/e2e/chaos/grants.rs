//! The grants of a run. Where berth can lock, it locks what was revoked or deleted, and nothing else.

use std::collections::HashSet;

use serde_json::json;
use testbed::World;
use testbed::world::{Cluster, Grant, Revisions, Snapshot};

use super::audit::Audit;
use super::convergence::{Verdict, require};
use super::modes::Modes;
use super::step::{GRANTED, GrantChange};
use crate::teams::REVOKE;

pub struct Grants<'w> {
    world: &'w World,
    modes: Modes,
    slots: Vec<Slot<'w>>,
    /// Each Secret as it was when its grant was revoked or deleted, or earlier.
    ended: Vec<Snapshot>,
    requests: usize,
    /// The bystanders' kubeconfigs that were locked while their Cluster was being revoked.
    revoked_with_cluster: HashSet<String>,
}

struct Slot<'w> {
    cluster: Cluster<'w>,
    target: Grant,
    published: Revisions,
    /// No step touches it.
    neighbour: Grant,
    /// The Secrets of the neighbour and of the Cluster.
    bystanders: [Revisions; 2],
}

pub async fn filled(secret: &Revisions) -> Vec<Snapshot> {
    let revisions = secret.all().await.into_iter().flatten();
    Vec::from_iter(
        revisions.filter(|secret| secret.kubeconfig().is_some_and(|text| text != "junk")),
    )
}

impl<'w> Grants<'w> {
    pub async fn start(world: &'w World, modes: Modes, clusters: &[Cluster<'w>]) -> Self {
        world.open_levels(&world.tenant, &["default"]).await;
        let mut slots = Vec::new();
        for cluster in &clusters[..GRANTED] {
            let [target, neighbour] = ["target", "neighbour"]
                .map(|part| world.grant(&format!("{}-{part}", cluster.name)));
            slots.push(Slot {
                cluster: cluster.clone(),
                published: target.secret.record().await,
                bystanders: [
                    neighbour.secret.record().await,
                    cluster.secret().record().await,
                ],
                target,
                neighbour: neighbour.ask(&cluster.name, "default").await,
            });
        }
        Self {
            world,
            modes,
            slots,
            ended: Vec::new(),
            requests: 0,
            revoked_with_cluster: HashSet::new(),
        }
    }

    pub async fn change(&mut self, slot: usize, change: GrantChange) {
        let Slot {
            cluster,
            target,
            published,
            ..
        } = &self.slots[slot];
        match (change, target.get().await.is_some()) {
            (GrantChange::Create, false) => {
                drop(target.clone().ask(&cluster.name, "default").await)
            }
            (GrantChange::Delete, true) => {
                self.ended.extend(filled(published).await);
                target.delete().await;
            }
            (GrantChange::Revoke, true) => {
                self.ended.extend(filled(published).await);
                self.requests += 1;
                target
                    .patch(
                        json!({"metadata": {"annotations": {REVOKE: self.requests.to_string()}}}),
                    )
                    .await;
            }
            (GrantChange::DeleteSecret, _) => drop(target.secret.delete_if_present().await),
            _ => {}
        }
    }

    fn is_locked(&self, secret: &Snapshot) -> bool {
        crate::teams::is_locked(self.world, &secret.kubeconfig().unwrap())
    }

    pub async fn converged(&self, audit: &Audit<'_>) -> Verdict {
        for secret in self.ended.iter().filter(|secret| !audit.excuses(secret)) {
            require(self.is_locked(secret) || !self.modes.can_lock(), || {
                format!("{secret:?} is not locked")
            })?;
        }
        for Slot {
            cluster,
            target,
            neighbour,
            ..
        } in &self.slots
        {
            for grant in [target, neighbour] {
                if let (Some(_), Some(current)) = (cluster.get().await, grant.get().await) {
                    let secret = grant
                        .secret
                        .get()
                        .await
                        .filter(|secret| secret.state() == Some("ready"));
                    let works = secret
                        .as_ref()
                        .is_some_and(|secret| !self.is_locked(secret));
                    require(works, || format!("{current:?} has {secret:?}"))?;
                }
            }
        }
        Ok(())
    }

    pub async fn check(&mut self, audit: &Audit<'_>) {
        for revisions in self.slots.iter().flat_map(|slot| &slot.bystanders) {
            for secret in filled(revisions).await {
                if !self.is_locked(&secret) || audit.has_ended(&secret) {
                    continue;
                }
                let kubeconfig = secret.kubeconfig().unwrap();
                if audit.is_being_revoked(&secret) {
                    self.revoked_with_cluster.insert(kubeconfig);
                } else {
                    let was_revoked = self.revoked_with_cluster.contains(&kubeconfig);
                    assert!(was_revoked, "{secret:?} was locked");
                }
            }
        }
    }

    pub fn assert_was_exercised(&self) {
        assert!(
            !self.modes.can_lock() || self.ended.iter().any(|secret| self.is_locked(secret)),
            "no step revoked a kubeconfig"
        );
    }
}
