//! One round of a pass over a Cluster, without its I/O: gather, plan, and compare the plan with what
//! is stored. The operator, the dry run and the tests all repeat this until no request is left.

mod describe;
mod diff;
mod gather;
mod ownership;
mod step;
#[cfg(test)]
mod tests;

pub use self::step::{Request, Step};
use super::memory::{Hold, Memory, Planned, Provenance};
use crate::{
    api::{Role, Stage},
    model::Time,
    plan::{self, Call, Input, Observed, Settings, Task, Verdict, rollout::settings_in_force},
};

/// Far more rounds than a Cluster needs. At this limit the pass ends so that other Clusters get a
/// worker, and the throttle slows down the writes that keep being undone.
pub const MAX_ROUNDS: usize = 24;

#[derive(Debug, Default)]
pub struct Round {
    /// What can be done now, side by side.
    pub steps: Vec<Step>,
    /// `None` if the round only reads what the plan needs.
    pub planned: Option<PlanOutcome>,
}

#[derive(Debug)]
pub struct PlanOutcome {
    /// Every call that the plan wants, those that are under way included.
    pub wanted_calls: Vec<Call>,
    /// The plan's next deadline.
    pub deadline: Option<Time>,
    /// When a step that is held back may be taken.
    pub retry_at: Option<Time>,
    pub verdict: Option<Verdict>,
    /// The stages that were just reached, and are to be timed.
    pub reached: Vec<Stage>,
    /// Whether a step has failed, and waits for its next try.
    pub is_failing: bool,
}

/// The steps count as started when this returns.
pub fn next_round(flags: &Settings, seen: &Observed, memory: &mut Memory, now: Time) -> Round {
    let in_force = settings_in_force(flags, seen, &memory.remembered);
    let input = input(flags, &in_force, seen, memory, now);
    let reads = gather::reads(&input, memory);
    // A read that has failed, or that only polls, does not hold the plan back.
    let first_reads: Vec<_> = reads
        .iter()
        .filter(|read| memory.retries.is_first_read(read.task()))
        .cloned()
        .collect();
    if !first_reads.is_empty() {
        return Round {
            steps: first_reads,
            planned: None,
        };
    }

    let plan = plan::plan(&input);
    let mut wanted = reads;
    wanted.extend(diff::steps(&input, &plan));
    let (steps, retry_at) = admit(&input, memory, &wanted);
    let is_failing = wanted
        .iter()
        .any(|step| memory.retries.is_failing(step.task()));
    let provenance = provenance(&input);
    let Input { objects, .. } = input;

    memory.planned(
        &Planned {
            seen,
            objects: &objects,
            published: &plan.published,
            revoked: &plan.revoked,
            wanted: &wanted,
        },
        now,
    );
    let reached = match &plan.verdict {
        Some(verdict) => {
            memory.reach_stages(&verdict.stages, seen.recorded_status(), provenance, now)
        }
        None => Vec::new(),
    };
    for step in &steps {
        memory.started(step, now);
    }
    let outcome = PlanOutcome {
        wanted_calls: plan.calls,
        deadline: plan.requeue_at,
        retry_at,
        verdict: plan.verdict,
        reached,
        is_failing,
    };
    Round {
        steps,
        planned: Some(outcome),
    }
}

pub struct Placeholders {
    /// Those that the plan wants, apart from those that have failed before.
    pub requests: Vec<Request>,
    /// Whether nobody has worked on the Cluster before, so that its placeholder is timed.
    pub is_untouched: bool,
}

pub fn placeholders(flags: &Settings, seen: &Observed, memory: &Memory, now: Time) -> Placeholders {
    let in_force = settings_in_force(flags, seen, &memory.remembered);
    let input = input(flags, &in_force, seen, memory, now);
    let mut requests: Vec<_> = plan::placeholders(&input)
        .iter()
        .filter_map(|desired| diff::request(&input, desired))
        .collect();
    requests.retain(|request| {
        let step = request.clone().into();
        !memory.retries.has_failed(request.task()) && memory.retries.hold(&step, now).is_none()
    });
    Placeholders {
        requests,
        is_untouched: provenance(&input) == Provenance::New
            && !input.last_good.stages.has(&Stage::Placeholder),
    }
}

fn input<'a>(
    flags: &'a Settings,
    settings: &'a Settings,
    seen: &'a Observed,
    memory: &'a Memory,
    now: Time,
) -> Input<'a> {
    let objects = ownership::of_all(settings, seen, &memory.remembered);
    Input::new(
        flags,
        settings,
        seen,
        &memory.remembered,
        memory.retries.attempts(now),
        objects,
        now,
    )
}

/// Picks the steps that may be taken now. Also returns when the first of the others may.
fn admit(input: &Input, memory: &Memory, wanted: &[Step]) -> (Vec<Step>, Option<Time>) {
    let mut later = Vec::new();
    let mut is_due = |step: &Step| match memory.retries.hold(step, input.now) {
        None => true,
        Some(Hold::Until(time)) => {
            later.push(time);
            false
        }
        Some(Hold::UntilWoken) => false,
    };
    let mut steps: Vec<Step> = wanted.iter().filter(|step| is_due(step)).cloned().collect();

    // A stale cache must not cause a clean-up, so the API server is asked for the Cluster first.
    let is_cleanup = |step: &Step| step.is_cleanup(&input.phase);
    if !input.gathered.confirms(&input.seen.subject) && steps.iter().any(is_cleanup) {
        let confirm = Step::from(Request::Confirm);
        steps.retain(|step| !is_cleanup(step) && *step != confirm);
        if is_due(&confirm) {
            steps.push(confirm);
        }
    }

    if let Some(hold) = memory.retries.status_hold(&steps, input.now) {
        if let Hold::Until(time) = hold
            && steps.iter().any(Step::is_status)
        {
            later.push(time);
        }
        steps.retain(|step| !step.is_status());
    }
    (steps, later.into_iter().min())
}

fn provenance(input: &Input) -> Provenance {
    let is_untouched = input
        .cluster()
        .is_some_and(|cluster| !cluster.is_enrolled())
        && input.status().conditions.is_empty()
        && !input.seen.objects.contains_key(&Role::Ledger);
    if !input.inherited.is_empty() {
        Provenance::Adopted
    } else if is_untouched {
        Provenance::New
    } else {
        Provenance::Enrolled
    }
}

impl Round {
    /// Once a round has no request, nothing changes until a call ends or a watch reports.
    pub fn is_last(&self) -> bool {
        self.steps.iter().all(|step| step.request().is_none())
    }
}

/// Whether a call is of no use any more once no plan wants it. The others change something, and
/// their answers must be heard.
pub fn may_be_dropped(task: Task) -> bool {
    matches!(task, Task::Issue(_) | Task::Probe(_))
}
