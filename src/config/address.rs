//! Broker addresses, as people write them.

use std::fmt;
use std::net::Ipv6Addr;

use super::quoted_start;

const DEFAULT_PORT: u16 = 9092;

/// A host name or IP address, and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// Reads `host`, `host:port`, `[::1]:port` or a bare IPv6 literal.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_or(text, DEFAULT_PORT)
    }

    pub(crate) fn parse_or(text: &str, default_port: u16) -> Result<Self, String> {
        if text.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self { host: text.to_owned(), port: default_port });
        }
        // The error does not quote the text, which may hold a password.
        if text.contains('@') {
            return Err("an address cannot hold a user name or password".to_owned());
        }
        let invalid = || format!("expected host:port, not {}", quoted_start(text));
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().ok().filter(|&port| port != 0).ok_or_else(invalid)?)
            }
            _ => (text, default_port),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(literal) if literal.contains(':') => literal,
            None if !host.is_empty() && !host.contains([':', '/', '[', ']', ';', '"', '=']) => host,
            _ => return Err(invalid()),
        };
        Ok(Self { host: host.to_owned(), port })
    }

    /// An address that a broker announced, if it can be dialled.
    pub(crate) fn advertised(host: &str, port: i32) -> Option<Self> {
        let port = u16::try_from(port).ok().filter(|_| !host.is_empty())?;
        Some(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// The bootstrap list.
#[derive(Debug, Clone, Default)]
pub(crate) struct BrokerList {
    pub(crate) addresses: Vec<Address>,
    /// The listener names written in front of addresses, as in `SASL_SSL://host`, in upper case.
    pub(crate) schemes: Vec<String>,
}

impl BrokerList {
    /// Reads addresses separated by commas or spaces.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut list = Self::default();
        for entry in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|e| !e.is_empty()) {
            let address = match entry.split_once("://") {
                Some((scheme, address)) => {
                    list.schemes.push(scheme.to_ascii_uppercase());
                    address.trim_end_matches('/')
                }
                None => entry,
            };
            list.addresses.push(Address::parse(address)?);
        }
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_may_have_spaces_prefixes_ipv6_and_no_port() {
        let list = BrokerList::parse(" a:1 , plaintext://b,[::1]:2 [::2]\t::3,").unwrap();
        let shown: Vec<String> = list.addresses.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["a:1", "b:9092", "[::1]:2", "[::2]:9092", "[::3]:9092"]);
        assert_eq!(list.schemes, ["PLAINTEXT"]);
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["a:", ":1", "a:0", "a:70000", "a:b", "[a]:1", "a:1;b:2", "a/b", "[::1"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_secret_in_a_list_is_neither_repeated_nor_looked_up() {
        for text in [
            "me:hunter2@host:1",
            "Endpoint=sb://host/;SharedAccessKeyName=a;SharedAccessKey=hunter2=",
            "host:1 sasl.password=hunter2",
        ] {
            assert!(!BrokerList::parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
