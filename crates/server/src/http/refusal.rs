//! Every way of saying no, in the error body of OpenAI's API.

use std::fmt::Display;
use std::io;

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use hushloop_protocol::wire::{Problem, Refused};
use hushloop_protocol::{Fault, FileError, Kind, Mismatch};

use super::{JSON, json};
use crate::store::{CacheError, StoreError};

pub(super) struct Refusal(Box<Parts>);

struct Parts {
    status: StatusCode,
    body: Refused,
    header: Option<(HeaderName, HeaderValue)>,
    /// For the log only, since it may name the server's files.
    cause: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        let family = match status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let error =
            Problem { message: message.to_string(), family: family.into(), param: None, code: code.into() };
        Self(Box::new(Parts { status, body: Refused { error }, header: None, cause: None }))
    }

    /// Names the header at fault.
    pub fn about(mut self, header: &str) -> Self {
        self.0.body.error.param = Some(header.into());
        self
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.header = Some((name, value));
        self
    }

    /// The same for what does not exist as for what is another's.
    pub fn not_found(what: &str) -> Self {
        let message =
            format!("there is no such {what}. Check its name and the token; it may also have expired");
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn no_route(path: &str) -> Self {
        if !path.starts_with("/v1/v1/") {
            return Self::not_found("route");
        }
        let message =
            "the server's address ends in /v1, which every route adds itself. Give the address without /v1";
        Self::new(StatusCode::NOT_FOUND, "doubled_prefix", message)
    }

    pub fn plain_http() -> Self {
        let message =
            "this port serves HTTPS, and the call came as plain HTTP. Start the address with https://";
        Self::new(StatusCode::BAD_REQUEST, "https_required", message)
    }

    pub fn wrong_method() -> Self {
        let message = "this route does not take this method. See /openapi.json";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
    }

    pub fn unauthorized() -> Self {
        let message =
            "the token is missing or unknown. Set HUSHLOOP_API_KEY, or send Authorization: Bearer TOKEN";
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
            .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
    }

    pub fn metrics_only() -> Self {
        Self::new(
            StatusCode::FORBIDDEN,
            "metrics_only",
            "this token only reads /metrics. Use a client's token",
        )
    }

    pub fn bad_header(name: &str, expected: impl Display) -> Self {
        let message = format!("the header {name} must be {expected}");
        Self::new(StatusCode::BAD_REQUEST, "invalid_header", message).about(name)
    }

    pub fn too_large(what: &str, most: u64) -> Self {
        let message = format!(
            "{what} may take at most {most} bytes. Check that it was made for this server, and split a batch into smaller ones"
        );
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub fn idle() -> Self {
        Self::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the connection was silent for too long. Try again")
    }

    /// Too many of something that passes quickly.
    pub fn busy(what: &str) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "busy",
            format!("there are too many {what}. Try again shortly"),
        )
        .with_header(RETRY_AFTER, HeaderValue::from(1))
    }

    pub fn conflict(code: &str, message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, code, message)
    }

    pub fn secret_key() -> Self {
        let message = "this is a secret key, which must never leave the client. It was not stored. \
                       Make new keys, and send only eval.keys";
        Self::new(StatusCode::BAD_REQUEST, "secret_key", message)
    }

    pub fn internal(cause: impl Display) -> Self {
        let message = "the server met an error of its own. Try again, or tell its operator";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", message).caused_by(cause)
    }

    fn disk_full(cause: impl Display) -> Self {
        let message =
            "the server's disk is full. Nothing is lost: try again once its operator has freed space";
        Self::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", message).caused_by(cause)
    }

    fn caused_by(mut self, cause: impl Display) -> Self {
        self.0.cause = Some(cause.to_string());
        self
    }

    /// What went wrong, if the fault is the server's.
    pub fn cause(&self) -> Option<&str> {
        self.0.cause.as_deref()
    }

    /// The whole HTTP response, for a connection on which no request has been read.
    pub fn raw(&self) -> String {
        let body = serde_json::to_string(&self.0.body).expect("the body has only text as keys");
        format!(
            "HTTP/1.1 {}\r\nconnection: close\r\nretry-after: 1\r\ncontent-type: {JSON}\r\ncontent-length: {}\r\n\r\n{body}",
            self.0.status,
            body.len()
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0.status, json(&self.0.body)).into_response();
        response.headers_mut().extend(self.0.header);
        response
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::disk_full(error),
            _ => Self::internal(error),
        }
    }
}

