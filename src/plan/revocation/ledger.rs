//! Keeps the certificates and evictions in a Cluster's ledgers up to date, and has Teleport lock
//! what is due.

use std::sync::Arc;

use super::verdict::{self, Standing};
use crate::{
    api::{Certificate, CertificateState, Field, Ledger, Level, Revocation, RevocationState, Role},
    model::{Stored, Time},
    plan::{
        core::{Call, Planner, Request, Revocations, Task, checksum},
        eviction, join,
    },
};

/// Runs after every feature, and whatever the Cluster's state: a lock is never refused.
pub fn plan(planner: &mut Planner) {
    let mut due = Revocations::default();
    for stored in all(planner) {
        let Some(ledger) = stored.ledger().filter(|it| has_work(planner, stored, it)) else {
            continue;
        };
        let mut next = advance(planner, stored, ledger.clone());
        collect(planner, &next, &mut due);
        eviction::advance(planner, stored, &mut next);
        if next != *ledger || stored.fields.has(Field::Revoke) {
            // An expired certificate is dropped only along with another change, to save a write.
            next.certificates.retain(|it| it.expires_at > planner.now);
            let fields =
                (stored.fields.clone().without(Field::Revoke)).with(Field::Ledger, next.to_json());
            // One ledger is written at a time. This goes first, and the other is planned again.
            planner
                .steps
                .retain(|it| it.task() != Task::Object(Role::Ledger));
            planner.rewrite(Role::Ledger, stored, fields);
        }
    }
    if due != Revocations::default() {
        planner.call_teleport(Call::Revoke(due));
    }
}

/// The ledgers of earlier Clusters of this name, and then the Cluster's own.
pub(super) fn all<'a>(planner: &Planner<'a>) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
    join::predecessors(planner).chain(planner.owned(Role::Ledger))
}

/// False for nearly every ledger of a fleet that has no grants and an identity from tbot.
fn has_work(planner: &Planner, stored: &Stored, ledger: &Ledger) -> bool {
    let may_gain = || {
        !planner.unrecorded.is_empty()
            || !planner.settings.levels.is_empty()
            || !planner.seen.other_ledgers.is_empty()
            || planner.cluster().is_some_and(|it| it.revoke.is_some())
    };
    !ledger.certificates.is_empty()
        || ledger.revocation.is_some()
        || ledger.deleted_at.is_some()
        || stored.fields.has(Field::Revoke)
        || may_gain()
}

fn advance(planner: &mut Planner, stored: &Stored, mut ledger: Ledger) -> Ledger {
    let is_current = verdict::is_current(planner, stored);
    if is_current {
        inherit(planner, &mut ledger);
    }
    let now = planner.now;
    for certificate in ledger.certificates.iter_mut().filter(|it| it.works(now)) {
        judge(planner, stored, certificate);
    }
    if let Some(request) = verdict::new_request(planner, stored).filter(|_| is_current) {
        ledger.revoked_tokens.append(&mut ledger.tokens);
        ledger.revocation = Some(Revocation {
            request,
            state: RevocationState::Pending,
        });
    }
    join::drop_dead(planner, &mut ledger.revoked_tokens);
    if is_current {
        ledger.certificates.extend(from_tbot(planner));
        ledger
            .certificates
            .extend(planner.unrecorded.iter().cloned());
        let state = revocation_state(planner, &ledger);
        if let Some(open) =
            (ledger.revocation.as_mut()).filter(|it| it.state != RevocationState::Complete)
        {
            open.state = state;
        }
    }
    ledger
}

fn judge(planner: &mut Planner, stored: &Stored, certificate: &mut Certificate) {
    // Its expiry frees the name, the ledger and a place under the namespace's limit.
    planner.wait_until(certificate.expires_at);
    let Some(instance) = &certificate.instance else {
        return;
    };
    if planner.memory.is_locked(instance) {
        certificate.state = CertificateState::Locked;
    } else if verdict::is_due(planner, stored, certificate) {
        certificate.state = CertificateState::Revoking;
    } else if let Some(holder) = &certificate.grant
        && let Some(uid) = &holder.uid
        && verdict::is_missing(planner, stored, holder)
    {
        let at = planner.seen.key.sibling(&*holder.name);
        match verdict::vanished_at(planner, stored, holder) {
            Some(time) => planner.wait_until(time),
            None => planner.attempt(Request::ConfirmGrant(at, uid.clone())),
        };
    }
}

/// After a restore the old certificates still open the cluster, so they become this Cluster's to lock.
fn inherit(planner: &Planner, ledger: &mut Ledger) {
    let earlier = join::predecessors(planner).filter_map(|it| it.ledger());
    let left = (earlier.filter(|it| it.deleted_at.is_none())).flat_map(|it| &it.certificates);
    for certificate in left.filter(|it| it.needs_ledger(planner.now)) {
        if !ledger.certificates.iter().any(|it| it.is_same(certificate)) {
            let mut inherited = Certificate {
                checksum: None,
                ..certificate.clone()
            };
            inherited.grant.iter_mut().for_each(|it| it.uid = None);
            ledger.certificates.push(inherited);
        }
    }
    let holders = ledger.certificates.iter_mut().flat_map(|it| &mut it.grant);
    for holder in holders.filter(|it| it.uid.is_none()) {
        let restored = planner.seen.grants.named(&holder.name);
        holder.uid = restored.map(|it| it.revision.uid.clone());
    }
}

/// The kubeconfig from before berth joined by itself. No revocation is complete until it expires.
fn from_tbot(planner: &Planner) -> Option<Certificate> {
    let level = Some(Level::default()).filter(|it| planner.settings.can_lock(it))?;
    let kubeconfig = planner.owned(Role::Kubeconfig)?.kubeconfig()?;
    let is_unknown =
        verdict::standing(planner, Role::Kubeconfig, kubeconfig) == Standing::Unrecorded;
    (is_unknown && kubeconfig.not_after() > planner.now).then(|| Certificate {
        checksum: Some(checksum(kubeconfig)),
        instance: None,
        level,
        grant: None,
        state: CertificateState::Valid,
        expires_at: kubeconfig.not_after(),
    })
}

fn revocation_state(planner: &Planner, ledger: &Ledger) -> RevocationState {
    let any = |holds: fn(&Certificate, Time) -> bool| {
        (ledger.certificates.iter()).any(|it| holds(it, planner.now))
    };
    if any(Certificate::awaits_lock) || !ledger.revoked_tokens.is_empty() {
        RevocationState::Pending
    } else if any(Certificate::is_unlockable) || !planner.settings.can_lock(&Level::default()) {
        RevocationState::Unsupported
    } else {
        RevocationState::Complete
    }
}

/// Does not wait for the ledger's write, so that a failing API server holds no lock back.
fn collect(planner: &Planner, ledger: &Ledger, due: &mut Revocations) {
    let revoking = (ledger.certificates.iter()).filter(|it| it.awaits_lock(planner.now));
    (due.instances).extend(revoking.filter_map(|it| {
        Some((
            it.instance.clone()?,
            crate::plan::core::schedule::after(it.expires_at, planner.settings.lock_ttl),
        ))
    }));
    // A token's creation may still be under way, and would undo a deletion that overtook it.
    if !planner.memory.is_running(Task::Tokens) {
        (due.tokens).extend(ledger.revoked_tokens.iter().map(|it| it.token.clone()));
    }
}
