//! Whether each cluster whose agent joins with no secret signs with the key that berth trusts.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    config::{self, AuthInfo, KubeConfigOptions, Kubeconfig},
    core::ApiResource,
};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    api::{ConditionType, JoinMethod, Key, names},
    cli::{
        check::{finding::Finding, fleet::some_of, kubernetes::AS_ADMINISTRATOR},
        error::Error,
        installation::Installation,
        objects,
        output::count,
        scope::Scope,
    },
    kubernetes::{Client, Query},
    model::{Cluster, SigningKeyObject},
    telemetry::Metrics,
};

const CHECK: &str = "signing-key";
const AT_ONCE: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For the whole fleet, whose API servers may all be out of this machine's reach.
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Trusted {
    EveryKey,
    SomeKeys,
    NoKey,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<PublicKey>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct PublicKey {
    kid: String,
}

/// Says nothing of a fleet in which no agent joins with no secret.
pub async fn check(client: &Client, installation: &Installation) -> Vec<Finding> {
    let clusters = match joining_by_key(client, installation).await {
        Ok(clusters) => clusters,
        Err(error) => return vec![Finding::warning(CHECK, error, AS_ADMINISTRATOR)],
    };
    let mut compared: Vec<_> = stream::iter(&clusters)
        .map(async |cluster| (cluster, compare(client, &cluster.key).await))
        .buffer_unordered(AT_ONCE)
        .take_until(sleep(TIME_LIMIT))
        .collect()
        .await;
    compared.sort_by_key(|(cluster, _)| &cluster.key);
    let with = |wanted| -> Vec<&Cluster> {
        let matching = compared.iter().filter(|(_, found)| *found == Some(wanted));
        matching.map(|(cluster, _)| *cluster).collect()
    };
    let right = with(Trusted::EveryKey);
    let doubtful = with(Trusted::SomeKeys);
    let wrong = with(Trusted::NoKey);
    let untried = clusters.len() - right.len() - doubtful.len() - wrong.len();

    let mend = format!(
        "put the cluster's public keys in that Secret, or annotate the Cluster with {}=token",
        names::AGENT_JOIN_ANNOTATION
    );
    let mut findings = Vec::new();
    if !right.is_empty() {
        let clusters = count(right.len(), "Cluster");
        let detail = format!("the Secret <cluster>-sa has the signing key of {clusters}");
        findings.push(Finding::ok(CHECK, detail));
    }
    if !wrong.is_empty() {
        let clusters = some_of(&wrong);
        let detail = format!("the Secret <cluster>-sa lacks the signing key of {clusters}");
        findings.push(Finding::failed(CHECK, detail, &mend));
    }
    if !doubtful.is_empty() {
        let clusters = some_of(&doubtful);
        let detail = format!("the Secret <cluster>-sa has only some of the keys of {clusters}");
        findings.push(Finding::warning(CHECK, detail, &mend));
    }
    if untried > 0 {
        findings.push(Finding::warning(
            CHECK,
            format!("not tried for {}", count(untried, "Cluster")),
            "run it where the API servers answer, as someone who may read the Secrets \
             <cluster>-sa and <cluster>-kubeconfig",
        ));
    }
    findings
}

/// Those whose agent has not joined come first, since a wrong key may be why.
async fn joining_by_key(
    client: &Client,
    installation: &Installation,
) -> Result<Vec<Cluster>, Error> {
    let mut by_key = BTreeSet::new();
    let mut joined = BTreeSet::new();
    for access in objects::accesses(client, Query::default()).await? {
        let Some(status) = access.status() else {
            continue;
        };
        let method = status.agent.as_ref().and_then(|agent| agent.join_method);
        if method == Some(JoinMethod::Kubernetes) {
            by_key.insert(access.at.clone());
        }
        if status.is(ConditionType::AgentJoined) {
            joined.insert(access.at.clone());
        }
    }
    if by_key.is_empty() {
        return Ok(Vec::new());
    }
    let scope = Scope::observe(client, &installation.options).await?;
    let resource = objects::cluster_resource(client).await?;
    let mut clusters = objects::clusters(client, &resource, Query::metadata()).await?;
    clusters.retain(|cluster| by_key.contains(&cluster.key) && scope.serves(cluster));
    clusters.sort_by_key(|cluster| joined.contains(&cluster.key));
    Ok(clusters)
}

/// `None` if either side cannot be read. The errors are dropped, since they may quote a kubeconfig.
async fn compare(client: &Client, cluster: &Key) -> Option<Trusted> {
    let trusted = trusted_keys(client, cluster).await?;
    let published = published_keys(client, cluster).await?;
    Some(if published.is_disjoint(&trusted) {
        Trusted::NoKey
    } else if published.is_subset(&trusted) {
        Trusted::EveryKey
    } else {
        Trusted::SomeKeys
    })
}

async fn trusted_keys(client: &Client, cluster: &Key) -> Option<BTreeSet<PublicKey>> {
    let secrets = ApiResource::erase::<Secret>(&());
    let at = names::signing_key(cluster);
    let secret: SigningKeyObject = client.get(&secrets, &at).await.ok()??;
    let set: KeySet = serde_json::from_str(&secret.jwks(cluster).ok()?.0).ok()?;
    Some(set.keys.into_iter().collect())
}

/// This uses Cluster API's kubeconfig, because berth's own work only once the agent has joined.
async fn published_keys(client: &Client, cluster: &Key) -> Option<BTreeSet<PublicKey>> {
    let secrets = ApiResource::erase::<Secret>(&());
    let at = cluster.sibling(names::cluster_api_kubeconfig(&cluster.name));
    let secret: Secret = client.get(&secrets, &at).await.ok()??;
    let text = String::from_utf8(secret.data?.remove("value")?.0).ok()?;
    let file = self_contained(Kubeconfig::from_yaml(&text).ok()?);
    let options = KubeConfigOptions::default();
    let config = kube::Config::from_custom_kubeconfig(file, &options).await;
    let workload = Client::new(&config.ok()?, REQUEST_TIMEOUT, Arc::new(Metrics::new())).ok()?;
    let set: KeySet = workload.get_path("/openid/v1/jwks").await.ok()?;
    Some(set.keys.into_iter().collect())
}

/// A tenant writes the kubeconfig, so it may neither run a program here nor name a file.
fn self_contained(mut file: Kubeconfig) -> Kubeconfig {
    for named in &mut file.clusters {
        named.cluster = named.cluster.take().map(|given| config::Cluster {
            server: given.server.filter(|url| url.starts_with("https://")),
            certificate_authority_data: given.certificate_authority_data,
            tls_server_name: given.tls_server_name,
            ..config::Cluster::default()
        });
    }
    for named in &mut file.auth_infos {
        named.auth_info = named.auth_info.take().map(|given| AuthInfo {
            token: given.token,
            client_certificate_data: given.client_certificate_data,
            client_key_data: given.client_key_data,
            ..AuthInfo::default()
        });
    }
    file
}
