//! What a server and its client exchange over HTTP besides files: the JSON bodies, ids and tokens, and the headers of
//! [tus](https://tus.io/protocols/resumable-upload), the protocol for resumable uploads.
//!
//! The server's `openapi.json` describes the routes.

mod job;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;
use serde::{Deserialize, Serialize};

pub use self::job::{Job, JobStatus, quoted};

/// The version of the tus protocol.
pub const TUS_VERSION: &str = "1.0.0";
/// The content type of a part of an upload.
pub const TUS_CONTENT: &str = "application/offset+octet-stream";
/// The content type of every Hushloop file.
pub const FILE_CONTENT: &str = "application/octet-stream";
/// How the id of every job starts.
pub const JOB_ID_PREFIX: &str = "job_";

const REQUEST_ID_PREFIX: &str = "request_";
const MAX_ID_BYTES: usize = 128;
const MAX_TOKEN_BYTES: usize = 1024;

/// A set of evaluation keys that a server has stored.
#[derive(Serialize, Deserialize)]
pub struct StoredKeys {
    /// The BLAKE3 hash of their file.
    pub id: String,
    /// Always `keys`.
    pub object: String,
    /// The key set, as in [`Stamp::key_id`](crate::Stamp::key_id).
    pub key_id: String,
    /// The size of their file.
    pub bytes: u64,
    /// When they were stored, in seconds since 1970.
    pub created_at: i64,
    /// When they will be deleted, unless a job uses them first.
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
    /// A list that has no further page.
    pub fn whole(data: Vec<T>) -> Self {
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

/// Whether `text` can travel as a bearer token.
pub fn is_token(text: &str) -> bool {
    (1..=MAX_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Whether `id` can stand in a URL as it is.
pub fn is_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Whether `id` is a job's. Any other text may be a client's private label, which must not reach the server.
pub fn is_job_id(id: &str) -> bool {
    id.starts_with(JOB_ID_PREFIX) && is_id(id)
}

/// The id of the job that an upload becomes, if it is the upload of a request.
pub fn job_of_upload(upload: &str) -> Option<String> {
    upload.strip_prefix(REQUEST_ID_PREFIX).map(|digits| format!("{JOB_ID_PREFIX}{digits}"))
}

/// The id of the upload that `job` came from, if it came from one.
pub fn upload_of_job(job: &str) -> Option<String> {
    job.strip_prefix(JOB_ID_PREFIX).map(|digits| format!("{REQUEST_ID_PREFIX}{digits}"))
}

/// The value of `Upload-Checksum` for a part of an upload.
pub fn upload_checksum(part: &[u8]) -> String {
    format!("sha256 {}", STANDARD.encode(digest::digest(&digest::SHA256, part)))
}
