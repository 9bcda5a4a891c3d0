//! Which recorded certificates may go on working, and which are to be locked.

use std::time::Duration;

use super::records::Record;
use crate::{
    api::{
        Certificate, CertificateState, Holder, Key, Ledger, Level, Revocation, RevocationState,
        Role, Uid,
    },
    credential::Kubeconfig,
    model::Time,
    plan::{Input, LockState, Phase, schedule},
};

/// `clusterctl move` may delete a paused Cluster's grants this long before the Cluster itself.
const MOVE_TIME: Duration = Duration::from_secs(30);

/// What the Cluster's ledger says of a kubeconfig.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unrecorded,
    Valid,
    Revoked,
}

/// The standing of a kubeconfig for the Secret of this role. It goes by the same verdict as the
/// next ledger, so a kubeconfig counts as revoked even while that ledger cannot be written.
pub fn standing(input: &Input, role: Role, kubeconfig: &Kubeconfig) -> Standing {
    let Some(record) = own_record(input) else {
        return Standing::Unrecorded;
    };
    let grant = input.seen.grants.of_role(role);
    let grant_uid = grant.map(|grant| &grant.revision.uid);
    let recorded = record.ledger.certificates.iter().find(|certificate| {
        let is_for_this_secret = match &certificate.grant {
            Some(holder) => grant_uid.is_some() && holder.uid.as_ref() == grant_uid,
            None => grant.is_none(),
        };
        is_for_this_secret && certificate.checksum.as_deref() == Some(kubeconfig.checksum())
    });
    let Some(certificate) = recorded else {
        return Standing::Unrecorded;
    };
    // One that cannot be locked is withdrawn too, if it is no longer what the grant asks for.
    let has_other_level = grant.is_some_and(|grant| grant.spec.level != certificate.level);
    if has_other_level || verdict(input, &record, certificate) != CertificateState::Valid {
        Standing::Revoked
    } else {
        Standing::Valid
    }
}

/// Whether nothing calls for this certificate of the Cluster's ledger to be locked.
pub fn stays_valid(input: &Input, certificate: &Certificate) -> bool {
    own_record(input)
        .is_some_and(|record| verdict(input, &record, certificate) == CertificateState::Valid)
}

/// The grants that have a certificate, and that the cache lacks. The API server must confirm that
/// each has gone before its certificates are locked.
pub fn missing_grants(input: &Input) -> Vec<(Key, Uid)> {
    let Some(record) = own_record(input) else {
        return Vec::new();
    };
    record
        .ledger
        .certificates
        .iter()
        .filter(|certificate| {
            certificate.state == CertificateState::Valid && certificate.is_lockable(input.now)
        })
        .filter_map(|certificate| {
            let holder = certificate.grant.as_ref()?;
            let uid = missing_uid(input, &record, holder)?;
            Some((input.seen.key.sibling(&*holder.name), uid.clone()))
        })
        .collect()
}

/// Gives each certificate its verdict, and takes up a new `berth.dev/revoke`.
pub(super) fn judged(input: &Input, record: &Record, mut ledger: Ledger) -> Ledger {
    for certificate in &mut ledger.certificates {
        if certificate.works(input.now) {
            certificate.state = verdict(input, record, certificate);
        }
    }
    if let Some(request) = new_request(input, record) {
        ledger.revoked_tokens.append(&mut ledger.tokens);
        ledger.revocation = Some(Revocation {
            request,
            state: RevocationState::Pending,
        });
    }
    ledger
}

pub(super) fn with_new(input: &Input, mut ledger: Ledger, new: &[Certificate]) -> Ledger {
    for certificate in new {
        if certificate.instance.is_none() && certificate.grant.is_none() {
            ledger.unlockable_until = ledger.unlockable_until.max(Some(certificate.expires_at));
        } else if !ledger.certificates.contains(certificate) {
            // Expired records go only when a new one comes, which saves a write.
            ledger
                .certificates
                .retain(|held| held.expires_at > input.now);
            ledger.certificates.push(certificate.clone());
        }
    }
    ledger
}

