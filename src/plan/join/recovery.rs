//! Starts a ledger from the tokens found beside a Cluster, after a restore or an adoption.
//!
//! Tenants can write those objects, so a token counts only if Teleport has it for this cluster.

use chrono::{SubsecRound, TimeDelta};

use super::ledger::predecessors;
use crate::{
    api::{
        Entry, EntryState, Field, Ledger, LedgerState, Names, Purpose, Revocation, RevocationState,
        Role,
    },
    credential::{Registration, Token},
    model::{Cluster, values},
    plan::{
        adoption,
        core::{Planner, Progress, TokenCall},
    },
};

/// What a ledger records for a token that never expires.
const FOR_EVER: TimeDelta = TimeDelta::days(100 * 365);

/// The reads and token look-ups that must finish first.
pub struct Lookups {
    pub progress: Progress,
    pub calls: Vec<TokenCall>,
}

pub fn plan(planner: &mut Planner, renewal: Option<&str>) -> Result<Vec<Entry>, Lookups> {
    let progress = adoption::read_objects(planner, &[Role::NodeToken, Role::AgentConfig]);
    if !progress.is_done() {
        let calls = Vec::new();
        return Err(Lookups { progress, calls });
    }
    let (mut entries, mut calls) = (Vec::<Entry>::new(), Vec::new());
    for (purpose, token) in found(planner) {
        match planner.memory.registration(&token) {
            None => calls.push(TokenCall::LookUp(token)),
            Some(Some(registration)) if !entries.iter().any(|entry| entry.token == token) => {
                entries.extend(entry(planner, purpose, token, registration, renewal));
            }
            Some(_) => {}
        }
    }
    if calls.is_empty() {
        Ok(entries)
    } else {
        Err(Lookups {
            progress: Progress::Pending,
            calls,
        })
    }
}

/// A Cluster that kept its tokens is the same cluster, and its agent still carries the old UID.
pub fn ledger(planner: &Planner, cluster: &Cluster, entries: Vec<Entry>) -> Ledger {
    let holders = [Role::AgentToken, Role::AgentConfig, Role::NodeToken];
    let former_uid = (holders.into_iter())
        .filter_map(|role| planner.owned(role)?.fields.text(Field::ClusterUid))
        .find(|uid| **uid != *cluster.revision.uid && !entries.is_empty());
    let kept = entries
        .first()
        .and_then(|it| naming_of(planner, &it.cluster));
    // A token that is named after the former UID only shows whose objects these are.
    let mut ledger = Ledger::new(
        entries
            .into_iter()
            .filter(|it| it.token.is_secret())
            .collect(),
    );
    ledger.former_uid = former_uid.map(Into::into);
    // A request to revoke that came along with the Cluster is an old one, unless an earlier ledger
    // shows that it was never carried out.
    let is_old = |request: &String| {
        predecessors(planner)
            .filter_map(|it| it.ledger())
            .all(|it| {
                let was_taken_up =
                    (it.revocation.as_ref()).is_some_and(|it| it.request == *request);
                was_taken_up || it.deleted_at.is_some()
            })
    };
    let state = RevocationState::Pending;
    ledger.revocation =
        (cluster.revoke_digest().filter(is_old)).map(|request| Revocation { request, state });

    ledger.names = kept.unwrap_or(planner.seen.names.clone());
    ledger
}

/// The naming under which this is the Cluster's name in Teleport.
fn naming_of(planner: &Planner, teleport_name: &str) -> Option<Names> {
    let seen = planner.seen;
    Names::leading_to(
        &planner.settings.layout,
        &seen.key,
        teleport_name,
        seen.naming,
    )
}

fn found(planner: &Planner) -> Vec<(Purpose, Token)> {
    let text = |role, field| {
        planner
            .owned(role)
            .and_then(|stored| stored.fields.text(field))
    };
    let node = text(Role::NodeToken, Field::JoinToken)
        .and_then(|text| Token::try_from(text.trim().to_owned()).ok());
    let agent = [Role::AgentConfig, Role::AgentToken]
        .map(|role| text(role, Field::Values).and_then(values::token_in));
    let is_being_revoked = |token: &Token| {
        let mut ledgers = planner
            .seen
            .other_ledgers
            .iter()
            .filter_map(|stored| stored.ledger());
        ledgers.any(|ledger| ledger.state == LedgerState::Revoking && ledger.holds(token))
    };
    let node = node.into_iter().map(|token| (Purpose::Node, token));
    let named = text(Role::AgentConfig, Field::Values).and_then(values::token_name_in);
    let agent = agent
        .into_iter()
        .flatten()
        .chain(named)
        .map(|token| (Purpose::Agent, token));
    node.chain(agent)
        .filter(|(_, token)| !is_being_revoked(token))
        .collect()
}

fn entry(
    planner: &Planner,
    purpose: Purpose,
    token: Token,
    registration: &Registration,
    renewal: Option<&str>,
) -> Option<Entry> {
    let now = planner.now.trunc_subsecs(0);
    let roles = registration
        .roles
        .filter(|roles| Purpose::from(*roles) == purpose)?;
    let cluster = registration
        .cluster
        .clone()
        .filter(|cluster| naming_of(planner, cluster).is_some())?;
    let expires_at = registration.expires_at.unwrap_or(now + FOR_EVER);
    // An adopted token has no such label.
    let management_cluster = registration.management_cluster.as_ref();
    let is_ours =
        management_cluster.is_none_or(|name| *name == planner.settings.layout.management_cluster);
    (is_ours && expires_at > planner.now).then(|| Entry {
        token,
        roles,
        cluster,
        state: EntryState::Registered,
        issued_at: now,
        expires_at,
        renewal: renewal.map(str::to_owned),
    })
}
