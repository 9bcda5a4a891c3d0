//! Connections to the API server. kube's own leave Nagle's algorithm on and retry writes unasked.

use std::time::Duration;

use http::{HeaderValue, Request, Uri, header::USER_AGENT};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connect, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

const AGENT: &str = concat!("berth/", env!("CARGO_PKG_VERSION"));
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;
const MAX_IDLE_CONNECTIONS: usize = 64;
const SOCKS_PORT: u16 = 1080;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(
        "the API server can be reached only through an http:// or socks5:// proxy; \
         check `proxy-url` and HTTPS_PROXY"
    )]
    Proxy,
    #[error("cannot set up a client for the API server: {}", super::error::describe(.0))]
    Client(Box<kube::Error>),
}

impl From<kube::Error> for SetupError {
    fn from(error: kube::Error) -> Self {
        Self::Client(error.into())
    }
}

#[derive(Clone)]
pub(super) struct Transport {
    pub pooled: kube::Client,
    /// Has no pool, since whatever broke a watch's connection may have broken idle ones too.
    pub fresh: kube::Client,
}

impl Transport {
    pub fn new(config: &kube::Config) -> Result<Self, SetupError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_AFTER));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        let Some(proxy) = &config.proxy_url else {
            return Self::over(config, config.rustls_https_connector_with_connector(tcp)?);
        };
        let matcher = Matcher::builder().all(proxy.to_string()).build();
        let proxy = matcher
            .intercept(&config.cluster_url)
            .ok_or(SetupError::Proxy)?;
        match proxy.uri().scheme_str() {
            Some("http") => {
                let tunnel = http_tunnel(&proxy, tcp);
                Self::over(
                    config,
                    config.rustls_https_connector_with_connector(tunnel)?,
                )
            }
            Some("socks5" | "socks5h") => {
                let tunnel = socks_tunnel(&proxy, tcp)?;
                Self::over(
                    config,
                    config.rustls_https_connector_with_connector(tunnel)?,
                )
            }
            _ => Err(SetupError::Proxy),
        }
    }

    fn over<C>(config: &kube::Config, connector: C) -> Result<Self, SetupError>
    where
        C: Connect + Clone + Send + Sync + 'static,
    {
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_request(|mut request: Request<Body>| {
                request
                    .headers_mut()
                    .insert(USER_AGENT, HeaderValue::from_static(AGENT));
                request
            })
            .map_err(BoxError::from);
        let client_with_pool = |idle_connections| {
            let http: legacy::Client<C, Body> = legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_max_idle_per_host(idle_connections)
                .build(connector.clone());
            kube::Client::new(layers.service(http), &config.default_namespace)
        };
        Ok(Self {
            pooled: client_with_pool(MAX_IDLE_CONNECTIONS),
            fresh: client_with_pool(0),
        })
    }
}

fn http_tunnel(proxy: &Intercept, tcp: HttpConnector) -> Tunnel<HttpConnector> {
    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

fn socks_tunnel(
    proxy: &Intercept,
    tcp: HttpConnector,
) -> Result<SocksV5<HttpConnector>, SetupError> {
    // Without a port in the URL, the connector would dial port 80.
    let host = proxy.uri().host().ok_or(SetupError::Proxy)?;
    let port = proxy.uri().port_u16().unwrap_or(SOCKS_PORT);
    let address =
        Uri::try_from(format!("socks5://{host}:{port}")).map_err(|_| SetupError::Proxy)?;
    let tunnel = SocksV5::new(address, tcp);
    Ok(match proxy.raw_auth() {
        Some((user, password)) => tunnel.with_auth(user.into(), password.into()),
        None => tunnel,
    })
}
