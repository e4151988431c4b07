//! A host and port as Kafka writes them. Nothing is resolved here.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The longest name that DNS carries.
const HOST_MAX_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an address, without brackets. Empty means every interface.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Whether the host stands for every interface, and so for no address a client could use.
    pub fn is_wildcard(&self) -> bool {
        self.host.is_empty() || self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected HOST:PORT, such as localhost:9092, [::1]:9092 or :9092";
        let (host, port) = text.trim().rsplit_once(':').ok_or(EXPECTED)?;
        let is_name = |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => {
                let (address, zone) = inner.split_once('%').unwrap_or((inner, ""));
                (address.parse::<Ipv6Addr>().is_ok() && is_name(zone)).then_some(inner)
            }
            None => is_name(host).then_some(host),
        };
        let host = host.filter(|host| host.len() <= HOST_MAX_BYTES).ok_or(EXPECTED)?;
        let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
        Ok(Self { host: host.to_owned(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_print_as_they_parse() {
        for (text, host) in [
            ("a-1.b_c:0", "a-1.b_c"),
            (":9092", ""),
            ("[::1]:1", "::1"),
            ("[fe80::1%eth0]:1", "fe80::1%eth0"),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.host.as_str(), endpoint.to_string().as_str()), (host, text));
        }
    }

    #[test]
    fn malformed_endpoints_are_refused() {
        for text in
            ["", "9092", "host:", "host:65536", "::1:9092", "[::1]", "[x]:1", "a b:1", "PLAINTEXT://a:1"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
