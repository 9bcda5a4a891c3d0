//! Keeps the cache's list of berth's locks in Teleport current.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, timeout};

use crate::{api::retry, controller::operator::Operator, random, teleport::Client};

/// This process notes its own locks as it makes them, so a list only has to find those of others.
const LIST_INTERVAL: Duration = Duration::from_mins(10);

/// Lists at once, at each interval, and when this replica takes over from another.
pub async fn keep_listing(operator: &Operator, client: &Client) -> Infallible {
    let mut failures = 0u32;
    loop {
        let term_begins = operator.term_began.notified();
        let asked_at = Instant::now();
        let pause = match client.locked_instances().await {
            Ok(locked) => {
                failures = 0;
                let mut state = operator.state();
                if state.teleport.locks.listed(locked, asked_at) {
                    operator.availability_changed(&state);
                }
                LIST_INTERVAL
            }
            Err(error) if error.lacks_right() => {
                tracing::debug!(%error, "not comparing the ledgers with Teleport's locks");
                operator.state().teleport.locks.cannot_be_listed();
                LIST_INTERVAL
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == 1 {
                    tracing::warn!(%error, "cannot compare the ledgers with Teleport's locks");
                }
                retry::backoff(failures, LIST_INTERVAL, random::fraction())
            }
        };
        let _ = timeout(pause, term_begins).await;
    }
}
