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
use crate::{PlanError, Settings};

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
    let (start, prefix) = (circuit.first_ordinary(), circuit.prefix());
    let first = start + 1;
    let planner =
        Planner::new(circuit, preset, first - prefix, max_context.saturating_sub(first) + 1, settings)?;
    let layout = planner.circuit.layout();

    let counts: Vec<(usize, u64)> = if settings.cache {
        let can_differ = |&n: &usize| planner.representative(&planner.choosing(n - 1)).positions.end == n;
        let contexts: Vec<usize> = (first..=planner.context).filter(can_differ).collect();
        let prices = planner.prices(&contexts.iter().map(|n| planner.choosing(n - 1)).collect::<Vec<_>>())?;
        contexts.into_iter().zip(prices.iter().map(|price| price.bootstraps())).collect()
    } else {
        // A step is a private position 0, every whole block's prefill pass, the rest of its own block, and its last
        // position.
        let position_zero =
            planner.prices(&Vec::from_iter((prefix == 0).then(|| planner.position_zero())))?;
        let whole = |block: usize| {
            planner.prefill(
                start.max(block * layout.tokens_per_block())..(block + 1) * layout.tokens_per_block(),
            )
        };
        let blocks = start / layout.tokens_per_block()..(planner.context - 1) / layout.tokens_per_block();
        let whole = planner.prices(&blocks.clone().map(whole).collect::<Vec<_>>())?;
        let own = |n: usize| {
            let start = start.max((n - 1) / layout.tokens_per_block() * layout.tokens_per_block());
            (start < n - 1)
                .then(|| planner.prefill(start..n - 1))
                .into_iter()
                .chain([planner.choosing(n - 1)])
                .collect::<Vec<_>>()
        };
        let count = |n: usize| {
            let before = &whole[..(n - 1) / layout.tokens_per_block() - blocks.start];
            Ok((
                n,
                position_zero
                    .iter()
                    .chain(before)
                    .chain(&planner.prices(&own(n))?)
                    .map(|price| price.bootstraps())
                    .sum(),
            ))
        };
        (first..=planner.context).map(count).collect::<Result<_, PlanError>>()?
    };
    let rise = |pair: &[(usize, u64)]| (pair[1].0 - 1, pair[1].1 as i64 - pair[0].1 as i64);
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
