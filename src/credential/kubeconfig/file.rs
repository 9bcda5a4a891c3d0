//! The kubeconfig format, and the part of it that is allowed.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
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

/// The settings of the current context as the file has them. One that is missing is empty.
#[derive(PartialEq, Eq)]
pub struct Current {
    server: Bytes,
    tls_server_name: Bytes,
    ca: Bytes,
    certificate: Bytes,
    key: Bytes,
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
    /// forbidden is forbidden in every entry. `bytes` is what the file was parsed from.
    pub fn current(&self, bytes: &Bytes) -> Result<Current, KubeconfigError> {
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
        let optional =
            |setting: &Option<String>| shared(bytes, setting.as_deref().unwrap_or_default());
        Ok(Current {
            server: shared(bytes, &cluster.server),
            tls_server_name: optional(&cluster.tls_server_name),
            ca: optional(&cluster.certificate_authority_data),
            certificate: optional(&user.client_certificate_data),
            key: optional(&user.client_key_data),
        })
    }
}

impl Current {
    pub fn connection(&self) -> Result<Connection, KubeconfigError> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Connection {
            server: text(&self.server),
            tls_server_name: Some(text(&self.tls_server_name)).filter(|name| !name.is_empty()),
            ca_pem: embedded("certificate-authority-data", &self.ca)?,
            certificate_pem: embedded("client-certificate-data", &self.certificate)?,
            key_pem: embedded("client-key-data", &self.key)?,
        })
    }
}

/// The setting as a part of the file, so that it is not held twice. One that YAML has folded or
/// escaped is not in the file as it is.
fn shared(file: &Bytes, setting: &str) -> Bytes {
    match str::from_utf8(file)
        .ok()
        .and_then(|file| file.find(setting))
    {
        Some(start) => file.slice(start..start + setting.len()),
        None => Bytes::copy_from_slice(setting.as_bytes()),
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

fn embedded(field: &'static str, data: &[u8]) -> Result<String, KubeconfigError> {
    if data.is_empty() {
        return Err(KubeconfigError::NotEmbedded(field));
    }
    // Go's decoder ignores line breaks, so kubectl accepts them.
    let lines: Vec<_> = data.split(|byte| b"\r\n".contains(byte)).collect();
    let decoded = BASE64_STANDARD.decode(lines.concat()).ok();
    decoded
        .and_then(|pem| String::from_utf8(pem).ok())
        .ok_or(KubeconfigError::Encoding(field))
}
