//! The ways to Auth. Each ends in one TLS handshake with Auth itself; the proxy only relays.

use std::{io, time::Duration};

use rustls::{AlertDescription, PeerMisbehaved, pki_types::DnsName};

use super::{
    NetError, Stream,
    settings::Settings,
    tcp,
    tls::{self, Mutual, Tls},
    websocket, within,
};
use crate::{credential::Identity, input::address::HostPort};

/// The name on every Auth certificate.
pub const AUTH_NAME: &str = "teleport.cluster.local";
const H2: &str = "h2";
const MAX_DNS_LABEL: usize = 63;
const MAX_ALPN_VALUE: usize = 255;
const MAX_DETECTION_TIME: Duration = Duration::from_secs(5);

pub struct Dialer {
    settings: Settings,
    tls: Tls,
}

impl Dialer {
    pub fn new(settings: &Settings, identity: &Identity) -> Result<Self, NetError> {
        let label = hex::encode(identity.teleport_cluster());
        let cluster_host = format!("{label}.{AUTH_NAME}");
        let usual_sni = if label.len() <= MAX_DNS_LABEL {
            &cluster_host
        } else {
            plain_name(settings)
        };
        // The proxy routes on the first protocol offered, and Auth then picks h2.
        let route = format!("teleport-auth@{cluster_host}");
        let alpn: &[&str] = match settings.auth_addr {
            Some(_) => &[H2],
            None if route.len() <= MAX_ALPN_VALUE => &[&route, H2],
            None => {
                let cause = "the Teleport cluster's name is too long for that; use --auth-addr";
                return Err(NetError::new("routing through the proxy", cause));
            }
        };
        let tls = Tls::mutual(Mutual {
            key: identity.certified_key().clone(),
            host_cas_pem: identity.host_cas_pem(),
            sni: settings.sni.as_deref().unwrap_or(usual_sni),
            verified_name: AUTH_NAME,
            alpn,
        })?;
        Ok(Self {
            settings: settings.clone(),
            tls,
        })
    }

    pub async fn dial(&self) -> Result<Stream, NetError> {
        let Settings {
            proxy_addr,
            auth_addr,
            timeout,
            ..
        } = &self.settings;
        let address = auth_addr.as_ref().unwrap_or(proxy_addr);
        // Time out just before the call does, or tonic would report this error on the next call.
        let limit = *timeout - *timeout / 10;
        within(
            limit,
            format!("connecting to {address}"),
            self.connect(address),
        )
        .await
    }

    async fn connect(&self, address: &HostPort) -> Result<Stream, NetError> {
        let environment = &self.settings.environment;
        let upgrade = match (
            &self.settings.auth_addr,
            environment.upgrade_override(address),
        ) {
            (Some(_), _) => false,
            (None, Some(forced)) => forced,
            (None, None) => self.ends_at_a_balancer(address).await?,
        };
        let mut stream = tcp::connect(address, environment).await?;
        if upgrade {
            let outer = tls::public(stream, address, environment).await?;
            stream = websocket::upgrade(outer, address).await?;
        }
        let stream = self.tls.connect(stream, address).await?;
        if stream.get_ref().1.alpn_protocol() != Some(H2.as_bytes()) {
            return Err(NetError::new(
                format_args!("TLS handshake with {address}"),
                "HTTP/2 was not agreed",
            ));
        }
        Ok(Box::new(stream))
    }

    /// Offers an ALPN protocol that only Teleport knows. A peer that ends TLS without accepting it
    /// is a layer-7 balancer. As in Teleport's own clients, any other outcome means no balancer.
    async fn ends_at_a_balancer(&self, proxy: &HostPort) -> Result<bool, NetError> {
        let Settings {
            environment,
            timeout,
            ..
        } = &self.settings;
        let stream = tcp::connect(proxy, environment).await?;
        let tls = Tls::public(proxy, "teleport-reversetunnel", environment).await?;
        let limit = MAX_DETECTION_TIME.min(*timeout / 2);
        Ok(
            match tokio::time::timeout(limit, tls.handshake(stream)).await {
                Ok(Ok(stream)) => stream.get_ref().1.alpn_protocol().is_none(),
                Ok(Err(error)) => is_protocol_refusal(&error),
                Err(_) => false,
            },
        )
    }
}

/// For a cluster whose name is too long for a DNS label. Teleport Cloud routes by the name sent,
/// and knows a tenant by its host but not by [`AUTH_NAME`].
fn plain_name(settings: &Settings) -> &str {
    match settings.proxy_addr.host() {
        host if settings.auth_addr.is_none() && DnsName::try_from(host).is_ok() => host,
        _ => AUTH_NAME,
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
