//! What all calls and batches of one proxy share.

use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hushloop_base::Event;
use hushloop_protocol::wire::{Job, JobStatus};

use crate::refusal::Refusal;
use crate::store::Store;
use crate::{FollowUp, Question, Spelt, Upstream};

/// The choices of whoever starts a proxy.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The port on loopback, or 0 for any free one.
    pub port: u16,
    /// The tokens of a call that names no number.
    pub tokens: usize,
    /// Whether the server is asked to keep the caches of chats.
    pub keep: bool,
}

pub struct Shared {
    pub upstream: Box<dyn Upstream>,
    pub store: Store,
    pub settings: Settings,
    pub log: Sender<String>,
}

impl Shared {
    /// Logs a line, which must hold nothing that the server does not know.
    pub fn note(&self, line: String) {
        // The log is read for as long as the proxy runs.
        let _ = self.log.send(line);
    }

    /// Logs what a call to the server has to say.
    pub fn notices(&self) -> impl FnMut(Event) {
        |event| {
            if let Event::Notice(line) = event {
                self.note(line.into());
            }
        }
    }

    /// Queues a job. Only those whose answers have been fetched may make way for its cache.
    pub fn submit(
        &self,
        label: &str,
        question: &Question,
        follow_up: Option<&FollowUp>,
    ) -> Result<Job, Refusal> {
        let is_fetched = |job: &Job| self.store.read::<bool>(&fetched(job)).is_ok_and(|mark| mark.is_some());
        let job = self.upstream.submit(label, question, follow_up, &is_fetched, &mut self.notices())?;
        self.note(format!("{}: {}", job.id, job.status.name()));
        Ok(job)
    }

    /// The answers of a job that has ended, and was given so many `inputs`.
    pub fn answers(&self, job: &Job, inputs: usize) -> Result<Vec<Spelt>, Refusal> {
        if job.status != JobStatus::Completed {
            let reason = job.error.as_deref().unwrap_or(job.status.name());
            return Err(Refusal::job_failed(format!("{} has ended with no answer: {reason}", job.id)));
        }
        let answers = self.upstream.fetch(job, &mut self.notices())?;
        if job.cache_bytes.is_some()
            && let Err(error) = self.store.write(&fetched(job), &true)
        {
            self.note(error.to_string());
        }
        if answers.len() != inputs {
            return Err(Refusal::job_failed(format!("{} does not have an answer for each prompt", job.id)));
        }
        Ok(answers)
    }
}

fn fetched(job: &Job) -> String {
    format!("fetched-{}", job.id)
}

/// Every update of a list leaves it whole, so another thread's panic does no harm.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
