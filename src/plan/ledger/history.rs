//! What a ledger knows of the certificates that were issued before it.
//!
//! A revocation is confirmed only if the ledger knows of every certificate that may still work.

use super::records::{Record, predecessors};
use crate::{
    api::{Certificate, CertificateState, Ledger, RevocationState, Role},
    model::Time,
    plan::{Input, schedule},
};

/// Until when a kubeconfig may work that this ledger lacks.
pub fn unknown_until(input: &Input, record: &Record) -> Option<Time> {
    let restores = record.stored.into_iter().flat_map(|stored| {
        // A name without a suffix may have had a Cluster that the snapshot lacks.
        let of_etcd = input
            .seen
            .etcd_restored_at
            .filter(|at| stored.created_at <= *at || record.ledger.names.is_reusable());
        // Until its second write a ledger lacks its Secret's UID, and so may be a copy.
        let may_be_copy = !record.is_own && record.ledger.secret_uid.is_none() && !stored.immutable;
        [
            record.restored_at(),
            of_etcd,
            may_be_copy.then_some(stored.created_at),
        ]
    });
    let since_restore = restores
        .flatten()
        .map(|at| last_expiry_if_issued_before(input, at))
        .filter(|until| *until > input.now)
        .max();
    record.ledger.history_unknown_until.max(since_restore)
}

pub(super) fn last_expiry_if_issued_before(input: &Input, time: Time) -> Time {
    schedule::after(time, input.settings.kubeconfig_ttl)
}

/// Takes over the certificates that still open the cluster, so that they can be locked.
pub(super) fn with_inheritance(input: &Input, mut ledger: Ledger) -> Ledger {
    // If the Secret was put back to an earlier state, memory knows of certificates that it lacks.
    if let Some(remembered) = input.remembered_ledger() {
        ledger = inherit(input, ledger, remembered, Certificate::clone);
    }
    for earlier in predecessors(input).filter(|earlier| !earlier.ledger.is_deleted()) {
        ledger = inherit(input, ledger, earlier.ledger, without_ties);
    }

    // The kubeconfigs that an earlier Cluster's ledger lacks open whichever cluster has its name.
    for earlier in predecessors(input) {
        let until = unknown_until(input, &earlier).filter(|until| *until > input.now);
        if earlier.ledger.names == ledger.names {
            ledger.history_unknown_until = ledger.history_unknown_until.max(until);
        }
    }

    // A restored grant has a new UID, and takes over the certificates of its name.
    let holders = ledger
        .certificates
        .iter_mut()
        .filter_map(|certificate| certificate.grant.as_mut());
    for holder in holders.filter(|holder| holder.uid.is_none()) {
        let restored = input.seen.grants.named(&holder.name);
        holder.uid = restored.map(|grant| grant.revision.uid.clone());
    }
    ledger
}

/// Records which Secret holds the ledger, so that a restored copy can be told from the original.
pub(super) fn with_secret_uid(input: &Input, mut ledger: Ledger) -> Ledger {
    // The first record waits for another change, to save a write.
    if ledger.secret_uid.is_none() && input.ledger() == Some(&ledger) {
        return ledger;
    }
    // An immutable Secret is made again on each write, so its UID says nothing.
    let lasting = input.owned(Role::Ledger).filter(|stored| !stored.immutable);
    ledger.secret_uid = lasting.map(|stored| stored.revision.uid.clone());
    ledger
}

fn inherit(
    input: &Input,
    mut ledger: Ledger,
    from: &Ledger,
    copy: fn(&Certificate) -> Certificate,
) -> Ledger {
    if from.unlockable_until > Some(input.now) {
        ledger.unlockable_until = ledger.unlockable_until.max(from.unlockable_until);
    }
    for certificate in from
        .certificates
        .iter()
        .filter(|certificate| certificate.works(input.now))
    {
        if ledger
            .certificates
            .iter()
            .any(|held| held.is_same(certificate))
        {
            continue;
        }
        let mut inherited = copy(certificate);
        // A revocation that was taken up before this certificate became known covers it too.
        if let Some(revocation) = &mut ledger.revocation
            && from
                .revocation
                .as_ref()
                .is_none_or(|earlier| earlier.request != revocation.request)
        {
            revocation.state = RevocationState::Pending;
            if inherited.instance.is_some() {
                inherited.state = CertificateState::Revoking;
            }
        }
        ledger.certificates.push(inherited);
    }
    ledger
}

/// An earlier Cluster's kubeconfig is never published again, and its grant has another UID now.
fn without_ties(certificate: &Certificate) -> Certificate {
    let mut inherited = certificate.clone();
    inherited.checksum = None;
    if let Some(holder) = &mut inherited.grant {
        holder.uid = None;
    }
    inherited
}
