//! Measurements under real encryption: of a bootstrap, a table lookup, a prefill and a generated step, and the comparisons of
//! Yu et al., *ROSETTA: Efficient and Accurate Privacy-Preserving LLM Decoding via Hybrid CKKS/TFHE Evaluation*
//! (<https://arxiv.org/abs/2609.16915>).
//!
//! A benchmark is prepared first, which refuses bad input and needs no keys, and then run by a [`Party`].
//!
//! This crate makes its own secret and data, so no job may depend on it. It is internal to `hushloop`, and may
//! change in any release.

mod bootstrap;
mod comparison;
mod error;
mod function;
mod functions;
mod iteration;
mod limits;
mod lookup;
mod norm;
mod party;
mod program;
mod sheet;
mod sheets;
mod softmax;
mod step;
mod whole_model;

pub use bootstrap::{BootstrapReport, bootstrap_on};
pub use comparison::{Comparison, Row};
pub use error::BenchError;
pub use function::Function;
pub use hushloop_approx::Interval;
pub use lookup::{Lookup, LookupReport};
pub use norm::Norm;
pub use party::Party;
pub use program::Levels;
pub use sheets::{case_sheet, kernel_sheet, stage_sheet};
pub use step::{KernelTime, StageTime, StepReport, TimedStep, step};
pub use whole_model::ModelReport;
