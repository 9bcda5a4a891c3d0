//! Has the API server issue the kind of ServiceAccount token that berth's pods join Teleport with.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{ResourceExt, core::ApiResource};
use serde_json::json;

use super::{error::Error, installation::pod};
use crate::{
    api::Key,
    kubernetes::{Client, Query},
};

/// The least that Kubernetes issues.
const LIFETIME_SECONDS: u32 = 600;

pub async fn request(
    client: &Client,
    deployment: &Deployment,
    account: &Key,
) -> Result<String, Error> {
    let lacks = |what| {
        Error::Failed(format!(
            "cannot join as ServiceAccount {account}: its Deployment has no {what}; give \
             --join-jwt-file"
        ))
    };
    let audience = audiences(deployment)
        .next()
        .ok_or_else(|| lacks("projected token with an audience"))?;
    // Teleport accepts only a token that is bound to a pod.
    let query = Query {
        namespace: Some(&account.namespace),
        ..Query::default()
    };
    let pods: Vec<Pod> = client.list(&ApiResource::erase::<Pod>(&()), query).await?;
    let runs_as_account = |pod: &&Pod| {
        let name = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.service_account_name.as_deref());
        name == Some(&account.name) && pod.metadata.deletion_timestamp.is_none()
    };
    let pod = pods
        .iter()
        .find(runs_as_account)
        .ok_or_else(|| lacks("pod"))?;
    let bound_to =
        json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": pod.uid()});
    let spec = json!({
        "audiences": [audience],
        "expirationSeconds": LIFETIME_SECONDS,
        "boundObjectRef": bound_to,
    });
    Ok(client.request_token(account, spec).await?)
}

/// The audiences of the ServiceAccount tokens that are projected into the Deployment's pods.
pub fn audiences(deployment: &Deployment) -> impl Iterator<Item = &str> {
    pod(deployment)
        .into_iter()
        .flat_map(|pod| pod.volumes.iter().flatten())
        .filter_map(|volume| volume.projected.as_ref()?.sources.as_ref())
        .flatten()
        .filter_map(|source| source.service_account_token.as_ref()?.audience.as_deref())
}
