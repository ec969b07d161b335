//! Describing a file without any key.

use std::path::Path;

use hushloop_protocol::{CacheHeader, CheckpointHeader, JobHeader, KeyHeader, Kind, ManifestHeader, Reader};

use crate::{Error, Event, Params, Stage};

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// The server's description of its model.
    Manifest,
    /// The client's secret.
    SecretKey,
    /// The public keys that the server computes with.
    EvalKeys,
    /// An encrypted prompt.
    Request,
    /// Encrypted generated tokens.
    Response,
    /// The encrypted state of an unfinished job.
    Checkpoint,
    /// The encrypted KV cache of a finished job.
    Cache,
}

impl FileKind {
    /// Its name in JSON: `manifest`, `secret_key`, `eval_keys`, `request`, `response`, `checkpoint` or `cache`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Manifest => "manifest",
            Self::SecretKey => "secret_key",
            Self::EvalKeys => "eval_keys",
            Self::Request => "request",
            Self::Response => "response",
            Self::Checkpoint => "checkpoint",
            Self::Cache => "cache",
        }
    }
}

/// The public part of an intact file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileInfo {
    /// What it holds.
    pub kind: FileKind,
    /// The version of its format.
    pub version: u32,
    /// Its size, unless it came through a pipe.
    pub bytes: Option<u64>,
    /// Its preset.
    pub params: Params,
    /// The name that the server gave its model.
    pub model: String,
    /// The hash by which models are compared, in hexadecimal.
    pub model_digest: String,
    /// The number of token ids.
    pub vocabulary: usize,
    /// The most positions that a job may take.
    pub context: usize,
    /// Whether its keys include, or a manifest asks for, those for table lookups.
    pub tables: bool,
    /// The key set that it belongs to, in hexadecimal. A manifest has none.
    pub key_id: Option<String>,
    /// What a request, a response, a checkpoint or a kept cache tells the server.
    pub job: Option<JobInfo>,
}

/// The public shape of a job.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobInfo {
    /// The random id that a request and its response share, in hexadecimal. Versions 1 and 2 have none.
    pub request_id: Option<String>,
    /// The tokens before the prompt, which are in the clear.
    pub prefix_ids: Vec<u32>,
    /// The number of encrypted tokens in the prompt, padding included.
    pub prompt_tokens: usize,
    /// Whether the prompt may be shorter than that. Its own length is then encrypted.
    pub padded: bool,
    /// The number of tokens asked for.
    pub new_tokens: usize,
    /// The sampling temperature, or 0 if greedy.
    pub temperature: f64,
    /// For a batch, the length that each prompt shows. Otherwise empty. Only in requests of versions 1 and 2 can they differ.
    pub batch: Vec<usize>,
    /// Whether it is a scoring job.
    pub score: bool,
    /// For a follow-up, the id of the request that it follows, in hexadecimal.
    pub after: Option<String>,
    /// The positions that earlier turns have left in its KV cache, padding included.
    pub earlier_tokens: usize,
}

/// Checks every checksum of any Hushloop file, and describes it.
pub fn inspect(file: impl AsRef<Path>, mut on_event: impl FnMut(Event)) -> Result<FileInfo, Error> {
    let reader = Reader::open(file.as_ref())?;
    let (public, key_id, job) = match reader.kind() {
        kind @ Kind::Manifest => (reader.header::<ManifestHeader>(kind)?.public, None, None),
        kind @ (Kind::SecretKey | Kind::EvaluationKeys) => {
            let KeyHeader { stamp } = reader.header(kind)?;
            (stamp.public, Some(stamp.key_id), None)
        }
        kind @ (Kind::Request | Kind::Response | Kind::Checkpoint | Kind::Cache) => {
            let job: JobHeader = match kind {
                Kind::Checkpoint => reader.header::<CheckpointHeader>(kind)?.job,
                Kind::Cache => reader.header::<CacheHeader>(kind)?.job,
                _ => reader.header(kind)?,
            };
            let info = JobInfo {
                score: job.logits.is_some(),
                after: job.after.as_ref().map(|after| after.request_id.to_string()),
                earlier_tokens: job.earlier_positions(),
                request_id: job.request_id.map(|id| id.to_string()),
                prefix_ids: job.prefix,
                prompt_tokens: job.prompt_tokens,
                padded: job.is_padded,
                new_tokens: job.new_tokens,
                temperature: job.temperature,
                batch: job.batch,
            };
            (job.stamp.public, Some(job.stamp.key_id), Some(info))
        }
    };
    let info = FileInfo {
        kind: match reader.kind() {
            Kind::Manifest => FileKind::Manifest,
            Kind::SecretKey => FileKind::SecretKey,
            Kind::EvaluationKeys => FileKind::EvalKeys,
            Kind::Request => FileKind::Request,
            Kind::Response => FileKind::Response,
            Kind::Checkpoint => FileKind::Checkpoint,
            Kind::Cache => FileKind::Cache,
        },
        version: reader.version(),
        bytes: reader.size(),
        params: Params(public.preset),
        model: public.model_name,
        model_digest: public.model_digest.to_string(),
        vocabulary: public.vocabulary,
        context: public.context,
        tables: public.tables,
        key_id: key_id.map(|id| id.to_string()),
        job,
    };
    reader.verify(&mut Stage::Check.reporter(&mut on_event))?;
    Ok(info)
}
