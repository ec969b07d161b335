//! HTTP calls that outlast a bad link.

use std::error::Error as _;
use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use hushloop_server::wire::Refused;
use serde::de::DeserializeOwned;
use ureq::{Agent, Request, Response};

use super::RemoteError;
use super::job::quoted;
use crate::{Error, Event};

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
pub(super) enum Setback {
    /// Another may succeed.
    Passing(String),
    Final(Error),
}

impl<E: Into<Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

pub(super) struct Link {
    agent: Agent,
    /// With no slash at its end.
    pub url: String,
    pub token: Option<String>,
    /// Whether others on the network could read a token.
    pub is_exposed: bool,
    has_answered: AtomicBool,
}

impl Link {
    pub fn new(url: &str) -> Result<Self, RemoteError> {
        // A redirect could lead a token, or a request, to another host.
        let agent = ureq::builder()
            .redirects(0)
            .timeout_connect(CONNECT_TIMEOUT)
            .timeout_read(SILENCE_TIMEOUT)
            .timeout_write(SILENCE_TIMEOUT)
            .user_agent(concat!("hushloop/", env!("CARGO_PKG_VERSION")))
            .build();
        let parsed = agent.get(url).request_url().map_err(|_| RemoteError::Url)?;
        if !matches!(parsed.scheme(), "http" | "https") || url.contains(['?', '#', '@']) {
            return Err(RemoteError::Url);
        }
        let host = parsed.host().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        Ok(Self {
            agent,
            url: parsed.as_url().as_str().trim_end_matches('/').into(),
            token: None,
            is_exposed: parsed.scheme() == "http" && !is_local,
            has_answered: AtomicBool::new(false),
        })
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        let request = self.agent.request(method, &format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.set("Authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    /// Sorts the outcome of a request.
    pub fn judge(&self, outcome: Result<Response, ureq::Error>) -> Result<Response, Setback> {
        let response = match outcome {
            Ok(response) | Err(ureq::Error::Status(_, response)) => response,
            Err(ureq::Error::Transport(error)) => {
                let reason =
                    error.source().map_or(error.kind().to_string(), |source| quoted(&source.to_string()));
                // rustls reports a bad certificate, or a peer that speaks no TLS, in this way.
                let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
                let is_tls = error.kind() == ureq::ErrorKind::ConnectionFailed
                    && source.is_some_and(|source| source.kind() == io::ErrorKind::InvalidData);
                return Err(if is_tls { RemoteError::Tls(reason).into() } else { Setback::Passing(reason) });
            }
        };
        self.has_answered.store(true, Ordering::Relaxed);
        let status = response.status();
        if (200..300).contains(&status) {
            return Ok(response);
        }
        let passes =
            matches!(status, 408 | 423 | 460 | 502..=504) || status == 429 && response.has("Retry-After");
        let problem = json::<Refused>(response).ok().map(|refused| refused.error);
        let message =
            problem.as_ref().map_or(format!("HTTP status {status}"), |problem| quoted(&problem.message));
        Err(match problem {
            _ if passes => Setback::Passing(message),
            Some(problem) if problem.code == "offset_mismatch" => Setback::Passing(message),
            Some(_) => RemoteError::Refused(message).into(),
            None => RemoteError::Status(status).into(),
        })
    }

    /// Repeats `attempt`, which must be safe to repeat, until it succeeds or fails for good. It gets the
    /// number of failures so far.
    pub fn persist<T>(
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
                return Err(RemoteError::Unreachable(self.url.clone(), reason).into());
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
}

pub(super) fn json<T: DeserializeOwned>(response: Response) -> Result<T, Setback> {
    let mut text = Vec::new();
    response.into_reader().take(MAX_JSON_BYTES).read_to_end(&mut text).map_err(broken)?;
    Ok(serde_json::from_slice(&text).map_err(|_| RemoteError::Foreign)?)
}

pub(super) fn number(response: &Response, header: &str) -> Result<u64, RemoteError> {
    response.header(header).and_then(|text| text.parse().ok()).ok_or(RemoteError::Foreign)
}

/// A body broke off.
pub(super) fn broken(error: io::Error) -> Setback {
    Setback::Passing(error.to_string())
}
