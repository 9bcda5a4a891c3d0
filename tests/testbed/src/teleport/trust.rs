//! The certificate authorities, and the TLS configuration of each server.

use std::sync::Arc;

use anyhow::Result;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::{ALIAS, Settings, pki::Authority};

pub(super) const INTERNAL_DOMAIN: &str = "teleport.cluster.local";
pub(super) const TUNNEL_ALPN: &str = "teleport-reversetunnel";

/// Servers are signed by the host CA and users by the user CA, so an identity's certificate does
/// not chain to the CAs in its own file.
#[derive(Clone)]
pub(super) struct Generation {
    host: Arc<Authority>,
    user: Arc<Authority>,
}

impl Generation {
    pub fn new(cluster_name: &str) -> Result<Self> {
        Ok(Self {
            host: Arc::new(Authority::new(cluster_name)?),
            user: Arc::new(Authority::new(cluster_name)?),
        })
    }

    pub fn with_host_of(self, other: &Self) -> Self {
        let host = other.host.clone();
        Self { host, ..self }
    }
}

#[derive(Clone)]
pub(super) struct Authorities {
    pub current: Generation,
    /// During a rotation: still trusted, and still the signer of the servers' certificates.
    pub previous: Option<Generation>,
    /// Stands for the public roots.
    pub web: Arc<Authority>,
}

impl Authorities {
    pub fn user(&self) -> &Authority {
        &self.current.user
    }

    pub fn host_pems(&self) -> String {
        let mut pems: Vec<_> = self
            .trusted()
            .map(|generation| generation.host.pem())
            .collect();
        pems.dedup();
        pems.concat()
    }

    fn trusted(&self) -> impl Iterator<Item = &Generation> {
        self.previous.iter().chain([&self.current])
    }
}

pub(super) struct Servers {
    pub auth: Arc<ServerConfig>,
    pub kubernetes: Arc<ServerConfig>,
    pub web: Arc<ServerConfig>,
    /// Inside a WebSocket upgrade the proxy shows its host certificate in place of the web's.
    pub upgraded_join: Arc<ServerConfig>,
    pub tunnel: Arc<ServerConfig>,
    pub balancer: Arc<ServerConfig>,
}

impl Servers {
    pub fn new(authorities: &Authorities, settings: &Settings) -> Result<Self> {
        let mut user_roots = RootCertStore::empty();
        for generation in authorities.trusted() {
            user_roots.add(generation.user.certificate.clone())?;
        }
        let users = WebPkiClientVerifier::builder_with_provider(user_roots.into(), provider())
            .allow_unauthenticated()
            .build()?;
        let anyone = WebPkiClientVerifier::no_client_auth();

        let host_ca = &authorities
            .previous
            .as_ref()
            .unwrap_or(&authorities.current)
            .host;
        let public_host = settings.public_host();
        let internal_wildcard = format!("*.{INTERNAL_DOMAIN}");
        let public_wildcard = format!("*.{public_host}");
        let auth_names = [INTERNAL_DOMAIN, &internal_wildcard];
        let proxy_names = [
            public_host,
            &public_wildcard,
            INTERNAL_DOMAIN,
            &internal_wildcard,
        ];
        let web = |alpn| {
            server(
                &authorities.web,
                &[public_host, ALIAS, "localhost", "127.0.0.1"],
                &anyone,
                alpn,
            )
        };
        Ok(Self {
            auth: server(host_ca, &auth_names, &users, &["h2"])?,
            kubernetes: server(host_ca, &proxy_names, &users, &["h2", "http/1.1"])?,
            web: web(&["h2", "http/1.1"])?,
            upgraded_join: server(host_ca, &proxy_names, &anyone, &["h2"])?,
            tunnel: web(&[TUNNEL_ALPN])?,
            balancer: web(if settings.balancer_rejects_alpn {
                &["http/1.1"]
            } else {
                &[]
            })?,
        })
    }
}

fn server(
    signer: &Authority,
    hosts: &[&str],
    clients: &Arc<dyn ClientCertVerifier>,
    alpn: &[&str],
) -> Result<Arc<ServerConfig>> {
    let (certificate, key) = signer.issue_server(hosts)?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.clone())
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
    // A resumed session would skip the check of the client's certificate.
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
