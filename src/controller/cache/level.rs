//! What the calls for one access level share, so that a broken level wastes no joins.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    api::{Problem, retry},
    random,
    teleport::Bot,
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A bot with less time left might expire in the middle of a minting.
const LEAST_TIME_LEFT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct LevelState {
    shared: Mutex<Shared>,
    was_cut_short: AtomicBool,
}

#[derive(Default)]
struct Shared {
    /// Bots that have joined, and whose minting then failed.
    unused_bots: Vec<Bot>,
    refusal: Option<Refusal>,
}

/// Teleport refuses the level as a whole. One call at a time tries again, and the others fail at
/// once with the same problem.
struct Refusal {
    problem: Problem,
    tries: u32,
    next_try: Instant,
}

impl LevelState {
    /// Begins a try with an unused bot, if there is one. Fails while the level is backing off.
    pub fn begin_with_unused_bot(&self) -> Result<Option<Bot>, Problem> {
        let mut shared = self.shared();
        shared.check()?;
        shared
            .unused_bots
            .retain(|bot| bot.time_left() > LEAST_TIME_LEFT);
        let bot = shared.unused_bots.pop();
        if bot.is_some() {
            shared.count_try();
        }
        Ok(bot)
    }

    /// Begins a try with a new join. Fails while the level is backing off.
    pub fn begin_join(&self) -> Result<(), Problem> {
        let mut shared = self.shared();
        shared.check()?;
        shared.count_try();
        Ok(())
    }

    pub fn keep(&self, unused: Bot) {
        self.shared().unused_bots.push(unused);
    }

    /// Calls that were under way together count as one try.
    pub fn refused(&self, problem: Problem) {
        let mut shared = self.shared();
        match &mut shared.refusal {
            Some(refusal) => refusal.problem = problem,
            None => {
                shared.refusal = Some(Refusal {
                    problem,
                    tries: 1,
                    next_try: after_backoff(1),
                });
            }
        }
    }

    /// Returns whether this ends a refusal.
    pub fn succeeded(&self) -> bool {
        self.shared().refusal.take().is_some()
    }

    /// Notes that Teleport cut a kubeconfig's lifetime short. Returns whether that is news.
    pub fn cut_short(&self) -> bool {
        !self.was_cut_short.swap(true, Ordering::Relaxed)
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn check(&self) -> Result<(), Problem> {
        match &self.refusal {
            Some(refusal) if Instant::now() < refusal.next_try => Err(refusal.problem.clone()),
            _ => Ok(()),
        }
    }

    fn count_try(&mut self) {
        if let Some(refusal) = &mut self.refusal {
            refusal.tries = refusal.tries.saturating_add(1);
            refusal.next_try = after_backoff(refusal.tries);
        }
    }
}

fn after_backoff(tries: u32) -> Instant {
    Instant::now() + retry::backoff(tries, MAX_BACKOFF, random::fraction())
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::api::Reason;

    #[tokio::test(start_paused = true)]
    async fn a_refused_level_is_tried_a_few_times_a_minute_however_many_clusters_ask() {
        let level = LevelState::default();
        let problem = Reason::JoinFailed.because("token expired or not found");
        let mut tries = 0;
        for _second in 0..600 {
            for _cluster in 0..100 {
                match level.begin_join() {
                    Ok(()) => {
                        tries += 1;
                        level.refused(problem.clone());
                    }
                    Err(told) => assert_eq!(told, problem),
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
        assert!((20..=50).contains(&tries), "{tries}");

        assert!(level.succeeded());
        assert_eq!([level.begin_join(), level.begin_join()], [Ok(()), Ok(())]);
    }
}
