//! HTTP calls that outlast a bad link.

use std::error::Error as _;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use hushloop_base::{Error, Event};
use hushloop_protocol::wire::{Refused, TUS_VERSION, quoted};
use serde::de::DeserializeOwned;
use ureq::{Agent, ErrorKind, Request, Response, Transport, rustls};

use crate::{Address, RemoteError, is_refusal};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Failures in a row that end a call: after a few seconds if the server has never answered, since its
/// address is likely wrong, and otherwise after about five minutes.
const FAILURES: [u32; 2] = [5, 18];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server checks gigabytes of keys before it answers their last part.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_JSON_BYTES: u64 = 4 << 20;

/// Why one attempt failed.
pub(crate) enum Setback {
    /// Another may succeed.
    Passing(String),
    Final(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

/// The way to one server.
#[derive(Clone)]
pub struct Link {
    agent: Agent,
    /// Where the server is.
    pub address: Address,
    /// The address of the proxy that calls go through.
    proxy: Option<String>,
    /// The bearer token that goes with every call.
    pub token: Option<String>,
    has_answered: Arc<AtomicBool>,
}

impl Link {
    /// Reads the settings for proxies, and does not connect yet.
    pub fn new(address: Address) -> Result<Self, RemoteError> {
        // A redirect could lead a token, or a request, to another host.
        let builder = ureq::builder()
            .redirects(0)
            .try_proxy_from_env(false)
            .timeout_connect(CONNECT_TIMEOUT)
            .timeout_read(SILENCE_TIMEOUT)
            .timeout_write(SILENCE_TIMEOUT)
            .user_agent(concat!("hushloop/", env!("CARGO_PKG_VERSION")));
        let (way, proxy) = address.proxy()?.unzip();
        let agent = way.into_iter().fold(builder, ureq::AgentBuilder::proxy).build();
        Ok(Self { agent, address, proxy, token: None, has_answered: Arc::default() })
    }

    pub(crate) fn request(&self, method: &str, path: &str) -> Request {
        let request = self.agent.request(method, &format!("{}{path}", self.address.as_str()));
        match &self.token {
            Some(token) => request.set("Authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    pub(crate) fn tus(&self, method: &str, path: &str) -> Request {
        self.request(method, path).set("Tus-Resumable", TUS_VERSION)
    }

    /// The server and the way to it, for a message.
    fn route(&self) -> String {
        let way = self.proxy.as_ref().map(|proxy| format!(" through the proxy {proxy}"));
        format!("{}{}", self.address.as_str(), way.unwrap_or_default())
    }

    /// Sorts the outcome of a request.
    pub(crate) fn judge(&self, outcome: Result<Response, ureq::Error>) -> Result<Response, Setback> {
        let response = match outcome {
            Ok(response) | Err(ureq::Error::Status(_, response)) => response,
            Err(ureq::Error::Transport(error)) => return Err(self.unanswered(&error)),
        };
        // These come from a gateway that cannot reach the server either.
        if !(502..=504).contains(&response.status()) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
        if (200..300).contains(&response.status()) { Ok(response) } else { Err(self.refused(response)) }
    }

    fn unanswered(&self, error: &Transport) -> Setback {
        let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.get_ref());
        let tls = cause.and_then(|cause| cause.downcast_ref::<rustls::Error>());
        let is_first = !self.has_answered.load(Ordering::Relaxed);
        match (error.kind(), tls) {
            (ErrorKind::ConnectionFailed, Some(tls)) => RemoteError::Tls(tls.clone()).into(),
            (ErrorKind::ProxyUnauthorized, _) => self.wants_password(),
            (ErrorKind::ProxyConnect, _) => {
                Setback::Passing("the proxy cannot or may not connect to that host and port".into())
            }
            (ErrorKind::BadStatus, _) if is_first && self.address.is_plain() => RemoteError::NotPlain.into(),
            (kind, _) => {
                Setback::Passing(error.source().map_or(kind.to_string(), |cause| quoted(&cause.to_string())))
            }
        }
    }

    fn wants_password(&self) -> Setback {
        RemoteError::ProxyPassword(self.proxy.clone().unwrap_or_default()).into()
    }

    fn refused(&self, response: Response) -> Setback {
        let (status, target) = (response.status(), response.header("Location").map(quoted));
        let passes =
            matches!(status, 408 | 423 | 460 | 502..=504) || status == 429 && response.has("Retry-After");
        let text = match body(response) {
            Ok(text) => text,
            Err(error) => return broken(error),
        };
        if let Ok(Refused { error }) = serde_json::from_slice(&text) {
            let (code, message) = (error.code, quoted(&error.message));
            let passes = passes || code == "offset_mismatch";
            return if passes {
                Setback::Passing(message)
            } else {
                RemoteError::Refused { code, message }.into()
            };
        }
        // Something that stands before the server has answered.
        match (status, target) {
            _ if passes => Setback::Passing(format!("HTTP status {status}")),
            (300..400, Some(target)) => RemoteError::Redirect(target).into(),
            // nginx and Go's servers say so on a port with TLS.
            (400, _) if self.address.is_plain() && String::from_utf8_lossy(&text).contains("HTTPS") => {
                RemoteError::NotPlain.into()
            }
            (407, _) if self.proxy.is_some() => self.wants_password(),
            (413, _) => RemoteError::BodyLimit.into(),
            _ => RemoteError::Status(self.route(), status).into(),
        }
    }

    /// Repeats `attempt`, which must be safe to repeat, until it succeeds or fails for good. It gets the
    /// number of failures so far.
    pub(crate) fn persist<T>(
        &self,
        on_event: &mut dyn FnMut(Event),
        mut attempt: impl FnMut(u32, &mut dyn FnMut(Event)) -> Result<T, Setback>,
    ) -> Result<T, Error> {
        let (mut failures, mut delay) = (0, FIRST_DELAY);
        loop {
            let reason = match attempt(failures, on_event) {
                Ok(value) => return Ok(value),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(reason)) => reason,
            };
            failures += 1;
            let has_answered = self.has_answered.load(Ordering::Relaxed);
            if failures >= FAILURES[usize::from(has_answered)] {
                return Err(RemoteError::Unreachable(self.route(), reason).into());
            }
            if has_answered && delay >= Duration::from_secs(1) {
                on_event(Event::Notice(&format!("Trying again within {} s: {reason}", delay.as_secs())));
            }
            // Clients that failed together should not come back together.
            thread::sleep(delay.mul_f64(rand::random_range(0.5..1.0)));
            delay = (2 * delay).min(LONGEST_DELAY);
        }
    }

    /// A call with no body and a JSON answer.
    pub fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<T, Error> {
        self.persist(on_event, |_, _| json(self.judge(self.request(method, path).call())?))
    }

    /// What is not there counts as deleted, since an earlier attempt may have lost only its answer.
    pub fn delete(&self, path: &str, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        match self.persist(on_event, |_, _| self.judge(self.tus("DELETE", path).call())) {
            Err(error) if !is_refusal(&error, "not_found") => Err(error),
            _ => Ok(()),
        }
    }
}

pub(crate) fn json<T: DeserializeOwned>(response: Response) -> Result<T, Setback> {
    Ok(serde_json::from_slice(&body(response).map_err(broken)?).map_err(|_| RemoteError::Foreign)?)
}

fn body(response: Response) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    response.into_reader().take(MAX_JSON_BYTES).read_to_end(&mut text).map(|_| text)
}

pub(crate) fn number(response: &Response, header: &str) -> Result<u64, RemoteError> {
    response.header(header).and_then(|text| text.parse().ok()).ok_or(RemoteError::Foreign)
}

/// A body broke off.
pub(crate) fn broken(error: io::Error) -> Setback {
    Setback::Passing(error.to_string())
}
