//! Accepts connections, and hands each to a service by its port, SNI and ALPN values.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::LazyConfigAcceptor;

use super::{
    CLUSTER_NAME, Claims, Hello, Port, Settings, Shared, auth, join_service, kubernetes,
    trust::{INTERNAL_DOMAIN, TUNNEL_ALPN},
    web,
};

pub(super) const KUBERNETES_SNI_PREFIX: &str = "kube-teleport-proxy-alpn.";
pub(super) const JOIN_ALPN: &str = "teleport-proxy-grpc";
const AUTH_ALPN_PREFIX: &str = "teleport-auth@";

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) type Io = Box<dyn Stream>;
pub(super) type Body = UnsyncBoxBody<Bytes, kube::Error>;

#[derive(Clone, Copy)]
enum Service {
    Auth,
    Kubernetes,
    Web,
    Join,
    Balancer,
    /// Only the handshake, by which clients find out whether they need the WebSocket upgrade.
    Tunnel,
}

pub(super) async fn listen(shared: Arc<Shared>, listener: TcpListener, port: Port) {
    loop {
        // While Teleport is down the port stays bound, so that nobody else can take it.
        if let Ok((stream, _)) = listener.accept().await
            && stream.set_nodelay(true).is_ok()
        {
            shared.spawn_connection(connection(shared.clone(), Box::new(stream), port));
        }
    }
}

/// Boxed, because a WebSocket upgrade leads back here.
pub(super) fn connection(shared: Arc<Shared>, io: Io, port: Port) -> BoxFuture<'static, ()> {
    // Teleport tells a client that it turns away nothing, and so the error goes nowhere.
    serve(shared, io, port).map(drop).boxed()
}

async fn serve(shared: Arc<Shared>, io: Io, port: Port) -> Result<()> {
    let handshake = LazyConfigAcceptor::new(Default::default(), io).await?;
    let offer = handshake.client_hello();
    let alpn = offer.alpn().into_iter().flatten();
    let hello = Hello {
        port,
        alpn: alpn
            .map(|name| String::from_utf8_lossy(name).into())
            .collect(),
        sni: offer.server_name().map(String::from),
    };
    shared.change(|state| state.hellos.push(hello.clone()));

    let setup = shared.setup();
    let service = route(&hello, &setup.settings)?;
    let config = match service {
        Service::Auth => &setup.servers.auth,
        Service::Kubernetes => &setup.servers.kubernetes,
        Service::Join if port == Port::Upgraded => &setup.servers.upgraded_join,
        Service::Web | Service::Join => &setup.servers.web,
        Service::Balancer => &setup.servers.balancer,
        Service::Tunnel => &setup.servers.tunnel,
    };
    let tls = handshake.into_stream(config.clone()).await?;
    let session = tls.get_ref().1;
    let caller = match session.peer_certificates().unwrap_or_default() {
        [] => None,
        [leaf] => Some(Claims::parse(leaf)?),
        _ => bail!("more than one client certificate"),
    };
    match service {
        Service::Auth => {
            ensure!(session.alpn_protocol().is_some(), "gRPC needs h2");
            auth::serve(shared, Box::new(tls), caller).await;
        }
        Service::Kubernetes => {
            serve_http(tls, move |request| {
                kubernetes::answer(shared.clone(), caller.clone(), request)
            })
            .await;
        }
        Service::Web | Service::Balancer => {
            serve_http(tls, move |request| web::answer(shared.clone(), request)).await;
        }
        Service::Join => join_service::serve(shared, Box::new(tls)).await,
        Service::Tunnel => {}
    }
    Ok(())
}

fn route(hello: &Hello, settings: &Settings) -> Result<Service> {
    match hello.port {
        Port::Auth => return Ok(Service::Auth),
        Port::Balancer => return Ok(Service::Balancer),
        Port::Kubernetes => {
            ensure!(
                !settings.tls_routing,
                "this port is closed under TLS routing"
            );
            return Ok(Service::Kubernetes);
        }
        Port::Proxy | Port::Upgraded => {}
    }
    if settings.tls_routing
        && hello
            .sni
            .as_ref()
            .is_some_and(|sni| sni.starts_with(KUBERNETES_SNI_PREFIX))
    {
        return Ok(Service::Kubernetes);
    }
    ensure!(
        settings.required_sni.is_none() || settings.required_sni == hello.sni,
        "no route for this SNI"
    );
    let Some(first) = hello.alpn.first() else {
        return Ok(Service::Web);
    };
    let handler = hello.alpn.iter().find_map(|name| match name.as_str() {
        "h2" | "http/1.1" => Some(Service::Web),
        JOIN_ALPN => Some(Service::Join),
        TUNNEL_ALPN => Some(Service::Tunnel),
        name => name.starts_with(AUTH_ALPN_PREFIX).then_some(Service::Auth),
    });
    if let Some(Service::Auth) = handler {
        ensure!(*first == auth_alpn(), "unknown Teleport cluster");
    }
    handler.context("no handler for these ALPN values")
}

pub(super) fn auth_alpn() -> String {
    format!(
        "{AUTH_ALPN_PREFIX}{}.{INTERNAL_DOMAIN}",
        hex::encode(CLUSTER_NAME)
    )
}

async fn serve_http<F>(
    io: impl Stream + 'static,
    answer: impl Fn(Request<Incoming>) -> F + Send + 'static,
) where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let service =
        hyper::service::service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
    let server = auto::Builder::new(TokioExecutor::new());
    server
        .serve_connection_with_upgrades(TokioIo::new(io), service)
        .await
        .ok();
}

pub(super) fn respond(status: StatusCode, json: Option<serde_json::Value>) -> Response<Body> {
    let text = json.map(|json| json.to_string()).unwrap_or_default();
    let mut response = Response::new(
        Full::from(text)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        http::HeaderValue::from_static("application/json"),
    );
    response
}
