//! The one bound on repeated writes to an object, whatever makes them necessary.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;

use crate::{
    api::{Condition, Problem, Reason, retry},
    controller::pass::{Request, Step},
    model::Time,
    plan::{Call, SmallMap, Task, TbotChange, schedule},
};

/// This many writes in quick succession pass without delay.
const BURST: u32 = 10;
/// An object that has needed no write for this long starts afresh.
const CALM: TimeDelta = TimeDelta::seconds(1);
/// After this many writes in a row were undone, berth reports a fight with another writer.
const FIGHT: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct Throttle(SmallMap<(Task, Effect), Burst>);

/// Withdrawals and deletions are counted apart from other writes, so that no fight delays them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Write,
    Withdrawal,
    Deletion,
}

#[derive(Clone, Debug)]
struct Burst {
    writes: u32,
    /// How many of the latest writes only repeated the one before.
    repeats: u32,
    content: u64,
    last_write: Time,
    /// Whether any plan since the last write has found the object as it should be.
    has_held: bool,
    idle_since: Option<Time>,
    /// The write in words, once it has been undone often enough to count as a fight.
    fought_over: Option<Box<str>>,
}

impl Throttle {
    /// Past the burst, a write waits a second. One that keeps being undone waits up to 30.
    pub fn delay(&self, step: &Step, now: Time) -> Option<Time> {
        let burst = self
            .0
            .get(&counter_of(step)?)
            .filter(|burst| burst.is_throttled(now))?;
        let pause = retry::look_again((burst.repeats + 2).saturating_sub(BURST));
        Some(schedule::after(burst.last_write, pause))
    }

    pub fn fights(&self, now: Time) -> impl Iterator<Item = (Task, Problem)> {
        self.0
            .iter()
            .filter(move |(_, burst)| burst.is_throttled(now))
            .filter_map(|((task, _), burst)| {
                let write = burst.fought_over.as_ref()?;
                let message = format!(
                    "berth has to {write} over and over: an admission webhook, a policy or another \
                 controller undoes it. Exempt berth's objects. It tries again within 30 s."
                );
                Some((*task, Reason::ObjectRewritten.because(message)))
            })
    }

    /// Records which writes a plan wants, now or later.
    pub fn observe(&mut self, wanted: &[Step], now: Time) {
        if self.0.is_empty() {
            return;
        }
        let wanted: Vec<_> = wanted.iter().filter_map(counter_of).collect();
        self.0.retain(|counter, burst| {
            let is_over = burst.is_over(now);
            if wanted.contains(counter) {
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
        let Some(counter) = counter_of(step) else {
            return;
        };
        let before = self.0.get(&counter).filter(|burst| !burst.is_over(now));
        let content = content(step);
        let repeated = before.filter(|burst| !burst.has_held || burst.content == content);
        let repeats = repeated.map_or(0, |burst| (burst.repeats + 1).min(2 * BURST));
        let burst = Burst {
            writes: before.map_or(1, |burst| burst.writes.saturating_add(1)),
            repeats,
            content,
            last_write: now,
            has_held: false,
            idle_since: None,
            fought_over: (repeats >= FIGHT).then(|| step.to_string().into()),
        };
        self.0.insert(counter, burst);
    }
}

impl Burst {
    fn is_over(&self, now: Time) -> bool {
        self.idle_since.is_some_and(|since| now - since >= CALM)
    }

    fn is_throttled(&self, now: Time) -> bool {
        self.writes >= BURST && !self.is_over(now)
    }
}

/// `None` for a step that writes nothing in Kubernetes.
fn counter_of(step: &Step) -> Option<(Task, Effect)> {
    if step.is_read() {
        return None;
    }
    let effect = match step {
        Step::Request(request) if request.deletion().is_some() => Effect::Deletion,
        Step::Request(request) if request.withdraws() => Effect::Withdrawal,
        Step::Call(Call::Tbot(TbotChange::Unrefer(_))) => Effect::Withdrawal,
        Step::Request(_) | Step::Call(Call::Tbot(_)) => Effect::Write,
        Step::Call(_) => return None,
    };
    Some((step.task(), effect))
}

/// Equal for two steps of one task that would leave the object the same.
fn content(step: &Step) -> u64 {
    let reasons = |conditions: &[Condition]| {
        Vec::from_iter(conditions.iter().map(|condition| condition.reason.clone()))
    };
    let mut hasher = DefaultHasher::new();
    match step.request() {
        Some(
            Request::Create(_, _, fields)
            | Request::Update(_, _, fields)
            | Request::UpdateOther(_, _, fields),
        ) => {
            fields.hash(&mut hasher);
        }
        Some(Request::DeleteOther(_, stored)) => stored.at.hash(&mut hasher),
        Some(Request::SetStatus(_, status)) => {
            let expiries = (status.kubeconfig_expires_at, status.tokens_expire_at);
            let answers = (&status.observed_renew, &status.observed_revoke);
            (reasons(&status.conditions), expiries, answers).hash(&mut hasher);
        }
        Some(Request::SetGrantStatus(_, status)) => {
            let answers = (status.observed_generation, &status.observed_revoke);
            (
                reasons(&status.conditions),
                status.kubeconfig_expires_at,
                answers,
            )
                .hash(&mut hasher);
        }
        _ => {}
    }
    hasher.finish()
}
