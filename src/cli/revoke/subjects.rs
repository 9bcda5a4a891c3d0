//! What `berth revoke` is to revoke, and the kubeconfigs that it will test.

use std::{collections::HashMap, fmt, sync::Arc};

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use kube::core::ApiResource;
use serde_json::json;

use super::outlook::{Record, is_held_by};
use crate::{
    api::{Condition, ConditionType, Field, Key, Kind, Reason, Role, Status, Uid, kind, names},
    cli::{
        change::CONCURRENCY,
        error::Error,
        fleet::{no_cluster, no_grant},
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
    /// The Secret with a Cluster's ledger, if it has one and the user may read it.
    pub ledger: Option<Key>,
    /// `None` if the user may not read the ledgers.
    pub record: Option<Record>,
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
    /// True only if a ledger shows that it cannot be locked.
    pub is_from_tbot: bool,
}

impl Published {
    fn new(holder: Target, secret: Key) -> Self {
        Self {
            holder,
            secret,
            old: None,
            is_from_tbot: false,
        }
    }

    fn of_grant(grant: &Grant) -> Option<Self> {
        grant.status.kubeconfig_expires_at?;
        let holder = Target::Grant(grant.key.clone());
        Some(Self::new(holder, grant.secret.clone()))
    }

    fn of_cluster(cluster: &Cluster, status: &Status) -> Option<Self> {
        status.kubeconfig_expires_at?;
        let holder = Target::Cluster(cluster.key.clone());
        Some(Self::new(holder, secret_of(status)?))
    }
}

impl Subject {
    pub fn has_unlockable(&self) -> bool {
        self.record.is_some_and(|record| record.has_unlockable)
    }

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
                // Only the UID is a precondition, since Cluster API often writes to a Cluster.
                patch["metadata"]["uid"] = json!(uid);
                resource.clone()
            }
            Asked::Ledger(_) => Kind::Secret.resource().into(),
        };
        Change::new(
            &resource,
            self.annotated(),
            "annotate",
            Action::Patch(patch.into()),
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
    let read = async |published: &mut Published| {
        let secret = objects::one(client, Kind::Secret, &published.secret).await;
        published.old = or_empty_if_denied(secret)?.and_then(|secret| secret.kubeconfig().cloned());
        Ok::<_, Error>(())
    };
    let kubeconfigs = subjects
        .iter_mut()
        .flat_map(|subject| &mut subject.kubeconfigs);
    stream::iter(kubeconfigs)
        .map(read)
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    Ok(subjects)
}

async fn of_grant(client: &Client, query: Query<'_>) -> Result<Subject, Error> {
    let Some(grant) = objects::grants(client, query).await?.pop() else {
        return Err(Error::Failed(no_grant(query)));
    };
    let target = Target::Grant(grant.key.clone());
    let mut kubeconfigs = Vec::from_iter(Published::of_grant(&grant));
    let ledgers = ledgers(client, Query::only(&grant.cluster)).await?;
    let certificates: Vec<_> = ledgers
        .values()
        .flat_map(|ledger| ledger.certificates())
        .filter(|certificate| is_held_by(certificate, &target))
        .collect();
    let record = if ledgers.is_empty() {
        None
    } else {
        Some(Record::read(&certificates, &mut kubeconfigs, Utc::now()))
    };
    Ok(Subject {
        target,
        asked: Asked::Target(kind::GRANT.preferred().into(), grant.revision.uid.clone()),
        ledger: None,
        record,
        kubeconfigs,
        is_served: !is_out_of_scope(grant.status.condition(ConditionType::Healthy)),
    })
}

