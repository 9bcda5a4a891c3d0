//! Where a Cluster is in its life.

use super::{Input, Subject, claim, finalizer, ledger, scope};
use crate::{
    api::{Field, Problem, Reason, Role},
    model::Cluster,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// The Cluster waits for its placeholder, which all other work follows.
    Claiming,
    Live,
    Paused,
    /// The Cluster cannot have its name, or berth may not go on with it.
    Refused(Problem),
    /// The Cluster is outside the filter or the selector. That may be a typing mistake.
    OutOfScope,
    Ignored,
    /// `held_by_others` says whether the Cluster will outlast berth's finalizer.
    Deleting {
        held_by_others: bool,
    },
    /// The Cluster is gone, and berth saw it being deleted.
    Deleted,
    /// The Cluster is gone, but it may have been moved or be about to be restored.
    Vanished,
    /// The API server does not serve the Cluster CRD, so berth cannot tell.
    Unknown,
}

impl Phase {
    pub(super) fn of(input: &Input) -> Self {
        match &input.seen.subject {
            Subject::InScope(cluster) => of_served(input, cluster),
            Subject::OutOfScope(cluster) => of_unserved(input, cluster),
            Subject::Gone if was_deleted(input) => Self::Deleted,
            Subject::Gone => Self::Vanished,
            Subject::Unknown => Self::Unknown,
        }
    }

    /// Whether objects are removed in this phase, which a stale cache must never cause.
    pub fn is_ending(&self) -> bool {
        matches!(
            self,
            Self::Ignored | Self::Deleting { .. } | Self::Deleted | Self::Vanished
        )
    }
}

fn of_served(input: &Input, cluster: &Cluster) -> Phase {
    if cluster.deleted_at.is_some() {
        if !cluster.paused {
            return of_deleting(input, cluster);
        }
        let secret = input.owned(Role::Kubeconfig);
        if secret.is_some_and(|secret| secret.fields.is_withdrawn()) {
            let problem = Reason::Deleting.because("The Cluster was paused while being deleted.");
            return Phase::Refused(problem);
        }
    }
    if let Some(problem) = claim::refusal(input, cluster) {
        Phase::Refused(problem)
    } else if !claim::is_made(input, cluster) {
        Phase::Claiming
    } else if cluster.paused {
        Phase::Paused
    } else {
        Phase::Live
    }
}

fn of_unserved(input: &Input, cluster: &Cluster) -> Phase {
    if cluster.paused || !input.settings.watches_cluster(cluster) {
        Phase::OutOfScope
    } else if cluster.is_ignored {
        Phase::Ignored
    } else if cluster.deleted_at.is_some() && scope::is_held(input) {
        of_deleting(input, cluster)
    } else {
        Phase::OutOfScope
    }
}

fn of_deleting(input: &Input, cluster: &Cluster) -> Phase {
    // `clusterctl move` deletes a Cluster that lives on in another management cluster.
    if cluster.moving {
        return Phase::Vanished;
    }
    Phase::Deleting {
        held_by_others: finalizer::is_outlived_by_objects(input, cluster),
    }
}

/// Whether a ledger records the deletion of every Cluster that the remaining objects were made for.
/// An export does not count, since one that a vanished Cluster has left stays for good.
fn was_deleted(input: &Input) -> bool {
    let mut roles = Role::ALL.into_iter().filter(|role| !role.is_export());
    ledger::predecessors(input).any(|record| record.ledger.is_deleted())
        && !roles.any(|role| is_of_vanished_cluster(input, role))
}

/// Whether the object was made for an earlier Cluster whose deletion no ledger records.
pub(super) fn is_of_vanished_cluster(input: &Input, role: Role) -> bool {
    let Some(uid) = input.text(role, Field::ClusterUid) else {
        return false;
    };
    let exists = input
        .cluster()
        .is_some_and(|cluster| *cluster.revision.uid == *uid);
    !exists && !ledger::is_deleted_predecessor(input, uid)
}
