//! What each token of a job took.

use hushloop_plan::{Plan, StepKind};

/// The work that gave one token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// What the step read.
    pub kind: StepKind,
    /// The positions that the token was computed from, the public prefix included. On the server's side, which
    /// cannot tell a prompt from its padding, they include that too.
    pub context: usize,
    /// The CKKS bootstraps that it took, or would take under encryption. None in plain mode.
    pub bootstraps: u64,
    /// The values that it sent through TFHE lookup tables, or would send.
    pub lookups: u64,
    /// Its wall time.
    pub seconds: f64,
}

#[doc(hidden)]
impl Step {
    /// Step `index` of `plan`, as it really went.
    pub fn measured(plan: &Plan, index: usize, bootstraps: u64, lookups: u64, seconds: f64) -> Self {
        let planned = &plan.steps()[index];
        Self { kind: planned.kind, context: planned.context, bootstraps, lookups, seconds }
    }

    /// Step `index` of the plain model.
    pub fn plain(index: usize, context: usize, seconds: f64) -> Self {
        let kind = if index == 0 { StepKind::Prompt } else { StepKind::Generated };
        Self { kind, context, bootstraps: 0, lookups: 0, seconds }
    }
}
