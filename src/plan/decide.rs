//! From what is observed to a plan.

use super::{
    adoption, claim,
    core::{Memory, Observed, Planner, Provenance, Request, Retained, Settings, Step, Task},
    grant, lifecycle, order, shard,
    status::{self, Summary},
};
use crate::{
    api::{Role, Stage, Waiting},
    model::Time,
};

#[derive(Debug)]
pub struct Plan {
    /// What can be done now, side by side.
    pub steps: Vec<Step>,
    /// The next deadline, or the next try of something that failed.
    pub wake_at: Option<Time>,
    /// `None` for a Cluster that is gone or not ours.
    pub summary: Option<Summary>,
    /// The stages that were just reached, and are to be timed.
    pub reached: Vec<Stage>,
    /// Some step has failed, and waits for its next try.
    pub failing: bool,
    pub retained: Retained,
}

pub fn planner<'a>(
    settings: &'a Settings,
    seen: &'a Observed,
    memory: &'a Memory,
    now: Time,
) -> Planner<'a> {
    Planner::new(settings, seen, memory, now, lifecycle::take_over)
}

pub fn plan(mut planner: Planner) -> Plan {
    let (memory, now) = (planner.memory, planner.now);
    let before = planner.seen.recorded_status().clone();
    let (mut summary, mut reached) = (None, Vec::new());
    let (report, grants) = match shard::prepare(&mut planner) {
        true => lifecycle::plan(&mut planner, &before),
        false => Default::default(),
    };
    if let Some((report, cluster)) = report.zip(planner.cluster()) {
        summary = Some(status::plan(&mut planner, cluster, &report, &before));
        let mut stages = memory.stages().clone();
        reached = stages.advance(|it| report.stage(it), &before, provenance(&planner), now);
        planner.retained.stages = Some(stages);
    }
    grant::write_statuses(&mut planner, grants);
    planner.retain_ownership();
    let (mut steps, wake_at, retained) = (planner.steps, planner.wake_at, planner.retained);
    order::keep_first(&mut steps);
    let mut problems = (retained.wanted.iter()).filter_map(|&task| memory.problem(task));
    let failing = problems.any(|problem| problem.reason.waiting() == Waiting::Error);
    Plan {
        steps,
        wake_at,
        summary,
        reached,
        failing,
        retained,
    }
}

/// The writes that give a Cluster and its grants their placeholders, if that is what they need next.
pub fn placeholders(mut planner: Planner) -> Vec<Request> {
    if let Some(cluster) = planner.seen.subject.served()
        && !shard::is_handed_over(&planner, cluster)
    {
        claim::plan(&mut planner, cluster);
    }
    grant::placeholders(&mut planner);
    let writes = planner.steps.iter().filter(|it| !it.is_read());
    let requests = writes.filter_map(Step::request).cloned();
    (requests.filter(|it| !matches!(it, Request::Delete(..)))).collect()
}

/// Whether the placeholder that was just written is the first of a new Cluster, and so is timed.
pub fn is_first_placeholder(planner: Planner) -> bool {
    let reached = planner.memory.stages().reached_at(Stage::Placeholder);
    provenance(&planner) == Provenance::New && reached.is_none()
}

/// The next steps towards a lock or a kubeconfig. The full plan has them too, but takes three times
/// as long to make.
pub fn urgent_steps(mut planner: Planner) -> Vec<Step> {
    if let Some(cluster) = planner.seen.subject.served()
        && !shard::is_handed_over(&planner, cluster)
    {
        lifecycle::kubeconfigs(&mut planner, cluster);
    }
    let (mut steps, records_certificate) = (planner.steps, !planner.unrecorded.is_empty());
    order::keep_first(&mut steps);
    let revokes = steps.iter().any(|step| step.task() == Task::Revoke);
    steps.retain(|step| match step.task() {
        // A lock goes out ahead of the request for the next certificate.
        task if revokes => task == Task::Revoke,
        Task::Object(Role::Ledger) => records_certificate && !step.is_read(),
        _ => step.leads_to_fill(),
    });
    steps
}

fn provenance(planner: &Planner) -> Provenance {
    let is_untouched = planner.cluster().is_some_and(|it| !it.is_enrolled())
        && planner.seen.recorded_status().conditions.is_empty()
        && !planner.seen.objects.contains_key(&Role::Ledger);
    match adoption::applies(planner) {
        true => Provenance::Adopted,
        false if is_untouched => Provenance::New,
        false => Provenance::Enrolled,
    }
}
