//! Where a simulated value left its range.

use std::fmt;

use hushloop_approx::Interval;
use hushloop_graph::{Stage, StageKind};

/// A value left the range that its approximation was made for.
#[derive(Clone, Debug)]
pub struct RangeViolation {
    /// The first step whose token it may spoil.
    pub step: usize,
    /// Where in the text, counting the public prefix.
    pub position: usize,
    pub(crate) stage: Stage,
    pub(crate) value: f64,
    pub(crate) domain: Interval,
}

impl fmt::Display for RangeViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { position, stage, value, domain: Interval { low, high }, .. } = self;
        if stage.kind == StageKind::EndToken {
            return write!(
                f,
                "at position {position}, the model's end token was replaced, because activations blow up after it"
            );
        }
        write!(
            f,
            "at position {position}, {stage} met {value:.3e}, outside its range of {low:.3e} to {high:.3e}"
        )
    }
}

/// The range violations worth naming: each step's first, and its first that is large enough to fail a range check.
/// All later ones may be mere consequences.
#[derive(Default)]
pub(crate) struct Violations {
    pub named: Vec<RangeViolation>,
    /// The latest step in which a range check has failed.
    failed: Option<usize>,
}

impl Violations {
    pub fn note(&mut self, violation: RangeViolation, fails: bool) {
        let earlier = self.named.last().filter(|earlier| earlier.step == violation.step);
        let is_first_to_fail = fails && self.failed.replace(violation.step) != Some(violation.step);
        let is_elsewhere = |earlier: &RangeViolation| {
            (earlier.position, earlier.stage) != (violation.position, violation.stage)
        };
        if earlier.is_none_or(|earlier| is_first_to_fail && is_elsewhere(earlier)) {
            self.named.push(violation);
        }
    }
}
