//! A job on a server, as the server describes it and as its client sees it.

use std::time::Duration;

use hushloop_base::terminal_safe;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{List, Problem, is_job_id};

/// The most characters of a server's text that a client shows.
const MAX_QUOTED_CHARACTERS: usize = 600;
/// The time between two looks at a job is a tenth of that to its start or its end, within these bounds.
const POLL_SECONDS: (f64, f64) = (0.5, 15.0);

/// Where a [`Job`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    #[doc(hidden)]
    pub const ALL: [Self; 5] =
        [Self::Queued, Self::InProgress, Self::Completed, Self::Failed, Self::Cancelled];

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
//
// A client does not trust its server, so deserializing is what makes the texts safe and bounds the figures.
// The hidden fields belong to the JSON, which `openapi.json` describes, and not to the library's interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The name by which to ask for it again.
    #[serde(deserialize_with = "job_id")]
    pub id: String,
    #[serde(deserialize_with = "text")]
    object: String,
    /// Where it stands.
    pub status: JobStatus,
    /// The key set that can decrypt it, as in `FileInfo::key_id`.
    #[serde(deserialize_with = "text")]
    pub key_id: String,
    /// The id of its request, which its response must repeat. Requests of format versions 1 and 2 have none.
    #[serde(default, deserialize_with = "optional_text")]
    pub request_id: Option<String>,
    /// For a follow-up, the [request id](Self::request_id) of the turn that it follows.
    #[serde(default, deserialize_with = "optional_text")]
    pub after: Option<String>,
    /// The size of its kept cache, once it has one. A follow-up can then go on from it.
    #[serde(default)]
    pub cache_bytes: Option<u64>,
    #[doc(hidden)]
    pub prompt_tokens: usize,
    /// The tokens that were asked for.
    pub new_tokens: usize,
    /// The tokens that can be fetched.
    pub tokens_done: usize,
    /// The share of the work that is done, from 0 to 1.
    #[serde(deserialize_with = "share")]
    pub progress: f64,
    /// An estimate, while the job is computing.
    #[serde(default, deserialize_with = "seconds")]
    pub seconds_left: Option<f64>,
    /// What the server lacks, while the job waits for memory or for disk space.
    #[serde(default, deserialize_with = "optional_text")]
    pub waiting_for: Option<String>,
    /// Its place among the jobs of all clients: 0 while it runs, 1 if it is next, and none once it has ended.
    pub queue_position: Option<usize>,
    /// An estimate, while the job waits for its turn.
    #[serde(default, deserialize_with = "seconds")]
    pub seconds_to_start: Option<f64>,
    /// Why it failed.
    #[serde(rename = "errors", default, serialize_with = "as_problems", deserialize_with = "first_problem")]
    pub error: Option<String>,
    #[doc(hidden)]
    pub created_at: i64,
    #[doc(hidden)]
    pub in_progress_at: Option<i64>,
    #[doc(hidden)]
    pub completed_at: Option<i64>,
    #[doc(hidden)]
    pub failed_at: Option<i64>,
    #[doc(hidden)]
    pub cancelled_at: Option<i64>,
    #[doc(hidden)]
    pub expires_at: Option<i64>,
}

impl Job {
    /// A job of which nothing else is known yet. The server fills in the rest.
    #[doc(hidden)]
    pub fn new(id: String, status: JobStatus, key_id: String) -> Self {
        Self {
            id,
            object: "job".into(),
            status,
            key_id,
            request_id: None,
            after: None,
            cache_bytes: None,
            prompt_tokens: 0,
            new_tokens: 0,
            tokens_done: 0,
            progress: 0.0,
            seconds_left: None,
            waiting_for: None,
            queue_position: None,
            seconds_to_start: None,
            error: None,
            created_at: 0,
            in_progress_at: None,
            completed_at: None,
            failed_at: None,
            cancelled_at: None,
            expires_at: None,
        }
    }

    /// How long a client that waits for it should pause before it looks again.
    #[doc(hidden)]
    pub fn pause(&self) -> Duration {
        let left = self.seconds_left.or(self.seconds_to_start);
        Duration::from_secs_f64(left.map_or(1.0, |left| (left / 10.0).clamp(POLL_SECONDS.0, POLL_SECONDS.1)))
    }
}

/// A server's text, as one short and harmless line.
pub fn quoted(text: &str) -> String {
    let line = text.chars().take(MAX_QUOTED_CHARACTERS).map(|c| if c == '\n' { ' ' } else { c });
    terminal_safe(&String::from_iter(line))
}

fn job_id<'de, D: Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    let id = String::deserialize(json)?;
    if is_job_id(&id) { Ok(id) } else { Err(de::Error::custom("the id is not that of a job")) }
}

fn text<'de, D: Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    Ok(quoted(&String::deserialize(json)?))
}

fn optional_text<'de, D: Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(json)?.as_deref().map(quoted))
}

fn share<'de, D: Deserializer<'de>>(json: D) -> Result<f64, D::Error> {
    Ok(f64::deserialize(json)?.clamp(0.0, 1.0))
}

fn seconds<'de, D: Deserializer<'de>>(json: D) -> Result<Option<f64>, D::Error> {
    Ok(Option::<f64>::deserialize(json)?.map(|seconds| seconds.max(0.0)))
}

/// OpenAI's Batch API has a list of errors. A job here has at most one.
fn as_problems<S: Serializer>(error: &Option<String>, json: S) -> Result<S::Ok, S::Error> {
    let problem =
        |message| Problem { message, family: "server_error".into(), param: None, code: "job_failed".into() };
    error.clone().map(|message| List::whole(vec![problem(message)])).serialize(json)
}

fn first_problem<'de, D: Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    let problems = Option::<List<Problem>>::deserialize(json)?;
    Ok(problems.and_then(|list| list.data.first().map(|problem| quoted(&problem.message))))
}
