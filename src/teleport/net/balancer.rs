//! The way through a layer-7 balancer, which ends TLS before the proxy can route by it.

use std::{io, time::Duration};

use rustls::{AlertDescription, PeerMisbehaved, RootCertStore};

use super::{
    NetError, Stream,
    settings::Settings,
    tcp,
    tls::{self, Tls},
    websocket,
};

const MAX_DETECTION_TIME: Duration = Duration::from_secs(5);

/// Whether a TLS handshake with the proxy has to run inside a [`tunnel`].
pub async fn is_in_the_way(settings: &Settings) -> Result<bool, NetError> {
    let Settings {
        environment,
        proxy_addr,
        ..
    } = settings;
    let forced = environment.upgrade_override(proxy_addr);
    if let Some(known) = forced.or(environment.known_balancer(proxy_addr).await) {
        return Ok(known);
    }
    // As in Teleport's own clients, a test that proves nothing counts as no balancer.
    let Some(is_there) = detect(settings).await? else {
        return Ok(false);
    };
    environment.remember_balancer(proxy_addr, is_there).await;
    Ok(is_there)
}

/// A WebSocket to the proxy, inside HTTPS that the public roots verify.
pub async fn tunnel(settings: &Settings) -> Result<Stream, NetError> {
    let stream = tls::to_proxy(settings, &["http/1.1"]).await?;
    websocket::upgrade(stream, &settings.proxy_addr).await
}

/// Offers an ALPN protocol that only Teleport knows. A peer that ends TLS without accepting it is a
/// layer-7 balancer. Returns `None` if the handshake fails for another reason.
async fn detect(settings: &Settings) -> Result<Option<bool>, NetError> {
    let proxy = &settings.proxy_addr;
    let stream = tcp::connect(proxy, &settings.environment).await?;
    // Missing roots are no error here, since Auth needs none.
    let roots = settings.environment.public_roots().await;
    let roots = roots.unwrap_or_else(|_| RootCertStore::empty().into());
    let tls = Tls::for_proxy(roots, settings, &["teleport-reversetunnel"])?;
    let limit = MAX_DETECTION_TIME.min(settings.timeout / 2);
    match tokio::time::timeout(limit, tls.handshake(stream)).await {
        Ok(Ok(stream)) => Ok(Some(stream.get_ref().1.alpn_protocol().is_none())),
        Ok(Err(error)) if is_protocol_refusal(&error) => Ok(Some(true)),
        Ok(Err(_)) | Err(_) => Ok(None),
    }
}

fn is_protocol_refusal(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(
            rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)
                | rustls::Error::PeerMisbehaved(
                    PeerMisbehaved::SelectedUnofferedApplicationProtocol
                )
        )
    )
}
