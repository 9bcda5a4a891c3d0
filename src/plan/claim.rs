//! The placeholder: the empty kubeconfig Secret, which also claims the Cluster's name.

use std::sync::Arc;

use super::{
    Input, Ownership, Part, Phase, Refusal, SecretClash, adoption, kubeconfig, ledger, want,
};
use crate::{
    api::{Problem, Reason, Role, names},
    model::Cluster,
};

/// Whether the Secret exists and is this Cluster's. All other work waits for that.
pub fn is_made(input: &Input, cluster: &Cluster) -> bool {
    let Some(secret) = input.owned(Role::Kubeconfig) else {
        return false;
    };
    // A Secret that lost its labels is still ours. Its repair keeps the kubeconfig.
    let last_good = input.last_good.objects.get(&Role::Kubeconfig);
    secret.belongs_to(cluster)
        || last_good.is_some_and(|last| {
            last.revision.uid == secret.revision.uid && last.belongs_to(cluster)
        })
}

/// Why the Cluster cannot have its name.
pub fn refusal(input: &Input, cluster: &Cluster) -> Option<Problem> {
    let problem = unsupported_name(input, cluster)
        .or_else(|| adoption::refusal(input, cluster))
        .or_else(|| conflict(input, cluster));
    if problem.is_some() || is_made(input, cluster) {
        return problem;
    }
    // `clusterctl move` may be about to bring the Secret along, if it lies beside the Cluster.
    let is_beside = input.place(Role::Kubeconfig).namespace == cluster.key.namespace;
    if cluster.deleted_at.is_some() || (cluster.paused && is_beside) {
        return Some(Reason::Paused.because("The Cluster is paused."));
    }
    obstacle(input, Role::Kubeconfig)
}

/// Makes the placeholder, or gives up one that a refused Cluster may not keep.
pub fn plan(input: &Input, cluster: &Cluster) -> Part {
    let Phase::Refused(problem) = &input.phase else {
        return adoption::claim_secret(input)
            .unwrap_or_else(|| kubeconfig::reserve(input, Role::Kubeconfig));
    };
    let part = match input.ownership(Role::Kubeconfig) {
        Ownership::Ours(secret) => {
            // The placeholder may have been made before the ledgers were listed.
            let has_lost = secret.is_labelled() && conflict(input, cluster).is_some();
            if has_lost || adoption::must_make_way(problem, cluster, secret) {
                want::absent(input, Role::Kubeconfig)
            } else {
                Part::done()
            }
        }
        _ if obstacle(input, Role::Kubeconfig).as_ref() == Some(problem) => {
            want::out_of_the_way(input, Role::Kubeconfig)
        }
        _ => Part::done(),
    };
    part.with_progress(problem.clone())
        .with_deadlines(ledger::restore_deadlines(input))
}

/// Why berth may not write the object of this role.
pub fn obstacle(input: &Input, role: Role) -> Option<Problem> {
    let object = || format!("{} {}", role.kind(), input.place(role));
    match input.ownership(role) {
        Ownership::Absent | Ownership::Ours(_) => None,
        Ownership::Namesake(holder) => {
            let namespace = &holder.namespace;
            let cause = format!(
                "{} belongs to the Cluster of this name in namespace {namespace}",
                object()
            );
            Some(name_taken(input, namespace, &cause))
        }
        Ownership::Foreign(Refusal { reason, advice }) => {
            Some(reason.because(format_args!("{} {advice}.", object())))
        }
        Ownership::Unknown(problem) => Some(problem.clone()),
    }
}

fn unsupported_name(input: &Input, cluster: &Cluster) -> Option<Problem> {
    let name = &cluster.key.name;
    if name.len() > names::MAX_CLUSTER_NAME {
        return Some(Reason::NameTooLong.because(format_args!(
            "The name has {} characters. Create the Cluster with one of at most {}.",
            name.len(),
            names::MAX_CLUSTER_NAME
        )));
    }
    if let Some(SecretClash::TakenBy(other)) = &input.seen.secret_clash {
        return Some(Reason::NameConflict.because(format_args!(
            "Cluster API needs the Secret {} for this Cluster, but that is the kubeconfig Secret \
             of Cluster {other}. Create this Cluster with another name, or in another namespace.",
            names::cluster_api_kubeconfig(name)
        )));
    }
    kubeconfig::unsupported_name(input)
}

/// Set if another Cluster has the better claim to the Secret's name.
fn conflict(input: &Input, cluster: &Cluster) -> Option<Problem> {
    let has_ledger = input.owned(Role::Ledger).is_some();
    let is_established = has_ledger && input.owned(Role::Kubeconfig).is_some();
    if let Some(SecretClash::NeededFor(other)) = &input.seen.secret_clash
        && !is_established
    {
        return Some(Reason::NameConflict.because(format_args!(
            "Cluster API needs the Secret {} for Cluster {other}. Create this Cluster with \
             another name.",
            input.place(Role::Kubeconfig)
        )));
    }
    if has_ledger {
        return None;
    }
    let namespace =
        ledger::namespace_with_prior_claim(input).or_else(|| earlier_rival(input, cluster))?;
    let cause = format!("The Cluster of this name in namespace {namespace} came first");
    Some(name_taken(input, &namespace, &cause))
}

/// The namespace of a rival that will get the Secret, although it does not have it yet.
fn earlier_rival(input: &Input, cluster: &Cluster) -> Option<Arc<str>> {
    let is_unclaimed = match input.ownership(Role::Kubeconfig) {
        Ownership::Absent => true,
        Ownership::Ours(secret) => !secret.is_labelled(),
        _ => false,
    };
    if !is_unclaimed {
        return None;
    }
    // A Cluster that is restored beside its earlier ledger is older than it looks.
    let is_restored = ledger::predecessors(input).any(|record| !record.ledger.is_deleted());
    let comes_first = |rival: &Cluster| match rival.deleted_at {
        Some(_) => rival.is_enrolled(),
        None => rival.created_at < cluster.created_at && !is_restored,
    };
    let rival = input.seen.rivals.iter().find(|rival| comes_first(rival))?;
    Some(rival.key.namespace.clone())
}

/// The conflict is only temporary if the Cluster that holds the name is being deleted.
fn name_taken(input: &Input, namespace: &str, cause: &str) -> Problem {
    let mut namesakes = input.seen.namesakes.iter();
    if namesakes.any(|holder| *holder.key.namespace == *namespace && holder.deleted_at.is_none()) {
        Reason::NameConflict.because(format_args!("{cause}. Rename one of the two."))
    } else {
        Reason::NameReserved.because(format_args!(
            "{cause}. That Cluster is being deleted or has gone, and the name is free once it has \
             been cleaned up after. `berth gc` lists what is left of it."
        ))
    }
}
