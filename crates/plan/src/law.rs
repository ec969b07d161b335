//! A generated step's bootstraps as a closed form in its context.
//!
//! With the KV cache, the circuit depends on the context `n` in few ways. A softmax gets deeper as `n` passes a
//! power of two, attention gets dearer with each block of the cache, and it gets another vector of scores whenever
//! `n` passes a multiple of the positions that one holds. So the count is a sum of steps, and the planner is asked
//! once for each.

use std::fmt;
use std::sync::Arc;

use hushloop_graph::Circuit;
use hushloop_params::Preset;

use crate::planner::Planner;
use crate::{JobShape, PlanError, Prompting, Settings};

/// `B(n)`: a constant, and what is added once `n` exceeds each threshold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Law {
    constant: u64,
    rises: Vec<(usize, i64)>,
}

/// Derives the law for contexts up to `max_context`, which is also what a job without dead-work removal reserves.
pub fn bootstrap_law(
    circuit: Arc<dyn Circuit>,
    preset: &'static Preset,
    settings: Settings,
    max_context: usize,
) -> Result<Law, PlanError> {
    let first = circuit.prefix() + 2;
    let prompting = Prompting::Ids { tokens: 1, is_padded: false };
    let job = JobShape::new(prompting, max_context.saturating_sub(first) + 2);
    Planner::new(circuit, preset, job, settings).and_then(law_of)
}

/// The law of the generated steps of a planner's job.
pub(crate) fn law_of(planner: Planner) -> Result<Law, PlanError> {
    let can_differ = |&n: &usize| {
        !planner.settings.cache
            || n == planner.prompt_end + 1
            || planner.representative(&planner.choosing(n - 1)).positions.end == n
    };
    let contexts = Vec::from_iter((planner.prompt_end + 1..=planner.context).filter(can_differ));
    let steps = Vec::from_iter(contexts.iter().map(|&n| planner.step(n)));
    let parts = planner.job.parts as u64;
    let mut prices = planner.prices(&steps.concat())?.into_iter();
    let count =
        |passes: &Vec<_>| prices.by_ref().take(passes.len()).map(|price| parts * price.bootstraps()).sum();
    let counts: Vec<(usize, u64)> = contexts.into_iter().zip(steps.iter().map(count)).collect();
    let rise = |pair: &[(usize, u64)]| (pair[1].0 - 1 - planner.holes(), pair[1].1 as i64 - pair[0].1 as i64);
    Ok(Law {
        constant: counts[0].1,
        rises: counts.windows(2).map(rise).filter(|&(_, rise)| rise != 0).collect(),
    })
}

impl Law {
    /// The bootstraps of a generated step that attends to `n` positions.
    pub fn at(&self, n: usize) -> u64 {
        self.constant.saturating_add_signed(
            self.rises.iter().filter(|(threshold, _)| n > *threshold).map(|(_, rise)| rise).sum(),
        )
    }
}

impl fmt::Display for Law {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "B(n) = {}", self.constant)?;
        for (threshold, rise) in &self.rises {
            write!(f, " {} {}·[n > {threshold}]", if *rise < 0 { '-' } else { '+' }, rise.abs())?;
        }
        Ok(())
    }
}
