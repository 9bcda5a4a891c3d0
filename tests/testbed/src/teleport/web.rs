//! The proxy's web server: `/webapi/find`, and the WebSocket upgrade that carries TLS through a
//! layer-7 balancer.

use std::{io, net::IpAddr, sync::Arc};

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{
    CLUSTER_NAME, Defect, Port, Settings, Shared, join_https,
    router::{self, Body, Stream, respond},
};

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const BINARY: u8 = 0x2;
const CLOSE: u8 = 0x8;
const PING: u8 = 0x9;
const PONG: u8 = 0xa;
/// Frames this short need no extended length, and show that their boundaries mean nothing.
const FRAME_SIZE: usize = 125;

pub(super) async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Response<Body> {
    let settings = &shared.setup().settings;
    if !is_for_the_proxy(&request, settings) {
        return respond(StatusCode::FOUND, None);
    }
    match (request.method().as_str(), request.uri().path()) {
        ("GET", "/webapi/find" | "/webapi/ping") if settings.find => {
            let mut kube = json!({ "enabled": true });
            if !settings.tls_routing {
                kube["listen_addr"] = format!("0.0.0.0:{}", shared.kubernetes_addr.port()).into();
            }
            let mut found = json!({
                "cluster_name": CLUSTER_NAME,
                "server_version": settings.version,
                "min_client_version": "17.0.0",
            "auto_update": {"agent_version": settings.agent_version.as_ref().unwrap_or(&settings.version)},
                "proxy": {
                    "tls_routing_enabled": settings.tls_routing,
                    "ssh": { "public_addr": settings.public_addr },
                    "kube": kube,
                },
            });
            if let Some(edition) = settings.edition {
                found["edition"] = edition.into();
            }
            respond(StatusCode::OK, Some(found))
        }
        ("POST", "/webapi/host/credentials" | "/v1/webapi/host/credentials") => {
            join_https::answer(&shared, request).await
        }
        ("GET", "/webapi/connectionupgrade") if !shared.has(Defect::NoWebSocket) => {
            upgrade(&shared, request).unwrap_or_else(|| respond(StatusCode::BAD_REQUEST, None))
        }
        _ => respond(StatusCode::NOT_FOUND, None),
    }
}

/// Teleport takes a request for any other host to be for an application, and redirects it.
fn is_for_the_proxy(request: &Request<Incoming>, settings: &Settings) -> bool {
    let from_header = || {
        let value = request.headers().get(header::HOST)?;
        http::uri::Authority::try_from(value.as_bytes()).ok()
    };
    let authority = request.uri().authority().cloned().or_else(from_header);
    authority.is_some_and(|authority| {
        let host = authority.host();
        host == settings.public_host() || host == "localhost" || host.parse::<IpAddr>().is_ok()
    })
}

fn upgrade(shared: &Arc<Shared>, request: Request<Incoming>) -> Option<Response<Body>> {
    let value = |name| request.headers().get(name)?.to_str().ok();
    value(header::HOST)?;
    value(header::UPGRADE).filter(|&value| value == "websocket")?;
    value(header::CONNECTION).filter(|value| value.eq_ignore_ascii_case("upgrade"))?;
    value(header::SEC_WEBSOCKET_VERSION).filter(|&value| value == "13")?;
    let accept = derive_accept_key(value(header::SEC_WEBSOCKET_KEY)?.as_bytes());
    let offered = value(header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default();
    let protocol = ["alpn-ping", "alpn"]
        .into_iter()
        .find(|&known| offered.split(',').any(|name| name.trim() == known));

    let mut response = respond(StatusCode::SWITCHING_PROTOCOLS, None);
    let headers = response.headers_mut();
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::SEC_WEBSOCKET_ACCEPT, accept.parse().ok()?);
    // With no protocol in common, Teleport agrees to the upgrade and then hangs up.
    if let Some(protocol) = protocol {
        headers.insert(
            header::SEC_WEBSOCKET_PROTOCOL,
            HeaderValue::from_static(protocol),
        );
        let owner = shared.clone();
        shared.spawn_connection(async move {
            if let Ok(socket) = hyper::upgrade::on(request).await {
                tunnel(owner, TokioIo::new(socket), protocol == "alpn-ping").await;
            }
        });
    }
    Some(response)
}

async fn tunnel(shared: Arc<Shared>, socket: impl Stream, pings: bool) {
    let (near, far) = tokio::io::duplex(64 * 1024);
    shared.spawn_connection(router::connection(
        shared.clone(),
        Box::new(far),
        Port::Upgraded,
    ));
    let (from_client, to_client) = tokio::io::split(socket);
    let (from_proxy, to_proxy) = tokio::io::split(near);
    tokio::select! {
        _ = unframe(&shared, from_client, to_proxy) => {}
        _ = frame(&shared, from_proxy, to_client, pings) => {}
    }
}

/// Frames are read by hand because Teleport, unlike a WebSocket library, drops continuation
/// frames and ignores pings.
async fn unframe(
    shared: &Shared,
    mut client: impl AsyncRead + Unpin,
    mut proxy: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    loop {
        let [first, second] = client.read_u16().await?.to_be_bytes();
        let length = match second & !MASKED {
            126 => client.read_u16().await?.into(),
            127 => client.read_u64().await?,
            short => short.into(),
        };
        let mask = if second & MASKED == 0 {
            0
        } else {
            client.read_u32().await?
        };
        let mut payload = Vec::new();
        (&mut client).take(length).read_to_end(&mut payload).await?;
        for (byte, mask) in payload.iter_mut().zip(mask.to_be_bytes().iter().cycle()) {
            *byte ^= mask;
        }
        match first & 0x0f {
            BINARY => proxy.write_all(&payload).await?,
            PONG => shared.change(|state| state.pongs += 1),
            CLOSE => return Ok(()),
            _ => {}
        }
    }
}

async fn frame(
    shared: &Shared,
    mut proxy: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    pings: bool,
) -> io::Result<()> {
    let period = shared.setup().settings.websocket_ping_interval;
    let mut ping = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    let mut payload = [0; FRAME_SIZE];
    loop {
        let (opcode, length) = tokio::select! {
            _ = ping.tick(), if pings => (PING, 0),
            read = proxy.read(&mut payload) => match read? {
                0 => (CLOSE, 0),
                length => (BINARY, length),
            },
        };
        client
            .write_all(&[&[FINAL | opcode, length as u8], &payload[..length]].concat())
            .await?;
        client.flush().await?;
        if opcode == CLOSE {
            return Ok(());
        }
    }
}
