//! `--shards`. A shard watches neither the other shards' Clusters nor their objects, so it asks the
//! API server for what it cannot see.

use super::core::{Ownership, Planner, Progress, Request, Subject, Task, schedule};
use crate::{
    api::{Field, Role, retry},
    model::Cluster,
};

/// Returns whether the rest of the plan can be made.
pub fn prepare(planner: &mut Planner) -> bool {
    match &planner.seen.subject {
        _ if planner.settings.shard().is_none() => true,
        // A step that keeps failing must not stop the Cluster's other work.
        Subject::InScope(cluster) if is_handed_over(planner, cluster) => {
            take_over(planner) != Progress::Pending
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
    planner.settings.shard().is_some()
        && cluster.is_enrolled()
        && !(is_watched(Role::Ledger) && is_watched(Role::Kubeconfig))
}

/// Done once it is known what ledgers other shards have for the Cluster's name.
pub fn knows_namesakes(planner: &Planner) -> Progress {
    match needs_namesakes(planner) && planner.memory.namesakes().is_none() {
        true => planner.progress_of(Task::Namesakes),
        false => Progress::Done,
    }
}

fn needs_namesakes(planner: &Planner) -> bool {
    planner.settings.shard().is_some()
        && planner.seen.naming.is_global()
        && planner.owned(Role::Ledger).is_none()
}

/// Again and again while the name is contested, since no watch tells when it is free.
fn read_namesakes(planner: &mut Planner) {
    let is_taken = matches!(planner.ownership(Role::Kubeconfig), Ownership::Namesake(_));
    let due = match planner.memory.namesakes() {
        _ if !needs_namesakes(planner) => return,
        None => planner.now,
        Some(last) if is_taken || !last.ledgers.is_empty() => {
            schedule::after(last.at, retry::look_again(last.count))
        }
        Some(_) => return,
    };
    planner
        .wait_until(due)
        .then(|| planner.attempt(Request::ReadNamesakes));
}

fn confirm(planner: &mut Planner) -> Progress {
    match planner.memory.is_confirmed() {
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
    let done = relabel(planner, Role::Ledger)
        .then(|| Progress::all(between.into_iter().map(|role| relabel(planner, role))))
        .then(|| relabel(planner, Role::Kubeconfig));
    if done != Progress::Pending {
        read_namesakes(planner);
    }
    done
}

fn relabel(planner: &mut Planner, role: Role) -> Progress {
    let settings = planner.settings;
    let Some(stored) = planner
        .owned(role)
        .filter(|it| settings.is_peer(it.shard()))
    else {
        return planner.read_uncached(role);
    };
    let fields = (stored
        .fields
        .clone()
        .with(Field::Instance, settings.instance()))
    .with_optional(Field::Shard, settings.shard());
    // The Cluster may just have left for the shard that has labelled the object.
    confirm(planner).then(|| planner.rewrite(role, stored, fields))
}
