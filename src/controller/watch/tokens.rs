//! Notices when a token in a ledger is no longer in Teleport.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use crate::{
    api::retry,
    controller::{cache::routine, memory::Feedback, operator::Operator, queue::Lane},
    credential::Token,
    random,
    teleport::{Client, Error},
};

const MAX_AUDIT_PAUSE: Duration = Duration::from_secs(300);

pub fn token_deleted(operator: &Operator, token: Token) {
    let mut state = operator.state();
    let holder = state.cache.token_holder(&token).cloned();
    if let Some(key) = holder
        && operator.queue.is_open()
    {
        state.learn(&key, Feedback::TokenDeleted(token));
        operator.wake(&state, vec![(key, Lane::Routine)]);
    }
}

/// Lists all tokens, to find those deleted while the watch was down or another replica led.
pub async fn keep_auditing(
    operator: &Operator,
    client: &Client,
    sees_deletions: bool,
) -> Infallible {
    let mut failures = 0u32;
    loop {
        let term_begins = operator.term_began.notified();
        let audited = if operator.queue.is_open() {
            audit(operator, client).await
        } else {
            Ok(())
        };
        let pause = match audited {
            Ok(()) => {
                failures = 0;
                if sees_deletions {
                    Duration::MAX
                } else {
                    operator.options.resync
                }
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                tracing::warn!(%error, "cannot check the ledgers against Teleport's tokens");
                retry::backoff(failures, MAX_AUDIT_PAUSE, random::fraction())
            }
        };
        let _ = tokio::time::timeout(pause, term_begins).await;
    }
}

async fn audit(operator: &Operator, client: &Client) -> Result<(), Error> {
    let mut expected = HashMap::new();
    for (key, stored) in operator.state().cache.ledgers() {
        let entries = stored.tokens().filter(|entry| entry.is_registered());
        expected.extend(entries.map(|entry| (entry.token.clone(), key.clone())));
    }
    if !expected.is_empty() {
        for (token, _) in client.list_tokens().await? {
            expected.remove(&token);
        }
    }
    let mut state = operator.state();
    for (token, key) in &expected {
        state.learn(key, Feedback::TokenUnlisted(token.clone()));
    }
    operator.wake(&state, routine(expected.into_values()));
    Ok(())
}
