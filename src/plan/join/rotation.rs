//! Keeps a living token of each purpose in the ledger, and a successor ready before it expires.

use chrono::SubsecRound;

use super::{
    kubernetes::{self, Method},
    ledger, recovery,
};
use crate::{
    api::{Entry, EntryState, Ledger, LedgerError, LedgerState, Purpose, Reason, Role},
    credential::Roles,
    model::{Cluster, Content, Time},
    plan::core::{Planner, Progress, TokenCall, schedule},
};

/// Repeated renewals must not fill Teleport, so past this many the oldest are revoked early.
const MAX_TOKENS_PER_PURPOSE: usize = 8;

/// While Teleport deletes none of these, no more are made, so that the ledger stays small.
const MAX_REVOKED_TOKENS: usize = 64;

pub struct Desired<'a> {
    /// `None` while the user values are unknown or unreadable.
    pub agent_roles: Option<Roles>,
    pub method: &'a Method,
    pub renewal: Option<&'a str>,
    /// The expiry of a kubeconfig that is about to be exported.
    pub exported_until: Option<Time>,
}

pub struct Rotation {
    /// The ledger as it is stored, less the tokens that have died since.
    pub ledger: Option<Ledger>,
    /// Of writing the ledger, or of what must come before that.
    pub progress: Progress,
    pub calls: Vec<TokenCall>,
}

pub fn plan(planner: &mut Planner, cluster: &Cluster, desired: &Desired) -> Rotation {
    let (stored, recorded) = (planner.owned(Role::Ledger), planner.ledger());
    let without_ledger = |progress, calls| Rotation {
        ledger: None,
        progress,
        calls,
    };
    if let Some(stored) = stored
        && let Content::Ledger(Err(error @ LedgerError::Newer(_))) = &stored.content
    {
        let problem = Reason::LedgerUnsupported.because(format_args!(
            "{stored} cannot be read: {error}. Upgrade berth."
        ));
        return without_ledger(problem.into(), Vec::new());
    }
    let base = match ledger::last_known(planner) {
        Some(ledger) => ledger.clone(),
        None => match recovery::plan(planner, desired.renewal) {
            Ok(entries) => recovery::ledger(planner, cluster, entries),
            Err(lookups) => return without_ledger(lookups.progress, lookups.calls),
        },
    };

    // Recovered tokens have shown other names. The next plan, with this ledger, goes by those.
    if base.names != planner.seen.names {
        return without_ledger(ledger::write(planner, &base), Vec::new());
    }
    let mut next = advance(planner, cluster, base, desired);
    let inherited = ledger::predecessors(planner).filter_map(|it| it.ledger()?.exported_until);
    next.exported_until = (next.exported_until.max(desired.exported_until)).max(inherited.max());
    // The Secret's UID is recorded only along with another change, to save a write.
    if recorded != Some(&next) || next.secret_uid.is_some() {
        // An immutable Secret is recreated on each write, so its UID is not recorded.
        let lasting = stored.filter(|stored| !stored.immutable);
        next.secret_uid = lasting.map(|stored| stored.revision.uid.clone());
    }
    let written = ledger::write(planner, &next);

    let is_this_clusters = stored.is_some_and(|stored| stored.belongs_to(cluster));
    let Some(mut ledger) = recorded.filter(|_| is_this_clusters).cloned() else {
        return without_ledger(written, Vec::new());
    };
    ledger.tokens.retain(|entry| next.holds(&entry.token));
    ledger
        .kubernetes_token
        .take_if(|it| it.entry.expires_at <= planner.now);
    let mut calls = calls(planner, &ledger);
    // Once the ledger has stopped changing, or Teleport would get a token that is already replaced.
    let settled = (ledger.kubernetes_token.as_ref())
        .filter(|_| ledger.kubernetes_token == next.kubernetes_token);
    calls.extend(settled.and_then(|it| kubernetes::call(planner, it, desired.method)));
    Rotation {
        progress: written,
        calls,
        ledger: Some(ledger),
    }
}

