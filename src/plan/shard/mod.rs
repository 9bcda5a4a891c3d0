//! All that the plan knows of running several instances: `--watch-filter`, `--shard` and `--shards`.
//!
//! A shard watches neither the other shards' Clusters nor their objects, so `controller/shard.rs`
//! reads for it what it cannot see. The rest of the plan calls [`handover`] and [`namesakes_known`].

mod findings;
mod instance;

use std::sync::Arc;

pub use self::{
    findings::{Findings, Namesakes},
    instance::Shard,
};
use super::{Input, Ownership, Part, Progress, Settings, Subject, Task, want};
use crate::{
    api::{ConditionType, Reason, Role},
    model::{Cluster, Grant, Stored},
};

/// Whether the Cluster's objects and its grants' Secrets are to come to this shard, even if the
/// Cluster is out of scope.
pub fn is_assigned(settings: &Settings, cluster: Option<&Cluster>) -> bool {
    cluster.is_some_and(|cluster| settings.is_shard_of(cluster))
}

/// A shard sees every grant. One whose Cluster exists, and that has no Secret here, is another's.
pub fn may_have_grant(settings: &Settings, grant: &Grant, secret: Option<&Arc<Stored>>) -> bool {
    let ready = grant.status.condition(ConditionType::Ready);
    settings.shard().is_none()
        || ready.is_none_or(|ready| ready.problem() == Some(Reason::ClusterMissing))
        || secret.is_some()
}

/// Whether the API server must be asked for the Cluster before anything is planned. A Cluster that
/// is relabelled looks deleted to a filtered watch.
pub fn needs_confirmation(input: &Input) -> bool {
    let looks_gone = match &input.seen.subject {
        Subject::Gone => true,
        Subject::OutOfScope(cluster) => !input.settings.watches_cluster(cluster),
        Subject::InScope(_) | Subject::Unknown => false,
    };
    let is_taking_over = !to_relabel(input).is_empty() || unclaimed_predecessor(input).is_some();
    input.settings.shard().is_some()
        && (looks_gone || is_taking_over)
        && !input.gathered.confirms(&input.seen.subject)
}

/// The roles whose objects may be in another shard's hands.
pub fn roles_to_read(input: &Input) -> Vec<Role> {
    if !input
        .cluster()
        .is_some_and(|cluster| may_come_from_another_shard(input, cluster))
    {
        return Vec::new();
    }
    // The ledger tells the names of the rest. Without one, a Cluster that is out of scope is
    // another installation's.
    let is_ours = input.seen.subject.served().is_some() || input.owned(Role::Ledger).is_some();
    if input.is_unread(Role::Ledger) || !is_ours {
        return vec![Role::Ledger];
    }
    let is_used = |role: &Role| matches!(role, Role::Grant(_)) || input.settings.uses(*role);
    input.seen.roles().filter(is_used).collect()
}

/// While a Cluster is being taken over from another shard, this is all that is planned for it.
pub fn handover(input: &Input) -> Option<Part> {
    if needs_confirmation(input) {
        return Some(Part::pending());
    }
    let objects = to_relabel(input).into_iter().map(|(role, stored)| {
        want::present(
            input,
            role,
            input.settings.marked_as_ours(stored.fields.clone()),
        )
    });
    let relabelled = Part::all(objects.chain(claim_predecessor(input)));

    // A plan made without the ledger would withdraw the grants' kubeconfigs, or use wrong names.
    let lacks_ledger = roles_to_read(input).contains(&Role::Ledger)
        && (input.is_unread(Role::Ledger) || is_held_by_peer(input, Role::Ledger).is_some());
    // A write that keeps failing must not stop the Cluster's other work.
    (lacks_ledger || relabelled.progress == Progress::Pending).then_some(relabelled)
}

/// Whether the other shards' ledgers of this name are to be read now. While the name is contested
/// they are read again and again, since no watch tells when it is free.
pub fn must_read_namesakes(input: &Input) -> bool {
    let found = &input.gathered.other_shards;
    let is_contested = !found.ledgers().is_empty()
        || unclaimed_predecessor(input).is_some()
        || matches!(input.ownership(Role::Kubeconfig), Ownership::Namesake(_));
    needs_namesakes(input) && (found.namesakes.is_none() || is_contested)
}

/// Done once it is known what ledgers the other shards have for the Cluster's name, and those of its
/// predecessors have been taken over.
pub fn namesakes_known(input: &Input) -> Part {
    if !needs_namesakes(input) {
        return Part::done();
    }
    if input.gathered.other_shards.namesakes.is_none() {
        return input.progress_of(Task::Namesakes).into();
    }
    claim_predecessor(input).unwrap_or_else(Part::done)
}

fn claim_predecessor(input: &Input) -> Option<Part> {
    let stored = unclaimed_predecessor(input)?;
    let fields = input.settings.marked_as_ours(stored.fields.clone());
    Some(want::other(input, Role::Ledger, stored, Some(fields)))
}

/// The other shards' ledgers of this name must be known before the Cluster gets its own.
fn needs_namesakes(input: &Input) -> bool {
    input.settings.shard().is_some()
        && input.seen.subject.served().is_some()
        && input.owned(Role::Ledger).is_none()
}

fn may_come_from_another_shard(input: &Input, cluster: &Cluster) -> bool {
    let is_watched = |role| input.seen.objects.contains_key(&role);
    // Nothing of a paused Cluster is repaired, so only a take-over finds what another shard took.
    input.settings.is_shard_of(cluster)
        && cluster.is_enrolled()
        && (cluster.paused || !(is_watched(Role::Ledger) && is_watched(Role::Kubeconfig)))
}

/// The objects to take over next. The ledger goes first, since it tells the names of the rest. The
/// kubeconfig Secret goes last, so that a restart finds the work unfinished.
fn to_relabel<'a>(input: &'a Input) -> Vec<(Role, &'a Arc<Stored>)> {
    let rank = |role: Role| match role {
        Role::Ledger => 0,
        Role::Kubeconfig => 2,
        _ => 1,
    };
    let mut held: Vec<_> = roles_to_read(input)
        .into_iter()
        .filter_map(|role| Some((role, is_held_by_peer(input, role)?)))
        .collect();
    let first = held.iter().map(|(role, _)| rank(*role)).min();
    held.retain(|(role, _)| Some(rank(*role)) == first);
    held
}

fn is_held_by_peer<'a>(input: &'a Input, role: Role) -> Option<&'a Arc<Stored>> {
    input
        .owned(role)
        .filter(|stored| !input.settings.watches_object(stored))
}

/// A ledger that another shard has from before the Cluster was restored. A revocation needs it.
fn unclaimed_predecessor<'a>(input: &Input<'a>) -> Option<&'a Arc<Stored>> {
    if !needs_namesakes(input) {
        return None;
    }
    let predecessors = &input.gathered.other_shards.namesakes.as_ref()?.predecessors;
    predecessors
        .iter()
        .find(|stored| !input.seen.has_other_ledger(&stored.at))
}
