//! Collects the steps and the wake-up time of one plan, and holds back what must wait.

use std::borrow::Cow;

use super::{
    feedback::Retained,
    memory::Memory,
    observed::Observed,
    progress::Progress,
    settings::Settings,
    step::{Call, Request, Step, Task},
    throttle::Target,
};
use crate::{
    api::{Certificate, Key, Problem, Reason, Role},
    model::{Cluster, Reference, Stored, Time},
};

/// Decides on an object that has one of our names and none of our labels. `Ok` takes it over.
pub type TakeOver = fn(&Planner, Role, &Stored) -> Result<(), Refusal>;

/// Why an object under one of our names is left alone.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// Follows the object's kind and name in the message.
    pub advice: &'static str,
}

impl Refusal {
    pub const NOT_OURS: Self = Self {
        reason: Reason::ObjectConflict,
        advice: "was not made by berth. Delete it, or rename the Cluster",
    };
    pub const NOT_THE_GRANTS: Self = Self {
        reason: Reason::ObjectConflict,
        advice: "was not made for this grant. Delete it, or create the grant with another spec.secret.name",
    };
}

pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub seen: &'a Observed,
    pub memory: &'a Memory,
    pub now: Time,
    pub teleport_name: String,
    pub steps: Vec<Step>,
    pub wake_at: Option<Time>,
    /// The first problem that blocks a renewal, or that keeps undoing a write.
    pub health_problem: Option<Problem>,
    /// Certificates that wait to be written to the ledger, before they may be published.
    pub unrecorded: Vec<Certificate>,
    pub retained: Retained,
    pub(super) take_over: TakeOver,
}

impl<'a> Planner<'a> {
    pub fn new(
        settings: &'a Settings,
        seen: &'a Observed,
        memory: &'a Memory,
        now: Time,
        take_over: TakeOver,
    ) -> Self {
        Self {
            settings,
            seen,
            memory,
            now,
            teleport_name: seen.names.teleport(&settings.layout, &seen.key),
            steps: Vec::new(),
            wake_at: None,
            health_problem: None,
            unrecorded: Vec::new(),
            retained: Retained::default(),
            take_over,
        }
    }

    pub fn cluster(&self) -> Option<&'a Cluster> {
        self.seen.subject.cluster().map(|cluster| &**cluster)
    }

    pub fn place(&self, role: Role) -> Key {
        let uid = self.cluster().map_or("", |cluster| &cluster.revision.uid);
        match self.seen.grants.of_role(role) {
            Some(grant) => grant.secret.clone(),
            None => role.place(&self.settings.layout, self.seen.naming, &self.seen.key, uid),
        }
    }

    /// What stands for the Cluster in the names of objects outside its namespace.
    pub fn stem(&self) -> Cow<'a, str> {
        self.seen.naming.stem(&self.seen.key)
    }

    /// How a release names our object of this role.
    pub fn reference(&self, role: Role) -> Reference {
        Reference {
            kind: role.kind(),
            name: self.place(role).name,
        }
    }

    /// For an unfinished task: `Blocked` with its last failure, or else `Pending`.
    pub fn progress_of(&self, task: Task) -> Progress {
        (self.memory.problem(task).cloned()).map_or(Progress::Pending, Progress::Blocked)
    }

    /// Done once `deadline` has passed. Until then, requeues the Cluster for that time.
    pub fn wait_until(&mut self, deadline: Time) -> Progress {
        if deadline <= self.now {
            return Progress::Done;
        }
        self.wake_at = Some(self.wake_at.map_or(deadline, |other| other.min(deadline)));
        Progress::Pending
    }

    /// Takes a step, unless its task is under way, backing off or throttled.
    pub fn attempt(&mut self, step: impl Into<Step>) -> Progress {
        let step = step.into();
        let (task, target) = (step.task(), Target::of(&step));
        self.retained.writes.extend(target);

        let delay = target.and_then(|target| self.memory.throttle().delay(target, self.now));
        let progress = match (self.progress_of(task), &delay) {
            (Progress::Pending, Some(delay)) if delay.is_fight => Reason::ObjectRewritten
                .because(format_args!(
                    "berth has to {step} over and over: an admission webhook, a policy or another controller undoes it. Exempt berth's objects. It tries again within 30 s."
                ))
                .into(),
            (progress, _) => progress,
        };
        let matters =
            |it: &&Problem| task.bears_on_health() || it.reason == Reason::ObjectRewritten;
        if self.health_problem.is_none() {
            self.health_problem = progress.problem().filter(matters).cloned();
        }
        let retry_at = self.memory.backoff(task).map(|backoff| backoff.retry_at);
        let may_try = retry_at.is_none_or(|at| at.is_some_and(|at| self.wait_until(at).is_done()));
        match may_try && delay.is_none_or(|delay| self.wait_until(delay.until).is_done()) {
            true => self.start(step),
            false => self.retained.wanted.push(task),
        }
        progress
    }

    /// Takes a step regardless of backoff and throttle, unless its task is under way.
    pub fn start(&mut self, step: Step) {
        let task = step.task();
        let is_planned = self.steps.iter().any(|planned| planned.task() == task);
        if !self.memory.is_running(task) && !is_planned {
            self.steps.push(step);
        }
        self.retained.wanted.push(task);
    }

    /// Makes no call during an outage. Every Cluster is requeued when Teleport is back.
    pub fn call_teleport(&mut self, call: Call) -> Progress {
        match self.seen.teleport.outage() {
            Some(problem) => {
                self.health_problem.get_or_insert_with(|| problem.clone());
                problem.clone().into()
            }
            None => self.attempt(call),
        }
    }

    /// Runs `cleanup`, but holds its steps back until the API server has confirmed the cache.
    pub fn after_confirmation<T>(&mut self, cleanup: impl FnOnce(&mut Self) -> T) -> T {
        let earlier = self.steps.len();
        let result = cleanup(self);
        if !self.memory.confirms(&self.seen.subject)
            && !self.steps[earlier..].iter().all(Step::is_read)
        {
            self.steps.truncate(earlier);
            self.attempt(Request::Confirm);
        }
        result
    }
}
