//! A cluster Secret in Argo CD's namespace.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::SecondsFormat;
use serde_json::{Map, Value, json};

use crate::{
    api::{Field, Reason, Role},
    credential::{Kubeconfig, split_server},
    model::Fields,
    plan::{Input, Progress},
};

/// The keys by which people limit or place a cluster. Without them it is open to every project.
const CHOSEN_BY_OTHERS: [Field; 4] = [
    Field::ArgoProject,
    Field::ArgoShard,
    Field::ArgoNamespaces,
    Field::ArgoClusterResources,
];
/// The keys of `config` that would replace berth's certificate.
const OTHER_CREDENTIALS: [&str; 5] = [
    "username",
    "password",
    "bearerToken",
    "awsAuthConfig",
    "execProviderConfig",
];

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
    let fields = input
        .base_fields(Role::ArgoExport)
        .with_optional(Field::CopiedLabels, copied.as_deref())
        .with(Field::ArgoSecretType, "cluster")
        .with(Field::ArgoName, name)
        .with(
            Field::ArgoServer,
            format!("https://{address}/v1/teleport/{teleport}/{cluster}"),
        )
        .with(Field::ArgoConfig, config(input, tls));
    Some(with_refresh(
        input,
        with_choices_of_others(input, fields),
        reachable,
    ))
}

/// The export as it is or, if it was deleted or emptied, as it last was.
fn last_export<'a>(input: &'a Input) -> Option<&'a Fields> {
    let stored = input.owned(Role::ArgoExport);
    let intact = stored.filter(|stored| stored.fields.has(Field::ArgoServer));
    let last = intact
        .or(input.last_good.objects.get(&Role::ArgoExport))
        .or(stored)?;
    Some(&last.fields)
}

/// Keeps settings that someone added, such as `disableCompression`.
fn config(input: &Input, tls: Value) -> String {
    let mut config: Map<String, Value> = last_export(input)
        .and_then(|last| serde_json::from_slice(last.get(Field::ArgoConfig)?).ok())
        .unwrap_or_default();
    config.retain(|key, _| !OTHER_CREDENTIALS.contains(&key.as_str()));
    config.insert("tlsClientConfig".into(), tls);
    Value::from(config).to_string()
}

fn with_choices_of_others(input: &Input, mut fields: Fields) -> Fields {
    for field in CHOSEN_BY_OTHERS {
        fields = fields.with_optional(field, last_export(input).and_then(|last| last.text(field)));
    }
    let labelled = input
        .seen
        .argocd_project
        .as_ref()
        .ok()
        .and_then(Option::as_deref);
    fields.with_optional(Field::ArgoProject, labelled)
}

/// Argo CD gives up its watches when the agent or the credentials are away, and does not notice their
/// return. So the export records the interruption, and asks for a new look once access works again.
fn with_refresh(input: &Input, fields: Fields, reachable: &Progress) -> Fields {
    let Some(stored) = input.owned(Role::ArgoExport) else {
        return fields;
    };
    let was_interrupted = stored.fields.has(Field::Interrupted) || !stored.fields.holds_key();
    if was_interrupted && reachable.is_done() {
        let now = input.now.to_rfc3339_opts(SecondsFormat::Secs, true);
        return fields.with(Field::ArgoRefresh, now);
    }
    let is_interrupted = reachable.problem().is_some_and(|problem| {
        !matches!(
            problem.reason,
            Reason::InProgress | Reason::KubeconfigPending
        )
    });
    let fields = fields.with_optional(Field::ArgoRefresh, stored.fields.text(Field::ArgoRefresh));
    if was_interrupted || is_interrupted {
        fields.with(Field::Interrupted, "true")
    } else {
        fields
    }
}
