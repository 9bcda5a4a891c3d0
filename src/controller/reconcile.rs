//! Takes Clusters from the queue, and runs a pass over each.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::Utc;
use tokio::task::yield_now;
use tracing::{Instrument, Span};

use super::{
    execute::{self, Ended},
    memory::Feedback,
    operator::Operator,
    pass::{self, MAX_ROUNDS, PlanOutcome, Round, Step},
    queue::{Lane, Requeue, WorkItem},
    state::Record,
};
use crate::{
    api::{Key, Role, Stage, Waiting},
    model::Time,
    plan::{Observed, Task, status::Summary},
};

const PAUSE_AFTER_MAX_ROUNDS: Duration = Duration::from_secs(1);

pub async fn serve(operator: Arc<Operator>) -> Infallible {
    loop {
        let item = operator.queue.next().await;
        let lane = item.lane;
        operator
            .metrics
            .queue_wait(lane.label(), item.queued_at.elapsed());
        let span = span(&operator, &item.key);
        // Boxed, because tasks are over-aligned, and glibc cannot reuse the gap a large one leaves.
        operator
            .work
            .spawn(Box::pin(take(operator.clone(), item).instrument(span)));
        // Passes over healthy Clusters never await, so a run of them would starve socket I/O.
        if lane == Lane::Routine {
            yield_now().await;
        }
    }
}

/// Names are reused, so the UID tells in the log which Cluster a line is about.
fn span(operator: &Operator, key: &Key) -> Span {
    let state = operator.state();
    let present = state
        .cache
        .clusters
        .get(key)
        .map(|cluster| &cluster.revision.uid);
    let uid = present.or_else(|| state.records.get(key)?.memory.uid());
    tracing::info_span!(
        "pass",
        namespace = &*key.namespace,
        name = &*key.name,
        uid = uid.map(|uid| &**uid)
    )
}

async fn take(operator: Arc<Operator>, item: WorkItem) {
    let mut requeue = None;
    if operator.may_work() {
        match item.lane {
            Lane::Placeholder => place(&operator, &item.key).await,
            Lane::Urgent | Lane::Routine => requeue = reconcile(&operator, &item).await,
        }
    }
    operator.queue.done(&item, requeue);
}

/// Writes the plan's placeholders and nothing else, over connections that no other work uses.
async fn place(operator: &Arc<Operator>, key: &Key) {
    let settings = operator.settings();
    let (seen, placeholders) = {
        let mut state = operator.state();
        let seen = state.observe(settings, key);
        let memory = &state.record(key).memory;
        let placeholders = pass::placeholders(settings, &seen, memory, Utc::now());
        (seen, placeholders)
    };
    let client = &operator.placeholder_client;
    let endings = execute::requests(operator, client, &seen, &placeholders.requests).await;

    if placeholders.is_untouched && endings.contains(&(Task::Object(Role::Kubeconfig), Ended::Done))
    {
        let now = Utc::now();
        operator.state().record(key).memory.reach_placeholder(now);
        time_stages(operator, &seen, &[Stage::Placeholder], now);
    }
    // A grant for a Cluster that is enrolled already can be filled at once.
    let can_fill = !seen.grants.all.is_empty() && seen.objects.contains_key(&Role::Ledger);
    let lane = if can_fill {
        Lane::Urgent
    } else {
        Lane::Routine
    };
    operator.queue.push(key.clone(), lane);
}

