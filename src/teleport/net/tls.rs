//! TLS, with two kinds of trust: public roots for the web, Teleport's host CAs for the rest.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    NetError, Stream,
    settings::{Environment, Settings},
    tcp,
};
use crate::{credential::x509, input::address::HostPort};

/// HTTPS as a browser would speak it, but for HTTP/1.1 only.
pub async fn public(
    stream: Stream,
    address: &HostPort,
    environment: &Environment,
) -> Result<Stream, NetError> {
    let roots = environment.public_roots().await?;
    let config = builder()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = Tls::new(config, address.host(), &["http/1.1"])?;
    Ok(Box::new(tls.connect(stream, address).await?))
}

/// Dials the proxy's web port, and verifies its certificate against the public roots.
pub async fn to_proxy(settings: &Settings, alpn: &[&str]) -> Result<Stream, NetError> {
    let proxy = &settings.proxy_addr;
    let stream = tcp::connect(proxy, &settings.environment).await?;
    let tls = Tls::for_proxy(settings.environment.public_roots().await?, settings, alpn)?;
    Ok(Box::new(tls.connect(stream, proxy).await?))
}

pub struct Tls {
    connector: TlsConnector,
    sni: ServerName<'static>,
}

/// The settings for mutual TLS with a server whose certificate is from Teleport's host CA.
pub struct Mutual<'a> {
    pub key: Arc<CertifiedKey>,
    pub host_cas_pem: &'a str,
    pub sni: &'a str,
    pub verified_name: &'a str,
    pub alpn: &'a [&'a str],
}

impl Tls {
    /// The certificate may have the name that is dialed, or the name that is sent.
    pub(super) fn for_proxy(
        roots: Arc<RootCertStore>,
        settings: &Settings,
        alpn: &[&str],
    ) -> Result<Self, NetError> {
        let names = [settings.web_sni(), settings.proxy_addr.host()];
        let config = verifying(Issuers::Only(roots), &names)?.with_no_client_auth();
        Self::new(config, settings.web_sni(), alpn)
    }

    /// Trusts any certificate that has this name, so it authenticates nobody. Use it only inside a
    /// connection whose peer has been verified.
    pub(super) fn inside_verified_tunnel(
        settings: &Settings,
        name: &str,
        alpn: &[&str],
    ) -> Result<Self, NetError> {
        let config = verifying(Issuers::Any, &[name])?.with_no_client_auth();
        Self::new(config, settings.web_sni(), alpn)
    }

    pub fn mutual(mutual: Mutual) -> Result<Self, NetError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(x509::certificates(mutual.host_cas_pem).map_err(setup)?);
        let config = verifying(Issuers::Only(roots.into()), &[mutual.verified_name])?
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(mutual.key)));
        Self::new(config, mutual.sni, mutual.alpn)
    }

    fn new(mut config: ClientConfig, sni: &str, alpn: &[&str]) -> Result<Self, NetError> {
        config.alpn_protocols = alpn
            .iter()
            .map(|protocol| protocol.as_bytes().to_vec())
            .collect();
        Ok(Self {
            connector: Arc::new(config).into(),
            sni: server_name(sni)?,
        })
    }

    pub async fn handshake(&self, stream: Stream) -> io::Result<TlsStream<Stream>> {
        self.connector.connect(self.sni.clone(), stream).await
    }

    pub async fn connect(
        &self,
        stream: Stream,
        peer: &HostPort,
    ) -> Result<TlsStream<Stream>, NetError> {
        self.handshake(stream)
            .await
            .map_err(|error| NetError::caused_by(format_args!("TLS handshake with {peer}"), &error))
    }
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, NetError> {
    ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(setup)
}

fn verifying(
    issuers: Issuers,
    names: &[&str],
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, NetError> {
    let verifier = FixedNames {
        names: names
            .iter()
            .copied()
            .map(server_name)
            .collect::<Result<_, _>>()?,
        issuers,
        algorithms: default_provider().signature_verification_algorithms,
    };
    Ok(builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier)))
}

fn server_name(name: &str) -> Result<ServerName<'static>, NetError> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| setup("the server name (SNI) is not a host name"))
}

fn setup(cause: impl std::fmt::Display) -> NetError {
    NetError::new("setting up TLS", cause)
}

/// The usual checks, for any one of these names whatever SNI is sent: a load balancer may route on
/// the proxy's name, which is not in Auth's certificate.
#[derive(Debug)]
struct FixedNames {
    names: Vec<ServerName<'static>>,
    issuers: Issuers,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Issuers {
    Only(Arc<RootCertStore>),
    /// Inside a WebSocket the proxy shows a certificate from Teleport's host CA, which a client
    /// learns only by joining.
    Any,
}

impl ServerCertVerifier for FixedNames {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _sni: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        match &self.issuers {
            Issuers::Only(roots) => verify_server_cert_signed_by_trust_anchor(
                &leaf,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?,
            Issuers::Any => {}
        }
        let verdicts = self
            .names
            .iter()
            .map(|name| verify_server_name(&leaf, name));
        let no_name = Err(CertificateError::NotValidForName.into());
        verdicts.fold(no_name, Result::or)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
