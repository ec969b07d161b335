//! Decides, before anything runs, where a job bootstraps and at which level each node works, and what that
//! will cost.
//!
//! This crate sees a model only as the graphs of a [`Circuit`](hushloop_graph::Circuit), and never sees weights or a
//! ciphertext. It is internal to `hushloop` and has no stable interface.

mod baseline;
mod cost;
mod division;
mod error;
mod kinds;
mod law;
mod memory;
mod placement;
mod plan;
mod planner;
mod price;
mod prompting;
mod schedule;
mod settings;

pub use baseline::{Baseline, BaselineStep};
pub use division::{Act, Division, Holding, Item, Portion, Prediction, Sections, Task};
pub use error::PlanError;
pub use law::{Law, bootstrap_law};
pub use placement::Unplaceable;
pub use plan::{Plan, Step, StepKind, THREAD_SCALING};
pub use price::{Choice, StageCost};
pub use prompting::{JobShape, Prompting};
pub use schedule::{Instruction, Schedule};
pub use settings::{Optimization, Placement, Schemes, Settings};

/// The level of a request's ciphertexts, and of a generated token's one-hot vector. It pays for that token's embedding.
pub const PROMPT_LEVEL: usize = 2;
