//! The plain model as the judge: decoding with it, comparing a run with it step by step, and scoring a text with both.
//!
//! All of it needs tokens in the clear, so none of it belongs on a server's path. This crate is internal to `hushloop`
//! and has no stable interface.

mod evaluation;
mod plain;
mod verification;

pub use evaluation::{Evaluation, evaluate};
pub use plain::{generate_plain, score_plain};
pub use verification::{Comparison, Verification};
