//! What client and server exchange, as files: the manifest, evaluation keys, requests and responses.
//! The server's checkpoints share their container. [`wire`] has the JSON that goes with them over HTTP.
//!
//! It must not know weights or secrets: the client fills the container of a secret key itself.
//! Every file that it reads is untrusted. Internal to `hushloop`, with no stable interface, but the
//! bytes that it writes are stable and described in `docs/formats.md`.

mod checkpoint;
mod container;
mod error;
mod job;
mod keys;
mod manifest;
mod output;
mod stamp;
pub mod wire;

pub use checkpoint::{CheckpointHeader, CheckpointReader, FinishedToken, Origin, save_checkpoint};
pub use container::{BLOCK_BYTES, Header, Kind, Reader, SectionName, VERSION, Writer};
pub use error::{Fault, FileError};
pub use job::{
    HEALTH_UNIT, JobHeader, MAX_BATCH, MAX_TEMPERATURE, NOISE_LIMIT, NOISE_UNIT, PROMPT_LEVEL, RequestReader,
    RequestWriter, ResponseReader, ResponseWriter,
};
pub use keys::{EvaluationKeysReader, KeyHeader, Scheme, key_sections, write_evaluation_keys};
pub use manifest::{Manifest, ManifestHeader};
pub use output::{Output, free_bytes};
pub use stamp::{Hex, MAX_CONTEXT, Mismatch, PublicParams, Stamp, presentable_name};
