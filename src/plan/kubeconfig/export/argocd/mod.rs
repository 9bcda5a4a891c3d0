//! A cluster Secret in Argo CD's namespace.

pub mod additions;
mod refresh;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::{
    api::{Field, Role},
    credential::{Kubeconfig, split_server},
    model::Fields,
    plan::{Input, Progress},
};

/// `reachable` says whether a request through Teleport works.
pub fn render(input: &Input, kubeconfig: &Kubeconfig, reachable: &Progress) -> Option<Fields> {
    let connection = kubeconfig.connection().ok()?;
    let mut tls = json!({
        "insecure": false,
        "caData": BASE64_STANDARD.encode(&connection.ca_pem),
        "certData": BASE64_STANDARD.encode(&connection.certificate_pem),
        "keyData": BASE64_STANDARD.encode(&connection.key_pem),
    });
    if let Some(name) = &connection.tls_server_name {
        tls["serverName"] = json!(name);
    }
    // Argo CD keys clusters by URL, so use Teleport's per-cluster path. The pin still holds.
    let (address, _) = split_server(&connection.server).ok()?;
    let teleport = BASE64_URL_SAFE_NO_PAD.encode(kubeconfig.teleport_cluster());
    let cluster = BASE64_URL_SAFE_NO_PAD.encode(kubeconfig.pinned_to());

    let copied = input.cluster().map(|cluster| &cluster.copied_labels);
    let copied = copied
        .filter(|labels| !labels.is_empty())
        .map(|labels| json!(labels).to_string());
    let name = input
        .seen
        .names
        .argocd(&input.settings.layout, &input.seen.key);
    let labelled = labelled_project(input);
    let added = additions::current(input);
    let mut config = added.config;
    config.insert("tlsClientConfig".into(), tls);
    let fields = input
        .base_fields(Role::ArgoExport)
        .with_optional(Field::CopiedLabels, copied.as_deref())
        .with(Field::ArgoSecretType, "cluster")
        .with(Field::ArgoName, name)
        .with(
            Field::ArgoServer,
            format!("https://{address}/v1/teleport/{teleport}/{cluster}"),
        )
        .with(Field::ArgoConfig, Value::from(config).to_string())
        .with_optional(Field::LabelledProject, labelled)
        .with_optional(Field::ArgoProject, labelled.or(added.project.as_deref()))
        .with_optional(Field::ArgoShard, added.shard.as_deref())
        .with_optional(Field::ArgoNamespaces, added.namespaces.as_deref())
        .with_optional(
            Field::ArgoClusterResources,
            added.cluster_resources.as_deref(),
        );
    Some(refresh::with_request(input, fields, reachable))
}

/// The project that the label of the Cluster's namespace names, or last named if that is unknown.
fn labelled_project<'a>(input: &'a Input) -> Option<&'a str> {
    match &input.seen.argocd_project {
        Ok(project) => project.as_deref(),
        Err(_) => input.text(Role::ArgoExport, Field::LabelledProject),
    }
}
