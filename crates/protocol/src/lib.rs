//! What client and server exchange, as files: the manifest, evaluation keys, requests and responses.
//! The server's checkpoints and kept caches share their container. [`wire`] has the JSON that goes with them over HTTP.
//!
//! It must not know weights or secrets: the client fills the container of a secret key itself.
//! Every file that it reads is untrusted. Internal to `hushloop`, with no stable interface, but the
//! bytes that it writes are stable and described in `docs/formats.md`.

mod cache;
mod checkpoint;
mod container;
mod error;
mod hex;
pub mod ids;
mod job;
mod job_keys;
mod keys;
mod kind;
mod limits;
mod manifest;
mod output;
mod public_params;
mod request;
mod response;
mod turn;
mod versions;
pub mod wire;

pub use cache::{CacheHeader, CacheReader, write_cache};
pub use checkpoint::{Checkpoint, CheckpointHeader, CheckpointReader, FinishedToken, Origin};
pub use container::{BLOCK_BYTES, Header, Reader, SectionName, Writer};
pub use error::{Fault, FileError};
pub use hex::Hex;
pub use job::{JobHeader, MAX_TEMPERATURE, NOISE_LIMIT, NOISE_UNIT, PromptForm};
pub use keys::{EvaluationKeysReader, KeyHeader, Scheme, key_sections, write_evaluation_keys};
pub use kind::Kind;
pub use limits::{MAX_BATCH, MAX_CONTEXT};
pub use manifest::{Classifier, Manifest, ManifestHeader};
pub use output::{Output, free_bytes};
pub use public_params::{Mismatch, PROMPT_LEVEL, PublicParams, Stamp, presentable_name};
pub use request::{RequestReader, RequestWriter};
pub use response::{ResponseReader, ResponseWriter, Results};
pub use turn::{After, Memo, Turn};
pub use versions::{HEALTH_UNIT, VERSION};
