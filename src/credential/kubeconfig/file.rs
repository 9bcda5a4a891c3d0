//! The kubeconfig format, and the part of it that is allowed.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::Value;

use super::error::KubeconfigError;

pub struct Connection {
    pub server: String,
    pub tls_server_name: Option<String>,
    pub ca_pem: String,
    pub certificate_pem: String,
    pub key_pem: String,
}

const HARMLESS: [&str; 2] = ["extensions", "disable-compression"];
/// All other settings are refused too; these are the ones an error may name.
const FORBIDDEN: [&str; 10] = [
    "exec",
    "auth-provider",
    "certificate-authority",
    "client-certificate",
    "client-key",
    "token",
    "tokenFile",
    "password",
    "proxy-url",
    "insecure-skip-tls-verify",
];

type OtherSettings = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct File {
    current_context: Option<String>,
    contexts: Option<Vec<NamedContext>>,
    clusters: Option<Vec<NamedCluster>>,
    users: Option<Vec<NamedUser>>,
}

#[derive(Deserialize)]
struct NamedContext {
    name: String,
    context: Context,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
struct NamedCluster {
    name: String,
    cluster: Cluster,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    tls_server_name: Option<String>,
    certificate_authority_data: Option<String>,
    #[serde(flatten)]
    other: OtherSettings,
}

#[derive(Deserialize)]
struct NamedUser {
    name: String,
    user: User,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    #[serde(flatten)]
    other: OtherSettings,
}

impl File {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.clusters
            .iter()
            .flatten()
            .map(|named| named.cluster.server.as_str())
    }

    /// Resolves the current context. Whoever holds the file can switch contexts, so what is
    /// forbidden is forbidden in every entry.
    pub fn connection(&self) -> Result<Connection, KubeconfigError> {
        let contexts = self.contexts.as_deref().unwrap_or_default();
        let clusters = self.clusters.as_deref().unwrap_or_default();
        let users = self.users.as_deref().unwrap_or_default();
        for named in clusters {
            refuse_other_settings(&named.cluster.other)?;
        }
        for named in users {
            refuse_other_settings(&named.user.other)?;
        }
        if users.len() > 1 {
            return Err(KubeconfigError::SeveralUsers);
        }

        let current = self
            .current_context
            .as_ref()
            .filter(|name| !name.is_empty());
        let context = &only("context", contexts, |named| Some(&named.name) == current)?.context;
        let cluster = &only("cluster", clusters, |named| named.name == context.cluster)?.cluster;
        let user = &only("user", users, |named| named.name == context.user)?.user;
        Ok(Connection {
            server: cluster.server.clone(),
            tls_server_name: cluster
                .tls_server_name
                .clone()
                .filter(|name| !name.is_empty()),
            ca_pem: embedded(
                "certificate-authority-data",
                &cluster.certificate_authority_data,
            )?,
            certificate_pem: embedded("client-certificate-data", &user.client_certificate_data)?,
            key_pem: embedded("client-key-data", &user.client_key_data)?,
        })
    }
}

fn only<'a, T>(
    kind: &'static str,
    entries: &'a [T],
    wanted: impl Fn(&&T) -> bool,
) -> Result<&'a T, KubeconfigError> {
    let mut found = entries.iter().filter(wanted);
    match (found.next(), found.next()) {
        (Some(entry), None) => Ok(entry),
        _ => Err(KubeconfigError::Unresolved(kind)),
    }
}

fn refuse_other_settings(settings: &OtherSettings) -> Result<(), KubeconfigError> {
    for (key, value) in settings {
        let unset = value.is_null() || *value == false || *value == "";
        if !unset && !HARMLESS.contains(&key.as_str()) {
            let name = FORBIDDEN.into_iter().find(|name| name == key);
            return Err(KubeconfigError::Forbidden(
                name.unwrap_or("an unexpected setting"),
            ));
        }
    }
    Ok(())
}

fn embedded(field: &'static str, data: &Option<String>) -> Result<String, KubeconfigError> {
    let data = data.as_ref().filter(|data| !data.is_empty());
    let data = data.ok_or(KubeconfigError::NotEmbedded(field))?;
    // Go's decoder ignores line breaks, so kubectl accepts them.
    let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).ok();
    decoded
        .and_then(|pem| String::from_utf8(pem).ok())
        .ok_or(KubeconfigError::Encoding(field))
}
