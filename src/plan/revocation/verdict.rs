//! Whether a recorded certificate may go on working.

use std::time::Duration;

use crate::{
    api::{Certificate, CertificateState, Field, Holder, Role, Uid, names},
    credential::Kubeconfig,
    model::{Grant, Stored, Time},
    plan::core::{Planner, checksum, schedule},
};

/// `clusterctl move` may delete a paused Cluster's grants this long before the Cluster itself.
const MOVE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unrecorded,
    Valid,
    Revoked,
}

/// What the ledger says of a kubeconfig for the Secret of this role.
pub fn standing(planner: &Planner, role: Role, kubeconfig: &Kubeconfig) -> Standing {
    let Some(stored) = own_ledger(planner).filter(|it| !it.certificates().is_empty()) else {
        return Standing::Unrecorded;
    };
    let (grant, checksum) = (planner.seen.grants.of_role(role), checksum(kubeconfig));
    let is_it = |it: &&Certificate| {
        it.checksum.as_ref() == Some(&checksum)
            && grant.map_or(it.grant.is_none(), |grant| is_held_by(it, grant))
    };
    match stored.certificates().iter().find(is_it) {
        None => Standing::Unrecorded,
        Some(it) if it.state != CertificateState::Valid || is_due(planner, stored, it) => {
            Standing::Revoked
        }
        // It cannot be locked, but it is no longer what the grant asks for.
        Some(it) if grant.is_some_and(|grant| grant.spec.level != it.level) => Standing::Revoked,
        Some(_) => Standing::Valid,
    }
}

/// The unexpired certificates that were issued to this grant for this Cluster, locked or not.
pub fn of_grant<'a>(
    planner: &Planner<'a>,
    grant: &'a Grant,
) -> impl Iterator<Item = &'a Certificate> + use<'a> {
    let (all, now) = (
        own_ledger(planner).map_or(&[][..], Stored::certificates),
        planner.now,
    );
    (all.iter())
        .filter(move |it| is_held_by(it, grant) && it.checksum.is_some() && it.expires_at > now)
}

/// Whether this certificate, from this ledger, is to be locked.
pub(super) fn is_due(planner: &Planner, stored: &Stored, certificate: &Certificate) -> bool {
    let (Some(ledger), Some(_)) = (stored.ledger(), &certificate.instance) else {
        return false;
    };
    let is_clusters_end = match is_current(planner, stored) {
        true => new_request(planner, stored).is_some(),
        // Not before the Cluster has gone, so that installers can uninstall while it is deleted.
        false => ledger.deleted_at.is_some(),
    };
    let is_grants_end = |holder: &Holder| {
        let has_ended = |grant: &Grant| {
            let is_asked = grant.revoke.is_some() && grant.revoke_digest() != holder.revoke;
            is_asked || grant.terminating || grant.spec.level != certificate.level
        };
        planner.seen.grants.is_closed(&certificate.level)
            || (planner.seen.grants.named(&holder.name)).is_some_and(|it| has_ended(it))
            || vanished_at(planner, stored, holder).is_some_and(|at| at <= planner.now)
    };
    stored.fields.has(Field::Revoke)
        || is_clusters_end
        || certificate.grant.as_ref().is_some_and(is_grants_end)
}

/// A digest of the Cluster's `berth.dev/revoke`, unless its ledger has taken that value up.
pub(super) fn new_request(planner: &Planner, stored: &Stored) -> Option<String> {
    let request = planner.cluster()?.revoke_digest()?;
    let taken_up = stored.ledger()?.revocation.as_ref();
    taken_up
        .is_none_or(|it| it.request != request)
        .then_some(request)
}

/// Whether the cache lacks this grant although its Cluster stays. Without the Cluster, as in a
/// move or a restore, a missing grant means nothing.
pub(super) fn is_missing(planner: &Planner, stored: &Stored, holder: &Holder) -> bool {
    let grants = &planner.seen.grants;
    let is_absent =
        |uid: &Uid| (grants.named(&holder.name)).is_none_or(|it| it.revision.uid != *uid);
    grants.is_listed && is_current(planner, stored) && holder.uid.as_ref().is_some_and(is_absent)
}

/// From when a missing grant counts as deleted. `None` until the API server has confirmed it.
pub(super) fn vanished_at(planner: &Planner, stored: &Stored, holder: &Holder) -> Option<Time> {
    let uid = (holder.uid.as_ref()).filter(|_| is_missing(planner, stored, holder))?;
    let confirmed_at = planner.memory.grant_confirmed_at(uid)?;
    Some(match planner.cluster()?.paused {
        true => schedule::after(confirmed_at, MOVE_TIME),
        false => confirmed_at,
    })
}

/// Whether it is the ledger of the Cluster that exists now.
pub(super) fn is_current(planner: &Planner, stored: &Stored) -> bool {
    (planner.cluster()).is_some_and(|it| names::ledger_uid(&stored.at) == Some(&it.revision.uid))
}

/// From memory while its Secret is damaged or deleted.
fn own_ledger<'a>(planner: &Planner<'a>) -> Option<&'a Stored> {
    let stored = (planner.owned(Role::Ledger)).filter(|it| it.ledger().is_some());
    let remembered =
        || (planner.memory.last_intact(Role::Ledger)).filter(|it| is_current(planner, it));
    stored.or_else(remembered).map(|it| &**it)
}

fn is_held_by(certificate: &Certificate, grant: &Grant) -> bool {
    (certificate.grant.as_ref()).is_some_and(|it| it.uid.as_ref() == Some(&grant.revision.uid))
}