pub(super) fn with_revocation_state(input: &Input, mut ledger: Ledger) -> Ledger {
    let now = input.now;
    let awaits_lock = ledger
        .certificates
        .iter()
        .any(|certificate| certificate.awaits_lock(now));
    let state = if awaits_lock || !ledger.revoked_tokens.is_empty() {
        RevocationState::Pending
    } else if !input.settings.can_lock(&Level::default()) {
        RevocationState::Unsupported
    } else if ledger.unlisted_work_until(now).is_some() {
        RevocationState::HistoryUnknown
    } else if ledger.unlockables_work_until(now).is_some() {
        RevocationState::Unsupported
    } else {
        RevocationState::Complete
    };
    if let Some(revocation) = &mut ledger.revocation
        && revocation.state != RevocationState::Complete
    {
        revocation.state = state;
    }
    ledger
}

/// When the certificates of grants that have gone from a paused Cluster are due.
pub(super) fn deadlines(input: &Input) -> impl Iterator<Item = Time> {
    let confirmed = input.gathered.missing_grants.iter();
    confirmed.map(|(_, at)| schedule::after(*at, MOVE_TIME))
}

fn own_record<'a>(input: &'a Input) -> Option<Record<'a>> {
    Some(Record {
        stored: input.owned(Role::Ledger),
        ledger: input.known_ledger()?,
        is_own: true,
    })
}

/// The state that a certificate has next.
fn verdict(input: &Input, record: &Record, certificate: &Certificate) -> CertificateState {
    let Some(instance) = &certificate.instance else {
        return certificate.state;
    };
    let lock = input.results.locks.get(instance);
    if lock == Some(&LockState::Made) || input.seen.locked.contains(instance) {
        return CertificateState::Locked;
    }
    let due = if is_taken_away(input, record, certificate) {
        CertificateState::Revoking
    } else if has_ended(input, record, certificate) {
        CertificateState::Ending
    } else if lock.is_some() && certificate.state == CertificateState::Valid {
        // The cause has gone away before a ledger recorded it, but the lock may exist by now.
        CertificateState::Revoking
    } else {
        CertificateState::Valid
    };
    certificate.state.max(due)
}

/// Whether someone has asked for it to be revoked, or has closed its level.
fn is_taken_away(input: &Input, record: &Record, certificate: &Certificate) -> bool {
    let grants = &input.seen.grants;
    let is_taken_from = |holder: &Holder| {
        let request = grants
            .named(&holder.name)
            .and_then(|grant| grant.revoke_digest());
        (request.is_some() && request != holder.revoke) || grants.is_closed(&certificate.level)
    };
    record.is_marked_for_revocation()
        || new_request(input, record).is_some()
        || certificate.grant.as_ref().is_some_and(is_taken_from)
}

/// Whether what it was issued for has ended.
fn has_ended(input: &Input, record: &Record, certificate: &Certificate) -> bool {
    // Not before the Cluster has gone, so that installers can uninstall while it is deleted.
    let cluster_has_ended = !record.is_own && record.ledger.is_deleted();
    let grant_has_ended = |holder: &Holder| {
        let grant = input.seen.grants.named(&holder.name);
        grant.is_some_and(|grant| grant.terminating || grant.spec.level != certificate.level)
            || deleted_at(input, record, holder).is_some_and(|at| at <= input.now)
    };
    cluster_has_ended || certificate.grant.as_ref().is_some_and(grant_has_ended)
}

/// A digest of the Cluster's `berth.dev/revoke`, unless its ledger has taken that value up.
fn new_request(input: &Input, record: &Record) -> Option<String> {
    if !record.is_own {
        return None;
    }
    let request = input.cluster()?.revoke_digest()?;
    let taken_up = record.ledger.revocation.as_ref();
    taken_up
        .is_none_or(|revocation| revocation.request != request)
        .then_some(request)
}

/// The grant's UID, if the cache lacks the grant although its Cluster stays. Without the Cluster, as
/// in a move or a restore, a missing grant means nothing.
fn missing_uid<'a>(input: &Input, record: &Record, holder: &'a Holder) -> Option<&'a Uid> {
    let uid = holder.uid.as_ref()?;
    let present = input.seen.grants.named(&holder.name);
    let is_missing = present.is_none_or(|grant| grant.revision.uid != *uid);
    (is_missing && record.is_own && input.phase != Phase::Vanished).then_some(uid)
}

/// From when a missing grant counts as deleted. `None` until the API server has confirmed it.
fn deleted_at(input: &Input, record: &Record, holder: &Holder) -> Option<Time> {
    let confirmed_at = *input
        .gathered
        .missing_grants
        .get(missing_uid(input, record, holder)?)?;
    if input.cluster()?.paused {
        Some(schedule::after(confirmed_at, MOVE_TIME))
    } else {
        Some(confirmed_at)
    }
}
