//! A bare gRPC client, for the benchmark's floor and for checking the stand-in itself.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use chrono::{DateTime, Utc};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use super::{
    BOT_USER, CLUSTER_NAME, Identity,
    router::auth_alpn,
    trust::{INTERNAL_DOMAIN, provider},
    wire::{
        self,
        proto::{
            UserCertsRequest, auth_service_client::AuthServiceClient, user_certs_request::Usage,
        },
    },
};

pub type Client = AuthServiceClient<Channel>;

/// Connects to Auth, at its own address or the proxy's.
pub async fn connect(addr: SocketAddr, identity: &Identity) -> Result<Client> {
    let mut roots = RootCertStore::empty();
    for ca in CertificateDer::pem_slice_iter(identity.host_cas.as_bytes()) {
        roots.add(ca?)?;
    }
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(
                identity.certificate.as_bytes(),
            )?],
            PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
        )?;
    config.alpn_protocols = vec![auth_alpn().into(), "h2".into()];
    let tls = TlsConnector::from(Arc::new(config));
    let name = ServerName::try_from(INTERNAL_DOMAIN)?;
    let dial = tower::service_fn(move |_| {
        let tls = tls.clone();
        let name = name.clone();
        async move {
            let tcp = TcpStream::connect(addr).await?;
            tcp.set_nodelay(true)?;
            tls.connect(name, tcp).await.map(TokioIo::new)
        }
    });
    let endpoint = Endpoint::from_shared(format!("http://{INTERNAL_DOMAIN}"))?;
    Ok(Client::new(endpoint.connect_with_connector(dial).await?))
}

/// What a bot sends to get a certificate for `public_key` (PEM) that is pinned to `cluster`.
pub fn reissue_request(
    cluster: &str,
    public_key: &str,
    expires: DateTime<Utc>,
) -> UserCertsRequest {
    UserCertsRequest {
        username: BOT_USER.into(),
        expires: Some(wire::timestamp(expires)),
        route_to_cluster: CLUSTER_NAME.into(),
        kubernetes_cluster: cluster.into(),
        usage: Usage::Kubernetes.into(),
        tls_public_key: public_key.into(),
        ..Default::default()
    }
}
