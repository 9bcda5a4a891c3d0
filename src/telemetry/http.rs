//! The two small servers: one for metrics, one for the kubelet's probes.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{Router, routing::get, serve::Listener};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::Metrics;

/// The limit for each server. It leaves most of the usual 1,024 file descriptors to the operator.
const MAX_CONNECTIONS: usize = 128;
/// How long a connection may take to send a request, its first or its next.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BUFFER_BYTES: usize = 64 * 1024;

/// Whether the initial sync is done. Once set, it stays set.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set_ready(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn answer(&self) -> (StatusCode, &'static str) {
        if self.0.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the caches are not warm yet\n",
            )
        }
    }
}

/// The addresses to try, in order.
#[derive(Clone, Debug)]
pub struct BindAddress(Vec<SocketAddr>);

#[derive(Debug, thiserror::Error)]
#[error("expected :PORT or IP:PORT, such as :8080 or 127.0.0.1:8080")]
pub struct BindAddressError;

impl FromStr for BindAddress {
    type Err = BindAddressError;

    fn from_str(text: &str) -> Result<Self, BindAddressError> {
        let text = text.trim();
        let (host, port) = text.rsplit_once(':').ok_or(BindAddressError)?;
        let port: u16 = port.parse().map_err(|_| BindAddressError)?;
        Ok(Self(match host {
            // On a host that has IPv6, the first address serves IPv4 too.
            "" => vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ],
            "localhost" => vec![(Ipv4Addr::LOCALHOST, port).into()],
            _ => vec![text.parse().map_err(|_| BindAddressError)?],
        }))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {server} on {address}: {cause}")]
pub struct ListenError {
    server: &'static str,
    address: SocketAddr,
    cause: io::Error,
}

pub struct Server {
    name: &'static str,
    listener: TcpListener,
    routes: Router,
}

impl Server {
    pub async fn metrics(
        address: &BindAddress,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ListenError> {
        let scrape = async move || match metrics.render() {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        };
        Self::bind(
            "metrics",
            address,
            Router::new().route("/metrics", get(scrape)),
        )
        .await
    }

    pub async fn probes(address: &BindAddress, readiness: Readiness) -> Result<Self, ListenError> {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || readiness.answer()));
        Self::bind("probes", address, routes).await
    }

    async fn bind(
        server: &'static str,
        address: &BindAddress,
        routes: Router,
    ) -> Result<Self, ListenError> {
        let failed = |cause| ListenError {
            server,
            address: address.0[0],
            cause,
        };
        let listener = TcpListener::bind(address.0.as_slice())
            .await
            .map_err(failed)?;
        Ok(Self {
            name: server,
            listener,
            routes,
        })
    }

    /// At the limit, closes the oldest connection, since refusing new ones would block the kubelet.
    pub async fn serve(mut self) -> io::Result<()> {
        let address = self.listener.local_addr()?;
        tracing::info!(server = self.name, %address, "listening");
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_READ_TIMEOUT)
            .max_buf_size(MAX_BUFFER_BYTES);
        let mut open = VecDeque::new();
        loop {
            // axum's `accept` retries on errors, unlike Tokio's.
            let (stream, _) = Listener::accept(&mut self.listener).await;
            let service = TowerToHyperService::new(self.routes.clone());
            let connection = http.serve_connection(TokioIo::new(stream), service);
            open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
            open.retain(|connection| !connection.is_finished());
            if open.len() > MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                // Its descriptor is free only once the task has ended.
                let _ = oldest.await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_bind_addresses_as_go_programs_take_them() {
        let first = |text: &str| Some(text.parse::<BindAddress>().ok()?.0[0].to_string());
        assert_eq!(first(":8080").unwrap(), "[::]:8080");
        assert_eq!(first("localhost:0").unwrap(), "127.0.0.1:0");
        assert_eq!(first("[::1]:80").unwrap(), "[::1]:80");
        for bad in ["", "8080", ":65536", "example.com:80"] {
            assert_eq!(first(bad), None, "{bad}");
        }
    }
}
