//! Kubeconfigs that are safe to hand out: self-contained, and good for one cluster only.

mod error;
mod file;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use self::file::{Current, File};
pub use self::{error::KubeconfigError, file::Connection};
use super::{
    digest,
    x509::{self, Claims, Issuer},
};
use crate::input::{
    address::HostPort,
    yaml::{self, YamlError},
};

/// Where Teleport serves Kubernetes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeEndpoint {
    pub server: String,
    pub tls_server_name: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Kubeconfig(Arc<Checked>);

#[derive(PartialEq, Eq)]
struct Checked {
    bytes: Bytes,
    checksum: String,
    current: Current,
    pinned_to: String,
    teleport_cluster: String,
    issuer: Issuer,
    roles: Box<[String]>,
    not_before: DateTime<Utc>,
    not_after: DateTime<Utc>,
}

impl Kubeconfig {
    /// Does not check the validity period, or which cluster the certificate is pinned to.
    pub fn parse(bytes: Bytes) -> Result<Self, KubeconfigError> {
        Self::check(&yaml::parse(&bytes)?, bytes)
    }

    fn check(file: &File, bytes: Bytes) -> Result<Self, KubeconfigError> {
        let current = file.current(&bytes)?;
        let connection = current.connection()?;
        x509::certificates(&connection.ca_pem).map_err(KubeconfigError::Authority)?;
        let leaf = x509::certificates(&connection.certificate_pem)?.remove(0);
        let claims = Claims::of(&leaf)?;
        x509::certified_key(leaf, &connection.key_pem)?;
        let pinned_to = claims.kube_cluster.ok_or(KubeconfigError::NotPinned)?;
        file.servers()
            .try_for_each(|server| check_route(server, &pinned_to))?;
        Ok(Self(Arc::new(Checked {
            checksum: digest([&bytes]),
            current,
            bytes,
            pinned_to,
            teleport_cluster: claims.teleport_cluster.unwrap_or_default(),
            issuer: claims.issuer,
            roles: claims.roles.into(),
            not_before: claims.not_before,
            not_after: claims.not_after,
        })))
    }

    /// Builds what tbot's `kubernetes` output would, and validates it like a parsed kubeconfig.
    pub fn assemble(
        endpoint: &KubeEndpoint,
        teleport_cluster: &str,
        kube_cluster: &str,
        host_cas_pem: &str,
        certificate_pem: &str,
        key_pem: &str,
    ) -> Result<Self, KubeconfigError> {
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(certificate_pem),
            "client-key-data": BASE64_STANDARD.encode(key_pem),
        });
        let content = document(endpoint, teleport_cluster, kube_cluster, host_cas_pem, user);
        let bytes = yaml::render(&content).into();
        let file =
            serde_json::from_value(content).map_err(|_| YamlError::from(yaml::Cause::WrongType))?;
        let kubeconfig = Self::check(&file, bytes)?;
        if kubeconfig.pinned_to() != kube_cluster {
            return Err(KubeconfigError::PinnedElsewhere);
        }
        Ok(kubeconfig)
    }

    /// Returns a kubeconfig of the same cluster that holds no credential, and runs `exec` for one.
    pub fn with_plugin(&self, exec: Value) -> Result<String, KubeconfigError> {
        let connection = self.connection()?;
        let endpoint = KubeEndpoint {
            server: connection.server,
            tls_server_name: connection.tls_server_name,
        };
        Ok(yaml::render(&document(
            &endpoint,
            self.teleport_cluster(),
            self.pinned_to(),
            &connection.ca_pem,
            json!({"exec": exec}),
        )))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// The digest by which its Secret and the ledger know it.
    pub fn checksum(&self) -> &str {
        &self.0.checksum
    }

    /// The name in Teleport of the one cluster that the certificate opens.
    pub fn pinned_to(&self) -> &str {
        &self.0.pinned_to
    }

    pub fn teleport_cluster(&self) -> &str {
        &self.0.teleport_cluster
    }

    /// The certificate's Teleport roles, sorted.
    pub fn roles(&self) -> &[String] {
        &self.0.roles
    }

    pub fn issuer(&self) -> Issuer {
        self.0.issuer
    }

    pub fn not_before(&self) -> DateTime<Utc> {
        self.0.not_before
    }

    pub fn not_after(&self) -> DateTime<Utc> {
        self.0.not_after
    }

    pub fn connection(&self) -> Result<Connection, KubeconfigError> {
        self.0.current.connection()
    }
}

/// Returns a kubeconfig with one cluster, one user and one context.
fn document(
    endpoint: &KubeEndpoint,
    teleport_cluster: &str,
    kube_cluster: &str,
    host_cas_pem: &str,
    user: Value,
) -> Value {
    let name = format!("{teleport_cluster}-{kube_cluster}");
    let mut cluster = json!({
        "server": endpoint.server,
        "certificate-authority-data": BASE64_STANDARD.encode(host_cas_pem),
    });
    if let Some(server_name) = &endpoint.tls_server_name {
        cluster["tls-server-name"] = json!(server_name);
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "users": [{"name": name, "user": user}],
    })
}

/// Splits a server's URL into its address and its path, which has no trailing slash.
pub fn split_server(server: &str) -> Result<(HostPort, &str), KubeconfigError> {
    let rest = server
        .strip_prefix("https://")
        .filter(|rest| rest.bytes().all(|byte| byte.is_ascii_graphic()))
        .ok_or(KubeconfigError::Server)?;
    let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let address = address.parse().map_err(|_| KubeconfigError::Server)?;
    Ok((address, path.trim_end_matches('/')))
}

/// The server must be the bare proxy, or the proxy's path to the pinned cluster.
fn check_route(server: &str, pinned_to: &str) -> Result<(), KubeconfigError> {
    let (_, path) = split_server(server)?;
    if path.is_empty() {
        return Ok(());
    }
    let route = path
        .strip_prefix("/v1/teleport/")
        .and_then(|names| names.split_once('/'));
    match route {
        Some((_, cluster)) if cluster == BASE64_URL_SAFE_NO_PAD.encode(pinned_to) => Ok(()),
        Some(_) => Err(KubeconfigError::PinnedElsewhere),
        None => Err(KubeconfigError::Server),
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubeconfig")
            .field("pinned_to", &self.0.pinned_to)
            .field("not_after", &self.0.not_after)
            .finish_non_exhaustive()
    }
}
