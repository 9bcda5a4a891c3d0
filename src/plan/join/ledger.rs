//! The ledger's Secret, and the calls to Teleport that follow from it.

use std::sync::Arc;

use crate::{
    api::{Entry, Field, Ledger, LedgerState, Role},
    credential::Registration,
    model::{Stored, Time},
    plan::core::{Call, Planner, Progress, TokenCall, schedule},
};

pub fn write(planner: &mut Planner, ledger: &Ledger) -> Progress {
    let fields = (planner.base_fields(Role::Ledger)).with(Field::Ledger, ledger.to_json());
    planner.ensure(Role::Ledger, fields)
}

/// The Cluster's ledger, from memory if its Secret was damaged or deleted.
pub fn last_known<'a>(planner: &Planner<'a>) -> Option<&'a Ledger> {
    let remembered = || planner.memory.last_intact(Role::Ledger)?.ledger();
    planner.ledger().or_else(remembered)
}

/// The ledgers that this installation kept for earlier Clusters of this namespace and name.
pub fn predecessors<'a>(planner: &Planner<'a>) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
    let (settings, seen) = (planner.settings, planner.seen);
    seen.other_ledgers.iter().filter(move |stored| {
        stored.made_for(&seen.key.name).as_ref() == Some(&seen.key) && !settings.is_anothers(stored)
    })
}

pub fn predecessors_in<'a>(
    planner: &Planner<'a>,
    state: LedgerState,
) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
    predecessors(planner).filter(move |it| it.ledger().is_some_and(|ledger| ledger.state == state))
}

/// Drops the tokens that have expired or were revoked, and waits for the others to expire.
pub fn drop_dead(planner: &mut Planner, tokens: &mut Vec<Entry>) {
    tokens.retain(|it| {
        !planner.memory.is_revoked(&it.token) && !planner.wait_until(it.expires_at).is_done()
    });
}

/// Whether tenants can still read the token. An old one stays in an object that cannot be updated.
pub fn is_in_use(planner: &Planner, entry: &Entry) -> bool {
    let holders = Role::ALL.into_iter().filter(|role| role.holds_token());
    (holders.filter_map(|role| planner.owned(role)))
        .flat_map(|stored| stored.token_texts())
        .any(|text| text.contains(entry.token.expose()))
}

/// Sends the token calls of all of a Cluster's ledgers as one background call.
pub fn call(planner: &mut Planner, calls: Vec<TokenCall>) -> Progress {
    match calls.is_empty() {
        true => Progress::Done,
        false => planner.call_teleport(Call::Tokens(calls)),
    }
}

pub fn renewal_time(entry: &Entry) -> Time {
    schedule::between(entry.issued_at, entry.expires_at, 2.0 / 3.0)
}

pub fn registration(planner: &Planner, entry: &Entry) -> Registration {
    Registration {
        roles: Some(entry.roles),
        cluster: Some(entry.cluster.clone()),
        management_cluster: Some(planner.settings.layout.management_cluster.clone()),
        installation: planner.seen.installation.clone(),
        expires_at: Some(entry.expires_at),
        trust: None,
    }
}
