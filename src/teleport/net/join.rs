//! The way to the proxy's JoinService, for a client that has no certificate and knows no host CA.

use super::{
    NetError, Stream,
    auth::AUTH_NAME,
    balancer,
    settings::Settings,
    tls::{self, Tls},
};

/// The proxy routes on the first protocol offered.
const ALPN: [&str; 2] = ["teleport-proxy-grpc", "h2"];

/// Either way, it is the public roots that vouch for the peer that is given the JWT.
pub async fn dial(settings: &Settings) -> Result<Stream, NetError> {
    if !balancer::is_in_the_way(settings).await? {
        return tls::to_proxy(settings, &ALPN).await;
    }
    let tunnel = balancer::tunnel(settings).await?;
    let tls = Tls::inside_verified_tunnel(settings, AUTH_NAME, &ALPN)?;
    Ok(Box::new(tls.connect(tunnel, &settings.proxy_addr).await?))
}
