//! Figures in Prometheus's text format. A client sees only its own.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use hushloop_protocol::wire::JobStatus;

use super::{Reply, blocking, caller};
use crate::access::Caller;
use crate::owner::Owner;
use crate::shared::Shared;

pub(super) async fn report(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Reply {
    let owner = match caller(&shared, &headers)? {
        Caller::Client(owner) => {
            shared.traffic.throttle(&owner).await;
            Some(owner).filter(|_| !shared.access.is_open())
        }
        Caller::Operator => None,
    };
    let (source, client) = (shared.clone(), owner.clone());
    Ok(blocking(&shared, client.as_ref(), move || figures(&source, owner.as_ref())).await)
}

/// Those of one owner, or of the whole server.
fn figures(shared: &Shared, owner: Option<&Owner>) -> Reply {
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: &[(String, u64)]| {
        text += &format!("# HELP hushloop_{name} {help}\n# TYPE hushloop_{name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("hushloop_{name}{labels} {value}\n")));
    };
    let single = |value| [(String::new(), value)];

    let totals = shared.store.job_totals(owner)?;
    let jobs = JobStatus::ALL.map(|status| {
        let count = totals.iter().find(|total| total.0 == status).map_or(0, |total| total.1);
        (format!("{{status=\"{}\"}}", status.name()), count)
    });
    family("jobs", "gauge", "Stored jobs.", &jobs);
    let tokens = totals.iter().map(|total| total.2).sum();
    family("tokens_done", "gauge", "Finished tokens of the stored jobs.", &single(tokens));
    let (sets, bytes) = shared.store.key_totals(owner)?;
    family("key_sets", "gauge", "Stored sets of evaluation keys.", &single(sets));
    family("key_bytes", "gauge", "The size of the stored evaluation keys.", &single(bytes));
    let (caches, bytes) = shared.store.cache_totals(owner)?;
    family("caches", "gauge", "Kept caches.", &single(caches));
    family("cache_bytes", "gauge", "The size of the kept caches.", &single(bytes));
    if owner.is_none() {
        let responses =
            [2, 4, 5].map(|class| (format!("{{class=\"{class}xx\"}}"), shared.traffic.responses(class)));
        family("http_responses_total", "counter", "Responses since the start.", &responses);
        if let Some(free) = shared.store.free_bytes() {
            family("disk_free_bytes", "gauge", "Free space for the data folder.", &single(free));
        }
    }
    Ok(([("content-type", "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
