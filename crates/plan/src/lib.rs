//! Decides, before anything runs, where a job bootstraps and at which level each node works, and what that
//! will cost.
//!
//! This crate never sees a ciphertext. It is internal to `hushloop` and has no stable interface.

mod cost;
mod job;
mod placement;

pub use cost::memory_bytes;
pub use job::{Plan, PlanError, Step, StepKind};
pub use placement::{Instruction, Levels, Schedule, TooDeep};

/// The level of a token's one-hot vector, which pays for its embedding and no more.
pub const PROMPT_LEVEL: usize = 2;
