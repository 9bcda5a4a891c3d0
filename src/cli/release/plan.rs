//! Which Clusters an installation manages, and the writes that release them. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use chrono::{DateTime, Utc};
use kube::api::ApiResource;

use super::{
    handover::{self, Handover},
    withdraw,
};
use crate::{
    api::{Key, Role, names},
    cli::instance::{Instance, choices},
    model::{self, Change, Cluster, Grant, Listed, ListedReleases},
};

pub struct Fleet {
    pub cluster_resource: Arc<ApiResource>,
    pub clusters: Vec<Cluster>,
    pub managed: Vec<Listed>,
    pub grants: Vec<Grant>,
    pub grant_secrets: Vec<Listed>,
    pub releases: ListedReleases,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Successor {
    None,
    TeleportOperator,
}

/// The Clusters that cannot be released, and why. The others are released regardless.
pub type LeftOut = BTreeMap<Key, String>;

pub struct Plan {
    pub clusters: Vec<Key>,
    /// The Cluster of each object to be changed. Objects that the fleet shares have no entry.
    pub owners: HashMap<Key, Key>,
    /// Each phase must be done before the next begins. A new plan after any change does the rest.
    pub phases: Vec<Vec<Change>>,
    /// The phase that takes the finalizer off `clusters`.
    pub releasing: usize,
    pub warnings: Vec<String>,
}

pub fn plan(
    fleet: &Fleet,
    instance: &Instance,
    successor: Successor,
    left_out: &mut LeftOut,
    now: DateTime<Utc>,
) -> Plan {
    let mut by_cluster = model::by_cluster(&fleet.managed);
    let mut handover = Handover::new(&fleet.releases);
    let mut finalizers = Vec::new();
    let mut clusters = Vec::new();
    let mut owners = HashMap::new();
    for cluster in &fleet.clusters {
        let key = cluster.key.clone();
        let managed = by_cluster.remove(&key).unwrap_or_default();
        let (ours, others): (Vec<_>, Vec<_>) = managed
            .into_iter()
            .partition(|object| Instance::of(object).as_ref() == Some(instance));
        // All installations use one finalizer, so for a Cluster with no objects the filter decides.
        let filter = instance.watch_filter.as_deref();
        let is_ours = !ours.is_empty() || (others.is_empty() && cluster.may_be_served_by(filter));
        if !is_ours || left_out.contains_key(&key) {
            continue;
        }
        // No finalizer can be added to a Cluster that is being deleted.
        let hands_over = successor == Successor::TeleportOperator && cluster.deleted_at.is_none();
        if hands_over && let Err(why) = handover.add(cluster, &ours, &instance.namespace, now) {
            left_out.insert(key, why);
            continue;
        }
        let agents = ours
            .iter()
            .filter(|object| !object.claims(Role::TbotConfig));
        let releases = agents.filter_map(|object| object.release());
        let places = ours.iter().map(|object| object.at.clone()).chain(releases);
        owners.extend(places.chain([key.clone()]).map(|at| (at, key.clone())));
        if cluster.is_enrolled() {
            let (purpose, kept) = if hands_over {
                ("swap the finalizer of", handover::finalizers(cluster))
            } else {
                let kept = cluster.finalizers_without(names::FINALIZER);
                ("remove the finalizer of", kept)
            };
            clusters.push(key);
            finalizers.push(Change::finalizers(
                &fleet.cluster_resource,
                cluster,
                purpose,
                &kept,
            ));
        }
    }
    let (mut phases, mut warnings) = handover.finish();
    let installed: BTreeSet<_> = fleet.managed.iter().filter_map(Instance::of).collect();
    if !installed.is_empty() && !installed.contains(instance) {
        warnings.push(format!(
            "nothing is marked as made by `{instance}`. The marks name {}",
            choices(&installed)
        ));
    }
    // Finalizers go before the last objects, which tie a Cluster to this installation on a retry.
    let releasing = phases.len() - 1;
    phases.insert(releasing, finalizers);
    let withdrawals = untouched(withdraw::changes(fleet, instance, now), &phases);
    phases.push(withdrawals);
    Plan {
        clusters,
        owners,
        phases,
        releasing,
        warnings,
    }
}

/// Leaves out the changes to objects that an earlier phase hands over or deletes.
fn untouched(mut changes: Vec<Change>, earlier: &[Vec<Change>]) -> Vec<Change> {
    let touched: HashSet<_> = earlier
        .iter()
        .flatten()
        .map(|change| (&change.resource.kind, &change.at))
        .collect();
    changes.retain(|change| !touched.contains(&(&change.resource.kind, &change.at)));
    changes
}
