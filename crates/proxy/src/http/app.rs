//! What every route needs: the proxy's state, and the ways to answer.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::batches::Batches;
use crate::call::Parameters;
use crate::refusal::Refusal;
use crate::shared::Shared;
use crate::tasks::Tasks;

pub const JSON: &str = "application/json";

pub type Outcome = Result<Response, Refusal>;
pub type Sent = Result<Bytes, BytesRejection>;

pub struct App {
    pub shared: Arc<Shared>,
    pub tasks: Tasks,
    pub batches: Batches,
}

pub fn parameters(body: Sent) -> Result<Parameters, Refusal> {
    Parameters::parse(&body.map_err(|error| Refusal::new(error.status(), "invalid_body", error.body_text()))?)
}

/// Runs work that uses the disk or the tokenizer, so that the other connections stay alive meanwhile.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(Refusal::internal)?
}

pub fn json_reply(body: &Value) -> Response {
    ([(CONTENT_TYPE, JSON)], body.to_string()).into_response()
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // OpenAI's clients obey this header, and would otherwise go by the status.
        (self.status, [("x-should-retry", self.is_passing.to_string())], json_reply(&self.body()))
            .into_response()
    }
}
