//! Takes Clusters from the queue, and runs a pass over each.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::Utc;
use futures::future::join_all;
use tokio::task::yield_now;

use super::{
    execute,
    operator::Operator,
    queue::{Lane, WorkItem},
    state::Record,
};
use crate::{
    api::{Key, Role, Stage, Waiting},
    model::Time,
    plan::{
        self, Plan,
        core::{Feedback, Memory, Observed, Request, Settings, Step, Task},
        pass::{self, End, Environment},
        status::Summary,
    },
};

const PAUSE_AFTER_MAX_ROUNDS: Duration = Duration::from_secs(1);
/// A fill takes two: one writes the ledger, and the next the Secret.
const URGENT_ROUNDS: usize = 2;
/// The full plan would hold up Teleport's answer, which starts the next pass. So it waits this long.
const CERTIFICATE_WAIT: Duration = Duration::from_millis(5);
/// Lets a lock reach Teleport, and a filled Secret its watchers, before other writes add load.
const HEAD_START: Duration = Duration::from_millis(1);

pub async fn serve(operator: Arc<Operator>) -> Infallible {
    loop {
        let item = operator.queue.next().await;
        operator
            .metrics
            .queue_wait(item.lane.label(), item.queued_at.elapsed());
        let lane = item.lane;
        // Boxed, because tasks are over-aligned, and glibc cannot reuse the gap a large one leaves.
        operator.work.spawn(Box::pin(take(operator.clone(), item)));
        // Passes over healthy Clusters never await, so a run of them would starve socket I/O.
        if lane == Lane::Routine {
            yield_now().await;
        }
    }
}

async fn take(operator: Arc<Operator>, item: WorkItem) {
    let wake_in = match item.lane {
        _ if !operator.may_work() => None,
        Lane::Placeholder => place(&operator, &item.key).await,
        Lane::Urgent | Lane::Routine => reconcile(&operator, &item).await,
    };
    operator.queue.done(&item, wake_in);
}

/// Writes placeholders and nothing else, over connections that no other work uses.
async fn place(operator: &Arc<Operator>, key: &Key) -> Option<Duration> {
    let settings = operator.settings();
    let (seen, requests) = {
        let mut state = operator.state();
        let seen = state.observe(&operator.options, key);
        let memory = &state.record(key).memory;
        let requests = plan::placeholders(plan::planner(settings, &seen, memory, Utc::now()));
        (seen, requests)
    };
    let write = async |request: &Request| {
        let is_written =
            execute::request(operator, &operator.placeholder_client, key, request).await;
        if is_written && request.task() == Task::Object(Role::Kubeconfig) {
            let (mut state, now) = (operator.state(), Utc::now());
            let memory = &mut state.record(key).memory;
            if plan::is_first_placeholder(plan::planner(settings, &seen, memory, now)) {
                memory.apply(Feedback::PlaceholderWritten, now);
                time_stages(operator, &seen, &[Stage::Placeholder], now);
            }
        }
    };
    join_all(requests.iter().map(write)).await;
    // A grant for a Cluster that is enrolled already can be filled at once.
    let can_fill = !seen.grants.all.is_empty() && seen.objects.contains_key(&Role::Ledger);
    (operator.queue).push(
        key.clone(),
        if can_fill {
            Lane::Urgent
        } else {
            Lane::Routine
        },
    );
    None
}

/// Returns the delay after which to requeue the Cluster, if any.
async fn reconcile(operator: &Arc<Operator>, item: &WorkItem) -> Option<Duration> {
    let (key, started) = (&item.key, Instant::now());
    let mut live = Live { operator, item };
    for _ in 0..URGENT_ROUNDS {
        let Some(steps) = live.start_urgent_steps() else {
            break;
        };
        if steps.iter().all(|it| matches!(it.task(), Task::Issue(_))) {
            return Some(CERTIFICATE_WAIT);
        }
        live.execute(steps).await;
    }
    match pass::run(&mut live).await {
        End::Abandoned => None,
        End::Settled(plan) => {
            operator.metrics.reconcile(result(&plan), started.elapsed());
            let mut state = operator.state();
            if plan.summary.is_none()
                && plan.wake_at.is_none()
                && state.record(key).memory.is_idle()
            {
                state.records.remove(key);
            }
            (plan.wake_at).map(|at| (at - Utc::now()).to_std().unwrap_or_default())
        }
        End::Unsettled => {
            tracing::warn!(cluster = %key, "the Cluster's objects keep changing; is another controller writing them?");
            operator.metrics.reconcile("error", started.elapsed());
            Some(PAUSE_AFTER_MAX_ROUNDS)
        }
    }
}

