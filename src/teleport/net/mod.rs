//! Connections, layer by layer: TCP or a forward proxy, a WebSocket where needed, then TLS.

pub mod auth;
mod balancer;
pub mod join;
pub mod settings;
pub mod tcp;
pub mod tls;
pub mod web;
mod websocket;

use std::{error::Error, fmt::Display, iter, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub type Stream = Box<dyn Io>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{step}: {cause}")]
pub struct NetError {
    step: String,
    cause: String,
}

impl NetError {
    pub fn new(step: impl Display, cause: impl Display) -> Self {
        Self {
            step: step.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Keeps the innermost cause: the layers around it only say "transport error".
    pub(super) fn caused_by(step: impl Display, error: &(dyn Error + 'static)) -> Self {
        let innermost = iter::successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error);
        match innermost.downcast_ref::<Self>() {
            Some(ours) => ours.clone(),
            None => Self::new(step, innermost),
        }
    }
}

pub async fn within<T>(
    limit: Duration,
    step: impl Display,
    work: impl Future<Output = Result<T, NetError>>,
) -> Result<T, NetError> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(NetError::new(
            step,
            format_args!("timed out after {limit:?}"),
        ))
    })
}
