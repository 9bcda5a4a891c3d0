//! How long the ledger of a Cluster that has gone must stay.

use std::fmt;

use super::{eviction, records::Record};
use crate::{
    api::{Condition, ConditionType, Entry, Ledger, Reason},
    model::Time,
    plan::{Input, Link, Phase, schedule, teardown},
};

/// Why a ledger may not be deleted yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    TokensToRevoke,
    /// Without the ledger, these kubeconfigs could not be locked any more.
    WorkingKubeconfigs,
    /// Until this time a kubeconfig would open the next cluster of this name.
    ReservedName(Time),
    Eviction,
    /// Without the ledger, a revocation would look complete before this time.
    UnknownHistory(Time),
}

/// What a ledger is still needed for, by its own content. The operator and `berth gc` both go by this.
pub fn need(ledger: &Ledger, now: Time) -> Option<Need> {
    let is_unexpired = |entry: &Entry| entry.expires_at > now;
    if ledger.revoked_tokens.iter().any(is_unexpired)
        || (ledger.is_deleted() && ledger.all_tokens().any(is_unexpired))
    {
        return Some(Need::TokensToRevoke);
    }
    if ledger
        .certificates
        .iter()
        .any(|certificate| certificate.is_lockable(now))
    {
        return Some(Need::WorkingKubeconfigs);
    }
    if ledger.names.is_reusable()
        && let Some(until) = ledger.kubeconfigs_work_until(now)
    {
        return Some(Need::ReservedName(until));
    }
    if eviction::is_unfinished(ledger, now) {
        return Some(Need::Eviction);
    }
    ledger.unlisted_work_until(now).map(Need::UnknownHistory)
}

/// Whether an earlier Cluster's ledger stays. `next` is its next state.
pub(super) fn is_kept(input: &Input, record: &Record, next: &Ledger) -> bool {
    if input.phase == Phase::Unknown || has_unanswered_grant(input) {
        return true;
    }
    if input.cluster().is_none() {
        // The ledger is what tells a deletion from a disappearance, so it outlasts the objects.
        let is_cleaned_up = input.reads_of(teardown::roles_to_read(input)).is_done()
            && !teardown::has_objects_to_delete(input);
        if !is_cleaned_up || record.awaits_its_cluster(input.now) {
            return true;
        }
    } else if !next.is_deleted() {
        // The Cluster that exists now may be the same cluster, and takes its records over.
        let is_inherited = input.ledger().is_some_and(|own| {
            let has_its_doubt = own.history_unknown_until >= next.unlisted_work_until(input.now);
            own.covers(next, input.now) && (has_its_doubt || own.names != next.names)
        });
        return !is_inherited || !next.revoked_tokens.is_empty();
    }
    // Only a connected Teleport can show that no agent of a deleted Cluster is left.
    let is_blind =
        !matches!(input.seen.teleport.link, Link::Up(_)) && eviction::may_go_on(next, input.now);
    is_blind || need(next, input.now).is_some()
}

/// A grant's revocation is answered from the ledgers, so they wait for that answer.
fn has_unanswered_grant(input: &Input) -> bool {
    input.seen.grants.iter().any(|grant| {
        let is_asked = grant.revoke.is_some() && grant.revoke != grant.status.observed_revoke;
        let refusal = grant
            .status
            .condition(ConditionType::Revoked)
            .and_then(Condition::problem);
        is_asked && !grant.terminating && !refusal.is_some_and(Reason::is_fatal)
    })
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TokensToRevoke => f.write_str("its tokens are yet to be revoked"),
            Self::WorkingKubeconfigs => {
                f.write_str("without it, kubeconfigs that still work could not be revoked")
            }
            Self::ReservedName(until) => {
                write!(
                    f,
                    "it reserves the name until a kubeconfig expires, at {}",
                    schedule::timestamp(*until)
                )
            }
            Self::UnknownHistory(until) => write!(
                f,
                "kubeconfigs that it does not list may work until {}",
                schedule::timestamp(*until)
            ),
            Self::Eviction => {
                f.write_str("its agent is yet to be evicted from Teleport, or may return")
            }
        }
    }
}
