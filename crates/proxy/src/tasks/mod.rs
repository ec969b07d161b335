//! The jobs of calls that wait for their answers, and which job a repeated call joins.
//!
//! Each job is followed to its end by a thread of its own, whether or not a caller still listens.

mod turns;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use axum::http::StatusCode;
use hushloop_protocol::wire::Job;
use tokio::sync::watch;

use crate::Spelt;
use crate::call::Call;
use crate::refusal::Refusal;
use crate::shared::{Shared, lock};
use crate::store::new_id;
use crate::upstream::LABEL_PREFIX;

/// Several times what a server queues for one client by default.
const MOST_RUNNING: usize = 256;
/// Beyond this many, the oldest that has ended is forgotten.
const MOST_TASKS: usize = 1024;

#[derive(Clone, Default)]
pub struct Progress {
    /// Once the server has queued it.
    pub job: Option<Job>,
    pub cached_tokens: usize,
    pub answers: Vec<Spelt>,
    pub end: Option<Result<(), Refusal>>,
}

/// What the headers of a call say about earlier calls.
pub struct Attempt {
    pub is_retry: bool,
    pub idempotency_key: Option<Vec<u8>>,
}

struct Task {
    fingerprint: String,
    label: String,
    progress: watch::Sender<Progress>,
    is_streamed: AtomicBool,
    is_delivered: AtomicBool,
}

/// One caller's view of a job.
pub struct Listener {
    task: Arc<Task>,
    pub progress: watch::Receiver<Progress>,
}

impl Listener {
    /// Notes that a caller has had the answer, so that the same call at a temperature now draws a new one.
    pub fn delivered(&self) {
        // After a failure the job may still be on the server, where the same call should find it.
        self.task
            .is_delivered
            .fetch_or(matches!(self.progress.borrow().end, Some(Ok(()))), Ordering::Relaxed);
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Tasks(Mutex<Vec<Arc<Task>>>);

impl Tasks {
    /// Joins the job of an earlier call that asked the same, or starts one.
    pub fn join(
        &self,
        shared: &Arc<Shared>,
        call: &Arc<Call>,
        attempt: &Attempt,
    ) -> Result<Listener, Refusal> {
        let question = &call.question;
        let asked = (question.tokens, question.temperature, question.seed, question.keep);
        let fingerprint = shared.store.fingerprint(&(&call.encoded, asked, &attempt.idempotency_key));
        let has_one_answer =
            question.temperature == 0.0 || question.seed.is_some() || attempt.idempotency_key.is_some();

        let mut tasks = lock(&self.0);
        let alike = || tasks.iter().rev().filter(|task| task.fingerprint == fingerprint);
        let undelivered = || alike().filter(|task| !task.is_delivered.load(Ordering::Relaxed));
        let abandoned = undelivered().find(|task| task.progress.receiver_count() == 0);
        // A retry can come before the end of its first connection has been noticed.
        let retried = undelivered().next().filter(|_| attempt.is_retry);
        let earlier = abandoned.or(retried).or(alike().next().filter(|_| has_one_answer)).cloned();
        let task = match earlier {
            Some(task) if !task.needs_restart(attempt) => task,
            earlier => {
                let own = if has_one_answer {
                    format!("{LABEL_PREFIX}{fingerprint}")
                } else {
                    new_id(LABEL_PREFIX)
                };
                let label = earlier.map_or(own, |task| task.label.clone());
                tasks.retain(|task| task.label != label);
                make_room(&mut tasks)?;
                let task = Task::start(shared.clone(), call.clone(), fingerprint, label)?;
                tasks.push(task.clone());
                task
            }
        };
        task.is_streamed.fetch_or(call.stream, Ordering::Relaxed);
        Ok(Listener { progress: task.progress.subscribe(), task })
    }
}

fn make_room(tasks: &mut Vec<Arc<Task>>) -> Result<(), Refusal> {
    let has_ended = |task: &Arc<Task>| task.progress.borrow().end.is_some();
    if tasks.iter().filter(|task| !has_ended(task)).count() >= MOST_RUNNING {
        let message = "too many calls are waiting. Wait for one to end, or use /v1/batches";
        return Err(Refusal::passing(StatusCode::TOO_MANY_REQUESTS, "queue_full", message));
    }
    if let Some(oldest) = tasks.iter().position(has_ended).filter(|_| tasks.len() >= MOST_TASKS) {
        tasks.remove(oldest);
    }
    Ok(())
}

impl Task {
    fn start(
        shared: Arc<Shared>,
        call: Arc<Call>,
        fingerprint: String,
        label: String,
    ) -> Result<Arc<Self>, Refusal> {
        let (progress, is_streamed, is_delivered) = Default::default();
        let task = Arc::new(Self { fingerprint, label, progress, is_streamed, is_delivered });
        let own = task.clone();
        let follow = move || {
            let outcome = own.follow(&shared, &call);
            own.progress
                .send_modify(|progress| progress.end = Some(outcome.map(|all| progress.answers = all)));
        };
        thread::Builder::new().spawn(follow).map(|_| task).map_err(Refusal::internal)
    }

    /// A retry is told of a failure that will not pass. Only a new call pays for another job.
    fn needs_restart(&self, attempt: &Attempt) -> bool {
        matches!(&self.progress.borrow().end, Some(Err(refusal)) if refusal.is_passing || !attempt.is_retry)
    }

    fn follow(&self, shared: &Shared, call: &Call) -> Result<Vec<Spelt>, Refusal> {
        let (follow_up, cached_tokens) = turns::recall(shared, &call.question).unzip();
        let mut job = shared.submit(&self.label, &call.question, follow_up.as_ref())?;
        self.progress.send_modify(|progress| {
            progress.cached_tokens = cached_tokens.filter(|_| job.after.is_some()).unwrap_or(0);
            progress.job = Some(job.clone());
        });
        let mut tokens_read = 0;
        while !job.status.has_ended() {
            // The time is fixed first, so that how long decrypting takes does not show.
            let next = Instant::now() + job.pause();
            if self.is_streamed.load(Ordering::Relaxed) && job.tokens_done > tokens_read {
                tokens_read = job.tokens_done;
                // A failure may depend on a token, so it must not end the calls. One that lasts shows at the end.
                if let Ok(answers) = shared.upstream.fetch(&job, &mut shared.notices()) {
                    self.progress.send_modify(|progress| progress.answers = answers);
                }
            }
            thread::sleep(next.saturating_duration_since(Instant::now()));
            match shared.upstream.status(&job, &mut shared.notices()).map_err(Refusal::from) {
                Err(refusal) if refusal.is_unreachable() => shared.note(refusal.message),
                other => job = other?,
            }
        }
        shared.note(format!("{}: {}", job.id, job.status.name()));
        let answers = shared.answers(&job, call.question.inputs.len())?;
        if job.cache_bytes.is_some()
            && let Err(error) = turns::remember(shared, call, &job, &answers[0].answer)
        {
            shared.note(error.to_string());
        }
        Ok(answers)
    }
}
