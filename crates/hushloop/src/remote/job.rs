//! A job on a server, as its client sees it.

use hushloop_server::wire::{self, State};
use hushloop_base::terminal_safe;

use super::RemoteError;

pub(super) const ID_PREFIX: &str = "job_";

/// Where a [`Job`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStatus {
    /// Accepted, and not yet started.
    Queued,
    /// Started. The finished tokens can be fetched.
    InProgress,
    /// All its tokens can be fetched.
    Completed,
    /// Ended by an error on the server.
    Failed,
    /// Ended by its client.
    Cancelled,
}

impl JobStatus {
    /// Its name in JSON: `queued`, `in_progress`, `completed`, `failed` or `cancelled`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the job will change no more.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::InProgress)
    }
}

/// What a server said of a job. Its texts are safe to print in a terminal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Job {
    /// The name by which to ask for it again.
    pub id: String,
    /// Where it stands.
    pub status: JobStatus,
    /// The key set that can decrypt it, as in [`FileInfo::key_id`](crate::FileInfo::key_id).
    pub key_id: String,
    /// The id of its request, which its response must repeat. Requests of format versions 1 and 2 have none.
    pub request_id: Option<String>,
    /// The tokens that were asked for.
    pub new_tokens: usize,
    /// The tokens that can be fetched.
    pub tokens_done: usize,
    /// The share of the work that is done, from 0 to 1.
    pub progress: f64,
    /// An estimate, while the job is computing.
    pub seconds_left: Option<f64>,
    /// Its place among the jobs of all clients: 0 while it runs, 1 if it is next, and none once it has ended.
    pub queue_position: Option<usize>,
    /// An estimate, while the job waits for its turn.
    pub seconds_to_start: Option<f64>,
    /// What the server lacks, while the job waits for memory or for disk space.
    pub waiting_for: Option<String>,
    /// Why it failed.
    pub error: Option<String>,
}

/// `id`, if it can stand in a URL as it is.
pub(super) fn checked_id(id: &str) -> Result<&str, RemoteError> {
    let plain =
        (1..=128).contains(&id.len()) && id.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
    if plain { Ok(id) } else { Err(RemoteError::JobId) }
}

/// `id`, if it is a job's. Any other text may be a label, which must not reach the server.
pub(super) fn checked_job_id(id: &str) -> Result<&str, RemoteError> {
    if id.starts_with(ID_PREFIX) { checked_id(id) } else { Err(RemoteError::JobId) }
}

impl Job {
    pub(super) fn of(job: wire::Job) -> Result<Self, RemoteError> {
        checked_job_id(&job.id).map_err(|_| RemoteError::Foreign)?;
        let error = job.errors.and_then(|errors| errors.data.into_iter().next());
        Ok(Self {
            id: job.id,
            status: match job.status {
                State::Queued => JobStatus::Queued,
                State::InProgress => JobStatus::InProgress,
                State::Completed => JobStatus::Completed,
                State::Failed => JobStatus::Failed,
                State::Cancelled => JobStatus::Cancelled,
            },
            key_id: quoted(&job.key_id),
            request_id: job.request_id.as_deref().map(quoted),
            new_tokens: job.new_tokens,
            tokens_done: job.tokens_done,
            progress: job.progress.clamp(0.0, 1.0),
            seconds_left: job.seconds_left.map(|seconds| seconds.max(0.0)),
            queue_position: job.queue_position,
            seconds_to_start: job.seconds_to_start.map(|seconds| seconds.max(0.0)),
            waiting_for: job.waiting_for.as_deref().map(quoted),
            error: error.map(|problem| quoted(&problem.message)),
        })
    }
}

/// A server's text, as one short and harmless line.
pub(super) fn quoted(text: &str) -> String {
    terminal_safe(&text.chars().take(600).map(|c| if c == '\n' { ' ' } else { c }).collect::<String>())
}
