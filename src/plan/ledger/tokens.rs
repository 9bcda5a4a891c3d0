//! Keeps a living token of each kind in the ledger, and a successor ready before it expires.

use chrono::SubsecRound;

use super::kubernetes_token;
use crate::{
    api::{Entry, EntryState, Ledger, Role, TokenKind},
    credential::{Registration, Roles, Token},
    model::Time,
    plan::{Call, Input, Link, Part, Task, TokenCall, join::Method, schedule, want},
};

/// Repeated renewals must not fill Teleport, so past this many the oldest are revoked early.
const MAX_TOKENS_PER_KIND: usize = 8;
/// While Teleport deletes none of these, no more are made, so that the ledger stays small.
const MAX_REVOKED_TOKENS: usize = 64;
/// Anyone with a token can register any number of hosts, and the ledger must fit in its Secret.
const MAX_FOREIGN_HOSTS: usize = 20;

pub struct WantedTokens<'a> {
    /// `None` while the user values are unknown or unreadable.
    pub agent_roles: Option<Roles>,
    pub method: &'a Method,
    /// A digest of the Cluster's `berth.dev/renew`.
    pub renewal: Option<&'a str>,
    /// Whether tokens may be made in Teleport yet.
    pub may_register: bool,
}

/// Whether the token has neither expired nor been deleted in Teleport.
fn is_alive(input: &Input, entry: &Entry) -> bool {
    entry.expires_at > input.now && !input.results.is_deleted(&entry.token)
}

/// Whether tenants can still read the token. An old one stays in an object that cannot be updated.
pub fn is_in_use(input: &Input, entry: &Entry) -> bool {
    Role::ALL
        .into_iter()
        .filter(|role| role.holds_token())
        .filter_map(|role| input.owned(role))
        .flat_map(|stored| stored.token_texts())
        .any(|text| text.contains(entry.token.expose()))
}

pub(super) fn renewal_time(entry: &Entry) -> Time {
    schedule::between(entry.issued_at, entry.expires_at, 2.0 / 3.0)
}

/// Revokes a deleted Cluster's tokens, and forgets the revoked ones that Teleport no longer has.
pub(super) fn without_revoked(input: &Input, mut ledger: Ledger) -> Ledger {
    if ledger.is_deleted() {
        ledger.revoked_tokens.append(&mut ledger.tokens);
        let by_key = ledger.kubernetes_token.take();
        ledger
            .revoked_tokens
            .extend(by_key.map(|token| token.entry));
    }
    ledger.revoked_tokens.retain(|entry| is_alive(input, entry));
    ledger
}

/// The ledger after what Teleport has told us, and with the tokens that are now needed.
pub(super) fn rotated(input: &Input, mut ledger: Ledger, wanted: &WantedTokens) -> Ledger {
    let before = ledger.clone();
    ledger = with_foreign_hosts(input, ledger);
    ledger.tokens.retain(|entry| is_alive(input, entry));
    for entry in &mut ledger.tokens {
        if input.results.registrations.has(&entry.token) {
            entry.state = EntryState::Registered;
        }
    }

    let last_roles = before
        .secret_tokens(TokenKind::Agent)
        .next_back()
        .map(|entry| entry.roles);
    let agent_roles = wanted.agent_roles.or(last_roles);
    ledger = kubernetes_token::renewed(input, ledger, wanted, agent_roles);

    let agent_needs_secret = match wanted.method {
        Method::Secret | Method::Fallback(_) => true,
        Method::Kubernetes { .. } => false,
        Method::Undecided(_) => before
            .secret_tokens(TokenKind::Agent)
            .any(|entry| is_in_use(input, entry)),
    };
    let [for_node, for_agent] = &input.seen.spare_tokens;
    if input.settings.makes_node_token {
        ledger.tokens.extend(successor(
            input,
            &before,
            &ledger,
            Roles::Node,
            for_node,
            wanted,
        ));
    }
    if agent_needs_secret && let Some(roles) = agent_roles {
        ledger
            .tokens
            .extend(successor(input, &before, &ledger, roles, for_agent, wanted));
    }
    without_surplus(input, without_former_name(input, ledger))
}

/// A restored Cluster inherits the token that is named after its former UID. Only this ledger knows
/// of that token, so it goes as soon as the agent has the new UID, and not with the Cluster.
fn without_former_name(input: &Input, mut ledger: Ledger) -> Ledger {
    let uid = input.cluster().map(|cluster| &*cluster.revision.uid);
    let mut agents = input.seen.teleport.agents.iter().flatten();
    if agents.any(|agent| agent.labels.uid.as_deref() == uid) {
        let is_former = |entry: &mut Entry| !entry.token.is_secret() && !is_in_use(input, entry);
        let former = ledger.tokens.extract_if(.., is_former);
        ledger.revoked_tokens.extend(former);
    }
    ledger
}

