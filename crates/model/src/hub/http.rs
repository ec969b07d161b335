//! Requests to the hub. Redirects are followed here, so that each hop gets its own token and proxy.

use std::io;
use std::time::Duration;

use url::Url;

use super::Hub;
use super::names::Segment;

const MOST_REDIRECTS: usize = 10;

/// Why a request or a download failed.
pub(super) enum Failure {
    /// The hub's own refusal, with its `X-Error-Code`.
    Status(u16, String),
    /// A 429 or 5xx from the hub or its storage, with its `Retry-After`.
    Overloaded {
        status: u16,
        wait: Duration,
    },
    /// The token is not valid, and the model needs one.
    Token,
    /// The hub does not serve the commit that is partly cached.
    Withdrawn,
    Offline,
    Network(String),
    Cache(io::Error),
    Busy,
}

impl From<&str> for Failure {
    fn from(cause: &str) -> Self {
        Self::Network(cause.to_owned())
    }
}

/// Which version of a file the hub serves.
#[derive(PartialEq)]
pub(super) struct Identity {
    pub commit: Segment,
    pub etag: Segment,
    /// Stated for files that are stored elsewhere.
    pub size: Option<u64>,
}

pub(super) struct Answer {
    /// From the hub itself, never from where it redirects to.
    pub identity: Option<Identity>,
    pub response: ureq::Response,
}

impl Hub {
    /// Asks once for `path` under the endpoint, from byte `first` on.
    pub(super) fn send(
        &self,
        method: &str,
        path: &str,
        first: u64,
        token: Option<&str>,
    ) -> Result<Answer, Failure> {
        // The HTTP client would quote a malformed header, token included, in its error.
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("HF_TOKEN holds characters that no token has".into());
        }
        let address = Url::parse(&format!("{}/{path}", self.endpoint.trim_end_matches('/'))).ok();
        let mut address = address
            .filter(|address| ["http", "https"].contains(&address.scheme()))
            .ok_or("HF_ENDPOINT is not an http or https address")?;
        let (hub, mut at_hub, mut identity) = (address.origin(), true, None);
        for _ in 0..=MOST_REDIRECTS {
            at_hub &= address.origin() == hub;
            let mut request =
                self.agent(&address)?.request_url(method, &address).set("Accept-Encoding", "identity");
            if let Some(token) = token.filter(|_| at_hub) {
                request = request.set("Authorization", &format!("Bearer {token}"));
            }
            if first > 0 {
                request = request.set("Range", &format!("bytes={first}-"));
            }
            let response = request.call().map_err(|error| match error {
                ureq::Error::Status(status @ (429 | 500..), answer) => {
                    let seconds = answer.header("retry-after").and_then(|seconds| seconds.parse().ok());
                    Failure::Overloaded { status, wait: Duration::from_secs(seconds.unwrap_or(0)) }
                }
                ureq::Error::Status(status, answer) if at_hub => {
                    Failure::Status(status, answer.header("x-error-code").unwrap_or_default().to_owned())
                }
                ureq::Error::Status(status, _) => {
                    Failure::Network(format!("its storage answered HTTP {status}"))
                }
                ureq::Error::Transport(failure) => self.describe(&failure),
            })?;
            if at_hub && identity.is_none() {
                identity = identify(&response)?;
            }
            if response.status() < 300 || (method == "HEAD" && identity.is_some()) {
                return Ok(Answer { identity, response });
            }
            let next = response.header("location").and_then(|location| address.join(location).ok());
            address = next
                .filter(|next| [address.scheme(), "https"].contains(&next.scheme()))
                .ok_or("the hub redirected to an invalid or unencrypted address")?;
        }
        Err("the hub redirected too often".into())
    }

    fn agent(&self, address: &Url) -> Result<ureq::Agent, Failure> {
        let mut builder = ureq::builder()
            .user_agent(concat!("hushloop/", env!("CARGO_PKG_VERSION")))
            .redirects(0)
            .try_proxy_from_env(false)
            .timeout_connect(self.patience)
            .timeout_read(self.patience)
            .timeout_write(self.patience);
        if let Some(proxy) = self.proxies.for_address(address) {
            let malformed = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http or socks address";
            builder =
                builder.proxy(ureq::Proxy::new(proxy.replacen("socks5h:", "socks5:", 1)).or(Err(malformed))?);
        }
        Ok(builder.build())
    }

    /// A failed connection, without its address, which may carry a signature or a password.
    fn describe(&self, failure: &ureq::Transport) -> Failure {
        let source = std::error::Error::source(failure);
        if let Some(error) =
            source.and_then(|source| source.downcast_ref::<io::Error>()).filter(|e| is_silence(e))
        {
            return self.broken(error);
        }
        let detail = source.map(ToString::to_string);
        Failure::Network(format!(
            "{} ({})",
            failure.kind(),
            detail.as_deref().or(failure.message()).unwrap_or("no detail")
        ))
    }

    pub(super) fn broken(&self, error: &io::Error) -> Failure {
        Failure::Network(if is_silence(error) {
            format!("no answer for {:?}", self.patience)
        } else {
            error.to_string()
        })
    }
}

fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
}

fn identify(response: &ureq::Response) -> Result<Option<Identity>, Failure> {
    let etag = response.header("x-linked-etag").or(response.header("etag"));
    let Some((commit, etag)) = response.header("x-repo-commit").zip(etag) else { return Ok(None) };
    Ok(Some(Identity {
        commit: Segment::new(commit).ok_or("the hub gave a commit that is not a plain name")?,
        etag: Segment::new(etag.trim_start_matches("W/").trim_matches('"'))
            .ok_or("the hub gave an ETag that is not a plain name")?,
        size: response.header("x-linked-size").and_then(|size| size.parse().ok()),
    }))
}
