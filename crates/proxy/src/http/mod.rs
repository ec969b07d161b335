//! The routes.

mod app;
mod batches;
mod completions;
mod guard;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use serde_json::{Value, json};

pub use self::app::App;
use self::app::{Outcome, json_reply};
use crate::call::{Endpoint, require_model};
use crate::files;
use crate::refusal::Refusal;

/// Far beyond the context of any model that can run.
const MOST_CALL_BYTES: usize = 4 << 20;

pub fn router(app: Arc<App>) -> Router {
    let completion =
        |endpoint| post(move |app, headers, body| completions::create(app, endpoint, headers, body));
    let upload = post(batches::upload).layer(DefaultBodyLimit::max(files::MOST_BYTES));
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/v1/completions", completion(Endpoint::Completions))
        .route("/v1/chat/completions", completion(Endpoint::Chat))
        .route("/v1/files", upload.get(batches::files))
        .route("/v1/files/{id}", get(batches::file).delete(batches::delete_file))
        .route("/v1/files/{id}/content", get(batches::content))
        .route("/v1/batches", post(batches::create).get(batches::all))
        .route("/v1/batches/{id}", get(batches::one))
        .route("/v1/batches/{id}/cancel", post(batches::cancel))
        .fallback(async || Refusal::not_found("route. The base address ends in /v1"))
        .method_not_allowed_fallback(async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "this route does not take this method",
            )
        })
        .layer(DefaultBodyLimit::max(MOST_CALL_BYTES))
        .layer(middleware::from_fn_with_state(app.clone(), guarded))
        .with_state(app)
}

async fn guarded(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response, Refusal> {
    guard::admit(request.headers(), &app.shared.store.api_key())?;
    Ok(next.run(request).await)
}

async fn models(State(app): State<Arc<App>>) -> Outcome {
    Ok(json_reply(&json!({ "object": "list", "data": [description(&app)] })))
}

async fn model(State(app): State<Arc<App>>, Path(name): Path<String>) -> Outcome {
    require_model(&name, &app.shared).map(|()| json_reply(&description(&app)))
}

fn description(app: &App) -> Value {
    let public = &app.shared.upstream.manifest().public;
    json!({
        "id": public.model_name,
        "object": "model",
        "created": 0,
        "owned_by": "hushloop",
        "hushloop": { "context": public.context, "params": public.preset.name(), "secure": public.secure },
    })
}
