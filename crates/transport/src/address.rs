//! Where a server is, and the way there.

use std::net::IpAddr;

use hushloop_model::Hub;
use percent_encoding::percent_decode_str;
use ureq::Proxy;
use url::{Host, Url};

use crate::RemoteError;

/// A checked URL of a server.
#[derive(Clone)]
pub struct Address(Url);

impl Address {
    /// Accepts a plain `http://` or `https://` URL.
    pub fn parse(text: &str) -> Result<Self, RemoteError> {
        let url = Url::parse(text).map_err(|_| RemoteError::Url)?;
        if !matches!(url.scheme(), "http" | "https") || text.contains(['?', '#', '@']) {
            return Err(RemoteError::Url);
        }
        Ok(Self(url))
    }

    /// With no slash at its end.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.0.scheme() == "http"
    }

    /// Whether others on the network could read a token.
    pub fn is_exposed(&self) -> bool {
        self.is_plain() && !self.is_loopback()
    }

    /// No name is looked up, since its answer could change before the call.
    fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => IpAddr::V6(address).to_canonical().is_loopback(),
            None => false,
        }
    }

    /// The proxy that the environment names for it, and its address without a password.
    ///
    /// Loopback has none: a proxy would take plain HTTP off this machine, and look for the server on its own.
    pub(crate) fn proxy(&self) -> Result<Option<(Proxy, String)>, RemoteError> {
        let proxies = Hub::from_env().proxies;
        let Some(text) = proxies.for_address(&self.0).filter(|_| !self.is_loopback()) else {
            return Ok(None);
        };
        // ureq lets a SOCKS 5 proxy look names up in either case, and takes a password as it stands.
        let text = percent_decode_str(text).decode_utf8_lossy().replacen("socks5h:", "socks5:", 1);
        let proxy = Proxy::new(&text).map_err(|_| RemoteError::ProxyUrl)?;
        let place = text.trim_end_matches('/').rsplit(['@', '/']).next().unwrap_or_default();
        Ok(Some((proxy, place.into())))
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn only_plain_http_beyond_loopback_is_exposed() {
        let is_exposed = |text| Address::parse(text).unwrap().is_exposed();
        let safe = [
            "http://LOCALHOST:1",
            "http://127.9.0.1",
            "http://[::1]",
            "http://[::ffff:127.0.0.1]",
            "https://a.test",
        ];
        let exposed = [
            "HTTP://a.test",
            "http://localhost.test",
            "http://127.0.0.1.test",
            "http://0.0.0.0",
            " http:a.test",
        ];
        assert!(!safe.into_iter().any(is_exposed) && exposed.into_iter().all(is_exposed));
        assert!(Address::parse("http://localhost@a.test").is_err());
    }
}
