//! What `berth revoke` is to revoke, and the kubeconfigs that it will test.

use std::{collections::HashMap, fmt, sync::Arc};

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use kube::core::ApiResource;
use serde_json::json;

use crate::{
    api::{ConditionType, Field, Key, Kind, Reason, Role, Uid, kind, names},
    cli::{
        change::CONCURRENCY,
        error::Error,
        fleet::no_cluster,
        instance::Instance,
        objects::{self, or_empty_if_denied},
        target::Target,
        wait::reading::secret_of,
    },
    credential::Kubeconfig,
    kubernetes::{Client, Query},
    model::{Action, Change, Cluster, Grant, Listed},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Clusters,
    Grant,
}

pub struct Subject {
    pub target: Target,
    pub asked: Asked,
    /// `None` if it has none, or the user may not read berth's namespace.
    pub ledger: Option<Key>,
    pub kubeconfigs: Vec<Published>,
    /// False while berth issues nothing for it.
    pub is_served: bool,
}

/// The object that gets the annotation.
pub enum Asked {
    Target(Arc<ApiResource>, Uid),
    /// The Cluster has gone, as after a move, and its ledger still has certificates.
    Ledger(Key),
}

pub struct Published {
    pub holder: Target,
    pub secret: Key,
    /// `None` if the user may not read the Secret.
    pub old: Option<Kubeconfig>,
}

impl Subject {
    pub fn annotated(&self) -> &Key {
        match &self.asked {
            Asked::Target(..) => self.target.key(),
            Asked::Ledger(at) => at,
        }
    }

    pub fn annotation(&self, request: &str) -> Change {
        let mut patch = json!({"metadata": {"annotations": {names::REVOKE_ANNOTATION: request}}});
        let resource = match &self.asked {
            Asked::Target(resource, uid) => {
                // The only precondition, since Cluster API writes to a Cluster all the time.
                patch["metadata"]["uid"] = json!(uid);
                resource.clone()
            }
            Asked::Ledger(_) => Kind::Secret.resource().into(),
        };
        Change::new(
            &resource,
            self.annotated(),
            "annotate",
            Action::Patch(patch),
        )
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.asked {
            Asked::Target(..) => self.target.fmt(f),
            Asked::Ledger(_) => write!(f, "the former {}", self.target),
        }
    }
}

/// Fails if there is nothing to revoke.
pub async fn find(client: &Client, scope: Scope, query: Query<'_>) -> Result<Vec<Subject>, Error> {
    let mut subjects = match scope {
        Scope::Clusters => of_clusters(client, query).await?,
        Scope::Grant => vec![of_grant(client, query).await?],
    };
    let read = async |it: &mut Published| {
        let secret = or_empty_if_denied(objects::one(client, Kind::Secret, &it.secret).await)?;
        it.old = secret.and_then(|secret| secret.kubeconfig().cloned());
        Ok::<_, Error>(())
    };
    let reads = stream::iter(subjects.iter_mut().flat_map(|it| &mut it.kubeconfigs)).map(read);
    reads
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    Ok(subjects)
}

async fn of_grant(client: &Client, query: Query<'_>) -> Result<Subject, Error> {
    let Some(grant) = objects::grants(client, query).await?.pop() else {
        let (name, namespace) = (
            query.name.unwrap_or_default(),
            query.namespace.unwrap_or_default(),
        );
        return Err(Error::Failed(format!(
            "there is no KubeconfigGrant {name} in namespace {namespace}"
        )));
    };
    let health = (grant.status.condition(ConditionType::Healthy)).and_then(|it| it.problem());
    Ok(Subject {
        target: Target::Grant(grant.key.clone()),
        asked: Asked::Target(kind::GRANT.preferred().into(), grant.revision.uid.clone()),
        ledger: None,
        kubeconfigs: Vec::from_iter(published(&grant)),
        is_served: health != Some(Reason::OutOfScope),
    })
}

