//! `--shards`. A shard watches neither the other shards' Clusters nor their objects, so it asks the
//! API server for what it cannot see.

use std::sync::Arc;

use super::core::{Ownership, Planner, Progress, Request, Subject, Task, schedule};
use crate::{
    api::{Field, Role, retry},
    model::{Cluster, Stored},
};

/// Returns whether the rest of the plan can be made.
pub fn prepare(planner: &mut Planner) -> bool {
    match &planner.seen.subject {
        _ if planner.settings.shard().is_none() => true,
        // A step that keeps failing must not stop the Cluster's other work.
        Subject::InScope(cluster) | Subject::OutOfScope(cluster)
            if is_handed_over(planner, cluster) =>
        {
            take_over(planner) != Progress::Pending && knows_ledger(planner)
        }
        Subject::InScope(_) => {
            read_namesakes(planner);
            true
        }
        // A Cluster that is relabelled looks deleted to a filtered watch.
        Subject::Gone => confirm(planner).is_done(),
        Subject::OutOfScope(_) if is_peers(planner) => confirm(planner).is_done(),
        Subject::OutOfScope(_) | Subject::Unknown => true,
    }
}

/// Whether the Cluster is another shard's.
pub fn is_peers(planner: &Planner) -> bool {
    (planner.cluster()).is_some_and(|it| planner.settings.is_peer(it.watch_filter.as_deref()))
}

/// Whether another shard may have the Cluster's objects.
pub fn is_handed_over(planner: &Planner, cluster: &Cluster) -> bool {
    let is_watched = |role| planner.seen.objects.contains_key(&role);
    // Nothing of a paused Cluster is repaired, so only a take-over finds what another shard took.
    planner.settings.is_shard_of(cluster)
        && cluster.is_enrolled()
        && (cluster.paused || !(is_watched(Role::Ledger) && is_watched(Role::Kubeconfig)))
}

/// A plan made without the ledger would withdraw the grants' kubeconfigs, or use the wrong names.
fn knows_ledger(planner: &Planner) -> bool {
    match planner.found(Role::Ledger) {
        Some(stored) => (stored.ledger()).is_none_or(|it| it.names == planner.seen.names),
        None => planner.memory.uncached(Role::Ledger).is_some(),
    }
}

/// Done once it is known what ledgers other shards have for the Cluster's name, and those of its
/// predecessors have been taken over.
pub fn knows_namesakes(planner: &Planner) -> Progress {
    match planner.memory.namesakes() {
        _ if !needs_namesakes(planner) => Progress::Done,
        None => planner.progress_of(Task::Namesakes),
        Some(_) if predecessor(planner).is_some() => {
            planner.progress_of(Task::Object(Role::Ledger))
        }
        Some(_) => Progress::Done,
    }
}

fn needs_namesakes(planner: &Planner) -> bool {
    planner.settings.shard().is_some()
        && planner.seen.subject.served().is_some()
        && planner.owned(Role::Ledger).is_none()
}

/// A ledger that another shard has from before the Cluster was restored. A revocation needs it.
fn predecessor<'a>(planner: &Planner<'a>) -> Option<&'a Arc<Stored>> {
    let mut predecessors = planner.memory.namesakes()?.found.predecessors.iter();
    predecessors.find(|it| !planner.seen.has_other_ledger(&it.at))
}

/// Again and again while the name is contested, since no watch tells when it is free.
fn read_namesakes(planner: &mut Planner) {
    if !needs_namesakes(planner) {
        return;
    }
    let predecessor = predecessor(planner);
    if let Some(stored) = predecessor {
        label_as_ours(planner, Role::Ledger, stored);
    }
    let is_taken = matches!(planner.ownership(Role::Kubeconfig), Ownership::Namesake(_));
    let due = match planner.memory.namesakes() {
        None => planner.now,
        Some(last) if is_taken || predecessor.is_some() || !last.found.ledgers.is_empty() => {
            schedule::after(last.at, retry::look_again(last.count))
        }
        Some(_) => return,
    };
    planner
        .wait_until(due)
        .then(|| planner.attempt(Request::ReadNamesakes));
}

fn confirm(planner: &mut Planner) -> Progress {
    match planner.memory.confirms(&planner.seen.subject) {
        true => Progress::Done,
        false => planner.attempt(Request::Confirm),
    }
}

/// The ledger goes first, since it tells the names of the rest. The kubeconfig Secret goes last, so
/// that a restart finds the work unfinished.
fn take_over(planner: &mut Planner) -> Progress {
    let is_between = |role: &Role| {
        !matches!(role, Role::Ledger | Role::Kubeconfig) && planner.settings.uses(*role)
    };
    let of_grants = planner.seen.grants.iter().map(|it| it.role());
    let between = Vec::from_iter(Role::ALL.into_iter().filter(is_between).chain(of_grants));
    // With no ledger, a Cluster that is out of scope is another installation's.
    if planner.seen.subject.served().is_none() && planner.owned(Role::Ledger).is_none() {
        return planner.read_uncached(Role::Ledger);
    }
    let done = relabel(planner, Role::Ledger)
        .then(|| Progress::all(between.into_iter().map(|role| relabel(planner, role))))
        .then(|| relabel(planner, Role::Kubeconfig));
    if done != Progress::Pending {
        read_namesakes(planner);
    }
    done
}

fn relabel(planner: &mut Planner, role: Role) -> Progress {
    match planner.owned(role) {
        Some(stored) if planner.settings.is_peer(stored.shard()) => {
            label_as_ours(planner, role, stored)
        }
        _ => planner.read_uncached(role),
    }
}

fn label_as_ours(planner: &mut Planner, role: Role, stored: &Arc<Stored>) -> Progress {
    let settings = planner.settings;
    let fields = (stored
        .fields
        .clone()
        .with(Field::Instance, settings.instance()))
    .with_optional(Field::Shard, settings.shard());
    // The Cluster may just have left for the shard that has labelled the object.
    confirm(planner).then(|| planner.rewrite(role, stored, fields))
}
