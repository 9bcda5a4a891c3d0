//! Honours `Retry-After`: a throttled request is not sent again before that time.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use chrono::{DateTime, Utc};
use tokio::time::sleep;

use super::error::{Action, Error};
use crate::sweep::sweep_if_full;

/// The cap on a `Retry-After`.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The last refusal of each action. Global, since a retry may use another client.
static THROTTLED: LazyLock<Mutex<HashMap<String, Error>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug)]
pub(super) struct Throttle {
    pub longest_pause: Duration,
    /// A request that would have to wait longer fails at once, with the earlier refusal.
    pub longest_wait: Duration,
    pub resends: u32,
}

impl Throttle {
    /// Never waits, since callers have their own backoff and a waiting worker blocks other work.
    pub const OPERATOR: Self = Self {
        longest_pause: LONGEST_PAUSE,
        longest_wait: Duration::ZERO,
        resends: 0,
    };

    /// Waits and sends again up to ten times, as kubectl does.
    pub const COMMAND: Self = Self {
        longest_pause: LONGEST_PAUSE,
        longest_wait: LONGEST_PAUSE,
        resends: 10,
    };

    /// Waits out the pause that the server last asked for this action, or fails if it is too long.
    pub async fn admit(self, action: Action<'_>) -> Result<(), Error> {
        let Some(refusal) = last_refusal(action) else {
            return Ok(());
        };
        match refusal.pause() {
            Duration::ZERO => {
                throttled().remove(&action.to_string());
            }
            pause if pause <= self.longest_wait => sleep(pause).await,
            _ => return Err(refusal),
        }
        Ok(())
    }

    /// Holds the action back for as long as `refusal` asks.
    pub fn note(action: Action<'_>, refusal: &Error) {
        let mut throttled = throttled();
        // Some actions are never retried, so drop expired entries before the map grows.
        sweep_if_full(&mut throttled, |refusal| !refusal.pause().is_zero());
        throttled.insert(action.to_string(), refusal.clone());
    }

    /// Parses `Retry-After`, which a load balancer may give as a date.
    pub fn pause(self, code: u16, retry_after: &str, now: DateTime<Utc>) -> Option<Duration> {
        if !matches!(code, 429 | 500..) {
            return None;
        }
        let asked = match retry_after.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let date = DateTime::parse_from_rfc2822(retry_after).ok()?;
                date.signed_duration_since(now).to_std().ok()?
            }
        };
        Some(asked.min(self.longest_pause))
    }
}

fn last_refusal(action: Action<'_>) -> Option<Error> {
    throttled().get(&action.to_string()).cloned()
}

fn throttled() -> MutexGuard<'static, HashMap<String, Error>> {
    THROTTLED.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use tokio::time::{Instant, advance};

    use super::*;

    #[test]
    fn the_pause_is_read_in_both_forms_and_capped() {
        let now = "2027-01-01T00:00:00Z".parse().unwrap();
        for (code, header, seconds) in [
            (429, "3", Some(3)),
            (503, "Fri, 01 Jan 2027 00:00:07 GMT", Some(7)),
            (429, "86400", Some(30)),
            (429, "-1", None),
            (429, "soon", None),
            (403, "3", None),
        ] {
            let pause = Throttle::OPERATOR.pause(code, header, now);
            assert_eq!(pause, seconds.map(Duration::from_secs), "{code} {header}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_action_that_was_put_off_is_held_back_and_no_worker_waits() {
        let action = |name| Action {
            verb: "create",
            resource: "secrets",
            namespace: Some("throttled"),
            name: Some(name),
        };
        let started = Instant::now();
        let pause = Duration::from_secs(5);
        let status = Status::default().with_code(429);
        Throttle::note(action("a"), &action("a").refused(&status, Some(pause)));

        assert!(Throttle::OPERATOR.admit(action("a")).await.is_err());
        assert!(Throttle::OPERATOR.admit(action("b")).await.is_ok());
        assert_eq!(started.elapsed(), Duration::ZERO);
        advance(Duration::from_millis(4500)).await;
        assert!(Throttle::OPERATOR.admit(action("a")).await.is_err());
        assert!(Throttle::COMMAND.admit(action("a")).await.is_ok());
        assert!(started.elapsed() >= pause);
    }
}
