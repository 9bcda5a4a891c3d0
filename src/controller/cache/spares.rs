//! Bots that have joined ahead of need, so that a first kubeconfig does not wait for a join.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use crate::teleport::Bot;

/// While they are being used. Otherwise there is one, so that a restart joins once for each bot.
const WHILE_BUSY: usize = 3;
/// A spare is replaced this early in its life, which also shows a change of the bot's roles.
const SHARE_OF_LIFE: u32 = 3;
/// A join's handshakes would slow down the fill that took the spare, so they come after it.
const FILL_TIME: Duration = Duration::from_millis(100);
const LEAST_LIFE: Duration = Duration::from_secs(1);

/// Of one level.
#[derive(Default)]
pub struct Spares {
    state: Mutex<State>,
    taken: Notify,
}

#[derive(Default)]
struct State {
    /// Oldest first, each with the time to replace it.
    ready: Vec<(Instant, Bot)>,
    is_busy: bool,
}

impl Spares {
    pub fn take(&self) -> Option<Bot> {
        let mut state = self.state();
        state.is_busy = true;
        self.taken.notify_one();
        state.ready.pop().map(|(_, bot)| bot)
    }

    pub fn put(&self, bot: Bot) {
        let ready = &mut self.state().ready;
        ready.retain(|(_, earlier)| earlier.roles() == bot.roles());
        let life = (bot.time_left() / SHARE_OF_LIFE).max(LEAST_LIFE);
        ready.push((Instant::now() + life, bot));
    }

    /// Returns once another spare is wanted.
    pub async fn shortage(&self) {
        while let Some(until) = self.enough_until() {
            if timeout_at(until, self.taken.notified()).await.is_ok() {
                sleep(FILL_TIME).await;
            }
        }
    }

    fn enough_until(&self) -> Option<Instant> {
        let State { ready, is_busy } = &mut *self.state();
        let unused = ready.extract_if(.., |(until, _)| *until <= Instant::now());
        *is_busy &= unused.count() == 0;
        let wanted = if *is_busy { WHILE_BUSY } else { 1 };
        (ready.first().map(|(until, _)| *until)).filter(|_| ready.len() >= wanted)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
