//! Prints what a run would do. It runs the operator's own passes: reads and look-ups are real, and
//! every other step is printed, and put in the cache as if it had succeeded.

pub mod pretend;

use std::{fmt::Write, sync::Arc, time::Duration};

use chrono::Utc;

use super::{
    Error, Options, execute,
    memory::Feedback,
    operator::{Operator, Tasks},
    pass::{self, MAX_ROUNDS, Request, Round, Step},
    queue::{Lane, Need},
    watch,
};
use crate::{
    api::{Field, Key, READY, Role},
    kubernetes::Leadership,
    model::values,
    plan::{Call, Link, Observed, Verdict},
    telemetry::{Metrics, logging::escape_controls},
};

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn dry_run(
    options: Options,
    config: kube::Config,
    metrics: Arc<Metrics>,
) -> Result<String, Error> {
    let operator = Operator::new(options, &config, metrics, Leadership::never())?;
    let mut tasks = Tasks::new();
    watch::start(&operator, &mut tasks, watch::ListOrder::AllAtOnce);
    let observed = operator.until(|state| {
        state.cache.blocker().is_some()
            || (state.is_warm() && state.teleport.link != Link::Connecting)
    });
    tokio::select! {
        Some(Ok(error)) = tasks.join_next() => return Err(error),
        waited = tokio::time::timeout(SYNC_TIMEOUT, observed) => {
            waited.map_err(|_| Error::Unlisted("the API server did not answer".to_owned()))?;
        }
    }
    if let Some(problem) = operator.state().cache.blocker() {
        return Err(Error::Unlisted(problem.message));
    }

    let everyone = operator.state().cache.everyone();
    let mut text = String::new();
    for key in everyone {
        let lines = predict(&operator, &key).await;
        if !lines.is_empty() {
            let _ = writeln!(text, "{key}\n  {}", lines.join("\n  "));
        }
    }
    if text.is_empty() {
        text.push_str("No Cluster is in scope.\n");
    }
    Ok(text)
}

/// There is no line for a Cluster that berth does not manage.
async fn predict(operator: &Operator, key: &Key) -> Vec<String> {
    if operator
        .state()
        .lane(operator.settings(), key, Lane::Routine)
        .is_none()
    {
        return Vec::new();
    }
    // A rollout reaches every Cluster in the end, so each is shown as it is in its turn.
    operator.state().record(key).has_rollout_turn = true;
    let mut taken = Vec::new();
    let mut verdict = None;
    for _ in 0..2 * MAX_ROUNDS {
        let (seen, Round { steps, planned }) = next_round(operator, key);
        if let Some(planned) = planned {
            verdict = planned.verdict;
        }
        if steps.is_empty() {
            break;
        }
        taken.extend(take(operator, &seen, steps).await);
    }
    operator.state().records.remove(key);
    describe(&taken, verdict)
}

fn next_round(operator: &Operator, key: &Key) -> (Observed, Round) {
    let mut state = operator.state();
    state.record(key);
    let seen = state.observe(operator.settings(), key);
    let round = pass::next_round(
        operator.settings(),
        &seen,
        &mut state.record(key).memory,
        Utc::now(),
    );
    (seen, round)
}

/// Returns the steps that would change something.
async fn take(operator: &Operator, seen: &Observed, steps: Vec<Step>) -> Vec<Step> {
    let mut changes = Vec::new();
    for step in steps {
        match &step {
            Step::Request(request) if step.is_read() => read(operator, seen, request.clone()).await,
            // A real run finds an object without our labels when its create conflicts.
            Step::Request(Request::Create(role, at, _))
                if is_unread(operator, &seen.key, *role) =>
            {
                read(operator, seen, Request::Read(*role, at.clone())).await;
            }
            Step::Call(call) if call.only_looks_up() => {
                let outcome =
                    execute::call::run(operator, &seen.key, call, Need::Urgent.fixed()).await;
                operator.learn(&seen.key, Feedback::Finished(&step, outcome, 0.0));
            }
            _ => {
                pretend::take(operator, seen, &step);
                changes.push(step);
            }
        }
    }
    changes
}

async fn read(operator: &Operator, seen: &Observed, request: Request) {
    execute::requests(operator, &operator.client, seen, &[request]).await;
}

/// The watch on ClusterAccesses needs no label, and so misses none.
fn is_unread(operator: &Operator, key: &Key, role: Role) -> bool {
    role != Role::Access
        && !operator
            .state()
            .record(key)
            .memory
            .remembered
            .gathered
            .uncached
            .has(&role)
}

fn describe(steps: &[Step], verdict: Option<Verdict>) -> Vec<String> {
    // An object that ends up deleted is not also said to be updated.
    let requests = || steps.iter().filter_map(Step::request);
    let is_deleted = |at: &Key| {
        requests()
            .filter_map(Request::deletion)
            .any(|deleted| deleted.at == *at)
    };
    let line = |step: &Step| match step {
        Step::Call(Call::Probe(..)) => None,
        Step::Call(_) => Some(format!("would {step}")),
        Step::Request(request)
            if request
                .update()
                .is_some_and(|(current, _)| is_deleted(&current.at)) =>
        {
            None
        }
        Step::Request(request) => Some(format!("would {request}{}", dropped_values(request))),
    };
    let mut lines: Vec<String> = steps.iter().filter_map(line).collect();

    let Some(verdict) = verdict else {
        return lines;
    };
    if lines.is_empty() {
        lines.push("nothing to do".to_owned());
    }
    let issues = steps
        .iter()
        .any(|step| matches!(step, Step::Call(Call::Issue(_))));
    lines.push(match verdict.problem {
        _ if issues => "would publish that as the kubeconfig".to_owned(),
        Some(problem) => format!(
            "then: {}: {}",
            problem.reason,
            escape_controls(&problem.message)
        ),
        None => format!("then: {READY}"),
    });
    lines
}

/// Names the Helm values that a write removes, since they all sit under one data key.
fn dropped_values(request: &Request) -> String {
    let Some((current, fields)) = request.update() else {
        return String::new();
    };
    let dropped = match (
        current.fields.text(Field::Values),
        fields.text(Field::Values),
    ) {
        (Some(old), Some(new)) => values::dropped_keys(old, new),
        _ => Vec::new(),
    };
    if dropped.is_empty() {
        return String::new();
    }
    format!(
        ", and remove from its values: {}",
        escape_controls(&dropped.join(", "))
    )
}
