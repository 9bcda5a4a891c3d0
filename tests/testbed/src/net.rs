//! Loopback ports and plain HTTP.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// Below the range of outgoing connections, so that none of them takes a port before its program does.
const PORTS: Range<u16> = 10_000..32_000;

/// A free loopback address, for a program that cannot be given port 0.
pub fn free_address() -> Result<SocketAddr> {
    // In turn, because a port looks free until its program has started. Each process begins elsewhere.
    static TURN: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..)));
    (0..100)
        .map(|_| PORTS.start + TURN.fetch_add(1, Ordering::Relaxed) % (PORTS.end - PORTS.start))
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|address| std::net::TcpListener::bind(address).is_ok())
        .context("no free port on loopback")
}

/// The status code and body of a GET.
pub async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    request(address, Method::GET, path, String::new()).await
}

/// The status code and body of the reply.
pub async fn request(
    address: SocketAddr,
    method: Method,
    path: &str,
    body: String,
) -> Result<(u16, String)> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::HOST, address.to_string())
        .body(Full::new(Bytes::from(body)))?;
    let response = sender.send_request(request).await?;
    let status = response.status().as_u16();
    let body = response.into_body().collect().await?.to_bytes();
    Ok((status, String::from_utf8_lossy(&body).into_owned()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn a_port_that_nobody_has_bound_yet_is_not_handed_out_again() {
        let addresses: HashSet<_> = (0..1000).map(|_| super::free_address().unwrap()).collect();
        assert_eq!(addresses.len(), 1000);
    }
}
