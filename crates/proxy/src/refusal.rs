//! Every way in which a call fails, in the error body of OpenAI's API.

use std::fmt::Display;

use axum::http::StatusCode;
use hushloop_base::{Error, ErrorKind};
use hushloop_client::ClientError;
use hushloop_protocol::{Fault, FileError};
use hushloop_transport::RemoteError;
use serde_json::{Value, json};

use crate::ProxyError;

/// The code for a job that has expired or been deleted.
pub const JOB_MISSING: &str = "job_missing";
/// The code for whatever else stands between this client and the server, such as a wrong token.
pub const SERVER_ERROR: &str = "server_error";

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    pub param: Option<String>,
    /// Whether the same call may succeed later. Nothing that was decrypted may set it.
    pub is_passing: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), param: None, is_passing: false }
    }

    pub fn passing(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { is_passing: true, ..Self::new(status, code, message) }
    }

    /// Names the parameter at fault, unless one is named already.
    pub fn about(self, param: &str) -> Self {
        Self { param: self.param.or(Some(param.into())), ..self }
    }

    /// The message opens with the parameter's name, and goes on with `complaint`.
    pub fn invalid(param: &str, complaint: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_value", format!("`{param}` {complaint}")).about(param)
    }

    pub fn unsupported(param: &str) -> Self {
        let refusal = Self::invalid(param, "cannot be honoured with this value. Leave it out");
        Self { code: "unsupported_parameter", ..refusal }
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("there is no such {what}"))
    }

    pub fn out_of_range(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "out_of_range", message)
    }

    pub fn job_failed(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "job_failed", message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::passing(StatusCode::INTERNAL_SERVER_ERROR, "proxy_error", cause)
    }

    pub fn is_unreachable(&self) -> bool {
        self.code == "server_unreachable"
    }

    pub fn body(&self) -> Value {
        let family = match self.status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({ "error": { "message": self.message, "type": family, "param": self.param, "code": self.code } })
    }

    fn of_server(cause: &RemoteError, error: &Error) -> Self {
        let code = if let RemoteError::Refused { code, .. } = cause { code.as_str() } else { "" };
        match (cause, code) {
            (RemoteError::Unreachable(..), _) => {
                Self::passing(StatusCode::BAD_GATEWAY, "server_unreachable", error)
            }
            (RemoteError::BatchBytes(_), _) => {
                Self::new(StatusCode::BAD_REQUEST, "too_large", error).about("n")
            }
            (_, "mismatch" | "too_large") => Self::new(StatusCode::BAD_REQUEST, "server_refused", error),
            (_, "queue_full") => Self::passing(StatusCode::TOO_MANY_REQUESTS, "queue_full", error),
            (_, "not_found") => Self::new(StatusCode::BAD_GATEWAY, JOB_MISSING, error),
            (_, "disk_full" | "server_error") => Self::passing(StatusCode::BAD_GATEWAY, SERVER_ERROR, error),
            _ => Self::new(StatusCode::BAD_GATEWAY, SERVER_ERROR, error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if let Some(cause) = error.cause() {
            return Self::of_server(cause, &error);
        }
        let fault = error.cause::<FileError>().map(|cause| &cause.fault);
        match (error.kind(), fault) {
            _ if matches!(error.cause(), Some(ClientError::AfterOutOfRange)) => Self::out_of_range(error),
            (ErrorKind::Prompt, _) => Self::new(StatusCode::BAD_REQUEST, "invalid_prompt", error),
            (ErrorKind::Context, _) => Self::new(StatusCode::BAD_REQUEST, "context_length_exceeded", error),
            (ErrorKind::Resources, _)
            | (_, Some(Fault::Read(_) | Fault::Write(_) | Fault::NoSpace { .. })) => Self::internal(error),
            _ => Self { is_passing: false, ..Self::internal(error) },
        }
    }
}

impl From<ProxyError> for Refusal {
    fn from(error: ProxyError) -> Self {
        Self::internal(error)
    }
}