async fn of_clusters(client: &Client, query: Query<'_>) -> Result<Vec<Subject>, Error> {
    let resource = objects::cluster_resource(client).await?;
    // Read before the Clusters, so that the ledger of a new Cluster does not look left behind.
    let mut ledgers = ledgers(client, query).await?;
    let clusters = objects::clusters(client, &resource, query).await?;
    let accesses = objects::of_kind(client, Kind::ClusterAccess, query).await?;
    let accesses: HashMap<_, _> = accesses.iter().map(|it| (&it.at, it)).collect();
    let mut grants = HashMap::<_, Vec<_>>::new();
    for grant in or_empty_if_denied(
        objects::grants(
            client,
            Query {
                name: None,
                ..query
            },
        )
        .await,
    )? {
        (grants.entry(grant.cluster.clone()).or_default()).extend(published(&grant));
    }
    let subject = |cluster: &Cluster| {
        let status = accesses
            .get(&cluster.key)
            .and_then(|it| it.status_for(cluster));
        let ledger = ledgers.remove(&names::ledger(&cluster.revision.uid));
        // berth has never enrolled it.
        if ledger.is_none()
            && status.is_none_or(|it| it.node_token_secret_ref.is_none())
            && !cluster.is_enrolled()
        {
            return None;
        }
        let target = Target::Cluster(cluster.key.clone());
        let own = (status
            .filter(|it| it.kubeconfig_expires_at.is_some())
            .and_then(secret_of))
        .map(|secret| Published {
            holder: target.clone(),
            secret,
            old: None,
        });
        let health = status.and_then(|it| it.condition(ConditionType::Healthy)?.problem());
        Some(Subject {
            target,
            asked: Asked::Target(resource.clone(), cluster.revision.uid.clone()),
            ledger: ledger.map(|it| it.at.clone()),
            kubeconfigs: (own
                .into_iter()
                .chain(grants.remove(&cluster.key).into_iter().flatten()))
            .collect(),
            is_served: !cluster.is_ignored && health != Some(Reason::OutOfScope),
        })
    };
    let mut subjects = Vec::from_iter(clusters.iter().filter_map(subject));
    subjects.extend(ledgers.values().filter_map(left_behind));
    match (subjects.is_empty(), clusters.is_empty()) {
        (false, _) => Ok(subjects),
        (true, true) => Err(Error::Failed(no_cluster(query))),
        (true, false) => Err(Error::Failed(
            "there is nothing to revoke: berth has not enrolled it, or you may not read its ledger"
                .into(),
        )),
    }
}

/// By name. Empty for a user who may not list the fleet's Secrets.
async fn ledgers(client: &Client, query: Query<'_>) -> Result<HashMap<String, Listed>, Error> {
    let wanted = [
        (Field::Role, Role::Ledger.label()),
        (Field::ClusterNamespace, query.namespace),
        (
            Field::ClusterName,
            query.name.filter(|it| names::is_label_value(it)),
        ),
    ];
    let terms = wanted.map(|(field, value)| Some(format!("{}={}", field.key(), value?)));
    let selector = Vec::from_iter(terms.into_iter().flatten()).join(",");
    let labelled = Query {
        labels: Some(&selector),
        ..Query::default()
    };
    let mut found = or_empty_if_denied(objects::of_kind(client, Kind::Secret, labelled).await)?;
    found.retain(|it| {
        let is_named = |key: Key| query.name.is_none_or(|name| *name == *key.name);
        Instance::of(it).is_some_and(|home| home.namespace == *it.at.namespace)
            && it.labelled_cluster().is_some_and(is_named)
    });
    // A tenant can forge a copy in its own namespace, but not before berth has made the original.
    found.sort_by_key(|it| {
        std::cmp::Reverse((
            it.created_at,
            it.labelled_cluster()
                .is_some_and(|of| of.namespace == it.at.namespace),
        ))
    });
    Ok(found
        .into_iter()
        .map(|it| (it.at.name.to_string(), it))
        .collect())
}

fn left_behind(ledger: &Listed) -> Option<Subject> {
    ledger
        .ledger()
        .filter(|it| it.has_outstanding(Utc::now()))?;
    Some(Subject {
        target: Target::Cluster(ledger.labelled_cluster()?),
        asked: Asked::Ledger(ledger.at.clone()),
        ledger: Some(ledger.at.clone()),
        kubeconfigs: Vec::new(),
        is_served: false,
    })
}

fn published(grant: &Grant) -> Option<Published> {
    grant.status.kubeconfig_expires_at.map(|_| Published {
        holder: Target::Grant(grant.key.clone()),
        secret: grant.secret.clone(),
        old: None,
    })
}
