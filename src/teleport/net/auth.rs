//! The ways to Auth. Each ends in one TLS handshake with Auth itself; the proxy only relays.

use rustls::pki_types::DnsName;

use super::{
    NetError, Stream, balancer,
    settings::Settings,
    tcp,
    tls::{Mutual, Tls},
    within,
};
use crate::{credential::Identity, input::address::HostPort};

/// The name on every Auth certificate.
pub const AUTH_NAME: &str = "teleport.cluster.local";
const H2: &str = "h2";
const MAX_DNS_LABEL: usize = 63;
const MAX_ALPN_VALUE: usize = 255;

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
        let step = format!("connecting to {address}");
        let dialed = within(limit, step, self.connect(address)).await;
        if dialed.is_err() {
            self.settings.environment.forget_findings().await;
        }
        dialed
    }

    async fn connect(&self, address: &HostPort) -> Result<Stream, NetError> {
        let settings = &self.settings;
        let stream = if settings.auth_addr.is_none() && balancer::is_in_the_way(settings).await? {
            balancer::tunnel(settings).await?
        } else {
            tcp::connect(address, &settings.environment).await?
        };
        let stream = self.tls.connect(stream, address).await?;
        if stream.get_ref().1.alpn_protocol() != Some(H2.as_bytes()) {
            return Err(NetError::new(
                format_args!("TLS handshake with {address}"),
                "HTTP/2 was not agreed",
            ));
        }
        Ok(Box::new(stream))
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
