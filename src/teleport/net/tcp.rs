//! A byte stream to an address, through the forward proxy if there is one.

use std::{future, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    NetError, Stream,
    settings::{Environment, ForwardProxy},
    tls,
};
use crate::input::address::HostPort;

/// Finds a dead peer sooner than HTTP/2 pings may, and holds idle NAT entries open.
const KEEPALIVE: Duration = Duration::from_secs(10);
const KEEPALIVE_RETRIES: u32 = 3;

pub async fn connect(address: &HostPort, environment: &Environment) -> Result<Stream, NetError> {
    let proxy = match &environment.forward_proxy {
        ForwardProxy::Unset => None,
        ForwardProxy::Malformed => return Err(unusable_proxy()),
        ForwardProxy::Set(matcher) => matcher.intercept(&url(address)?),
    };
    match proxy {
        Some(proxy) => tunnel(&proxy, address, environment).await,
        None => direct(address).await,
    }
}

async fn direct(address: &HostPort) -> Result<Stream, NetError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(KEEPALIVE_RETRIES));
    match connector.oneshot(url(address)?).await {
        Ok(socket) => Ok(Box::new(socket.into_inner())),
        Err(error) => Err(NetError::caused_by(
            format_args!("connecting to {address}"),
            &error,
        )),
    }
}

async fn tunnel(
    proxy: &Intercept,
    target: &HostPort,
    environment: &Environment,
) -> Result<Stream, NetError> {
    let (protocol, default_port) = match proxy.uri().scheme_str() {
        Some("http") => (Protocol::Http, 80),
        Some("https") => (Protocol::Https, 443),
        Some("socks5" | "socks5h") => (Protocol::Socks5, 1080),
        _ => return Err(unusable_proxy()),
    };
    let address = proxy
        .uri()
        .authority()
        .and_then(|authority| HostPort::parse_or_port(authority.as_str(), default_port).ok())
        .ok_or_else(unusable_proxy)?;
    let mut stream = direct(&address).await?;
    if protocol == Protocol::Https {
        stream = tls::public(stream, &address, environment).await?;
    }

    handshake(proxy, protocol, stream, url(target)?)
        .await
        .map_err(|error| {
            let step = format!("connecting to {target} through the forward proxy {address}");
            NetError::caused_by(step, &*error)
        })
}

fn handshake(
    proxy: &Intercept,
    protocol: Protocol,
    stream: Stream,
    target: Uri,
) -> BoxFuture<'static, Result<Stream, BoxError>> {
    // hyper's handshakes want to dial the proxy themselves; this hands them our stream.
    let mut stream = Some(TokioIo::new(stream));
    let connected =
        service_fn(move |_| future::ready(stream.take().ok_or("the connection is used up")));
    if protocol == Protocol::Socks5 {
        let mut socks = SocksV5::new(proxy.uri().clone(), connected);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks
            .oneshot(target)
            .map_ok(TokioIo::into_inner)
            .err_into()
            .boxed()
    } else {
        let mut connect = Tunnel::new(proxy.uri().clone(), connected);
        if let Some(credentials) = proxy.basic_auth() {
            connect = connect.with_auth(credentials.clone());
        }
        connect
            .oneshot(target)
            .map_ok(TokioIo::into_inner)
            .err_into()
            .boxed()
    }
}

#[derive(PartialEq)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

/// Does not quote the URL, which may hold a password.
fn unusable_proxy() -> NetError {
    NetError::new(
        "reading HTTPS_PROXY or HTTP_PROXY",
        "expected an http://, https:// or socks5:// URL",
    )
}

fn url(address: &HostPort) -> Result<Uri, NetError> {
    Uri::try_from(format!("https://{address}")).map_err(|error| NetError::new(address, error))
}
