//! What the proxy says of its Teleport, and where it serves Kubernetes.

use std::net::IpAddr;

use serde::Deserialize;

use super::{
    Client, Error, NetError, Settings,
    error::{Failure, Method},
    net::{auth::AUTH_NAME, tls, web, within},
};
use crate::{credential::KubeEndpoint, input::address::HostPort};

const FIND: &str = "/webapi/find";
const DEFAULT_KUBE_PORT: u16 = 3026;

#[derive(Deserialize)]
struct Found {
    proxy: Proxy,
    #[serde(default)]
    cluster_name: String,
    #[serde(default)]
    server_version: String,
    edition: Option<String>,
    #[serde(default)]
    auto_update: AutoUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AutoUpdate {
    agent_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Proxy {
    tls_routing_enabled: bool,
    /// Despite its name, this has the web address.
    ssh: Listener,
    kube: Listener,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listener {
    enabled: bool,
    public_addr: String,
    listen_addr: String,
}

/// What a Teleport says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub endpoint: KubeEndpoint,
    /// The Teleport cluster's name.
    pub cluster_name: String,
    pub version: String,
    /// The version that agents should run, which can be lower than `version`.
    pub agent_version: String,
    pub edition: Option<String>,
}

impl Client {
    pub async fn kube_endpoint(&self) -> Result<KubeEndpoint, Error> {
        Ok(describe(self.settings()).await?.endpoint)
    }
}

/// Asks the proxy, which needs no identity.
pub async fn describe(settings: &Settings) -> Result<Description, Error> {
    let proxy = &settings.proxy_addr;
    let exchange = async {
        let stream = tls::to_proxy(settings, &["http/1.1"]).await?;
        web::get(stream, proxy, FIND).await
    };
    let response = within(settings.timeout, FIND, exchange)
        .await
        .map_err(|cause| Failure::Transport(cause).of(Method::Find))?;
    let status = response.status();
    if status.is_redirection() {
        return Err(unusable(format!(
            "{proxy} answered {status}: {}",
            web::REDIRECT_ADVICE
        )));
    }
    if !status.is_success() {
        return Err(unusable(format!(
            "{proxy} answered {status}; check --proxy-addr"
        )));
    }
    let found: Found = serde_json::from_slice(response.body())
        .map_err(|_| unusable("the answer is not Teleport's; check --proxy-addr"))?;
    found.description(proxy)
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Failure::Setup(NetError::new(FIND, cause)).of(Method::Find)
}

impl Found {
    fn description(self, dialed: &HostPort) -> Result<Description, Error> {
        const DISABLED: &str = "the proxy says that it does not serve Kubernetes; set \
            `kube_listen_addr` in its `proxy_service`";
        match (self.proxy.kube.enabled, self.proxy.tls_routing_enabled) {
            (true, _) => {}
            // With TLS routing, Kubernetes may be served on the web port all the same.
            (false, true) => tracing::warn!("{DISABLED}, if kubeconfigs do not work"),
            (false, false) => return Err(unusable(DISABLED)),
        }
        let agent_version = match self.auto_update.agent_version.trim_start_matches('v') {
            "" => self.server_version.clone(),
            advertised => advertised.to_owned(),
        };
        Ok(Description {
            agent_version,
            endpoint: self.proxy.kube_endpoint(dialed),
            cluster_name: self.cluster_name,
            version: self.server_version,
            edition: self.edition,
        })
    }
}

impl Proxy {
    fn kube_endpoint(&self, dialed: &HostPort) -> KubeEndpoint {
        let web = web_address(&self.ssh.public_addr, dialed);
        if self.tls_routing_enabled {
            return routed(&web);
        }
        let address = HostPort::parse_or_port(&self.kube.public_addr, DEFAULT_KUBE_PORT)
            .unwrap_or_else(|_| {
                let port = self
                    .kube
                    .listen_addr
                    .rsplit_once(':')
                    .and_then(|(_, port)| port.parse().ok());
                web.with_port(port.unwrap_or(DEFAULT_KUBE_PORT))
            });
        KubeEndpoint {
            server: format!("https://{address}"),
            tls_server_name: None,
        }
    }
}

/// The proxy's certificate covers the address it advertises, but not an alias that we may dial.
fn web_address(advertised: &str, dialed: &HostPort) -> HostPort {
    HostPort::parse_or_port(advertised, dialed.port()).unwrap_or_else(|_| dialed.clone())
}

fn routed(web: &HostPort) -> KubeEndpoint {
    let host = web.host();
    let nameless = host == "localhost" || host.parse::<IpAddr>().is_ok();
    let domain = if nameless { AUTH_NAME } else { host };
    KubeEndpoint {
        server: format!("https://{web}"),
        tls_server_name: Some(format!("kube-teleport-proxy-alpn.{domain}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn endpoint(proxy: Value) -> KubeEndpoint {
        Proxy::deserialize(proxy)
            .unwrap()
            .kube_endpoint(&"alias.example.com:3080".parse().unwrap())
    }

    #[test]
    fn with_tls_routing_the_server_name_selects_kubernetes() {
        for (advertised, server, domain) in [
            ("t.example.com:443", "t.example.com:443", "t.example.com"),
            ("", "alias.example.com:3080", "alias.example.com"),
            ("[::1]:443", "[::1]:443", "teleport.cluster.local"),
            ("localhost", "localhost:3080", "teleport.cluster.local"),
        ] {
            let found =
                endpoint(json!({"tls_routing_enabled": true, "ssh": {"public_addr": advertised}}));
            assert_eq!(found.server, format!("https://{server}"));
            assert_eq!(
                found.tls_server_name,
                Some(format!("kube-teleport-proxy-alpn.{domain}"))
            );
        }
    }

    #[test]
    fn a_proxy_that_serves_no_kubernetes_is_told_what_to_set() {
        let found = Found::deserialize(json!({"proxy": {"kube": {}}})).unwrap();
        let error = found
            .description(&"t.example".parse().unwrap())
            .unwrap_err();
        assert!(error.to_string().contains("kube_listen_addr"), "{error}");
    }

    #[test]
    fn without_tls_routing_kubernetes_has_its_own_port() {
        for (kube, server) in [
            (
                json!({"public_addr": "k.example.com:443", "listen_addr": ":1"}),
                "k.example.com:443",
            ),
            (
                json!({"public_addr": "k.example.com"}),
                "k.example.com:3026",
            ),
            (json!({"listen_addr": "0.0.0.0:4026"}), "t.example.com:4026"),
            (json!({}), "t.example.com:3026"),
        ] {
            let found =
                endpoint(json!({"kube": kube, "ssh": {"public_addr": "t.example.com:443"}}));
            assert_eq!(
                found,
                KubeEndpoint {
                    server: format!("https://{server}"),
                    tls_server_name: None
                }
            );
        }
    }
}
