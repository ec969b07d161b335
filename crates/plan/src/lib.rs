//! Decides, before anything runs, where a job bootstraps and at which level each node works, and what that
//! will cost.
//!
//! This crate never sees a ciphertext. It is internal to `hushloop` and has no stable interface.

mod baseline;
mod cost;
mod division;
mod job;
mod law;
mod memory;
mod passes;
mod placement;
mod price;
mod schedule;
mod settings;

pub use baseline::{Baseline, BaselineStep};
pub use division::{Act, Division, Holding, Item, Portion, Prediction, Sections, Task};
pub use job::{Plan, PlanError, Step, StepKind};
pub use law::{Law, bootstrap_law};
pub use placement::Unplaceable;
pub use price::{Choice, StageCost};
pub use schedule::{Instruction, Schedule};
pub use settings::{Placement, Schemes, Settings};

/// The level of a token's one-hot vector, which pays for its embedding and no more.
pub const PROMPT_LEVEL: usize = 2;
