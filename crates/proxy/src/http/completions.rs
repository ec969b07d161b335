//! Answering a call on a connection that must stay alive for minutes or hours.
//!
//! A reply ends only when its job has, wherever the answer stops. Otherwise the time of the caller's next call would tell the
//! server how long the answer was.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::app::{App, JSON, Outcome, Sent, blocking, json_reply, parameters};
use crate::call::{Call, Endpoint};
use crate::refusal::Refusal;
use crate::reply::Reply;
use crate::tasks::{Attempt, Listener, Progress};

/// The longest silence is half the caller's time-out, within these bounds. It is the longer one if the caller names none.
const SILENCE_SECONDS: (f64, f64) = (2.0, 15.0);
/// The time that a body gets to reach the caller before its connection is broken off.
const FLUSH: Duration = Duration::from_millis(100);

/// A call whose connection is open.
struct Waiting {
    app: Arc<App>,
    call: Arc<Call>,
    listener: Listener,
    silence: Duration,
}

pub async fn create(
    State(app): State<Arc<App>>,
    endpoint: Endpoint,
    headers: HeaderMap,
    body: Sent,
) -> Outcome {
    // OpenAI's clients send both numbers.
    let number = |name: &str| {
        headers.get(name)?.to_str().ok()?.parse::<f64>().ok().filter(|number| number.is_finite())
    };
    let attempt = Attempt {
        is_retry: number("x-stainless-retry-count").is_some_and(|count| count > 0.0),
        idempotency_key: headers.get("idempotency-key").map(|key| key.as_bytes().into()),
    };
    let half = number("x-stainless-read-timeout").map_or(f64::INFINITY, |seconds| seconds / 2.0);
    let silence = Duration::from_secs_f64(half.clamp(SILENCE_SECONDS.0, SILENCE_SECONDS.1));
    let waiting = blocking(move || {
        let call = Arc::new(Call::read(endpoint, parameters(body)?, app.shared.settings, &app.shared)?);
        Ok(Waiting { listener: app.tasks.join(&app.shared, &call, &attempt)?, app, call, silence })
    })
    .await?;
    if waiting.call.stream { streamed(waiting).await } else { whole(waiting).await }
}

impl Waiting {
    /// Where the job stands once it `is_ready`, or after the longest silence.
    async fn progress(&mut self, is_ready: impl FnMut(&Progress) -> bool) -> Progress {
        let _ = timeout(self.silence, self.listener.progress.wait_for(is_ready)).await;
        self.listener.progress.borrow_and_update().clone()
    }

    fn reply<'a>(&'a self, progress: &'a Progress) -> Option<Reply<'a>> {
        let (shared, cached_tokens) = (&*self.app.shared, progress.cached_tokens);
        Some(Reply { shared, call: &self.call, job: progress.job.as_ref()?, cached_tokens })
    }

    /// The whole reply, if the job ends within the longest silence.
    async fn outcome(&mut self) -> Option<Result<Value, Refusal>> {
        let progress = self.progress(|progress| progress.end.is_some()).await;
        Some(
            progress
                .end
                .clone()?
                .and_then(|()| self.reply(&progress).expect("a job has ended").whole(&progress.answers)),
        )
    }

    /// The events that `progress` adds to the text that was `sent`.
    fn events(
        &self,
        progress: &Progress,
        sent: &mut Vec<String>,
        events: &mut String,
    ) -> Result<(), Refusal> {
        let is_whole = progress.end.clone().transpose()?.is_some();
        let Some(reply) = self.reply(progress) else { return Ok(()) };
        events.extend(reply.chunks(&progress.answers, is_whole, sent)?.iter().map(event));
        if is_whole {
            events.extend(reply.last_chunks(&progress.answers)?.iter().map(event));
            events.push_str("data: [DONE]\n\n");
        }
        Ok(())
    }
}

fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

/// JSON may open with white space, which keeps the connection alive. But then the status 200 has been sent, so a late error
/// breaks the connection off after its body. A client that retries gets it with its own status.
async fn whole(mut waiting: Waiting) -> Outcome {
    if let Some(outcome) = waiting.outcome().await {
        waiting.listener.delivered();
        return outcome.map(|reply| json_reply(&reply));
    }
    enum Next {
        Wait(Waiting),
        BreakOff,
        End,
    }
    let rest = stream::unfold(Next::Wait(waiting), async |next| match next {
        Next::Wait(mut waiting) => Some(match waiting.outcome().await {
            None => (Ok("\n".into()), Next::Wait(waiting)),
            Some(Ok(reply)) => {
                waiting.listener.delivered();
                (Ok(reply.to_string()), Next::End)
            }
            Some(Err(refusal)) => (Ok(refusal.body().to_string()), Next::BreakOff),
        }),
        Next::BreakOff => {
            sleep(FLUSH).await;
            Some((Err(io::Error::other("the call has failed")), Next::End))
        }
        Next::End => None,
    });
    let body = Body::from_stream(stream::iter([Ok(String::from("\n"))]).chain(rest));
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}

/// Server-sent events, among which a comment keeps the connection alive.
async fn streamed(mut waiting: Waiting) -> Outcome {
    let first = waiting.progress(|progress| progress.job.is_some() || progress.end.is_some()).await;
    first.end.clone().transpose()?;
    let events = stream::unfold(Some((waiting, Some(first), Vec::new())), async |state| {
        let (mut waiting, first, mut sent) = state?;
        let progress = match first {
            Some(first) => first,
            None => {
                let _ = timeout(waiting.silence, waiting.listener.progress.changed()).await;
                waiting.progress(|_| true).await
            }
        };
        let mut events = String::new();
        let outcome = waiting.events(&progress, &mut sent, &mut events);
        events.extend(outcome.as_ref().err().map(|refusal| event(&refusal.body())));
        let events = Ok::<_, Infallible>(if events.is_empty() { ": working\n\n".into() } else { events });
        if progress.end.is_none() && outcome.is_ok() {
            return Some((events, Some((waiting, None, sent))));
        }
        waiting.listener.delivered();
        Some((events, None))
    });
    Ok(([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(events))
        .into_response())
}
