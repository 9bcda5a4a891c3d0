//! The ledgers of Clusters that are being deleted or are gone.
//!
//! Tokens are revoked only after a deletion that berth saw, since a Cluster that moves or vanishes
//! may live on elsewhere. A ledger whose kubeconfig was exported stays to reserve the name.

use std::{sync::Arc, time::Duration};

use super::{ledger, recovery};
use crate::{
    api::{Certificate, Export, Field, Ledger, LedgerError, LedgerState, Role, names},
    model::{Cluster, Content, Stored, Time},
    plan::{
        adoption,
        core::{Planner, Progress, Request, Subject, TokenCall, schedule},
        eviction, finalizer,
    },
};

/// How long a deletion waits for a slow Teleport. Revocation then continues from the ledger.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long restored objects wait for their Cluster to be restored too.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(600);

/// Done once the deletion may go on: the tokens are revoked, or the ledger records that as due.
pub fn revoke(planner: &mut Planner, cluster: &Cluster) -> Progress {
    // Read the ledger, since the cache may lack one that was just written.
    let recorded = (planner.read_uncached(Role::Ledger))
        .and(mark_revoking(planner))
        .and(record_unadopted(planner));
    let revoked = match recorded.is_done() {
        true => retire_all(planner),
        false => recorded.clone(),
    };
    let deadline = schedule::after(
        cluster.deleted_at.unwrap_or(planner.now),
        REVOCATION_TIMEOUT,
    );
    match revoked {
        Progress::Pending => recorded.and(planner.wait_until(deadline)),
        Progress::Done | Progress::Blocked(_) => recorded,
    }
}

/// Goes on with revocations that outlived their Cluster.
pub fn resume(planner: &mut Planner) {
    retire(
        planner,
        ledger::predecessors_in(planner, LedgerState::Revoking),
    );
}

pub fn retire_all(planner: &mut Planner) -> Progress {
    let own = planner.owned(Role::Ledger).into_iter();
    retire(planner, own.chain(ledger::predecessors(planner)))
}

pub fn retire_predecessors(planner: &mut Planner) {
    retire(planner, ledger::predecessors(planner));
}

/// Whether we witnessed the deletion of the Cluster that this object was made for.
pub fn was_deleted(planner: &Planner, object: &Stored) -> bool {
    ledger::predecessors(planner).any(|stored| {
        names::ledger_uid(&stored.at) == object.fields.text(Field::ClusterUid)
            && (stored.ledger()).is_some_and(|ledger| ledger.state != LedgerState::Active)
    })
}

/// Whether a Cluster of this name has vanished with its tokens still valid.
pub fn has_active_predecessor(planner: &Planner) -> bool {
    (ledger::predecessors_in(planner, LedgerState::Active).next()).is_some()
}

/// A backup may restore tokens and exports before their Cluster. Returns until when they are kept
/// for it, or `None` if they are known to be the originals.
pub fn restore_deadline(planner: &Planner) -> Option<Time> {
    let is_original = |stored: &Arc<Stored>| {
        let recorded = stored.ledger().and_then(|it| it.secret_uid.as_ref());
        recorded.is_none_or(|uid| *uid == stored.revision.uid)
    };
    let ledgers = || ledger::predecessors_in(planner, LedgerState::Active);
    if !matches!(planner.seen.subject, Subject::Gone) || ledgers().any(is_original) {
        return None;
    }
    let roles = Role::ALL.into_iter().filter(|role| role.holds_token());
    let restored = roles
        .chain(Export::ALL.map(Export::role))
        .filter_map(|role| {
            (planner.owned(role))
                .filter(|it| !planner.memory.knows(role, it) && !was_deleted(planner, it))
        });
    let newest = restored.chain(ledgers()).map(|it| it.created_at).max()?;
    Some(schedule::after(newest, RESTORE_TIMEOUT))
}

/// Written before any call, so that revocation survives a restart.
fn mark_revoking(planner: &mut Planner) -> Progress {
    match ledger::last_known(planner).filter(|it| it.state == LedgerState::Active) {
        Some(active) => {
            let mut next = active.clone().in_state(LedgerState::Revoking);
            next.deleted_at = planner.cluster().and_then(|it| it.deleted_at);
            ledger::write(planner, &next)
        }
        None => Progress::Done,
    }
}