async fn of_clusters(client: &Client, query: Query<'_>) -> Result<Vec<Subject>, Error> {
    let resource = objects::cluster_resource(client).await?;
    // Read before the Clusters, so that the ledger of a new Cluster does not look left behind.
    let mut ledgers = ledgers(client, query).await?;
    let clusters = objects::clusters(client, &resource, query).await?;
    let accesses = objects::of_kind(client, Kind::ClusterAccess, query).await?;
    let accesses: HashMap<_, _> = accesses.iter().map(|access| (&access.at, access)).collect();
    let mut granted = granted_by_cluster(client, query).await?;

    let mut subjects = Vec::new();
    for cluster in &clusters {
        let status = accesses
            .get(&cluster.key)
            .and_then(|access| access.status_for(cluster));
        let ledger = ledgers.remove(&names::ledger(&cluster.revision.uid));
        let has_credentials = status.is_some_and(|status| {
            status.tokens_expire_at.is_some() || status.kubeconfig_expires_at.is_some()
        });
        if ledger.is_none() && !has_credentials && !cluster.is_enrolled() {
            continue;
        }
        let own = status.and_then(|status| Published::of_cluster(cluster, status));
        let mut kubeconfigs = Vec::from_iter(own);
        kubeconfigs.extend(granted.remove(&cluster.key).unwrap_or_default());
        let health = status.and_then(|status| status.condition(ConditionType::Healthy));
        subjects.push(Subject {
            target: Target::Cluster(cluster.key.clone()),
            asked: Asked::Target(resource.clone(), cluster.revision.uid.clone()),
            record: ledger
                .as_ref()
                .map(|ledger| record_of(ledger, &mut kubeconfigs)),
            ledger: ledger.map(|ledger| ledger.at.clone()),
            kubeconfigs,
            is_served: !cluster.is_ignored && !is_out_of_scope(health),
        });
    }
    subjects.extend(ledgers.values().filter_map(left_behind));

    if !subjects.is_empty() {
        Ok(subjects)
    } else if clusters.is_empty() {
        Err(Error::Failed(no_cluster(query)))
    } else {
        Err(Error::Failed(
            "there is nothing to revoke: berth has not enrolled it, or you may not read its ledger"
                .into(),
        ))
    }
}

async fn granted_by_cluster(
    client: &Client,
    clusters: Query<'_>,
) -> Result<HashMap<Key, Vec<Published>>, Error> {
    let in_their_namespaces = Query {
        name: None,
        ..clusters
    };
    let mut granted = HashMap::<_, Vec<_>>::new();
    for grant in or_empty_if_denied(objects::grants(client, in_their_namespaces).await)? {
        let of_cluster = granted.entry(grant.cluster.clone()).or_default();
        of_cluster.extend(Published::of_grant(&grant));
    }
    Ok(granted)
}

/// The ledgers of these Clusters, by the Secret's name. A user who may not list the fleet's Secrets
/// gets none.
async fn ledgers(client: &Client, clusters: Query<'_>) -> Result<HashMap<String, Listed>, Error> {
    let name = clusters.name.filter(|name| names::is_label_value(name));
    let wanted = [
        (Field::Role, Role::Ledger.label()),
        (Field::ClusterNamespace, clusters.namespace),
        (Field::ClusterName, name),
    ];
    let terms: Vec<String> = wanted
        .into_iter()
        .filter_map(|(field, value)| Some(format!("{}={}", field.key(), value?)))
        .collect();
    let selector = terms.join(",");
    let labelled = Query {
        labels: Some(&selector),
        ..Query::default()
    };
    let mut found = or_empty_if_denied(objects::of_kind(client, Kind::Secret, labelled).await)?;
    found.retain(|ledger| {
        let is_wanted = |key: Key| clusters.name.is_none_or(|name| *name == *key.name);
        Instance::of(ledger).is_some_and(|home| home.namespace == *ledger.at.namespace)
            && ledger.labelled_cluster().is_some_and(is_wanted)
    });
    // A tenant can forge a copy in its own namespace, but not before berth has made the original.
    // The last of a name ends up in the map, so the oldest is sorted last.
    found.sort_by_key(|ledger| {
        let is_beside_cluster = ledger
            .labelled_cluster()
            .is_some_and(|cluster| cluster.namespace == ledger.at.namespace);
        std::cmp::Reverse((ledger.created_at, is_beside_cluster))
    });
    Ok(found
        .into_iter()
        .map(|ledger| (ledger.at.name.to_string(), ledger))
        .collect())
}

fn left_behind(secret: &Listed) -> Option<Subject> {
    if !secret.ledger()?.can_still_revoke(Utc::now()) {
        return None;
    }
    Some(Subject {
        target: Target::Cluster(secret.labelled_cluster()?),
        asked: Asked::Ledger(secret.at.clone()),
        ledger: Some(secret.at.clone()),
        record: Some(record_of(secret, &mut [])),
        kubeconfigs: Vec::new(),
        is_served: false,
    })
}

fn record_of(ledger: &Listed, kubeconfigs: &mut [Published]) -> Record {
    let certificates: Vec<_> = ledger.certificates().iter().collect();
    let now = Utc::now();
    let mut record = Record::read(&certificates, kubeconfigs, now);
    // Of a Cluster's own kubeconfigs from tbot, the ledger keeps only the last expiry.
    let from_tbot_until = ledger
        .ledger()
        .and_then(|ledger| ledger.unlockables_work_until(now));
    record.has_unlockable |= from_tbot_until.is_some();
    record
}

fn is_out_of_scope(healthy: Option<&Condition>) -> bool {
    healthy.and_then(Condition::problem) == Some(Reason::OutOfScope)
}
