//! A bare gRPC client, for the benchmark's floor and for checking the stand-in itself.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, TimeDelta, Utc};
use futures::channel::mpsc;
use hyper_util::rt::TokioIo;
use rcgen::{KeyPair, PublicKeyData};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use super::{
    BOT_USER, CLUSTER_NAME, Identity,
    router::{JOIN_ALPN, auth_alpn},
    ssh,
    trust::{INTERNAL_DOMAIN, provider},
    wire::{
        self,
        join::{
            BotParams, ClientInit, ClientParams, JoinRequest, OidcInit, PublicKeys, join_request,
            join_response, join_service_client::JoinServiceClient,
        },
        proto::{
            UserCertsRequest, auth_service_client::AuthServiceClient, user_certs_request::Usage,
        },
    },
};

pub type Client = AuthServiceClient<Channel>;

/// All that a bot needs to join at the proxy.
pub struct Applicant {
    pub proxy: SocketAddr,
    pub web_ca: String,
    pub host_cas: String,
    pub token: String,
    pub jwt: String,
}

/// Connects to Auth, at its own address or the proxy's.
pub async fn connect(addr: SocketAddr, identity: &Identity) -> Result<Client> {
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    connect_as(addr, &identity.host_cas, certificate, key).await
}

/// Joins through the JoinService, and connects to Auth as the new bot instance.
pub async fn join(applicant: &Applicant) -> Result<Client> {
    let key = KeyPair::generate()?;
    let init = ClientInit {
        join_method: Some("kubernetes".into()),
        token_name: applicant.token.clone(),
        system_role: "Bot".into(),
    };
    let bot_params = BotParams {
        public_keys: Some(PublicKeys {
            public_tls_key: key.subject_public_key_info(),
            public_ssh_key: ssh::strings(&[
                b"ecdsa-sha2-nistp256",
                b"nistp256",
                key.public_key_raw(),
            ]),
        }),
        expires: Some(wire::timestamp(Utc::now() + TimeDelta::minutes(5))),
    };
    let proof = OidcInit {
        client_params: Some(ClientParams {
            bot_params: Some(bot_params),
        }),
        id_token: applicant.jwt.clone().into(),
    };
    let request = |payload| JoinRequest {
        payload: Some(payload),
    };

    let proxy = applicant.proxy;
    let config = trusting(&applicant.web_ca)?.with_no_client_auth();
    let channel = channel(proxy, config, JOIN_ALPN, proxy.ip().into()).await?;
    let (requests, outgoing) = mpsc::unbounded();
    requests.unbounded_send(request(join_request::Payload::ClientInit(init)))?;
    let mut responses = JoinServiceClient::new(channel)
        .join(outgoing)
        .await?
        .into_inner();
    responses.message().await?;
    requests.unbounded_send(request(join_request::Payload::OidcInit(proof)))?;
    let answer = responses.message().await?.and_then(|answer| answer.payload);
    let Some(join_response::Payload::Result(result)) = answer else {
        bail!("the join has no result");
    };
    let certificates = result.bot_result.and_then(|result| result.certificates);
    let certificate = certificates
        .context("the join gave no certificate")?
        .tls_cert;
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    connect_as(proxy, &applicant.host_cas, certificate.into(), key).await
}

async fn connect_as(
    addr: SocketAddr,
    host_cas: &str,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<Client> {
    let config = trusting(host_cas)?.with_client_auth_cert(vec![certificate], key)?;
    let name = ServerName::try_from(INTERNAL_DOMAIN)?;
    Ok(Client::new(
        channel(addr, config, &auth_alpn(), name).await?,
    ))
}

fn trusting(cas: &str) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    for ca in CertificateDer::pem_slice_iter(cas.as_bytes()) {
        roots.add(ca?)?;
    }
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// `route` is the ALPN value by which the proxy picks the service.
async fn channel(
    addr: SocketAddr,
    mut config: ClientConfig,
    route: &str,
    name: ServerName<'static>,
) -> Result<Channel> {
    config.alpn_protocols = vec![route.into(), "h2".into()];
    let tls = TlsConnector::from(Arc::new(config));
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
    Ok(endpoint.connect_with_connector(dial).await?)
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