async fn reconcile(operator: &Arc<Operator>, item: &WorkItem) -> Option<Requeue> {
    let key = &item.key;
    let started = Instant::now();
    operator.learn(key, Feedback::PassBegan);

    for _ in 0..MAX_ROUNDS {
        if !operator.may_work() || !operator.queue.is_open() {
            return None;
        }
        let (seen, round) = begin_round(operator, item);
        if round.is_last()
            && let Some(planned) = &round.planned
        {
            operator
                .metrics
                .reconcile(result(planned), started.elapsed());
            return end_pass(operator, key, planned);
        }
        // The calls go out first, so that a lock does not queue behind the writes that record it.
        if round.steps.iter().any(|step| step.request().is_none()) {
            yield_now().await;
        }
        let requests: Vec<_> = round
            .steps
            .iter()
            .filter_map(Step::request)
            .cloned()
            .collect();
        let endings = execute::requests(operator, &operator.client, &seen, &requests).await;
        // Whatever made one request hang may hang the next, so the worker goes to another Cluster.
        if endings.iter().any(|(_, ended)| *ended == Ended::TimedOut) {
            operator.metrics.reconcile("error", started.elapsed());
            return Some(Requeue {
                after: Duration::ZERO,
                lane: Lane::Routine,
            });
        }
    }
    tracing::warn!(cluster = %key, "the Cluster's objects keep changing; \
                is another controller writing them?");
    operator.metrics.reconcile("error", started.elapsed());
    Some(Requeue {
        after: PAUSE_AFTER_MAX_ROUNDS,
        lane: Lane::Routine,
    })
}

/// Plans, and starts the calls. Both happen under the state's lock, so that no call ends in between.
fn begin_round(operator: &Arc<Operator>, item: &WorkItem) -> (Observed, Round) {
    let key = &item.key;
    let now = Utc::now();
    let mut state = operator.state();
    state.record(key);
    let seen = state.observe(operator.settings(), key);
    let record = state.record(key);
    let round = pass::next_round(operator.settings(), &seen, &mut record.memory, now);

    if let Some(planned) = &round.planned {
        time_stages(operator, &seen, &planned.reached, now);
        keep_summary(
            operator,
            record,
            planned.verdict.as_ref().map(|verdict| verdict.summary),
        );
        execute::call::follow_plan(record, &planned.wanted_calls);
    }
    if round.steps.iter().any(Step::leads_to_fill) {
        record
            .obtainable_since
            .get_or_insert(item.queued_at.into_std());
    }
    for step in &round.steps {
        if let Step::Call(call) = step {
            execute::call::start(operator, &seen, record, call.clone());
        }
    }
    (seen, round)
}

fn keep_summary(operator: &Operator, record: &mut Record, summary: Option<Summary>) {
    let is_outside =
        |summary: Option<Summary>| summary.is_some_and(|summary| summary.is_out_of_scope());
    if is_outside(record.summary) != is_outside(summary) {
        operator.scope_changed.notify_one();
    }
    let standing = summary.and_then(|summary| summary.rollout);
    if record.summary.and_then(|summary| summary.rollout) != standing {
        record.has_rollout_turn = false;
        operator.rollout_changed.notify_one();
    }
    record.summary = summary;
}

fn end_pass(operator: &Operator, key: &Key, planned: &PlanOutcome) -> Option<Requeue> {
    let deadline = planned.deadline.map(|at| (at, Lane::Urgent));
    let retry = planned.retry_at.map(|at| (at, Lane::Routine));
    let next = deadline.into_iter().chain(retry).min();

    let mut state = operator.state();
    if next.is_none() && planned.verdict.is_none() && state.record(key).memory.retries.is_idle() {
        state.records.remove(key);
    }
    next.map(|(at, lane)| Requeue {
        after: (at - Utc::now()).to_std().unwrap_or_default(),
        lane,
    })
}

fn time_stages(operator: &Operator, seen: &Observed, stages: &[Stage], now: Time) {
    let Some(cluster) = seen.subject.cluster() else {
        return;
    };
    let took = (now - cluster.started_at).to_std().unwrap_or_default();
    for stage in stages {
        operator.metrics.stage(stage.label(), took);
    }
}

/// The label of the pass in the metrics.
fn result(planned: &PlanOutcome) -> &'static str {
    if planned.is_failing {
        return "error";
    }
    let Some(verdict) = &planned.verdict else {
        return "done";
    };
    match verdict.summary.reason {
        None => "ready",
        Some(reason) if reason.waiting() == Waiting::Error => "error",
        Some(reason) if reason.is_fatal() => "failed",
        Some(_) => "waiting",
    }
}
