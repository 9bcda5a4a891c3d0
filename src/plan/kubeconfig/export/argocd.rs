//! A cluster Secret in Argo CD's namespace.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::format::Format;
use crate::{
    api::{Field, Role},
    credential::{Kubeconfig, split_server},
    model::Fields,
    plan::core::Planner,
};

pub struct ArgoCd;

impl Format for ArgoCd {
    fn render(&self, planner: &Planner, kubeconfig: &Kubeconfig) -> Option<Fields> {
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
        let [teleport, cluster] = [kubeconfig.teleport_cluster(), kubeconfig.pinned_to()]
            .map(|name| BASE64_URL_SAFE_NO_PAD.encode(name));
        let copied = planner.cluster().map(|cluster| &cluster.copied_labels);
        let copied = copied
            .filter(|it| !it.is_empty())
            .map(|it| json!(it).to_string());
        Some(
            planner
                .base_fields(Role::ArgoExport)
                .with_optional(Field::CopiedLabels, copied.as_deref())
                .with(Field::ArgoSecretType, "cluster")
                .with(
                    Field::ArgoName,
                    planner
                        .seen
                        .names
                        .argocd(&planner.settings.layout, &planner.seen.key),
                )
                .with(
                    Field::ArgoServer,
                    format!("https://{address}/v1/teleport/{teleport}/{cluster}"),
                )
                .with(
                    Field::ArgoConfig,
                    json!({ "tlsClientConfig": tls }).to_string(),
                ),
        )
    }

    /// The server's address stays, since Argo CD knows the cluster by it.
    fn without_credentials(&self, fields: Fields) -> Fields {
        let mut config: Value =
            serde_json::from_slice(fields.get(Field::ArgoConfig).unwrap_or_default())
                .unwrap_or_default();
        if let Some(Value::Object(tls)) = config.get_mut("tlsClientConfig") {
            tls.retain(|key, _| key != "certData" && key != "keyData");
        }
        fields.with(Field::ArgoConfig, config.to_string())
    }
}
