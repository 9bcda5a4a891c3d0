//! Prints what a run would do. Reads are real; writes are simulated.

use std::{fmt::Write, sync::Arc, time::Duration};

use chrono::Utc;

use super::{
    Error, Options, execute,
    operator::{Operator, Tasks},
    queue::{Lane, Need},
    watch,
};
use crate::{
    api::{ConditionType, Field, Key, READY, Reason, Role},
    kubernetes::Leadership,
    model::{Time, values},
    plan::{
        Plan,
        core::{Call, Feedback, Link, Memory, Observed, Request, Settings, Step, simulate},
        pass::{self, Environment},
        status::Summary,
    },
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
    watch::start(&operator, &mut tasks);
    let observed = operator.until(|state| {
        state.cache.blocker().is_some()
            || (state.is_warm() && state.teleport.link != Link::Connecting)
    });
    tokio::select! {
        Some(Ok(error)) = tasks.join_next() => return Err(error),
        waited = tokio::time::timeout(SYNC_TIMEOUT, observed) => waited.map_err(|_| Error::Unlisted("the API server did not answer".to_owned()))?,
    }
    let everyone = {
        let cache = &operator.state().cache;
        cache
            .blocker()
            .map_or(Ok(()), |problem| Err(Error::Unlisted(problem.message)))?;
        cache.everyone()
    };
    let mut text = String::new();
    for key in everyone {
        if let Some(lines) = predict(&operator, &key).await {
            let _ = writeln!(text, "{key}\n  {}", lines.join("\n  "));
        }
    }
    Ok(if text.is_empty() {
        "No Cluster is in scope.\n".to_owned()
    } else {
        text
    })
}

/// `None` for a Cluster that berth does not manage.
async fn predict(operator: &Operator, key: &Key) -> Option<Vec<String>> {
    read_ahead(operator, key).await;
    let (seen, memory) = {
        let mut state = operator.state();
        (
            state.observe(&operator.options, key),
            state.record(key).memory.clone(),
        )
    };

    let mut simulation = Simulation {
        operator,
        seen,
        memory,
        now: Utc::now(),
        steps: Vec::new(),
        summary: None,
    };
    pass::run(&mut simulation).await;
    let Simulation {
        seen,
        steps,
        summary,
        ..
    } = simulation;
    let issues = (steps.iter()).any(|step| matches!(step, Step::Call(Call::Issue(_))));
    let mut lines = describe(&steps);
    if lines.is_empty() {
        summary?;
        lines.push("nothing to do".to_owned());
    }
    match summary.map(|summary| summary.reason) {
        Some(_) if issues => lines.push("would publish that as the kubeconfig".to_owned()),
        Some(Some(reason)) => lines.push(format!("then: {}", explain(&seen, reason))),
        Some(None) => lines.push(format!("then: {READY}")),
        None => {}
    }
    Some(lines)
}

/// One Cluster's objects as they would be after the steps so far.
struct Simulation<'a> {
    operator: &'a Operator,
    seen: Observed,
    memory: Memory,
    now: Time,
    steps: Vec<Step>,
    summary: Option<Summary>,
}

impl Environment for Simulation<'_> {
    fn observe(
        &mut self,
        make_plan: impl FnOnce(&Settings, &Observed, &mut Memory, Time) -> Plan,
    ) -> Option<Plan> {
        let plan = make_plan(
            self.operator.settings(),
            &self.seen,
            &mut self.memory,
            self.now,
        );
        self.summary = plan.summary;
        Some(plan)
    }

    async fn execute(&mut self, steps: Vec<Step>) {
        for step in steps {
            match &step {
                Step::Call(call) if call.only_looks_up() => {
                    let outcome = execute::call::run(
                        self.operator,
                        &self.seen.key,
                        call,
                        Need::Urgent.fixed(),
                    )
                    .await;
                    let finished = Feedback::Finished(&step, outcome, 0.0);
                    self.memory.apply(finished, self.now);
                }
                _ => {
                    simulate::assume(&mut self.seen, &mut self.memory, &step, self.now);
                    self.steps.push(step);
                }
            }
        }
    }
}

/// An object that ends up deleted is not also said to be updated.
fn describe(steps: &[Step]) -> Vec<String> {
    let is_deleted = |at: &Key| {
        (steps.iter()).any(
            |step| matches!(step, Step::Request(Request::Delete(_, current)) if current.at == *at),
        )
    };
    let line = |step: &Step| match step {
        _ if step.is_read() => None,
        Step::Call(Call::Probe(..)) => None,
        Step::Request(Request::Update(_, current, _)) if is_deleted(&current.at) => None,
        Step::Request(request) => Some(format!("would {request}{}", dropped_values(request))),
        Step::Call(call) => Some(format!("would {call}")),
    };
    steps.iter().filter_map(line).collect()
}

/// Names the Helm values that a write removes, since they all sit under one data key.
fn dropped_values(request: &Request) -> String {
    let values = request
        .rewrite()
        .and_then(|(old, new)| Some((old.text(Field::Values)?, new.text(Field::Values)?)));
    match values.map(|(old, new)| values::dropped_keys(old, new)) {
        Some(keys) if !keys.is_empty() => {
            format!(
                ", and remove from its values: {}",
                escape_controls(&keys.join(", "))
            )
        }
        _ => String::new(),
    }
}

/// With the message that the status would have, if one would be written.
fn explain(seen: &Observed, reason: Reason) -> String {
    let status = seen
        .objects
        .get(&Role::Access)
        .and_then(|access| access.status());
    match status.and_then(|status| status.condition(ConditionType::Ready)) {
        Some(ready) if ready.problem() == Some(reason) => {
            format!("{reason}: {}", escape_controls(&ready.message))
        }
        _ => reason.to_string(),
    }
}

/// A real run finds unlabelled objects when a create conflicts. A dry run has to read them.
async fn read_ahead(operator: &Operator, key: &Key) {
    let options = &operator.options;
    if operator.state().lane(options, key, Lane::Routine).is_none() {
        return;
    }
    let seen = operator.state().observe(options, key);
    let uid = seen.subject.cluster().map(|cluster| &*cluster.revision.uid);
    let place = |role: Role| {
        role.place(
            &options.settings.layout,
            seen.naming,
            key,
            uid.unwrap_or_default(),
        )
    };
    let unseen = Role::ALL.into_iter().filter(|role| match role {
        Role::Access => false,
        Role::Ledger if uid.is_none() => false,
        _ if !options.settings.kinds().any(|kind| kind == role.kind()) => false,
        _ => !seen.objects.contains_key(role),
    });
    let values = matches!(seen.user_values, Ok(Some(_))).then_some(Request::ReadUserValues);
    for request in unseen
        .map(|role| Request::Read(role, place(role)))
        .chain(values)
    {
        execute::request(operator, &operator.client, key, &request).await;
    }
}
