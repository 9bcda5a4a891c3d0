//! Carries out one request to the API server, and reports how it ended.

use std::sync::Arc;

use chrono::Utc;

use super::{executor::Executor, failure};
use crate::{
    api::{Field, Key, Role, Stage},
    controller::{operator::Operator, state::OperatorState},
    kubernetes::Client,
    model::Grant,
    plan::core::{Failure, Feedback, Outcome, Request},
    random,
};

/// Returns whether it succeeded.
pub async fn request(operator: &Operator, client: &Client, key: &Key, request: &Request) -> bool {
    let executor = Executor {
        operator,
        client,
        cluster: Some(key),
    };
    let outcome = Outcome::from(executor.carry_out(key, request).await);
    let (step, succeeded) = (&request.clone().into(), outcome.failure.is_none());
    let mut state = operator.state();
    if succeeded {
        time_grant(operator, &state, request);
    }
    let record = state.record(key);
    if succeeded && request.fills() {
        if let Some(since) = record.obtainable_since.take() {
            let source = operator.settings().source;
            operator.metrics.fill(source.label(), since.elapsed());
        }
        tracing::info!(cluster = %key, "published a kubeconfig");
    } else {
        failure::log(key, step, &outcome, &record.memory);
    }
    let jitter = random::fraction();
    (record.memory).apply(Feedback::Finished(step, outcome, jitter), Utc::now());
    succeeded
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
    let grant =
        (fields.text(Field::Grant)).and_then(|name| state.cache.grants.get(&at.sibling(name)));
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
            Request::Read(role, at) => self.read(key, *role, at).await,
            Request::ReadUserValues => self.read_user_values(key).await,
            Request::ReadSigningKey => self.read_signing_key(key).await,
            Request::ReadNamesakes => self.read_namesakes(key).await,
            Request::EditReferences(edit) => self.edit_references(edit).await,
            Request::SetFinalizers(cluster, finalizers) => {
                self.set_finalizers(cluster, finalizers).await
            }
            Request::ConfirmGrant(at, uid) => {
                self.reread_grant(at).await?;
                self.operator
                    .learn(key, Feedback::GrantConfirmed(uid.clone()));
                Ok(())
            }
            Request::SetGrantStatus(grant, status) => self.set_grant_status(grant, status).await,
            Request::SetLabel(cluster, label) => self.set_label(cluster, label).await,
            Request::SetStatus(current, status) => self.set_status(key, current, status).await,
            Request::Create(role, at, fields) => self.create(key, *role, at, fields).await,
            Request::Update(role, current, fields) => {
                self.update(key, *role, current, fields).await
            }
            Request::Recreate(role, current, fields) => {
                self.recreate(key, *role, current, fields).await
            }
            Request::Delete(role, current) => {
                self.delete(key, *role, current).await?;
                self.operator
                    .learn(key, Feedback::Deleted(*role, &current.at));
                Ok(())
            }
        }
    }
}
