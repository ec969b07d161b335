//! One request of a known client, as a handler reads it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use tokio::runtime::Handle;

use super::Refusal;
use crate::log;
use crate::owner::Owner;
use crate::shared::Shared;
use crate::traffic::{Hold, Transfer};

/// How often a handler that waits for its body asks whether it should give way.
const GLANCE: Duration = Duration::from_millis(500);
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

pub(super) struct Call {
    pub shared: Arc<Shared>,
    pub owner: Owner,
    pub body: Incoming,
    head: Parts,
}

/// A body that arrives piece by piece.
pub(super) struct Incoming {
    body: Body,
    idle: Duration,
}

impl Call {
    pub fn new(shared: Arc<Shared>, owner: Owner, request: Request) -> Self {
        let (head, body) = request.into_parts();
        Self { body: Incoming { body, idle: shared.limits.idle }, shared, owner, head }
    }

    /// The `ID` of `/v1/things/ID`. It is the client's text: only a stored id may become part of a path.
    pub fn id(&self) -> &str {
        self.head.uri.path().split('/').nth(3).unwrap_or_default()
    }

    /// Leaves a line about this client for the log.
    pub fn note(&self, text: impl std::fmt::Display) {
        self.shared.board.note(log::line(Some(&self.owner), text));
    }

    /// Counts this call among its client's transfers, for as long as the result is kept.
    pub fn transfer(&self) -> Result<Transfer, Refusal> {
        let transfer = self.shared.traffic.transfer(&self.owner);
        transfer.ok_or_else(|| Refusal::busy("transfers under way for this token"))
    }

    /// Takes the sole right to change an upload, for as long as the result is kept.
    pub fn hold(&self, upload: &str) -> Result<Hold, Refusal> {
        let message = "another request is writing this upload. Try again shortly";
        self.shared.traffic.hold(upload).ok_or_else(|| Refusal::new(StatusCode::LOCKED, "locked", message))
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let text = self.head.headers.get(name).map(|value| value.to_str());
        text.transpose().map_err(|_| Refusal::bad_header(name, "ASCII text"))
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, Refusal> {
        let parse = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let number = self.header(name)?.map(|text| parse(text).ok_or(()));
        number.transpose().map_err(|()| Refusal::bad_header(name, "a number of bytes"))
    }

    pub fn required_number(&self, name: &str) -> Result<u64, Refusal> {
        self.number(name)?.ok_or_else(|| Refusal::bad_header(name, "given"))
    }

    pub fn idempotency_key(&self) -> Result<Option<&str>, Refusal> {
        match self.header("Idempotency-Key")? {
            Some(key) if !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => Err(Refusal::bad_header(
                "Idempotency-Key",
                format!("1 to {MAX_IDEMPOTENCY_KEY_BYTES} characters"),
            )),
            key => Ok(key),
        }
    }

    pub fn require_content(&self, expected: &str) -> Result<(), Refusal> {
        if self.header("Content-Type")?.is_some_and(|found| found.eq_ignore_ascii_case(expected)) {
            return Ok(());
        }
        let message = format!("the body must be sent as Content-Type: {expected}");
        Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "content_type", message).about("Content-Type"))
    }
}

impl Incoming {
    /// The next bytes, or none at the end. A silent body is given up early if `give_way` says so.
    pub fn next(&mut self, give_way: impl Fn() -> bool) -> Result<Option<Bytes>, Refusal> {
        let start = Instant::now();
        loop {
            let frame = async { tokio::time::timeout(GLANCE, self.body.frame()).await };
            match Handle::current().block_on(frame) {
                Ok(None) => return Ok(None),
                Ok(Some(Ok(frame))) => match frame.into_data() {
                    Ok(bytes) if !bytes.is_empty() => return Ok(Some(bytes)),
                    _ => {}
                },
                Ok(Some(Err(_))) => {
                    return Err(Refusal::new(
                        StatusCode::BAD_REQUEST,
                        "cut_off",
                        "the body broke off. Send it again",
                    ));
                }
                Err(_) if give_way() || start.elapsed() >= self.idle => return Err(Refusal::idle()),
                Err(_) => {}
            }
        }
    }
}
