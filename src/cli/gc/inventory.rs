//! The objects and tokens that `gc` decides from, and how they are read.

use std::collections::HashSet;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::ApiResource;

use crate::{
    api::{Field, Key, Kind, Layout, Naming, Role, names::SYSTEM_NAMESPACE},
    cli::{change::CONCURRENCY, error::Error, objects, output::note},
    credential::{Registration, Token},
    kubernetes::{Client, Query},
    model::{Cluster, Head, Listed, ListedReleases, OwnObject, Stored, installation_id},
    teleport::{self, Agent, HostLock},
};

/// Read after the [`Registry`], with the releases and the Clusters last. A token is in a ledger before
/// it is in Teleport, and a Cluster exists before its objects do, so nothing new looks orphaned.
pub struct Inventory {
    pub managed: Vec<Listed>,
    /// Secrets that are named like token Secrets, but lack our labels.
    pub unmanaged: Vec<Stored>,
    /// Secrets in the output namespace that tbot has written, and that lack our labels.
    pub tbot_outputs: Vec<Listed>,
    pub releases: ListedReleases,
    pub clusters: Vec<Cluster>,
    /// The label that this installation puts on its tokens.
    pub installation: String,
}

pub struct Registry {
    pub tokens: Vec<(Token, Registration)>,
    /// The Teleport names that have an agent.
    pub joined: HashSet<String>,
    /// Every record, expired or not.
    pub agents: Vec<Agent>,
    /// Empty if they could not be listed.
    pub locks: Vec<HostLock>,
}

impl Registry {
    pub async fn read(teleport: &teleport::Client) -> Result<Self, Error> {
        let (tokens, agents) = futures::try_join!(teleport.list_tokens(), teleport.list_agents())?;
        let live = agents
            .iter()
            .filter(|agent| agent.expires_at.is_none_or(|expiry| expiry > Utc::now()));
        let joined = live.map(|agent| agent.cluster.clone()).collect();
        let locks = match teleport.host_locks().await {
            Ok(locks) => locks,
            // `gc` only prints the locks, so nothing that it removes depends on them.
            Err(error) => {
                note(format!("cannot list the locks on evicted agents: {error}"));
                Vec::new()
            }
        };
        Ok(Self {
            tokens,
            joined,
            agents,
            locks,
        })
    }
}

impl Inventory {
    pub async fn read(client: &Client, layout: &Layout) -> Result<Self, Error> {
        let all = Query::default();
        let selector = format!("!{}", Field::Role.key());
        let mut managed = objects::managed(client, all).await?;
        managed.extend(objects::installers_objects(client, &managed).await?);
        let unlabelled = Query {
            labels: Some(&selector),
            ..Query::metadata()
        };
        let mut secrets = objects::of_kind(client, Kind::Secret, unlabelled).await?;
        let unmanaged = token_secrets(client, layout, &secrets).await?;
        secrets.retain(|secret| {
            secret.at.namespace == layout.output_namespace && secret.is_written_by_tbot()
        });
        let installation = installation(client, layout).await?;
        let resource = objects::cluster_resource(client).await?;
        let (releases, clusters) = futures::try_join!(
            objects::releases(client, all),
            objects::clusters(client, &resource, Query::metadata()),
        )?;
        Ok(Self {
            managed,
            unmanaged,
            tbot_outputs: secrets,
            releases,
            clusters,
            installation,
        })
    }
}

async fn installation(client: &Client, layout: &Layout) -> Result<String, Error> {
    let namespaces = ApiResource::erase::<Namespace>(&());
    let query = Query {
        name: Some(SYSTEM_NAMESPACE),
        ..Query::metadata()
    };
    let found: Vec<Head> = client.list(&namespaces, query).await?;
    match found.first() {
        Some(system) => Ok(installation_id(&system.metadata.uid, &layout.namespace)),
        None => Err(Error::Failed(format!(
            "there is no namespace {SYSTEM_NAMESPACE}"
        ))),
    }
}

async fn token_secrets(
    client: &Client,
    layout: &Layout,
    among: &[Listed],
) -> Result<Vec<Stored>, Error> {
    let nameless = Key::new("", "");
    let endings = [Role::NodeToken, Role::AgentToken]
        .map(|role| role.place(layout, Naming::Global, &nameless, "").name);
    let candidates = among
        .iter()
        .map(|secret| secret.at.clone())
        .filter(|at| endings.iter().any(|ending| at.name.ends_with(&**ending)));
    let secrets = Kind::Secret.resource();
    let reads = stream::iter(candidates).map(async |at| client.get(&secrets, &at).await);
    let found: Vec<Option<OwnObject>> = reads.buffered(CONCURRENCY).try_collect().await?;
    let summaries = found
        .into_iter()
        .flatten()
        .map(|secret| secret.summary(Kind::Secret));
    Ok(summaries.collect())
}
