//! How far a grant has got, judged from it, its Secret and its Cluster.

use chrono::{DateTime, Utc};

use super::progress::Progress;
use crate::{
    api::{ConditionType, Key, Kind, Reason, State, Truth},
    cli::{error::Error, fleet::explain, objects},
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    model::{Grant, Stored},
};

/// Reads the grant and its Secret once.
pub async fn look(client: &Client, key: &Key) -> Result<Progress, Error> {
    let grant = objects::grants(client, Query::only(key)).await?.pop();
    let secret = match &grant {
        Some(grant) => objects::one(client, Kind::Secret, &grant.secret).await?,
        None => None,
    };
    confirm(client, grant.as_ref(), secret.as_deref()).await
}

/// Also checks that the Secret is not for an earlier Cluster of this name, if Clusters may be read.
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
    Ok(
        match objects::clusters(client, &resource, Query::only(&grant.cluster)).await {
            Ok(living) if !living.iter().any(|it| secret.belongs_to(it)) => Progress::Waiting(
                "berth to see that the Cluster has changed; is it running?".into(),
            ),
            Err(error) if !error.is_denied() => return Err(error),
            _ => progress,
        },
    )
}

fn judge(grant: Option<&Grant>, secret: Option<&Stored>, now: DateTime<Utc>) -> Progress {
    let Some(grant) = grant else {
        return Progress::Waiting("the grant to be created".into());
    };
    if grant.terminating {
        return Progress::Failed(format!("{}: the grant is being deleted", Reason::Deleting));
    }
    let status = &grant.status;
    let is_current = status.observed_generation == Some(grant.generation);
    let Some(ready) = status
        .condition(ConditionType::Ready)
        .filter(|_| is_current)
    else {
        return Progress::Waiting("a status: berth has not reported on it; is it running, and does it serve this namespace?".into());
    };
    let revoked = status
        .condition(ConditionType::Revoked)
        .and_then(|it| it.problem());
    let is_revoking = grant.revoke.is_some()
        && grant.revoke != status.observed_revoke
        && revoked != Some(Reason::RevocationUnsupported);
    match secret.and_then(|it| kubeconfig(it, grant)) {
        _ if ready.problem().is_some_and(Reason::is_fatal) => Progress::Failed(explain(ready)),
        _ if ready.status != Truth::True => Progress::Waiting(format!("Ready: {}", explain(ready))),
        _ if is_revoking => Progress::Waiting("berth.dev/revoke to be carried out".into()),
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

pub fn kubeconfig(secret: &Stored, grant: &Grant) -> Option<Kubeconfig> {
    let is_usable = secret.is_in_state(State::Ready) && grant.owns(secret);
    secret.kubeconfig().filter(|_| is_usable).cloned()
}
