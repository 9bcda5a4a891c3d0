//! The bot instances that berth's locks in Teleport target, to compare the ledgers with.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::credential::BotInstance;

/// Teleport lists locks from a cache, which may lack a new one for this long.
const LIST_LAG: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    Locked,
    Unlocked,
    /// The locks have not been listed yet, or this identity may not list them.
    Unknown,
}

#[derive(Default)]
pub struct Locks {
    is_listed: bool,
    instances: HashMap<Arc<str>, Evidence>,
}

enum Evidence {
    Listed,
    /// This process made the lock.
    MadeAt(Instant),
}

impl Locks {
    pub fn state_of(&self, instance: &BotInstance) -> LockState {
        if self.instances.contains_key(&instance.0) {
            LockState::Locked
        } else if self.is_listed {
            LockState::Unlocked
        } else {
            LockState::Unknown
        }
    }

    pub fn made(&mut self, instance: &BotInstance) {
        let evidence = Evidence::MadeAt(Instant::now());
        self.instances.insert(instance.0.clone(), evidence);
    }

    /// Takes in a list that was asked for at `asked_at`. Returns whether it is the first, or has an
    /// instance that was not known to be locked.
    pub fn listed(&mut self, locked: Vec<BotInstance>, asked_at: Instant) -> bool {
        let is_new = |instance| self.state_of(instance) != LockState::Locked;
        let has_news = !self.is_listed || locked.iter().any(is_new);
        self.instances.retain(|_, evidence| match evidence {
            Evidence::Listed => false,
            Evidence::MadeAt(made_at) => *made_at + LIST_LAG > asked_at,
        });
        for instance in locked {
            self.instances.entry(instance.0).or_insert(Evidence::Listed);
        }
        self.is_listed = true;
        has_news
    }

    /// The last list will not be brought up to date, so an instance that it lacks may be locked.
    pub fn cannot_be_listed(&mut self) {
        self.is_listed = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_unlocked_before_a_list_says_so() {
        let [theirs, ours, free] = ["a", "b", "c"].map(|id| BotInstance(id.into()));
        let mut locks = Locks::default();
        locks.made(&ours);
        assert_eq!(locks.state_of(&ours), LockState::Locked);
        assert_eq!(locks.state_of(&free), LockState::Unknown);

        let now = Instant::now();
        assert!(locks.listed(Vec::new(), now));
        assert_eq!(locks.state_of(&free), LockState::Unlocked);
        assert!(locks.listed(vec![theirs.clone()], now));
        assert!(!locks.listed(vec![theirs.clone()], now));

        locks.cannot_be_listed();
        assert_eq!(locks.state_of(&theirs), LockState::Locked);
        assert_eq!(locks.state_of(&free), LockState::Unknown);
    }

    #[test]
    fn a_new_lock_outlasts_a_list_that_lags_but_not_its_removal() {
        let ours = BotInstance("a".into());
        let mut locks = Locks::default();
        locks.made(&ours);
        locks.listed(Vec::new(), Instant::now());
        assert_eq!(locks.state_of(&ours), LockState::Locked);
        locks.listed(Vec::new(), Instant::now() + LIST_LAG);
        assert_eq!(locks.state_of(&ours), LockState::Unlocked);
    }
}
