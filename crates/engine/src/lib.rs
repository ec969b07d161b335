//! The server's side of a job: a model with loaded keys, and the one loop that decodes under encryption.
//!
//! A job goes through four steps, each of which refuses what it can before the next does more work:
//!
//! 1. A [`Workload`] is the public shape of the job. [`Workload::admit`] checks at once that it fits in memory.
//! 2. [`Admission::plan`] calibrates the model and places the bootstraps.
//! 3. An [`Engine`] holds the evaluation keys, and begins a [`Conversation`], which holds the KV cache.
//! 4. [`drive`] runs the conversation's passes. A [`Supervisor`] decides what happens between them, which is all that
//!    sets `generate`, `run`, `serve` and the ranks of MPI apart.
//!
//! Nothing here sees a secret key or a decrypted value. This crate is internal to `hushloop` and has no stable interface.

mod answering;
mod checkpointing;
mod conversation;
mod device;
mod driver;
mod engine;
mod error;
mod files;
mod footprint;
mod kept;
mod offer;
mod options;
mod parts;
pub mod speed;
mod step;
mod workload;

pub use answering::answer;
pub use checkpointing::{Monitor, Unmonitored, checkpoint_of, forget, resume};
pub use conversation::{Conversation, RequestHasher, request_digest, response_header};
pub use device::{Device, DeviceContext, Pool, device_status, require_kernel};
pub use driver::{Supervisor, Until, drive};
pub use engine::Engine;
pub use error::EngineError;
pub use files::Files;
pub use footprint::{Footprint, Length, Outline, Residence, Room, circuit_weight_bytes, weight_bytes};
pub use kept::EarlierTurns;
pub use offer::{max_context, public_params, require_model};
pub use options::{Cancellation, RunOptions};
pub use step::Step;
pub use workload::{Admission, Planned, Workload};

const _: () = assert!(
    hushloop_protocol::PROMPT_LEVEL >= hushloop_plan::PROMPT_LEVEL,
    "requests must carry the levels that plans use"
);

const _: () = assert!(
    hushloop_protocol::NOISE_UNIT == hushloop_nn::NOISE_UNIT
        && hushloop_protocol::NOISE_LIMIT <= hushloop_nn::NOISE_RANGE.high,
    "requests must carry the noise that circuits expect"
);

const _: () = assert!(
    hushloop_protocol::HEALTH_UNIT == hushloop_runtime::HEALTH_UNIT,
    "responses must carry the health vector that clients expect"
);
