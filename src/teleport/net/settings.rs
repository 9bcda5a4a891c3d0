//! Teleport's address, and the proxies and trust roots used to reach it.

use std::{sync::Arc, time::Duration};

use hyper_util::client::proxy::matcher::Matcher;
use rustls::RootCertStore;
use tokio::sync::Mutex;

use super::{NetError, auth::AUTH_NAME};
use crate::input::address::HostPort;

#[derive(Clone, Debug)]
pub struct Settings {
    pub proxy_addr: HostPort,
    /// Dial Auth here, and not through the proxy.
    pub auth_addr: Option<HostPort>,
    /// Sent in place of the usual server name, for a front end that routes by it.
    pub sni: Option<String>,
    /// The deadline of each call, dialing included.
    pub timeout: Duration,
    pub environment: Environment,
}

impl Settings {
    /// The server name to send to the proxy's web port. `sni` is not meant for that port if Auth is
    /// dialed directly, or if it is one of Auth's own names.
    pub(super) fn web_sni(&self) -> &str {
        match &self.sni {
            Some(sni) if self.auth_addr.is_none() && !sni.ends_with(AUTH_NAME) => sni,
            _ => self.proxy_addr.host(),
        }
    }
}

/// The environment variables that Teleport's own clients obey, and what dialing has found out.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    upgrade: Option<String>,
    pub(super) forward_proxy: ForwardProxy,
    public_roots: Option<Arc<RootCertStore>>,
    findings: Arc<Mutex<Findings>>,
}

/// Each kubeconfig takes two connections, and finding these out costs more than making one.
#[derive(Debug, Default)]
struct Findings {
    system_roots: Option<Arc<RootCertStore>>,
    roots_were_missing: bool,
    /// Whether a balancer ends TLS before each proxy.
    balancers: Vec<(HostPort, bool)>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum ForwardProxy {
    #[default]
    Unset,
    /// Fails each dial, which is better than going round a proxy that was asked for.
    Malformed,
    Set(Arc<Matcher>),
}

impl Environment {
    pub fn from_process() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&str]| {
            let values = names.iter().filter_map(|name| variable(name));
            values
                .map(|value| value.trim().to_owned())
                .find(|value| !value.is_empty())
        };
        let forward_proxy = match first(&["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"])
        {
            Some(url) => {
                ForwardProxy::new(&url, &first(&["NO_PROXY", "no_proxy"]).unwrap_or_default())
            }
            None => ForwardProxy::Unset,
        };
        Self {
            upgrade: first(&["TELEPORT_TLS_ROUTING_CONN_UPGRADE"]),
            forward_proxy,
            ..Self::default()
        }
    }

    /// Forces the WebSocket upgrade on or off.
    pub fn with_upgrade(self, is_on: bool) -> Self {
        Self {
            upgrade: Some(is_on.to_string()),
            ..self
        }
    }

    /// Trusts these for the proxy's web certificate, in place of the system's.
    #[cfg(test)]
    pub fn with_public_roots(self, roots: Arc<RootCertStore>) -> Self {
        Self {
            public_roots: Some(roots),
            ..self
        }
    }

    /// Makes the next dial read the system's roots again, and look for a balancer again.
    pub async fn forget_findings(&self) {
        let mut findings = self.findings.lock().await;
        findings.system_roots = None;
        findings.balancers.clear();
    }

    pub(super) async fn known_balancer(&self, proxy: &HostPort) -> Option<bool> {
        let balancers = &self.findings.lock().await.balancers;
        let (_, is_there) = balancers.iter().find(|(known, _)| known == proxy)?;
        Some(*is_there)
    }

    pub(super) async fn remember_balancer(&self, proxy: &HostPort, is_there: bool) {
        let balancers = &mut self.findings.lock().await.balancers;
        balancers.retain(|(known, _)| known != proxy);
        balancers.push((proxy.clone(), is_there));
    }

    pub(super) async fn public_roots(&self) -> Result<Arc<RootCertStore>, NetError> {
        if let Some(roots) = &self.public_roots {
            return Ok(roots.clone());
        }
        let mut findings = self.findings.lock().await;
        if let Some(roots) = &findings.system_roots {
            return Ok(roots.clone());
        }
        let read = system_roots().await;
        // Callers that have a fallback drop the error, so it is logged here, once.
        if let Err(error) = &read
            && !findings.roots_were_missing
        {
            tracing::error!(%error, "cannot verify the web certificate of Teleport's proxy");
        }
        findings.roots_were_missing = read.is_err();
        let roots = Arc::new(read?);
        findings.system_roots = Some(roots.clone());
        Ok(roots)
    }

    /// Whether the WebSocket upgrade is forced on or off for this proxy.
    pub(super) fn upgrade_override(&self, proxy: &HostPort) -> Option<bool> {
        let mut for_all = false;
        for entry in self
            .upgrade
            .as_ref()?
            .split([',', ';'])
            .filter(|entry| !entry.is_empty())
        {
            match entry.split_once('=') {
                Some((address, value)) if address.parse().as_ref() == Ok(proxy) => {
                    return Some(is_yes(value));
                }
                Some(_) => {}
                None => for_all = is_yes(entry),
            }
        }
        Some(for_all)
    }
}

impl ForwardProxy {
    fn new(url: &str, exceptions: &str) -> Self {
        // A matcher would apply `*` to names only, not to IP addresses.
        if exceptions.split(',').any(|entry| entry.trim() == "*") {
            return Self::Unset;
        }
        let for_all = || Matcher::builder().all(url);
        // A matcher drops a URL that it cannot read, and then intercepts nothing.
        match for_all()
            .build()
            .intercept(&http::Uri::from_static("https://teleport"))
        {
            Some(_) => Self::Set(Arc::new(for_all().no(exceptions).build())),
            None => Self::Malformed,
        }
    }
}

async fn system_roots() -> Result<RootCertStore, NetError> {
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
    let found = found.unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if !roots.is_empty() {
        return Ok(roots);
    }
    // A parser's error may quote the file, which could be a key.
    let unreadable = found.errors.iter().find_map(|error| match &error.kind {
        rustls_native_certs::ErrorKind::Io { inner, path } => {
            Some(format!("cannot read {}: {inner}; ", path.display()))
        }
        _ => None,
    });
    let cause = format!(
        "{}install ca-certificates, or set SSL_CERT_FILE to a PEM file of CA certificates",
        unreadable.unwrap_or_default()
    );
    Err(NetError::new("found no CA roots", cause))
}

fn is_yes(word: &str) -> bool {
    ["yes", "yeah", "y", "true", "1", "on"].contains(&word.trim().to_ascii_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upgrade_override_reads_as_teleport_reads_it() {
        let proxy = "a.example.com:443".parse().unwrap();
        for (value, expected) in [
            ("", None),
            ("true", Some(true)),
            ("Yeah", Some(true)),
            ("off", Some(false)),
            ("perhaps", Some(false)),
            ("on,", Some(true)),
            ("a.example.com:443=1;no", Some(true)),
            ("yes, a.example.com:443=nope", Some(false)),
            ("b.example.com:443=false,true", Some(true)),
            ("a.example.com:3080=true", Some(false)),
        ] {
            let environment = Environment::from_variables(|name| {
                (name == "TELEPORT_TLS_ROUTING_CONN_UPGRADE").then(|| value.to_owned())
            });
            assert_eq!(environment.upgrade_override(&proxy), expected, "{value}");
        }
    }
}
