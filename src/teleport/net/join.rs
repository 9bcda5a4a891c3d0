//! The way to the proxy's JoinService, for a client that has no certificate and knows no host CA.

use super::{NetError, Stream, auth::AUTH_NAME, balancer, settings::Settings, tcp, tls::Tls};

/// The proxy routes on the first protocol offered.
const ALPN: [&str; 2] = ["teleport-proxy-grpc", "h2"];

/// Either way, it is the public roots that vouch for the peer that is given the JWT.
pub async fn dial(settings: &Settings) -> Result<Stream, NetError> {
    let proxy = &settings.proxy_addr;
    let stream = if balancer::is_in_the_way(settings).await? {
        let tunnel = balancer::tunnel(settings).await?;
        let tls = Tls::inside_verified_tunnel(proxy, AUTH_NAME, &ALPN)?;
        tls.connect(tunnel, proxy).await?
    } else {
        let roots = settings.environment.public_roots().await?;
        let stream = tcp::connect(proxy, &settings.environment).await?;
        Tls::trusting(roots, proxy, &ALPN)?
            .connect(stream, proxy)
            .await?
    };
    Ok(Box::new(stream))
}
