//! When each step may be taken: not while it is under way, backing off, throttled or polled too soon.

use std::time::Duration;

use super::{Failure, throttle::Throttle};
use crate::{
    api::{Problem, Reason, Role, Waiting, retry},
    controller::pass::Step,
    model::Time,
    plan::{Attempts, Call, SmallMap, Task, TbotChange, schedule},
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Conflicts are routine, so this many in a row are retried at once and not reported.
const QUIET_CONFLICTS: u32 = 3;
/// How long the status waits for a call, so that it does not show every state in between.
const SETTLE_TIME: Duration = Duration::from_millis(500);
/// tbot restarts well within this time after its configuration has changed.
const TBOT_RESTART_TIME: Duration = Duration::from_secs(300);
const MAX_TBOT_RESTARTS: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct Retries {
    backoffs: SmallMap<Task, Backoff>,
    /// The calls that have not answered yet, with their start times.
    running: SmallMap<Task, Time>,
    /// The reads that no watch can stand in for, and that are therefore repeated.
    polls: SmallMap<Task, Repeated>,
    throttle: Throttle,
    /// Since when tbot's output is late, and how often tbot was restarted for it.
    tbot_restarts: Option<Repeated>,
    /// Until this time tbot may recreate the staging Secret that berth deleted.
    tbot_may_write_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Until(Time),
    /// Only the end of a call, or a change that a watch reports, can help.
    UntilWoken,
}

#[derive(Clone, Debug)]
struct Backoff {
    failures: u32,
    hold: Hold,
    /// `None` while it is not worth reporting.
    problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug)]
struct Repeated {
    last: Time,
    count: u32,
}

impl Retries {
    pub fn attempts(&self, now: Time) -> Attempts {
        let mut failures = SmallMap::default();
        for (task, problem) in self.throttle.fights(now) {
            failures.insert(task, problem);
        }
        for (task, backoff) in self.backoffs.iter() {
            if let Some(problem) = &backoff.problem {
                failures.insert(*task, problem.clone());
            }
        }
        Attempts {
            running: self.running.iter().map(|(task, _)| *task).collect(),
            failures,
        }
    }

    /// `None` if the step may be taken now.
    pub fn hold(&self, step: &Step, now: Time) -> Option<Hold> {
        let task = step.task();
        let backoff = self.backoffs.get(&task).map(|backoff| backoff.hold);
        let poll = self
            .polls
            .get(&task)
            .map(|poll| schedule::after(poll.last, retry::look_again(poll.count)));
        let holds = [
            self.is_running(task).then_some(Hold::UntilWoken),
            backoff,
            poll.map(Hold::Until),
            self.throttle.delay(step, now).map(Hold::Until),
            self.tbot_restart_hold(step, now),
        ];
        let mut latest = now;
        for hold in holds.into_iter().flatten() {
            match hold {
                Hold::UntilWoken => return Some(hold),
                Hold::Until(time) => latest = latest.max(time),
            }
        }
        (latest > now).then_some(Hold::Until(latest))
    }

    /// A status waits for the first try of every other step, so that a Cluster that goes straight to
    /// Ready has one write of its status and one Event. It never waits for a retry.
    pub fn status_hold(&self, steps: &[Step], now: Time) -> Option<Hold> {
        let first_tries = steps
            .iter()
            .filter(|step| !step.is_status() && !self.has_failed(step.task()));
        let (requests, calls): (Vec<&Step>, Vec<&Step>) =
            first_tries.partition(|step| step.request().is_some());
        if !requests.is_empty() {
            return Some(Hold::UntilWoken);
        }
        let running = self
            .running
            .iter()
            .filter(|(task, _)| !self.has_failed(**task));
        let latest_start = running
            .map(|(_, started)| *started)
            .chain(calls.iter().map(|_| now))
            .max()?;
        let until = schedule::after(latest_start, SETTLE_TIME);
        (until > now).then_some(Hold::Until(until))
    }

    pub fn is_running(&self, task: Task) -> bool {
        self.running.has(&task)
    }

    pub fn is_first_read(&self, task: Task) -> bool {
        !self.backoffs.has(&task) && !self.polls.has(&task)
    }

    pub fn has_failed(&self, task: Task) -> bool {
        self.problem(task).is_some()
    }

    /// Whether the task has failed with an error that is retried.
    pub fn is_failing(&self, task: Task) -> bool {
        self.problem(task)
            .is_some_and(|problem| problem.reason.waiting() == Waiting::Error)
    }

    pub fn may_tbot_write(&self, now: Time) -> bool {
        self.tbot_may_write_until > Some(now)
    }

