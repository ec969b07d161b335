//! Sorts a job's passes into kinds that can share their decisions, and prices each kind once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Form, Pass, Product};
use rayon::prelude::*;

use crate::Unplaceable;
use crate::planner::Planner;
use crate::price::Price;

/// Passes whose counts of cache blocks agree in this many leading bits are priced as one. That understates
/// attention by less than an eighth, and only beyond sixteen blocks.
const BLOCK_BITS: u32 = 4;
/// Prefill passes with more vectors of scores than this form series, whose positions agree in so many leading bits.
const LEAST_SERIES_VECTORS: usize = 32;
const SERIES_BITS: u32 = 3;
/// Enough for a batch of series to keep every thread at work.
const SERIES_A_THREAD: usize = 4;

impl Planner {
    fn price(&self, pass: &Pass) -> Result<Arc<Price>, Unplaceable> {
        Price::of(&self.circuit.graph(pass), self.costs(), self.settings)
    }

    /// The price of each pass.
    pub fn prices(&self, passes: &[Pass]) -> Result<Vec<Arc<Price>>, Unplaceable> {
        self.prices_reporting(passes, &mut |_| {})
    }

    /// The same, with the share of the work that is done.
    pub fn prices_reporting(
        &self,
        passes: &[Pass],
        progress: &mut dyn FnMut(f64),
    ) -> Result<Vec<Arc<Price>>, Unplaceable> {
        let (mut kinds, mut numbers) = (Vec::new(), HashMap::new());
        let number = |pass| {
            *numbers.entry(self.representative(pass)).or_insert_with_key(|kind| {
                kinds.push(kind.clone());
                kinds.len() - 1
            })
        };
        let numbers: Vec<usize> = passes.iter().map(number).collect();

        let mut series = Vec::<Vec<usize>>::new();
        for (number, kind) in kinds.iter().enumerate() {
            let key = self.series_of(kind);
            match series.last_mut() {
                Some(open) if key.is_some() && self.follows(&kinds[open[open.len() - 1]], kind) => {
                    open.push(number)
                }
                _ => series.push(vec![number]),
            }
        }
        // The work on a series grows with its context. Progress is reported between batches, on this thread.
        let work =
            |series: &[Vec<usize>]| series.iter().map(|own| kinds[own[0]].positions.end).sum::<usize>();
        let (mut prices, mut done) = (Vec::new(), 0);
        for batch in series.chunks(SERIES_A_THREAD * rayon::current_num_threads()) {
            progress(done as f64 / work(&series) as f64);
            let each =
                batch.par_iter().with_max_len(1).map(|own| self.price_series(&kinds[own[0]..][..own.len()]));
            prices.extend(each.collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
            done += work(batch);
        }
        Ok(numbers.into_iter().map(|number| prices[number].clone()).collect())
    }

    /// Far into a long prompt, every few blocks add a vector of scores and so make a new kind of pass. To place
    /// bootstraps in each would take time that grows with the square of the prompt. So the kinds whose positions agree
    /// in their leading bits form a *series*, which shares the decisions of its first. This names a pass's series.
    fn series_of(&self, pass: &Pass) -> Option<usize> {
        let last = pass.positions.end - 1;
        // In a follow-up, the hidden masks of each group differ in depth.
        let is_long = self.history.is_none()
            && pass.form == Form::Prefill
            && self.score_vectors(pass.positions.end) > LEAST_SERIES_VECTORS;
        let dropped = (last.max(1).ilog2() + 1).saturating_sub(SERIES_BITS);
        (is_long && !self.is_singular(pass)).then_some(last >> dropped << dropped)
    }

    /// Whether `next` goes on with the series of `earlier`.
    fn follows(&self, earlier: &Pass, next: &Pass) -> bool {
        self.series_of(earlier) == self.series_of(next)
            && earlier.tokens.len() == next.tokens.len()
            && earlier.positions.end < next.positions.end
    }

    /// Builds the graphs of only the first and the last of `kinds`.
    fn price_series(&self, kinds: &[Pass]) -> Result<Vec<Arc<Price>>, Unplaceable> {
        let (first, last) = (self.price(&kinds[0])?, &kinds[kinds.len() - 1]);
        if kinds.len() == 1 {
            return Ok(vec![first]);
        }
        let end =
            Price::under(first.decisions.clone(), &self.circuit.graph(last), self.costs(), self.settings);
        let beyond =
            |kind: &Pass| self.score_vectors(kind.positions.end) - self.score_vectors(kinds[0].positions.end);
        let (steps, sharing) = (beyond(last).max(1), self.settings.sharing());
        Ok(kinds.iter().map(|kind| Arc::new(first.towards(&end, beyond(kind), steps, sharing))).collect())
    }

    /// Whether no other pass is of the same kind.
    fn is_singular(&self, pass: &Pass) -> bool {
        let is_windowed =
            self.circuit.shape().shortest_window.is_some_and(|window| window < pass.positions.end);
        let is_inner = pass.positions.start > self.prompt_start
            && pass.product == Product::Cache
            && pass.positions.len().is_multiple_of(self.layout.tokens_per_block());
        is_windowed || pass.form == Form::Prefill && !is_inner
    }

    /// The earliest pass of the same kind, whose decisions and price stand for this one's. The graphs of a kind have
    /// the same candidates, choices and depths. They differ in plaintext vectors, in a few additions, and a little
    /// in pairs.
    pub fn representative(&self, pass: &Pass) -> Pass {
        if self.is_singular(pass) {
            return pass.clone();
        }
        let end = pass.positions.end;
        let earliest = match pass.form {
            Form::Decode => self.earliest_decode(pass),
            Form::Prefill => self.earliest_prefill(&pass.positions),
        };
        let moved = |range: &Range<usize>| range.start - (end - earliest)..range.end - (end - earliest);
        // A generated token stays one.
        let prompt_end =
            if end > pass.prompt_end { pass.prompt_end.min(earliest - 1) } else { pass.prompt_end };
        Pass { positions: moved(&pass.positions), tokens: moved(&pass.tokens), prompt_end, ..pass.clone() }
    }

    /// Where the first decode pass of the same kind ends.
    fn earliest_decode(&self, pass: &Pass) -> usize {
        let (end, group_width) = (pass.positions.end, self.group_width());
        let blocks = self.layout.blocks(end);
        let fewest_blocks = leading_bits(blocks).max((blocks - 1) / group_width * group_width + 1);
        let first = if pass.is_after_padding() { self.prompt_end } else { self.circuit.prefix().max(1) };
        let start = self.layout.position_at(fewest_blocks - 1, 0).unwrap_or(0);
        start.max(end.next_power_of_two() / 2).max(first) + 1
    }

    /// Where the first prefill pass of the same kind ends, for one of whole blocks.
    fn earliest_prefill(&self, positions: &Range<usize>) -> usize {
        let (length, tokens_per_block) = (positions.len(), self.layout.tokens_per_block());
        let kind = |end: usize| {
            let vectors =
                (0..length).step_by(tokens_per_block).map(|before| self.score_vectors(end - before));
            (Vec::from_iter(vectors), end.next_power_of_two(), leading_bits(self.layout.blocks(end)))
        };
        let own = kind(positions.end);
        let ends = (self.prompt_start + length + 1..=positions.end).rev().step_by(length);
        ends.take_while(|&end| kind(end) == own).last().expect("a pass is of its own kind")
    }
}

fn leading_bits(blocks: usize) -> usize {
    let dropped = (blocks.ilog2() + 1).saturating_sub(BLOCK_BITS);
    blocks >> dropped << dropped
}
