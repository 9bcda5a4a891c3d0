//! The agents and locks of Clusters that are not here. `gc` lists them, and leaves them alone: a
//! Cluster that vanished may live on elsewhere, and a lock keeps a deleted one's agent out. No I/O.

use std::collections::HashSet;

use chrono::{DateTime, Utc};

use super::inventory::{Inventory, Registry};
use crate::{api::Layout, teleport::Agent};

/// Each completes "keeping ...".
pub fn kept(
    inventory: &Inventory,
    registry: &Registry,
    layout: &Layout,
    now: DateTime<Utc>,
) -> Vec<String> {
    let former = (inventory.managed.iter()).filter_map(|it| it.ledger()?.former_uid.as_deref());
    let uids: HashSet<_> = (inventory.clusters.iter().map(|it| &*it.revision.uid))
        .chain(former)
        .collect();
    let has_vanished = |agent: &&Agent| {
        agent.labels.management_cluster.as_deref() == Some(&layout.management_cluster)
            && agent
                .labels
                .uid
                .as_deref()
                .is_some_and(|uid| !uids.contains(uid))
    };
    let records = registry.agents.iter().filter(has_vanished).map(|agent| {
        let state = match agent.expires_at.is_some_and(|at| at <= now) {
            true => "it has expired, and Teleport will drop it",
            false => "if that is not coming back, stop the agent",
        };
        format!(
            "the record of an agent of {}, host {}: its Cluster is not here; {state}",
            agent.cluster, agent.host
        )
    });
    let ours =
        (registry.locks.iter()).filter(|it| it.management_cluster == layout.management_cluster);
    let locks = ours.map(|lock| format!(
        "the lock on an agent of the deleted {}: once its machines are gone, run `tctl rm lock/{}`",
        lock.cluster, lock.name()
    ));
    records.chain(locks).collect()
}
