//! Gives the operator time to take a failure back.
//!
//! A status depends on objects and settings that a waiting job may not read. Right after one of
//! them was corrected, the status still shows the old failure, and nothing marks it as old.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::progress::Progress;

/// A running operator answers a change in far less time than this.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

/// The failure that was seen last, and the time at which it will end the wait.
#[derive(Default)]
pub struct StandingFailure(Option<(String, Instant)>);

impl StandingFailure {
    /// Turns a failure into something to wait for. Any other progress forgets the failure.
    pub fn hold_back(&mut self, progress: Progress) -> Progress {
        let Progress::Failed(why) = progress else {
            self.0 = None;
            return progress;
        };
        let waiting = Progress::Waiting(format!("this failure to be confirmed: {why}"));
        if self.0.as_ref().is_none_or(|(earlier, _)| *earlier != why) {
            self.0 = Some((why, Instant::now() + TIME_TO_ANSWER));
        }
        waiting
    }

    /// Returns the failure once it has stood for long enough. Without one, it never returns.
    pub async fn confirmed(&self) -> String {
        let Some((why, deadline)) = &self.0 else {
            return std::future::pending().await;
        };
        sleep_until(*deadline).await;
        why.clone()
    }
}