/// The ledger after what Teleport has told us, and with the tokens that are now needed.
fn advance(
    planner: &mut Planner,
    cluster: &Cluster,
    mut ledger: Ledger,
    desired: &Desired,
) -> Ledger {
    let before = ledger.clone();
    (ledger.state, ledger.deleted_at) = (LedgerState::Active, None);
    ledger::drop_dead(planner, &mut ledger.tokens);
    for entry in ledger
        .tokens
        .iter_mut()
        .filter(|entry| planner.memory.registration(&entry.token).is_some())
    {
        entry.state = EntryState::Registered;
    }
    let agent_roles = desired
        .agent_roles
        .or_else(|| Some(before.of(Purpose::Agent).next_back()?.roles));
    let held = ledger.kubernetes_token.take();
    let wants_secret = match desired.method {
        Method::Secret | Method::Fallback(_) => true,
        Method::Kubernetes { .. } => false,
        Method::Undecided(_) => before
            .of(Purpose::Agent)
            .any(|it| ledger::is_in_use(planner, it)),
    };
    ledger.kubernetes_token = kubernetes::advance(
        planner,
        cluster,
        held,
        desired.method,
        agent_roles,
        desired.renewal,
    );
    let node_roles = planner.settings.makes_node_token.then_some(Roles::Node);
    for (roles, token) in [node_roles, agent_roles.filter(|_| wants_secret)]
        .into_iter()
        .zip(&planner.seen.spare_tokens)
    {
        let Some(roles) = roles else { continue };
        let purpose = Purpose::from(roles);
        let has_room = ledger.of(purpose).count() <= MAX_TOKENS_PER_PURPOSE
            && ledger.revoked_tokens.len() < MAX_REVOKED_TOKENS;
        let due = match ledger.of(purpose).next_back() {
            Some(newest) => successor_due(planner, newest, roles, desired.renewal),
            None => Some(planner.now),
        };
        if has_room && due.is_some_and(|due| planner.wait_until(due).is_done()) {
            let succeeds = before
                .of(purpose)
                .any(|entry| entry.state != EntryState::First)
                || ledger.of(purpose).next().is_some();
            ledger.tokens.push(Entry {
                token: token.clone(),
                roles,
                cluster: planner.teleport_name.clone(),
                state: if succeeds {
                    EntryState::Successor
                } else {
                    EntryState::First
                },
                issued_at: planner.now.trunc_subsecs(0),
                expires_at: schedule::after(planner.now, planner.settings.token_ttl)
                    .trunc_subsecs(0),
                renewal: desired.renewal.map(str::to_owned),
            });
        }
    }
    ledger
}

/// `None` until the newest token is registered, so that tokens are replaced one at a time.
fn successor_due(
    planner: &Planner,
    newest: &Entry,
    roles: Roles,
    renewal: Option<&str>,
) -> Option<Time> {
    let is_outdated = newest.roles != roles
        || newest.cluster != planner.teleport_name
        || renewal.is_some_and(|renewal| newest.renewal.as_deref() != Some(renewal));
    newest.is_registered().then(|| match is_outdated {
        true => planner.now,
        false => ledger::renewal_time(newest),
    })
}

fn calls(planner: &Planner, ledger: &Ledger) -> Vec<TokenCall> {
    let memory = planner.memory;
    let mut calls = Vec::new();
    for entry in &ledger.tokens {
        let token = || entry.token.clone();
        if !entry.is_registered() && memory.registration(&entry.token).is_none() {
            calls.push(TokenCall::Create(
                token(),
                ledger::registration(planner, entry),
            ));
        } else if memory.is_unlisted(&entry.token) {
            calls.push(TokenCall::LookUp(token()));
        }
    }
    for purpose in [Purpose::Node, Purpose::Agent] {
        let surplus = ledger.of(purpose).rev().skip(MAX_TOKENS_PER_PURPOSE);
        let unused = surplus.filter(|entry| !ledger::is_in_use(planner, entry));
        calls.extend(unused.map(|entry| TokenCall::Revoke(entry.token.clone())));
    }
    calls
}
