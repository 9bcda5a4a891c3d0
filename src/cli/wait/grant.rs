//! How far a grant has got, judged from it, its Secret and its Cluster.

use chrono::{DateTime, Utc};

use super::progress::Progress;
use crate::{
    api::{Condition, ConditionType, Key, Kind, Reason, State, Truth},
    cli::{error::Error, fleet::explain, objects},
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    model::{Grant, Stored},
};

const UNSEEN_GRANT: &str =
    "a status: berth has not reported on it; is it running, and does it serve this namespace?";

/// Reads the grant and its Secret once.
pub async fn look(client: &Client, key: &Key) -> Result<Progress, Error> {
    let grant = objects::grants(client, Query::only(key)).await?.pop();
    let secret = match &grant {
        Some(grant) => objects::one(client, Kind::Secret, &grant.secret).await?,
        None => None,
    };
    confirm(client, grant.as_ref(), secret.as_deref()).await
}

/// Also checks that the Secret is not for an earlier Cluster of this name. A job that may read only
/// its grant and its Secret has to go without that check.
pub async fn confirm(
    client: &Client,
    grant: Option<&Grant>,
    secret: Option<&Stored>,
) -> Result<Progress, Error> {
    let progress = judge(grant, secret, Utc::now());
    let (Progress::Done { .. }, Some(grant), Some(secret)) = (&progress, grant, secret) else {
        return Ok(progress);
    };
    let resource = objects::cluster_resource(client).await?;
    let clusters = match objects::clusters(client, &resource, Query::only(&grant.cluster)).await {
        Err(error) if error.is_denied() => return Ok(progress),
        listed => listed?,
    };
    if clusters.iter().any(|cluster| secret.belongs_to(cluster)) {
        return Ok(progress);
    }
    Ok(Progress::Waiting(
        "berth to see that the Cluster has changed; is it running?".into(),
    ))
}

fn judge(grant: Option<&Grant>, secret: Option<&Stored>, now: DateTime<Utc>) -> Progress {
    let Some(grant) = grant else {
        return Progress::Waiting("the grant to be created".into());
    };
    if grant.terminating {
        return Progress::Failed(format!("{}: the grant is being deleted", Reason::Deleting));
    }
    let status = &grant.status;
    let ready = match status.condition(ConditionType::Ready) {
        Some(ready) if status.observed_generation == Some(grant.generation) => ready,
        _ => return Progress::Waiting(UNSEEN_GRANT.into()),
    };
    if ready.problem().is_some_and(Reason::is_fatal) {
        return Progress::Failed(explain(ready));
    }
    if ready.status != Truth::True {
        return Progress::Waiting(format!("Ready: {}", explain(ready)));
    }
    if is_being_revoked(grant) {
        return Progress::Waiting("berth.dev/revoke to be carried out".into());
    }
    match secret.and_then(|secret| kubeconfig(secret, grant)) {
        Some(kubeconfig) if kubeconfig.not_after() > now => Progress::Done {
            secret: grant.secret.clone(),
            kubeconfig,
        },
        Some(_) => {
            Progress::Waiting("the expired kubeconfig to be renewed; is berth running?".into())
        }
        None => Progress::Waiting("the Secret to be filled; is berth running?".into()),
    }
}

/// A request that berth has given up on, as with a kubeconfig from tbot, is not waited for.
fn is_being_revoked(grant: &Grant) -> bool {
    let revoked = grant.status.condition(ConditionType::Revoked);
    let is_given_up = revoked
        .and_then(Condition::problem)
        .is_some_and(Reason::is_fatal);
    grant.revoke.is_some() && grant.revoke != grant.status.observed_revoke && !is_given_up
}

fn kubeconfig(secret: &Stored, grant: &Grant) -> Option<Kubeconfig> {
    if secret.is_in_state(State::Ready) && grant.owns(secret) {
        secret.kubeconfig().cloned()
    } else {
        None
    }
}
