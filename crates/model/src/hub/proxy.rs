//! Which proxy, if any, a request goes through.

use std::net::IpAddr;

use url::Url;

/// The usual proxy settings. They are not `Debug`, because an address may hold a password.
#[derive(Clone, Default)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    exceptions: String,
}

impl Proxies {
    /// As in curl, a lower-case name wins over its upper-case form, and a scheme's own proxy over `ALL_PROXY`.
    pub(super) fn from_variables(text: &dyn Fn(&str) -> Option<String>) -> Self {
        let either = |name: &str| text(name).or_else(|| text(&name.to_uppercase()));
        Self {
            http: either("http_proxy").or_else(|| either("all_proxy")),
            https: either("https_proxy").or_else(|| either("all_proxy")),
            exceptions: either("no_proxy").unwrap_or_default().to_lowercase(),
        }
    }

    /// The proxy for `address`, unless `NO_PROXY` lists it.
    pub fn for_address(&self, address: &Url) -> Option<&str> {
        let host = address.host_str()?.trim_matches(['[', ']', '.']);
        let port = format!(":{}", address.port_or_known_default()?);
        let listed = self.exceptions.split([',', ' ']).any(|entry| {
            covers(entry, host) || entry.strip_suffix(&port).is_some_and(|entry| covers(entry, host))
        });
        let proxy = if address.scheme() == "https" { &self.https } else { &self.http };
        proxy.as_deref().filter(|_| !listed)
    }
}

/// Whether `entry` is `*`, the host, a domain above it, or a network that holds it.
fn covers(entry: &str, host: &str) -> bool {
    let name = entry.trim_matches(['*', '[', ']', '.']);
    match host.parse::<IpAddr>() {
        _ if entry == "*" => true,
        Ok(host) => {
            name.parse() == Ok(host) || name.parse::<ipnet::IpNet>().is_ok_and(|net| net.contains(&host))
        }
        Err(_) => host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    }
}
