//! Why a job cannot be planned.

use hushloop_base::{Cause, ErrorKind};

use crate::Unplaceable;

/// A job that cannot be planned.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// There is no prompt, or no token to generate.
    #[error("a job needs at least one prompt token and one token to generate")]
    Empty,
    /// The job goes past the calibrated positions.
    #[error(
        "the job needs {needed} positions and the context has {context}; shorten the prompt or ask for fewer tokens"
    )]
    Context {
        /// The positions that the job reads.
        needed: usize,
        /// The positions that there are.
        context: usize,
    },
    /// See [`Unplaceable`].
    #[error(transparent)]
    Unplaceable(#[from] Unplaceable),
}

impl Cause for PlanError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Model
    }
}
