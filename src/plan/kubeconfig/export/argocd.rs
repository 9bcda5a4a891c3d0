//! A cluster Secret in Argo CD's namespace.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::{
    api::{Field, Role},
    credential::{Kubeconfig, split_server},
    model::Fields,
    plan::Input,
};

pub fn render(input: &Input, kubeconfig: &Kubeconfig) -> Option<Fields> {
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
    let fields = input
        .base_fields(Role::ArgoExport)
        .with_optional(Field::CopiedLabels, copied.as_deref())
        .with(Field::ArgoSecretType, "cluster")
        .with(Field::ArgoName, name)
        .with(
            Field::ArgoServer,
            format!("https://{address}/v1/teleport/{teleport}/{cluster}"),
        )
        .with(
            Field::ArgoConfig,
            json!({ "tlsClientConfig": tls }).to_string(),
        );
    Some(fields)
}
