//! Sends a round's requests to the API server, and reports how each has ended.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use chrono::Utc;
use futures::{StreamExt, stream};
use tracing::{Instrument, Span};

use super::{executor::Executor, failure, journal};
use crate::{
    api::{Field, Key, Role, Stage},
    controller::{
        memory::{Failure, Feedback, Outcome},
        operator::Operator,
        pass::Request,
        state::OperatorState,
    },
    kubernetes::Client,
    model::Grant,
    plan::{Observed, Task},
    random,
};

/// A Cluster with hundreds of grants must not crowd out the others at the API server.
const MAX_AT_ONCE: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Done,
    Failed,
    TimedOut,
    /// It was not sent, because an earlier request had timed out.
    Skipped,
}

pub async fn requests(
    operator: &Operator,
    client: &Client,
    seen: &Observed,
    requests: &[Request],
) -> Vec<(Task, Ended)> {
    let has_timed_out = AtomicBool::new(false);
    let send = async |request: &Request| {
        let task = request.task();
        if has_timed_out.load(Ordering::Relaxed) {
            return (task, Ended::Skipped);
        }
        let ended = send(operator, client, &seen.key, request)
            .instrument(grant_span(seen, task))
            .await;
        has_timed_out.fetch_or(ended == Ended::TimedOut, Ordering::Relaxed);
        (task, ended)
    };
    let sending: Vec<_> = requests.iter().map(&send).collect();
    stream::iter(sending)
        .buffer_unordered(MAX_AT_ONCE)
        .collect()
        .await
}

/// Names the grant in the log, for a task that is about one.
pub fn grant_span(seen: &Observed, task: Task) -> Span {
    let role = match task {
        Task::Object(role) | Task::Read(role) | Task::Issue(role) => role,
        Task::GrantStatus(id) => Role::Grant(id),
        _ => return Span::current(),
    };
    match seen.grants.of_role(role) {
        Some(grant) => tracing::info_span!("grant", grant = &*grant.key.name),
        None => Span::current(),
    }
}

async fn send(operator: &Operator, client: &Client, key: &Key, request: &Request) -> Ended {
    let executor = Executor {
        operator,
        client,
        cluster: Some(key),
    };
    let outcome = Outcome::from(executor.carry_out(key, request).await);
    let ended = match outcome.failure {
        None => Ended::Done,
        Some(Failure::Timeout(_)) => Ended::TimedOut,
        Some(_) => Ended::Failed,
    };

    let mut state = operator.state();
    if ended == Ended::Done {
        time_grant(operator, &state, request);
    }
    let record = state.record(key);
    let step = &request.clone().into();
    if ended == Ended::Done
        && request.fills()
        && let Some(since) = record.obtainable_since.take()
    {
        let source = operator.settings().source.label();
        operator.metrics.fill(source, since.elapsed());
    }
    journal::record(key, step, &outcome);
    failure::log(key, step, &outcome, &record.memory);
    record.memory.apply(
        Feedback::Finished(step, outcome, random::fraction()),
        Utc::now(),
    );
    ended
}

/// Times the first placeholder and the first kubeconfig of a grant, from its creation.
fn time_grant(operator: &Operator, state: &OperatorState, request: &Request) {
    let (stage, at, fields) = match request {
        Request::Create(Role::Grant(_), at, fields) => (Stage::GRANT_PLACEHOLDER, at, fields),
        Request::Update(Role::Grant(_), current, fields)
            if request.fills() && !current.was_filled() =>
        {
            (Stage::GRANT_KUBECONFIG, &current.at, fields)
        }
        _ => return,
    };
    let grant = fields
        .text(Field::Grant)
        .and_then(|name| state.cache.grants.get(&at.sibling(name)));
    // A repair is not timed.
    let is_first = |grant: &&Arc<Grant>| match request {
        Request::Create(..) => grant.status.conditions.is_empty(),
        _ => grant.status.kubeconfig_expires_at.is_none(),
    };
    if let Some(grant) = grant.filter(is_first) {
        let took = (Utc::now() - grant.started_at).to_std();
        operator.metrics.stage(stage, took.unwrap_or_default());
    }
}

impl Executor<'_> {
    async fn carry_out(&self, key: &Key, request: &Request) -> Result<(), Failure> {
        match request {
            Request::Confirm => self.confirm(key).await,
            Request::ConfirmGrant(at, uid) => self.confirm_grant(key, at, uid).await,
            Request::Read(role, at) => self.read(key, *role, at).await,
            Request::ReadUserValues => self.read_user_values(key).await,
            Request::ReadSigningKey => self.read_signing_key(key).await,
            Request::ReadNamesakes => self.read_namesakes(key).await,
            Request::Create(role, at, fields) => self.create(key, *role, at, fields).await,
            Request::Update(role, current, fields)
            | Request::UpdateOther(role, current, fields) => {
                self.update(key, *role, current, fields).await
            }
            Request::Delete(role, current) | Request::DeleteOther(role, current) => {
                self.delete(key, *role, current).await
            }
            Request::SetFinalizers(cluster, finalizers) => {
                self.set_finalizers(cluster, finalizers).await
            }
            Request::SetLabel(cluster, label) => self.set_label(cluster, label).await,
            Request::EditReferences(edit) => self.edit_references(edit).await,
            Request::SetStatus(current, status) => self.set_status(key, current, status).await,
            Request::SetGrantStatus(grant, status) => self.set_grant_status(grant, status).await,
        }
    }
}