/// Makes in Teleport the tokens that the stored ledger records, and looks up those in doubt.
pub(super) fn register(input: &Input, next: &Ledger, wanted: &WantedTokens) -> Part {
    let Some(stored) = input.ledger() else {
        return Part::done();
    };
    let mut calls = Vec::new();
    for entry in stored
        .tokens
        .iter()
        .filter(|entry| next.holds(&entry.token))
    {
        let token = entry.token.clone();
        if !entry.is_registered() && !input.results.registrations.has(&token) {
            calls.push(TokenCall::Create(token, registration(input, entry)));
        } else if input.results.unlisted_tokens.contains(&token) {
            calls.push(TokenCall::LookUp(token));
        }
    }
    // Wait until the ledger has stopped changing, or Teleport would get a token that is outdated.
    if stored.kubernetes_token == next.kubernetes_token {
        calls.extend(kubernetes_token::call(input, next, wanted.method));
    }

    // Whoever has a reusable name in Teleport must be recorded before the first token exists.
    let awaits_agents = is_before_first_token(input, stored)
        && (input.seen.teleport.link == Link::Connecting
            || stored.foreign_hosts != next.foreign_hosts);
    if calls.is_empty() {
        // The token that is no secret is not replaced during an outage, so that makes no call.
        let is_overdue = next
            .kubernetes_token
            .as_ref()
            .is_some_and(|held| kubernetes_token::is_renewal_due(input, held));
        let outage = input.seen.teleport.outage().cloned();
        Part::done().with_unhealthy(if is_overdue { outage } else { None })
    } else if !wanted.may_register || awaits_agents {
        Part::pending()
    } else {
        want::call_teleport(input, Call::Tokens(calls))
    }
}

pub(super) fn registration(input: &Input, entry: &Entry) -> Registration {
    Registration {
        roles: Some(entry.roles),
        cluster: Some(entry.cluster.clone()),
        management_cluster: Some(input.settings.layout.management_cluster.clone()),
        installation: input.seen.installation.clone(),
        expires_at: Some(entry.expires_at),
        trust: None,
    }
}

pub(super) fn new_entry(
    input: &Input,
    ledger: &Ledger,
    token: Token,
    roles: Roles,
    state: EntryState,
    wanted: &WantedTokens,
) -> Entry {
    Entry {
        token,
        roles,
        cluster: ledger
            .names
            .teleport(&input.settings.layout, &input.seen.key),
        state,
        issued_at: input.now.trunc_subsecs(0),
        expires_at: schedule::after(input.now, input.settings.token_ttl).trunc_subsecs(0),
        renewal: wanted.renewal.map(str::to_owned),
    }
}

/// Whether the token was made for other roles, another name or an earlier request to renew.
pub(super) fn is_outdated(
    input: &Input,
    ledger: &Ledger,
    entry: &Entry,
    roles: Roles,
    wanted: &WantedTokens,
) -> bool {
    entry.roles != roles
        || entry.cluster
            != ledger
                .names
                .teleport(&input.settings.layout, &input.seen.key)
        || (wanted.renewal.is_some() && entry.renewal.as_deref() != wanted.renewal)
}

/// The next secret token with these roles, if one is due.
fn successor(
    input: &Input,
    before: &Ledger,
    ledger: &Ledger,
    roles: Roles,
    spare: &Token,
    wanted: &WantedTokens,
) -> Option<Entry> {
    let kind = TokenKind::from(roles);
    let newest = ledger.secret_tokens(kind).next_back();
    // Tokens are replaced one at a time, so the newest must be registered first.
    let is_due = newest.is_none_or(|newest| {
        newest.is_registered()
            && (is_outdated(input, ledger, newest, roles, wanted)
                || renewal_time(newest) <= input.now)
    });
    let has_room = ledger.secret_tokens(kind).count() <= MAX_TOKENS_PER_KIND
        && ledger.revoked_tokens.len() < MAX_REVOKED_TOKENS;
    if !is_due || !has_room {
        return None;
    }
    let has_predecessor = newest.is_some()
        || before
            .secret_tokens(kind)
            .any(|entry| entry.state != EntryState::First);
    let state = if has_predecessor {
        EntryState::Successor
    } else {
        EntryState::First
    };
    Some(new_entry(
        input,
        ledger,
        spare.clone(),
        roles,
        state,
        wanted,
    ))
}

fn without_surplus(input: &Input, mut ledger: Ledger) -> Ledger {
    let surplus: Vec<Entry> = [TokenKind::Node, TokenKind::Agent]
        .into_iter()
        .flat_map(|kind| ledger.secret_tokens(kind).rev().skip(MAX_TOKENS_PER_KIND))
        .filter(|entry| !is_in_use(input, entry))
        .cloned()
        .collect();
    ledger.tokens.retain(|entry| !surplus.contains(entry));
    ledger.revoked_tokens.extend(surplus);
    ledger
}

/// An agent that has the name before this Cluster has a token cannot be this Cluster's. That is the
/// only proof against an agent without berth's labels.
fn with_foreign_hosts(input: &Input, mut ledger: Ledger) -> Ledger {
    if is_before_first_token(input, &ledger)
        && ledger.names == input.seen.names
        && let Some(agents) = &input.seen.teleport.agents
    {
        let unlabelled = agents.iter().filter(|agent| agent.labels.uid.is_none());
        ledger.foreign_hosts = unlabelled.map(|agent| agent.host.clone()).collect();
        ledger.foreign_hosts.sort();
        ledger.foreign_hosts.truncate(MAX_FOREIGN_HOSTS);
    }
    ledger
}

/// Whether the Cluster is new, has a name that others can have too, and no token in Teleport.
pub fn is_before_first_token(input: &Input, ledger: &Ledger) -> bool {
    let may_exist = |entry: &Entry| {
        entry.state != EntryState::First || input.results.registrations.has(&entry.token)
    };
    ledger.names.is_reusable()
        && ledger.history_unknown_until.is_none()
        && ledger.revocation.is_none()
        && !ledger.has_issued()
        && !ledger.all_tokens().any(may_exist)
        && !input.is_running(Task::Tokens)
}
