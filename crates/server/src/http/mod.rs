//! The routes. Each handler is a plain function on a thread that may block, so none is cut off midway
//! when its client leaves.

mod call;
mod checksum;
mod connection;
mod download;
mod jobs;
mod keys;
mod metrics;
mod part;
mod refusal;
mod requests;
mod uploads;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, head, post};
use serde_json::json;

use self::call::Call;
pub(crate) use self::connection::{Listener, tls_acceptor};
use self::refusal::Refusal;
use crate::access::Caller;
use crate::log;
use crate::owner::Owner;
use crate::shared::Shared;

const JSON: &str = "application/json";

type Reply = Result<Response, Refusal>;

/// Marks the response to a caller whose token was accepted.
#[derive(Clone)]
struct Admitted;

fn router(shared: Arc<Shared>) -> Router {
    let wrong_method = async || Refusal::wrong_method();
    let tus = Router::new()
        .route("/v1/uploads", post(Guarded(uploads::create)).options(uploads::describe))
        .route("/v1/requests", post(Guarded(requests::create)))
        .route("/v1/uploads/{id}/submit", post(Guarded(requests::submit)))
        .route(
            "/v1/uploads/{id}",
            head(Guarded(uploads::offset))
                .patch(Guarded(uploads::append))
                .delete(Guarded(uploads::terminate)),
        )
        .method_not_allowed_fallback(wrong_method)
        .layer(map_response(uploads::with_version));
    Router::new()
        .route("/health", get(async || json(&json!({ "status": "ok" }))))
        .route("/openapi.json", get(async || ([(CONTENT_TYPE, JSON)], include_str!("../../openapi.json"))))
        .route("/metrics", get(metrics::report))
        .route("/v1/manifest", get(Guarded(download::manifest)))
        .route("/v1/keys", get(Guarded(keys::list)))
        .route("/v1/keys/{id}", get(Guarded(keys::show)).delete(Guarded(keys::delete)))
        .route("/v1/jobs", get(Guarded(jobs::list)).post(Guarded(jobs::submit)))
        .route("/v1/jobs/{id}", get(Guarded(jobs::show)).delete(Guarded(jobs::delete)))
        .route("/v1/jobs/{id}/cancel", post(Guarded(jobs::cancel)))
        .route("/v1/jobs/{id}/result", get(Guarded(download::result)))
        .method_not_allowed_fallback(wrong_method)
        .merge(tus)
        .fallback(async |uri: Uri| Refusal::no_route(uri.path()))
        .with_state(shared)
}

fn json(body: &impl serde::Serialize) -> Response {
    let text = serde_json::to_string(body).expect("every body has only text as keys");
    ([(CONTENT_TYPE, JSON)], text).into_response()
}

/// Lets only clients reach its function.
#[derive(Clone, Copy)]
struct Guarded(fn(&mut Call) -> Reply);

impl Handler<((),), Arc<Shared>> for Guarded {
    type Future = Pin<Box<dyn Future<Output = Response> + Send>>;

    fn call(self, request: Request, shared: Arc<Shared>) -> Self::Future {
        Box::pin(async move {
            let owner = match caller(&shared, request.headers()) {
                Ok(Caller::Client(owner)) => owner,
                Ok(Caller::Operator) => return Refusal::metrics_only().into_response(),
                Err(refusal) => return refusal.into_response(),
            };
            shared.traffic.throttle(&owner).await;
            let mut call = Call::new(shared.clone(), owner.clone(), request);
            let mut response = blocking(&shared, Some(&owner), move || self.0(&mut call)).await;
            response.extensions_mut().insert(Admitted);
            response
        })
    }
}

/// Runs `handler` where it may block, and logs the cause of a failure that is the server's.
async fn blocking(
    shared: &Shared,
    client: Option<&Owner>,
    handler: impl FnOnce() -> Reply + Send + 'static,
) -> Response {
    let reply =
        tokio::task::spawn_blocking(handler).await.unwrap_or_else(|panic| Err(Refusal::internal(panic)));
    reply.unwrap_or_else(|refusal| {
        if let Some(cause) = refusal.cause() {
            shared.board.note(log::line(client, format_args!("a request failed: {cause}")));
        }
        refusal.into_response()
    })
}

fn caller(shared: &Shared, headers: &HeaderMap) -> Result<Caller, Refusal> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    // A web page can reach a loopback port under a name of its own, and no token would stop it.
    if shared.access.is_open() && !text(HOST).is_none_or(names_loopback) {
        let message = "a server without tokens answers only as localhost. Start it with --api-key-file";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "foreign_host", message).about("Host"));
    }
    let bearer = text(AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    shared.access.caller(token).ok_or_else(Refusal::unauthorized)
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