impl From<FileError> for Refusal {
    fn from(error: FileError) -> Self {
        match error.fault {
            Fault::Read(error) | Fault::Write(error) => error.into(),
            Fault::NoSpace { .. } => Self::disk_full(error),
            Fault::Protected(_) => Self::internal(error),
            Fault::WrongKind { found: Kind::SecretKey, .. } => Self::secret_key(),
            _ => Self::new(StatusCode::BAD_REQUEST, "invalid_file", error),
        }
    }
}

impl From<Mismatch> for Refusal {
    fn from(mismatch: Mismatch) -> Self {
        let message = format!(
            "the keys and this server do not belong together: {mismatch}. Make keys from this server's manifest"
        );
        Self::new(StatusCode::BAD_REQUEST, "mismatch", message)
    }
}

impl From<CacheError> for Refusal {
    fn from(error: CacheError) -> Self {
        let (status, code) = match error {
            CacheError::Unknown => (StatusCode::BAD_REQUEST, "cache_not_found"),
            CacheError::Unfinished(_) => (StatusCode::BAD_REQUEST, "cache_not_ready"),
            CacheError::NotKept(_) => (StatusCode::BAD_REQUEST, "cache_not_kept"),
            CacheError::Unreadable(_) => (StatusCode::BAD_REQUEST, "cache_unreadable"),
            CacheError::Foreign(..) | CacheError::OtherTurns(_) => (StatusCode::BAD_REQUEST, "mismatch"),
            CacheError::TooLarge { .. } => (StatusCode::BAD_REQUEST, "cache_too_large"),
            CacheError::Quota { .. } => (StatusCode::TOO_MANY_REQUESTS, "cache_quota"),
            CacheError::InUse => (StatusCode::CONFLICT, "cache_in_use"),
        };
        Self::new(status, code, error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let limit = |code, message| Self::new(StatusCode::TOO_MANY_REQUESTS, code, message);
        match error {
            StoreError::Database(error)
                if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull) =>
            {
                Self::disk_full(error)
            }
            StoreError::Database(error) => Self::internal(error),
            StoreError::File(error) => error.into(),
            StoreError::Cache(error) => error.into(),
            StoreError::KeyQuota => limit(
                "key_quota",
                "this token has as many key sets and uploads as it may. Use keys that are stored, \
                 or delete some with DELETE /v1/keys/ID",
            ),
            StoreError::QueueFull => limit(
                "queue_full",
                "this token has as many unfinished jobs as it may. Wait for one to end, or cancel one",
            ),
            StoreError::ManyRequests => Self::busy("requests on their way for this token"),
            StoreError::NoKeys => Self::new(
                StatusCode::BAD_REQUEST,
                "keys_not_found",
                "the evaluation keys of this request are not stored under this token. Upload them first",
            ),
            StoreError::KeysInUse => Self::conflict(
                "keys_in_use",
                "unfinished jobs need these keys. Wait for them, or cancel them",
            ),
            StoreError::KeyIdTaken => Self::new(
                StatusCode::BAD_REQUEST,
                "key_id_taken",
                "different keys with the same key id are stored. Delete those first",
            ),
            StoreError::IdempotencyKeyReused => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "this idempotency key was used for different content. Choose a new one",
            )
            .about("Idempotency-Key"),
        }
    }
}
