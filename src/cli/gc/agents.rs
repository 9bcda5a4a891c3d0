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
    let mut uids = HashSet::new();
    for cluster in &inventory.clusters {
        uids.insert(&*cluster.revision.uid);
    }
    for ledger in inventory
        .managed
        .iter()
        .filter_map(|object| object.ledger())
    {
        uids.extend(ledger.former_uid.as_deref());
    }

    let mut kept = Vec::new();
    for agent in &registry.agents {
        let labels = &agent.labels;
        let is_ours = labels.management_cluster.as_deref() == Some(&layout.management_cluster);
        let has_vanished = labels.uid.as_deref().is_some_and(|uid| !uids.contains(uid));
        if is_ours && has_vanished {
            kept.push(describe_record(agent, now));
        }
    }
    for lock in &registry.locks {
        if lock.management_cluster == layout.management_cluster {
            kept.push(format!(
                "the lock on an agent of the deleted {}: once its machines are gone, \
                 run `tctl rm lock/{}`",
                lock.cluster,
                lock.name()
            ));
        }
    }
    kept
}

fn describe_record(agent: &Agent, now: DateTime<Utc>) -> String {
    let advice = if agent.expires_at.is_some_and(|at| at <= now) {
        "it has expired, and Teleport will drop it"
    } else {
        "if that is not coming back, stop the agent"
    };
    format!(
        "the record of an agent of {}, host {}: its Cluster is not here; {advice}",
        agent.cluster, agent.host
    )
}
