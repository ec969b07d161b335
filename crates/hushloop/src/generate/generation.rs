//! The result of a job that ran on one machine.

use crate::{Answer, Step, Verification};

/// What [`generate`](crate::generate) returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// What the model wrote.
    pub answer: Answer,
    /// The public prefix, then the prompt's tokens, without any padding. In a follow-up, those of the whole conversation.
    pub prompt_ids: Vec<u32>,
    /// One step for each token that was asked for, kept or not. Their contexts leave the padding out.
    pub steps: Vec<Step>,
    /// In [`Mode::Simulate`](crate::Mode::Simulate), where values left their ranges. If the answer is cut short, the first is the place that failed.
    pub escapes: Vec<String>,
    /// The comparison with the plain model, if [`Options::verify`](crate::Options::verify) asked for it.
    pub verification: Option<Verification>,
}
