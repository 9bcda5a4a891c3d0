//! How far a grant has got, judged from it, its Secret and its Cluster.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::progress::{Progress, REVOCATION, is_being_revoked};
use crate::{
    api::{Condition, ConditionType, Key, Kind, Level, Reason, Truth},
    cli::{
        error::Error,
        fleet::{explain, ready_kubeconfig},
        objects,
    },
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    model::{Cluster, Grant, Metadata, OpenLevels, Stored},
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

/// Also checks that the verdict is no older than the Cluster and the namespace's labels. A job that
/// may read only its grant and its Secret has to go without those checks.
pub async fn confirm(
    client: &Client,
    grant: Option<&Grant>,
    secret: Option<&Stored>,
) -> Result<Progress, Error> {
    let progress = judge(grant, secret, Utc::now());
    let Some(grant) = grant else {
        return Ok(progress);
    };
    if matches!(progress, Progress::Waiting(_)) || grant.terminating {
        return Ok(progress);
    }
    let (clusters, levels) = tokio::join!(
        clusters_named(client, &grant.cluster),
        open_levels(client, &grant.key.namespace)
    );
    let ready = grant.status.condition(ConditionType::Ready);
    let problem = ready.and_then(Condition::problem);
    if let Some(clusters) = unless_denied(clusters)?
        && !agrees_with_cluster(problem, secret, clusters.first())
    {
        return Ok(unseen_change("the Cluster has"));
    }
    if let Some(levels) = unless_denied(levels)?
        && !agrees_with_level(problem, levels.contains(&grant.spec.level))
    {
        return Ok(unseen_change("the namespace's labels have"));
    }
    Ok(progress)
}

async fn clusters_named(client: &Client, key: &Key) -> Result<Vec<Cluster>, Error> {
    let resource = objects::cluster_resource(client).await?;
    objects::clusters(client, &resource, Query::only(key)).await
}

async fn open_levels(client: &Client, namespace: &str) -> Result<Vec<Level>, Error> {
    #[derive(Deserialize)]
    struct Namespace {
        metadata: Metadata,
    }
    // A Role can allow this request, but not a list of namespaces.
    let path = format!("/api/v1/namespaces/{namespace}");
    let namespace: Namespace = client.get_path(&path).await?;
    Ok(OpenLevels::of(&namespace.metadata).levels)
}

fn unless_denied<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    objects::or_empty_if_denied(result.map(Some))
}

/// `problem` is the reason why the grant is not ready, or `None` if it is ready.
fn agrees_with_cluster(
    problem: Option<Reason>,
    secret: Option<&Stored>,
    cluster: Option<&Cluster>,
) -> bool {
    match problem {
        None => secret
            .zip(cluster)
            .is_some_and(|(secret, cluster)| secret.belongs_to(cluster)),
        Some(Reason::Deleting) => cluster.is_some_and(|cluster| cluster.deleted_at.is_some()),
        Some(_) => true,
    }
}

fn agrees_with_level(problem: Option<Reason>, is_open: bool) -> bool {
    match problem {
        None => is_open,
        Some(Reason::LevelClosed) => !is_open,
        Some(_) => true,
    }
}

fn unseen_change(subject: &str) -> Progress {
    Progress::Waiting(format!(
        "berth to see that {subject} changed; is it running?"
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
    let revoked = status.condition(ConditionType::Revoked);
    if is_being_revoked(&grant.revoke, &status.observed_revoke, revoked) {
        return Progress::Waiting(REVOCATION.into());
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

fn kubeconfig(secret: &Stored, grant: &Grant) -> Option<Kubeconfig> {
    if grant.owns(secret) {
        ready_kubeconfig(secret).cloned()
    } else {
        None
    }
}
