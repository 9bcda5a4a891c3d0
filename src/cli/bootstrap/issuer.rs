//! Whether Teleport can fetch the management cluster's signing keys from its OIDC issuer.

use std::time::Duration;

use http::Uri;
use serde::Deserialize;

use crate::{
    input::address::HostPort,
    teleport::{
        Environment,
        net::{tcp, tls, web, within},
    },
};

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const HTTPS_PORT: u16 = 443;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The part of an OIDC discovery document that berth reads.
#[derive(Deserialize)]
pub struct Discovery {
    pub issuer: String,
}

pub enum Reach {
    Public,
    /// Holds the reason, which completes "the issuer is not public: ".
    Private(String),
    /// The issuer gave no answer that tells. Holds the error.
    Unknown(String),
}

/// Asks the issuer as Teleport's Auth service will: with no credential, and with public roots.
pub async fn reach(issuer: &str) -> Reach {
    let (address, path) = match discovery_url(issuer) {
        Ok(url) => url,
        Err(why) => return Reach::Private(why.into()),
    };
    let environment = Environment::from_process();
    let request = async {
        let stream = tcp::connect(&address, &environment).await?;
        let stream = tls::public(stream, &address, &environment).await?;
        web::get(stream, &address, &path).await
    };
    let response = match within(TIMEOUT, format!("reaching {address}"), request).await {
        Ok(response) => response,
        // These are rustls's words for a certificate that the roots do not vouch for.
        Err(error) if error.to_string().contains("invalid peer certificate") => {
            return Reach::Private(error.to_string());
        }
        Err(error) => return Reach::Unknown(error.to_string()),
    };
    let answer = format!("it answers {} to an anonymous request", response.status());
    match response.status().as_u16() {
        200 => match serde_json::from_slice::<Discovery>(response.body()) {
            Ok(discovery) if discovery.issuer == issuer => Reach::Public,
            _ => Reach::Private("its discovery document does not name it".into()),
        },
        401 | 403 | 404 => Reach::Private(answer),
        _ => Reach::Unknown(answer),
    }
}

/// The address and the path of the issuer's discovery document, or why it can have no public one.
fn discovery_url(issuer: &str) -> Result<(HostPort, String), &'static str> {
    const NOT_HTTPS: &str = "it is not an https:// URL";
    let url: Uri = issuer.parse().map_err(|_| NOT_HTTPS)?;
    let (Some("https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(NOT_HTTPS);
    };
    let address = HostPort::parse_or_port(authority.as_str(), HTTPS_PORT).map_err(|_| NOT_HTTPS)?;
    // In a pod these names resolve, so asking would give the wrong answer.
    let host = address.host();
    let is_api_service = matches!(host, "kubernetes" | "kubernetes.default")
        || host.starts_with("kubernetes.default.svc");
    if is_api_service || host.ends_with(".svc") || host.ends_with(".cluster.local") {
        return Err("only the cluster itself can resolve its name");
    }
    let path = format!("{}{DISCOVERY_PATH}", url.path().trim_end_matches('/'));
    Ok((address, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_https_name_outside_the_cluster_is_asked() {
        for issuer in [
            "https://kubernetes.default.svc.cluster.local",
            "https://kubernetes.default.svc.hub.example:443",
            "https://issuer.auth.svc",
            "http://issuer.example.com",
            "kubernetes/serviceaccount",
            "rke",
        ] {
            assert!(discovery_url(issuer).is_err(), "{issuer}");
        }
        let (address, path) = discovery_url("https://oidc.example.com/id/1/").unwrap();
        assert_eq!(address.to_string(), "oidc.example.com:443");
        assert_eq!(path, "/id/1/.well-known/openid-configuration");
    }
}
