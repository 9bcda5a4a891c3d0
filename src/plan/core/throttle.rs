//! The one bound on repeated writes to an object, whatever makes them necessary.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;

use super::{
    schedule,
    small_map::SmallMap,
    step::{Call, Request, Step, Task, TbotChange},
};
use crate::{api::retry, model::Time};

/// This many writes in quick succession pass without delay.
const BURST: u32 = 10;
/// An object that has needed no write for this long starts afresh.
const CALM: TimeDelta = TimeDelta::seconds(1);
/// After this many writes in a row were undone, berth reports a fight with another writer.
const FIGHT: u32 = 3;

/// What is counted. Withdrawals and deletions count apart, so that no fight delays them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Write(Task),
    Withdrawal(Task),
    Deletion(Task),
}

#[derive(Clone, Debug, Default)]
pub struct Throttle(SmallMap<Target, Burst>);

#[derive(Clone, Copy, Debug)]
struct Burst {
    writes: u32,
    /// How many of the latest writes only repeated the one before.
    repeats: u32,
    content: u64,
    last_write: Time,
    /// Whether any plan since the last write has found the object as it should be.
    has_held: bool,
    idle_since: Option<Time>,
}

pub struct Delay {
    pub until: Time,
    pub is_fight: bool,
}

impl Target {
    /// `None` for a step that writes nothing in Kubernetes.
    pub fn of(step: &Step) -> Option<Self> {
        match step {
            _ if step.is_read() => None,
            Step::Request(Request::Delete(..)) => Some(Self::Deletion(step.task())),
            Step::Request(request) if request.withdraws() => Some(Self::Withdrawal(step.task())),
            Step::Call(Call::Tbot(TbotChange::Unrefer(_))) => Some(Self::Withdrawal(step.task())),
            Step::Request(_) | Step::Call(Call::Tbot(_)) => Some(Self::Write(step.task())),
            Step::Call(_) => None,
        }
    }
}

impl Throttle {
    /// Past the burst, a write waits a second. One that keeps being undone waits up to 30.
    pub fn delay(&self, target: Target, now: Time) -> Option<Delay> {
        let burst = (self.0.get(&target)).filter(|it| it.writes >= BURST && !it.is_over(now))?;
        let pause = retry::look_again((burst.repeats + 2).saturating_sub(BURST));
        Some(Delay {
            until: schedule::after(burst.last_write, pause),
            is_fight: burst.repeats >= FIGHT,
        })
    }

    /// Records which writes a plan wants, now or later.
    pub fn observe(&mut self, wanted: &[Target], now: Time) {
        self.0.retain(|target, burst| {
            let is_over = burst.is_over(now);
            if wanted.contains(target) {
                burst.idle_since = None;
            } else {
                burst.has_held = true;
                burst.idle_since.get_or_insert(now);
            }
            !is_over
        });
    }

    /// Records a step that has succeeded.
    pub fn count(&mut self, step: &Step, now: Time) {
        let Some(target) = Target::of(step) else {
            return;
        };
        let before = self.0.get(&target).filter(|it| !it.is_over(now));
        let content = content(step);
        let repeated = before.filter(|it| !it.has_held || it.content == content);
        let burst = Burst {
            writes: before.map_or(1, |it| it.writes.saturating_add(1)),
            repeats: repeated.map_or(0, |it| (it.repeats + 1).min(2 * BURST)),
            content,
            last_write: now,
            has_held: false,
            idle_since: None,
        };
        self.0.insert(target, burst);
    }
}

impl Burst {
    fn is_over(&self, now: Time) -> bool {
        self.idle_since.is_some_and(|since| now - since >= CALM)
    }
}

/// Equal for two steps of one task that would leave the object the same.
fn content(step: &Step) -> u64 {
    let mut hasher = DefaultHasher::new();
    match step {
        Step::Request(
            Request::Create(_, _, fields)
            | Request::Update(_, _, fields)
            | Request::Recreate(_, _, fields),
        ) => fields.hash(&mut hasher),
        Step::Request(Request::SetStatus(_, status)) => {
            for condition in &status.conditions {
                condition.reason.hash(&mut hasher);
            }
            let expiries = (status.kubeconfig_expires_at, status.tokens_expire_at);
            (expiries, &status.observed_renew, &status.observed_revoke).hash(&mut hasher);
        }
        Step::Request(Request::SetGrantStatus(_, status)) => {
            for condition in &status.conditions {
                condition.reason.hash(&mut hasher);
            }
            (
                status.kubeconfig_expires_at,
                &status.observed_revoke,
                status.observed_generation,
            )
                .hash(&mut hasher);
        }
        Step::Request(_) | Step::Call(_) => {}
    }
    hasher.finish()
}
