//! Who may call. A web page can make a browser reach loopback, even under a name of its own, so the key is not the only check.

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};

use crate::refusal::Refusal;

/// Any port will do, since a tunnel may lead here from another.
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

pub fn admit(headers: &HeaderMap, api_key: &str) -> Result<(), Refusal> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_loopback = |host: Authority| LOOPBACK.iter().any(|name| name.eq_ignore_ascii_case(host.host()));
    if !text(HOST).parse().is_ok_and(is_loopback) {
        let message = "the header Host must name loopback. Call the address that the proxy has printed";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "foreign_host", message).about("Host"));
    }
    if headers.contains_key(ORIGIN) && text(ORIGIN).strip_prefix("http://") != Some(text(HOST)) {
        let message = "the header Origin names a web page, and the proxy answers none";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "foreign_origin", message).about("Origin"));
    }
    let given =
        text(AUTHORIZATION).split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // Hashes compare in constant time.
    if given.map(|(_, key)| blake3::hash(key.trim().as_bytes())) != Some(blake3::hash(api_key.as_bytes())) {
        let message = "the API key is missing or wrong. Give the one that the proxy has printed";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
    }
    Ok(())
}
