//! The placeholder: the empty kubeconfig Secret, which also claims the Cluster's name.

use super::{
    adoption,
    core::{Ownership, Planner, Progress, SecretClash, schedule},
    kubeconfig::{CLUSTER_SECRET, source},
    shard,
};
use crate::{
    api::{LedgerState, Problem, Reason, Role, names},
    model::{Cluster, Stored},
};

/// Done once the Secret exists and is this Cluster's. All other work waits for that.
pub fn plan(planner: &mut Planner, cluster: &Cluster) -> Progress {
    if let Some(problem) = refusal(planner, cluster) {
        return problem.into();
    }
    let secret = planner.ownership(Role::Kubeconfig);
    let enrolled = planner.owned(Role::Ledger).is_some();
    let owned = planner.owned(Role::Kubeconfig);
    let is_established = enrolled && owned.is_some();
    let conflict = (secret_clash(planner).filter(|_| !is_established))
        .or_else(|| (!enrolled).then(|| prior_claim(planner, cluster, &secret))?);
    if let Some(problem) = conflict {
        // Remove our placeholder, which may have been created before the ledgers were listed.
        if owned.is_some_and(|secret| secret.is_labelled()) {
            planner.remove(Role::Kubeconfig);
        }
        return problem.into();
    }
    match secret {
        Ownership::Ours(secret) if secret.belongs_to(cluster) => shard::knows_namesakes(planner),
        _ if cluster.deleted_at.is_some()
            || (cluster.paused
                && planner.place(Role::Kubeconfig).namespace == cluster.key.namespace) =>
        {
            Reason::Paused.because("The Cluster is paused.").into()
        }
        // A Secret that lost its labels is still ours. Its repair keeps the kubeconfig.
        Ownership::Ours(secret) if was_this_clusters(planner, cluster, secret) => Progress::Done,

        _ => CLUSTER_SECRET.reserve(planner),
    }
}

fn was_this_clusters(planner: &Planner, cluster: &Cluster, secret: &Stored) -> bool {
    let last = planner.memory.last_intact(Role::Kubeconfig);
    last.is_some_and(|last| last.revision.uid == secret.revision.uid && last.belongs_to(cluster))
}

fn refusal(planner: &Planner, cluster: &Cluster) -> Option<Problem> {
    let name = &cluster.key.name;
    if name.len() > names::MAX_CLUSTER_NAME {
        Some(Reason::NameTooLong.because(format_args!(
            "The name has {} characters. Create the Cluster with one of at most {}.",
            name.len(),
            names::MAX_CLUSTER_NAME
        )))
    } else if let Some(problem) = source::refusal(planner) {
        Some(problem)
    } else if let Some(SecretClash::TakenBy(other)) = &planner.seen.secret_clash {
        Some(Reason::NameConflict.because(format_args!(
            "Cluster API needs the Secret {} for this Cluster, but that is the kubeconfig Secret of Cluster {other}. Create this Cluster with another name, or in another namespace.",
            names::cluster_api_kubeconfig(name)
        )))
    } else {
        adoption::refusal(planner, cluster)
    }
}

fn secret_clash(planner: &Planner) -> Option<Problem> {
    let Some(SecretClash::NeededFor(other)) = &planner.seen.secret_clash else {
        return None;
    };
    Some(Reason::NameConflict.because(format_args!(
        "Cluster API needs the Secret {} for Cluster {other}. Create this Cluster with another name.",
        planner.place(Role::Kubeconfig)
    )))
}

/// Finds an earlier claim by another namespace that shows only in a ledger or a rival Cluster.
fn prior_claim(planner: &Planner, cluster: &Cluster, secret: &Ownership) -> Option<Problem> {
    let key = &cluster.key;
    let conflict = |namespace: &str| {
        let cause = format!("The Cluster of this name in namespace {namespace} came first");
        planner.name_taken(namespace, &cause)
    };
    let ledgers = planner.seen.other_ledgers.iter().filter_map(|stored| {
        (stored.made_for(&key.name).filter(|holder| holder != key)).zip(stored.ledger())
    });
    if let Some((holder, _)) = (ledgers.clone()).find(|(_, it)| it.state == LedgerState::Active) {
        return Some(conflict(&holder.namespace));
    }
    for (holder, ledger) in ledgers {
        if let Some(until) = ledger
            .granted_until(planner.now)
            .filter(|_| ledger.exported_until.is_none())
        {
            return Some(Reason::NameReserved.because(format_args!("A kubeconfig of this name was granted to namespace {}. The name is free once that has expired ({}) or is locked.", holder.namespace, schedule::timestamp(until))));
        }
        if let Some(until) = ledger.exported_until {
            return Some(Reason::NameReserved.because(format_args!(
                "A kubeconfig of this name was exported for namespace {}. The name is free once that has \
                 expired ({}) and no agent of that name is left in Teleport.",
                holder.namespace,
                schedule::timestamp(until)
            )));
        }
    }
    let unclaimed = match secret {
        Ownership::Absent => true,
        Ownership::Ours(secret) => !secret.is_labelled(),
        _ => false,
    };
    let comes_first = |rival: &Cluster| match rival.deleted_at {
        Some(_) => rival.is_enrolled(),
        None => rival.created_at < cluster.created_at && planner.seen.other_ledgers.is_empty(),
    };
    let rival = planner
        .seen
        .rivals
        .iter()
        .find(|rival| unclaimed && comes_first(rival))?;
    Some(conflict(&rival.key.namespace))
}
