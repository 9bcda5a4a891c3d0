//! An admission webhook for the real API server to call.

use std::sync::Arc;

use axum::{Router, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub struct Webhook {
    pub client_config: Value,
    _server: AbortOnDropHandle<()>,
}

impl Webhook {
    /// `respond` makes an AdmissionResponse of an AdmissionRequest.
    pub async fn start(respond: impl Fn(&Value) -> Value + Clone + Send + Sync + 'static) -> Self {
        let review = move |review: String| {
            let mut review: Value = serde_json::from_str(&review).unwrap();
            let request = review["request"].take();
            review["response"] = respond(&request);
            review["response"]["uid"] = request["uid"].clone();
            std::future::ready(([("content-type", "application/json")], review.to_string()))
        };
        let router = Router::new().route("/", post(review));
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            client_config: json!({
                "url": format!("https://{}/", listener.local_addr().unwrap()),
                "caBundle": BASE64_STANDARD.encode(issued.cert.pem()),
            }),
            _server: AbortOnDropHandle::new(tokio::spawn(serve(
                listener,
                Arc::new(tls).into(),
                router,
            ))),
        }
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, router: Router) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let handshake = tls.accept(stream);
        let router = router.clone();
        connections.spawn(async move {
            let service = TowerToHyperService::new(router);
            let http = hyper::server::conn::http1::Builder::new();
            let stream = TokioIo::new(handshake.await.ok()?);
            http.serve_connection(stream, service).await.ok()
        });
    }
}
