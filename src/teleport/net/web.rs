//! One HTTP/1.1 request on a connection of its own.

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{NetError, Stream};
use crate::input::address::HostPort;

pub const USER_AGENT: &str = concat!("berth/", env!("CARGO_PKG_VERSION"));
/// Teleport takes a request for a host that is not one of its own to be for an application.
pub const REDIRECT_ADVICE: &str = "the proxy redirects requests for any host that is not one of \
    its `public_addr`; give such an address as --proxy-addr";
const MAX_BODY_BYTES: usize = 1 << 20;

pub async fn get(
    stream: Stream,
    address: &HostPort,
    path: &str,
) -> Result<Response<Bytes>, NetError> {
    let step = || format!("GET https://{address}{path}");
    exchange(stream, address, Request::get(path), Bytes::new())
        .await
        .map_err(|error| NetError::caused_by(step(), &*error))
}

pub async fn post(
    stream: Stream,
    address: &HostPort,
    path: &str,
    body: &serde_json::Value,
) -> Result<Response<Bytes>, NetError> {
    let step = || format!("POST https://{address}{path}");
    let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
    exchange(stream, address, request, body.to_string().into())
        .await
        .map_err(|error| NetError::caused_by(step(), &*error))
}

async fn exchange(
    stream: Stream,
    address: &HostPort,
    request: http::request::Builder,
    body: Bytes,
) -> Result<Response<Bytes>, BoxError> {
    let request = request
        .header(header::HOST, address.to_string())
        .header(header::USER_AGENT, USER_AGENT)
        .header(header::ACCEPT, "application/json")
        .body(Full::new(body))?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
