//! Compares the tokens in the ledgers with those in Teleport.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use chrono::Utc;

use crate::{
    api::{Key, retry},
    controller::{cache::routine, memory::Feedback, operator::Operator, queue::Lane},
    credential::{Registration, Token},
    plan::schedule,
    random,
    teleport::{Client, Error},
};

const MAX_AUDIT_PAUSE: Duration = Duration::from_secs(300);

pub fn token_deleted(operator: &Operator, token: Token) {
    let mut state = operator.state();
    let holder = state.cache.index.token_holder(&token).cloned();
    if let Some(key) = holder
        && operator.queue.is_open()
    {
        state.learn(&key, Feedback::TokenDeleted(token));
        operator.wake(&state, vec![(key, Lane::Routine)]);
    }
}

/// Lists all tokens, to find those deleted while the watch was down or another replica led, and
/// those that an incomplete ledger lacks.
pub async fn keep_auditing(
    operator: &Operator,
    client: &Client,
    sees_deletions: bool,
) -> Infallible {
    let mut failures = 0u32;
    let mut is_new_term = true;
    loop {
        let term_begins = operator.term_began.notified();
        let is_due = is_new_term
            || failures > 0
            || !sees_deletions
            || !incomplete_ledgers(operator).is_empty();
        let audited = if is_due && operator.queue.is_open() {
            audit(operator, client).await
        } else {
            Ok(())
        };
        let pause = match audited {
            Ok(()) => {
                failures = 0;
                operator.options.resync
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                tracing::warn!(%error, "cannot check the ledgers against Teleport's tokens");
                retry::backoff(failures, MAX_AUDIT_PAUSE, random::fraction())
            }
        };
        is_new_term = tokio::time::timeout(pause, term_begins).await.is_ok();
    }
}

async fn audit(operator: &Operator, client: &Client) -> Result<(), Error> {
    let mut expected = HashMap::new();
    for (key, stored) in operator.state().cache.index.ledgers() {
        let entries = stored.tokens().filter(|entry| entry.is_registered());
        expected.extend(entries.map(|entry| (entry.token.clone(), key.clone())));
    }
    if expected.is_empty() && incomplete_ledgers(operator).is_empty() {
        return Ok(());
    }
    let mut listed = client.list_tokens().await?;
    listed.retain(|(token, _)| expected.remove(token).is_none());
    report_unrecorded(operator, listed);

    let mut state = operator.state();
    for (token, key) in &expected {
        state.learn(key, Feedback::TokenUnlisted(token.clone()));
    }
    operator.wake(&state, routine(expected.into_values()));
    Ok(())
}

/// The Cluster of each ledger whose history is unknown, by its name in Teleport.
fn incomplete_ledgers(operator: &Operator) -> HashMap<String, Key> {
    let layout = &operator.settings().layout;
    let now = Utc::now();
    let mut clusters = HashMap::new();
    let state = operator.state();
    // Right after a restore of etcd, no ledger has recorded its doubt yet.
    let ttl = operator.settings().kubeconfig_ttl;
    let is_just_restored = state
        .etcd_restored_at
        .is_some_and(|at| schedule::after(at, ttl) > now);
    for (key, stored) in state.cache.index.ledgers() {
        let Some(ledger) = stored.ledger() else {
            continue;
        };
        let has_lost_its_name = ledger.is_deleted() && ledger.names.is_reusable();
        let is_incomplete = is_just_restored || ledger.unlisted_work_until(now).is_some();
        if is_incomplete && !has_lost_its_name {
            clusters.insert(ledger.names.teleport(layout, &key), key);
        }
    }
    clusters
}

fn report_unrecorded(operator: &Operator, tokens: Vec<(Token, Registration)>) {
    let clusters = incomplete_ledgers(operator);
    let mut state = operator.state();
    // The ledgers are read again, since a token may have been made while Teleport was listing.
    let mut recorded = HashSet::new();
    for (_, stored) in state.cache.index.ledgers() {
        recorded.extend(stored.tokens().map(|entry| entry.token.clone()));
    }
    let mut found = HashMap::<Key, Vec<_>>::new();
    for (token, registration) in tokens {
        let cluster = registration
            .cluster
            .as_ref()
            .and_then(|name| clusters.get(name));
        // A token without berth's label is someone else's, whatever cluster it names. After a move
        // the label names another installation, so any value counts.
        let is_berths = registration.installation.is_some() && token.is_secret();
        if let Some(key) = cluster
            && is_berths
            && !recorded.contains(&token)
        {
            found
                .entry(key.clone())
                .or_default()
                .push((token, registration));
        }
    }
    for (key, tokens) in found {
        state.learn(&key, Feedback::TokensUnrecorded(tokens));
        operator.wake(&state, vec![(key, Lane::Routine)]);
    }
}
