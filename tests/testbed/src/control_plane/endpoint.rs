//! How to reach an API server, and as whom.

use std::net::SocketAddr;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The PEM certificate that the server's is checked against.
    pub ca: String,
    pub token: String,
}

impl Endpoint {
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn with_token(self, token: &str) -> Self {
        Self {
            token: token.into(),
            ..self
        }
    }

    /// The text of a kubeconfig whose one context is named `testbed`.
    pub fn kubeconfig(&self) -> String {
        let cluster = json!({
            "server": self.url(),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.ca),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": {"token": self.token}}],
        });
        format!("{kubeconfig:#}")
    }

    /// A client with `TCP_NODELAY` and no retries, for use on the current runtime only.
    pub fn client(&self) -> Result<Client> {
        use hyper_util::client::legacy::{self, connect::HttpConnector};

        let mut config = Config::new(self.url().parse()?);
        let ca = CertificateDer::from_pem_slice(self.ca.as_bytes())?;
        config.root_cert = Some(vec![ca.to_vec()]);
        config.auth_info.token = Some(self.token.clone().into());

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let service = tower::ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .map_err(tower::BoxError::from)
            .service(https);
        Ok(Client::new(service, "default"))
    }
}