/// Runs one pass against the real API server and Teleport.
struct Live<'a> {
    operator: &'a Arc<Operator>,
    item: &'a WorkItem,
}

impl Live<'_> {
    /// These go ahead of the full plan, since a user is waiting.
    fn start_urgent_steps(&self) -> Option<Vec<Step>> {
        let (operator, key, now) = (self.operator, &self.item.key, Utc::now());
        if self.item.lane != Lane::Urgent || !operator.may_work() || !operator.queue.is_open() {
            return None;
        }
        let mut state = operator.state();
        // The fill is timed only if a full plan has seen the Secret pending, so wait for one.
        state.record(key).summary?;
        let seen = state.observe(&operator.options, key);
        let record = state.record(key);
        let planner = plan::planner(operator.settings(), &seen, &record.memory, now);
        let steps = plan::urgent_steps(planner);
        for step in &steps {
            record.memory.apply(Feedback::Started(step), now);
        }
        self.start_calls(record, &steps);
        (!steps.is_empty()).then_some(steps)
    }

    /// Runs under the state's lock, so that each call gets the UID that it was planned for.
    fn start_calls(&self, record: &mut Record, steps: &[Step]) {
        if steps.iter().any(Step::leads_to_fill) {
            (record.obtainable_since).get_or_insert(self.item.queued_at.into_std());
        }
        for step in steps {
            if let Step::Call(call) = step {
                let (key, uid) = (self.item.key.clone(), record.memory.uid().cloned());
                execute::call::start(self.operator, key, uid, call.clone());
            }
        }
    }
}

impl Environment for Live<'_> {
    fn observe(
        &mut self,
        make_plan: impl FnOnce(&Settings, &Observed, &mut Memory, Time) -> Plan,
    ) -> Option<Plan> {
        let (operator, key) = (self.operator, &self.item.key);
        if !operator.may_work() || !operator.queue.is_open() {
            return None;
        }
        let (mut state, now) = (operator.state(), Utc::now());
        let seen = state.observe(&operator.options, key);
        let record = state.record(key);
        let plan = make_plan(operator.settings(), &seen, &mut record.memory, now);
        time_stages(operator, &seen, &plan.reached, now);
        let is_outside = |summary: Option<Summary>| summary.is_some_and(|it| it.is_out_of_scope());
        if is_outside(record.summary) != is_outside(plan.summary) {
            operator.scope_changed.notify_one();
        }
        record.summary = plan.summary;
        self.start_calls(record, &plan.steps);
        Some(plan)
    }

    async fn execute(&mut self, steps: Vec<Step>) {
        let operator = self.operator;
        let requests = Vec::from_iter(steps.iter().filter_map(Step::request));
        if steps.iter().any(|step| step.task() == Task::Revoke) {
            tokio::time::sleep(HEAD_START).await;
        } else if requests.is_empty() {
            // Lets the background calls begin before the next plan is made.
            yield_now().await;
        }
        let send = |request| execute::request(operator, &operator.client, &self.item.key, request);
        join_all(requests.iter().copied().map(send)).await;
        if requests.into_iter().any(Request::fills) {
            tokio::time::sleep(HEAD_START).await;
        }
    }
}

fn time_stages(operator: &Operator, seen: &Observed, stages: &[Stage], now: Time) {
    let Some(cluster) = seen.subject.cluster() else {
        return;
    };
    for stage in stages {
        operator.metrics.stage(
            stage.label(),
            (now - cluster.started_at).to_std().unwrap_or_default(),
        );
    }
}

fn result(plan: &Plan) -> &'static str {
    match plan.summary.map(|summary| summary.reason) {
        _ if plan.failing => "error",
        None => "done",
        Some(None) => "ready",
        Some(Some(reason)) => match reason.waiting() {
            Waiting::Error => "error",
            _ if reason.is_fatal() => "failed",
            Waiting::Watched | Waiting::Unwatchable | Waiting::Permanent => "waiting",
        },
    }
}
