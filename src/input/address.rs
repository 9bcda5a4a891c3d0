//! Network addresses as people type them.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

use rustls::pki_types::DnsName;

const DEFAULT_PORT: u16 = 443;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("expected an address such as teleport.example.com:443")]
    Empty,
    #[error("the only scheme allowed is https://")]
    Scheme,
    #[error("an address is a host and a port, with no user, path or query")]
    Extra,
    #[error("the host is neither a DNS name of at most 253 characters nor an IP address")]
    Host,
    #[error("the port is not a number from 1 to 65535")]
    Port,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    host: String,
    port: u16,
}

impl HostPort {
    /// In lower case; an IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Reads `host` or `host:port`, for services whose usual port is not 443.
    pub fn parse_or_port(text: &str, default_port: u16) -> Result<Self, AddressError> {
        let text = text.trim().to_ascii_lowercase();
        let text = match text.split_once("://") {
            Some(("https", rest)) => rest,
            Some(_) => return Err(AddressError::Scheme),
            None => &text,
        };
        let text = text.strip_suffix('/').unwrap_or(text);
        if text.is_empty() {
            return Err(AddressError::Empty);
        }
        if text.contains(['/', '?', '#', '@']) {
            return Err(AddressError::Extra);
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, port.ok_or(AddressError::Port)?)
            }
            _ => (text, default_port),
        };
        let host = canonical_host(host).ok_or(AddressError::Host)?;
        Ok(Self { host, port })
    }
}

fn canonical_host(host: &str) -> Option<String> {
    if let Some(bracketed) = host.strip_prefix('[') {
        let address: Ipv6Addr = bracketed.strip_suffix(']')?.parse().ok()?;
        return Some(address.to_string());
    }
    match host.parse::<IpAddr>() {
        Ok(address) => Some(address.to_string()),
        Err(_) => DnsName::try_from(host).is_ok().then(|| host.to_owned()),
    }
}

impl FromStr for HostPort {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::parse_or_port(text, DEFAULT_PORT)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{AddressError::*, *};

    #[test]
    fn reads_addresses_as_people_type_them() {
        for (text, shown) in [
            ("teleport.example.com", "teleport.example.com:443"),
            ("teleport.example.com:3080", "teleport.example.com:3080"),
            (
                " HTTPS://Teleport.Example.com/\n",
                "teleport.example.com:443",
            ),
            ("192.0.2.1:3025", "192.0.2.1:3025"),
            ("[2001:DB8::1]:3080", "[2001:db8::1]:3080"),
            ("[::1]", "[::1]:443"),
            ("::1", "[::1]:443"),
        ] {
            assert_eq!(text.parse::<HostPort>().unwrap().to_string(), shown);
        }
        assert_eq!("[::1]:80".parse::<HostPort>().unwrap().host(), "::1");
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, error) in [
            (" ", Empty),
            ("http://example.com", Scheme),
            ("example.com/web", Extra),
            ("me:secret@example.com", Extra),
            ("example.com:", Port),
            ("example.com:0", Port),
            ("example.com:65536", Port),
            (":443", Host),
            ("a b:443", Host),
            ("[example.com]:443", Host),
            (&"a.".repeat(200), Host),
        ] {
            assert_eq!(text.parse::<HostPort>(), Err(error), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::input::seeded())]

        #[test]
        fn what_is_accepted_reads_back_and_fits_a_url(
            text in r"(https://)?([a-zA-Z0-9._-]{1,12}|\[?[0-9a-f:]{2,9}\]?|.{0,6})(:[0-9]{1,5})?"
        ) {
            if let Ok(address) = text.parse::<HostPort>() {
                let url: http::Uri = format!("https://{address}").parse()?;
                prop_assert_eq!(url.port_u16(), Some(address.port()));
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