/// A Cluster deleted before we adopted it has tokens, but no ledger to revoke them by.
fn record_unadopted(planner: &mut Planner) -> Progress {
    if !adoption::is_under_way(planner) || planner.owned(Role::Ledger).is_some() {
        return Progress::Done;
    }
    match recovery::plan(planner, None) {
        Ok(entries) if entries.is_empty() => Progress::Done,
        Ok(entries) => ledger::write(
            planner,
            &Ledger::new(entries).in_state(LedgerState::Revoking),
        ),
        // Only Teleport can confirm the tokens. If it is down they are left to expire.
        Err(lookups) => match ledger::call(planner, lookups.calls) {
            Progress::Blocked(_) => Progress::Done,
            Progress::Done | Progress::Pending => lookups.progress,
        },
    }
}

fn retire<'a>(planner: &mut Planner, ledgers: impl Iterator<Item = &'a Arc<Stored>>) -> Progress {
    let calls = ledgers.flat_map(|it| advance(planner, it)).collect();
    ledger::call(planner, calls)
}

/// Takes one ledger a step towards its deletion, and returns the calls that this needs.
pub(super) fn advance(planner: &mut Planner, stored: &Arc<Stored>) -> Vec<TokenCall> {
    let ledger = match &stored.content {
        Content::Ledger(Err(LedgerError::Newer(_))) => return Vec::new(),
        _ => stored.ledger(),
    };
    let revoking = ledger.filter(|it| it.state == LedgerState::Revoking);
    let mut tokens = Vec::from_iter(revoking.into_iter().flat_map(Ledger::all_tokens).cloned());
    ledger::drop_dead(planner, &mut tokens);
    if !tokens.is_empty() {
        return Vec::from_iter(tokens.into_iter().map(|it| TokenCall::Revoke(it.token)));
    }
    let (role, current) = (Role::Ledger, stored.clone());
    let is_needed = stays_with_objects(planner, stored)
        || ledger.is_some_and(|it| {
            holds_certificates(planner, stored, it) || eviction::is_unfinished(planner, stored, it)
        });
    match ledger.filter(|it| is_needed || !release_name(planner, stored, it).is_done()) {
        Some(ledger) if ledger.state == LedgerState::Reserving => {}
        Some(ledger) => {
            let mut reservation = ledger.clone().in_state(LedgerState::Reserving);
            (reservation.tokens, reservation.kubernetes_token) = (Vec::new(), None);
            let fields = (stored.fields.clone()).with(Field::Ledger, reservation.to_json());
            planner.rewrite(role, stored, fields);
        }
        None if stored.terminating => {}
        None => drop(planner.attempt(Request::Delete(role, current))),
    }
    Vec::new()
}

/// Whether only this ledger knows of something that works, and that may yet be revoked.
fn holds_certificates(planner: &Planner, stored: &Stored, ledger: &Ledger) -> bool {
    let successor = (planner.owned(Role::Ledger))
        .filter(|own| own.at != stored.at && ledger.deleted_at.is_none());
    let is_inherited = |it: &Certificate| {
        successor.is_some_and(|own| own.certificates().iter().any(|held| held.is_same(it)))
    };
    let mut needed = ledger
        .certificates
        .iter()
        .filter(|it| it.needs_ledger(planner.now));
    !ledger.revoked_tokens.is_empty() || !needed.all(is_inherited)
}

/// A deleted Cluster's ledger stays as long as its other objects, as the record of the deletion.
fn stays_with_objects(planner: &Planner, stored: &Stored) -> bool {
    planner.cluster().is_some_and(|cluster| {
        stored.belongs_to(cluster)
            && !cluster.moving
            && finalizer::is_outlived_by_objects(planner, cluster)
    })
}

/// Done once no exported kubeconfig could open a later cluster of this name, or a later ledger
/// has taken the reservation over.
fn release_name(planner: &mut Planner, stored: &Stored, ledger: &Ledger) -> Progress {
    let Some(until) = ledger.exported_until else {
        return Progress::Done;
    };
    let successor = planner
        .owned(Role::Ledger)
        .filter(|own| own.at != stored.at);
    let is_taken_over = successor.and_then(|own| own.ledger()?.exported_until) >= Some(until);
    let has_lapsed = planner.wait_until(until).is_done() && planner.seen.teleport.is_name_free();
    if is_taken_over || has_lapsed {
        Progress::Done
    } else {
        Progress::Pending
    }
}
