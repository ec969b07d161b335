//! What the service and its client both spell: the JSON bodies and the values of tus headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;
use serde::{Deserialize, Serialize};

/// The version of the tus protocol.
pub const TUS_VERSION: &str = "1.0.0";
/// The content type of a part of an upload.
pub const TUS_CONTENT: &str = "application/offset+octet-stream";
/// The content type of every Hushloop file.
pub const FILE_CONTENT: &str = "application/octet-stream";

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Accepted, and not yet started.
    Queued,
    /// Started.
    InProgress,
    /// All its tokens can be fetched.
    Completed,
    /// Ended by an error.
    Failed,
    /// Ended by its owner.
    Cancelled,
}

impl State {
    pub(crate) const ALL: [Self; 5] =
        [Self::Queued, Self::InProgress, Self::Completed, Self::Failed, Self::Cancelled];

    /// Its name in JSON and in the database.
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

/// A job. `openapi.json` describes the fields.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Job {
    pub id: String,
    pub object: String,
    pub status: State,
    pub key_id: String,
    pub request_id: Option<String>,
    pub prompt_tokens: usize,
    pub new_tokens: usize,
    pub tokens_done: usize,
    pub progress: f64,
    pub seconds_left: Option<f64>,
    pub waiting_for: Option<String>,
    pub queue_position: Option<usize>,
    pub seconds_to_start: Option<f64>,
    pub errors: Option<List<Problem>>,
    pub created_at: i64,
    pub in_progress_at: Option<i64>,
    pub completed_at: Option<i64>,
    pub failed_at: Option<i64>,
    pub cancelled_at: Option<i64>,
    pub expires_at: Option<i64>,
}

/// A stored set of evaluation keys. `openapi.json` describes the fields.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Keys {
    pub id: String,
    pub object: String,
    pub key_id: String,
    pub bytes: u64,
    pub created_at: i64,
    pub expires_at: i64,
}

/// A list, or one page of it.
#[derive(Serialize, Deserialize)]
pub struct List<T> {
    /// Always `list`.
    pub object: String,
    /// The entries.
    pub data: Vec<T>,
    /// Whether another page follows.
    pub has_more: bool,
}

impl<T> List<T> {
    pub(crate) fn whole(data: Vec<T>) -> Self {
        Self { object: "list".into(), data, has_more: false }
    }
}

/// What went wrong with a call or a job.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    /// The cause and the remedy, for people.
    pub message: String,
    /// The family of `code`.
    #[serde(rename = "type")]
    pub family: String,
    /// The header at fault, if one is.
    pub param: Option<String>,
    /// The cause, for programs.
    pub code: String,
}

/// The body of every refusal.
#[derive(Serialize, Deserialize)]
pub struct Refused {
    /// Why.
    pub error: Problem,
}

/// The id of the job that an upload becomes, if it is the upload of a request.
pub fn job_of_upload(upload: &str) -> Option<String> {
    upload.strip_prefix("request_").map(|digits| format!("job_{digits}"))
}

/// The id of the upload that `job` came from, if it came from one.
pub fn upload_of_job(job: &str) -> Option<String> {
    job.strip_prefix("job_").map(|digits| format!("request_{digits}"))
}

/// The value of `Upload-Checksum` for a part of an upload.
pub fn upload_checksum(part: &[u8]) -> String {
    format!("sha256 {}", STANDARD.encode(digest::digest(&digest::SHA256, part)))
}

/// Checks a part of an upload against its `Upload-Checksum`.
pub(crate) struct Checksum {
    running: digest::Context,
    expected: Vec<u8>,
}

impl Checksum {
    pub const ALGORITHMS: &str = "sha1,sha256";

    pub fn parse(header: &str) -> Option<Self> {
        let (algorithm, expected) = match header.split_once(' ')? {
            // tus requires it. It only detects damage here, and the file's own checksums follow.
            ("sha1", expected) => (&digest::SHA1_FOR_LEGACY_USE_ONLY, expected),
            ("sha256", expected) => (&digest::SHA256, expected),
            _ => return None,
        };
        Some(Self { running: digest::Context::new(algorithm), expected: STANDARD.decode(expected).ok()? })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.running.update(bytes);
    }

    pub fn matches(self) -> bool {
        self.running.finish().as_ref() == self.expected
    }
}