    /// Whether the memory can be dropped, once the Cluster has nothing left to plan.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.backoffs.is_empty()
    }

    fn problem(&self, task: Task) -> Option<&Problem> {
        self.backoffs.get(&task)?.problem.as_ref()
    }

    fn tbot_restart_hold(&self, step: &Step, now: Time) -> Option<Hold> {
        let Step::Call(Call::Tbot(TbotChange::Restart {
            first_after,
            then_after,
        })) = step
        else {
            return None;
        };
        let restarts = self.tbot_restarts.unwrap_or(Repeated {
            last: now,
            count: 0,
        });
        let pause = match restarts.count {
            0 => *first_after,
            1..MAX_TBOT_RESTARTS => then_after.saturating_mul(1 << restarts.count),
            _ => return Some(Hold::UntilWoken),
        };
        Some(Hold::Until(schedule::after(restarts.last, pause)))
    }
}

/// The changes, which only the memory makes.
impl Retries {
    pub(super) fn only_running(self) -> Self {
        Self {
            running: self.running,
            ..Self::default()
        }
    }

    /// Resets whatever the plan no longer wants. `is_remembered` says whether a read's result is kept.
    pub(super) fn planned(
        &mut self,
        wanted: &[Step],
        is_remembered: impl Fn(Task) -> bool,
        now: Time,
    ) {
        // A confirmation is added after the plan, for as long as another step needs it.
        let is_wanted = |task: &Task| {
            wanted.iter().any(|step| step.task() == *task)
                || (*task == Task::Confirm && !wanted.is_empty())
        };
        self.backoffs.retain(|task, _| is_wanted(task));
        self.polls
            .retain(|task, _| is_remembered(*task) || is_wanted(task));
        self.throttle.observe(wanted, now);

        let is_restart =
            |step: &Step| matches!(step, Step::Call(Call::Tbot(TbotChange::Restart { .. })));
        if wanted.iter().any(is_restart) {
            self.tbot_restarts.get_or_insert(Repeated {
                last: now,
                count: 0,
            });
        } else {
            self.tbot_restarts = None;
        }
    }

    pub(super) fn start(&mut self, task: Task, now: Time) {
        self.running.insert(task, now);
    }

    pub(super) fn discard(&mut self, task: Task) {
        self.running.remove(&task);
    }

    pub(super) fn succeed(&mut self, step: &Step, now: Time) {
        self.running.remove(&step.task());
        self.backoffs.remove(&step.task());
        self.throttle.count(step, now);
        if let (Step::Call(Call::Tbot(TbotChange::Restart { .. })), Some(restarts)) =
            (step, &mut self.tbot_restarts)
        {
            *restarts = Repeated {
                last: now,
                count: restarts.count + 1,
            };
        }
    }

    pub(super) fn fail(&mut self, task: Task, failure: Failure, now: Time, jitter: f64) {
        self.running.remove(&task);
        let failures = self
            .backoffs
            .get(&task)
            .map_or(1, |backoff| backoff.failures.saturating_add(1));
        let mut problem = match failure {
            Failure::Conflict(_) if failures <= QUIET_CONFLICTS => {
                return self.backoffs.insert(
                    task,
                    Backoff {
                        failures,
                        hold: Hold::Until(now),
                        problem: None,
                    },
                );
            }
            Failure::Conflict(problem) | Failure::Timeout(problem) | Failure::Other(problem) => {
                problem
            }
        };
        // The Cluster goes only with its own namespace. Another may come back, so that is retried.
        let is_elsewhere = matches!(task, Task::Object(role) if !role.is_beside_cluster());
        if problem.reason == Reason::NamespaceTerminating && is_elsewhere {
            problem.reason = Reason::KubernetesError;
        }
        let hold = match problem.reason.waiting() {
            Waiting::Error => Hold::Until(schedule::after(
                now,
                retry::backoff(failures, MAX_BACKOFF, jitter),
            )),
            Waiting::Unwatchable => Hold::Until(schedule::after(now, retry::look_again(failures))),
            Waiting::Watched | Waiting::Permanent => Hold::UntilWoken,
        };
        self.backoffs.insert(
            task,
            Backoff {
                failures,
                hold,
                problem: Some(problem),
            },
        );
    }

    pub(super) fn forget_failure(&mut self, task: Task) {
        self.backoffs.remove(&task);
    }

    pub(super) fn count_read(&mut self, task: Task, now: Time) {
        let count = self
            .polls
            .get(&task)
            .map_or(1, |poll| poll.count.saturating_add(1));
        self.polls.insert(task, Repeated { last: now, count });
    }

    pub(super) fn deleted(&mut self, role: Role, now: Time) {
        self.polls.insert(
            Task::Read(role),
            Repeated {
                last: now,
                count: 1,
            },
        );
        if role == Role::TbotOutput {
            self.tbot_may_write_until = Some(schedule::after(now, TBOT_RESTART_TIME));
        }
    }

    pub(super) fn wait_for_tbot_afresh(&mut self) {
        self.tbot_restarts = None;
    }

    /// Teleport's state has changed, so the calls that failed there are retried at once.
    pub(super) fn retry_teleport(&mut self, now: Time) {
        for (task, backoff) in self.backoffs.iter_mut() {
            if matches!(
                task,
                Task::Tokens | Task::Revoke | Task::Evict | Task::Issue(_) | Task::Probe(_)
            ) {
                backoff.failures = 0;
                backoff.hold = Hold::Until(now);
            }
        }
    }
}
