//! Cuts a job into prefill and decode passes, and prices each kind of pass once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Circuit, Form, Op, Padding, Pass, Product};
use hushloop_params::Preset;
use rayon::prelude::*;

use crate::cost::Costs;
use crate::price::Price;
use crate::{PROMPT_LEVEL, PlanError, Settings, Unplaceable};

/// Passes whose counts of cache blocks agree in this many leading bits are priced as one. That understates
/// attention by less than an eighth, and only beyond sixteen blocks.
const BLOCK_BITS: u32 = 4;
/// Prefill passes with more vectors of scores than this form series, whose positions agree in so many leading bits.
const LEAST_SERIES_VECTORS: usize = 32;
const SERIES_BITS: u32 = 3;
/// Enough for a batch of series to keep every thread at work.
const SERIES_A_THREAD: usize = 4;

/// All that decides a job's passes.
pub(crate) struct Planner {
    pub circuit: Arc<dyn Circuit>,
    pub preset: &'static Preset,
    pub settings: Settings,
    /// The first position that the client did not send.
    pub prompt_end: usize,
    /// The positions that the last step reads.
    pub context: usize,
    /// Whether it is a batch of prompts that differ in length.
    pub is_ragged: bool,
    /// Whether one of those is a single token at position 0.
    pub carries_position_zero: bool,
}

impl Planner {
    /// Checks that `new_tokens` tokens after a prompt of `prompt_tokens` fit the calibrated context.
    pub fn new(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        assert!(circuit.layout().slots <= preset.slots(), "the model was laid out for another preset");
        if prompt_tokens == 0 || new_tokens == 0 {
            return Err(PlanError::Empty);
        }
        let prompt_end = circuit.prefix().saturating_add(prompt_tokens);
        let context = prompt_end.saturating_add(new_tokens - 1);
        if context > circuit.context() {
            return Err(PlanError::Context { needed: context, context: circuit.context() });
        }
        Ok(Self {
            circuit,
            preset,
            settings,
            prompt_end,
            context,
            is_ragged: false,
            carries_position_zero: false,
        })
    }

    /// The ciphertexts of one token's one-hot vector.
    pub fn token_pieces(&self) -> usize {
        self.circuit.layout().pieces(self.circuit.shape().vocabulary)
    }

    /// The ciphertexts that one layer's keys, or its values, take at the end of the job.
    pub fn blocks(&self) -> u64 {
        let tokens_per_block = self.circuit.layout().tokens_per_block();
        (self.context.div_ceil(tokens_per_block) - self.circuit.prefix() / tokens_per_block) as u64
    }

    /// The memory of the request. Its ciphertexts are seeded, and so half as large as others.
    pub fn request_bytes(&self) -> u64 {
        let noise = if self.circuit.samples() { self.context + 1 - self.prompt_end } else { 0 };
        let tokens = self.prompt_end - self.circuit.prefix() + noise;
        (tokens * self.token_pieces()) as u64 * self.preset.ciphertext_bytes(PROMPT_LEVEL) / 2
    }

    /// The memory of the KV cache at its fullest, and of the request.
    pub fn resting_bytes(&self) -> u64 {
        let graph = self.circuit.graph(&self.choosing(self.circuit.prefix()));
        let stored = graph.nodes().iter().filter_map(|node| match node.op {
            Op::Store { depth, .. } => Some(self.preset.ciphertext_bytes(depth)),
            _ => None,
        });
        stored.sum::<u64>() * self.blocks() + self.request_bytes()
    }

    pub fn costs(&self) -> Costs {
        let lanes = self.preset.slots() / self.circuit.layout().slots;
        Costs { preset: self.preset, lanes, sharing: self.settings.sharing() }
    }

    /// The passes in order. The last position of each step has a decode pass, since it chooses the token.
    pub fn passes(&self) -> Result<Vec<Pass>, Unplaceable> {
        let (first, mut passes) = (self.circuit.first_ordinary(), Vec::new());
        let shortest_prefill = self.shortest_prefill()?;
        // The positions that earlier steps have put into the cache, or into the state.
        let mut known = self.circuit.prefix();
        for last in self.prompt_end - 1..self.context {
            let start = if self.settings.cache { known } else { self.circuit.prefix() };
            let carries_position_zero = self.carries_position_zero && last + 1 == self.prompt_end;
            if start == 0 && last > 0 {
                passes.push(Pass { carries_position_zero, ..self.position_zero() });
            }
            for positions in self.by_block(start.max(first)..last) {
                if positions.len() >= shortest_prefill {
                    let tokens = known.clamp(positions.start, positions.end)..positions.end;
                    passes.push(Pass { tokens, ..self.prefill(positions) });
                } else {
                    passes.extend(positions.map(|position| self.pass(Form::Decode, position..position + 1)));
                }
            }
            passes.push(Pass { carries_position_zero, ..self.choosing(last) });
            known = last + usize::from(self.settings.cache);
        }
        Ok(passes)
    }

    /// The pass that chooses the token after `position`.
    pub fn choosing(&self, position: usize) -> Pass {
        Pass {
            product: Product::Token { probe: self.settings.probe },
            ..self.pass(Form::Decode, position..position + 1)
        }
    }

    /// The pass that puts a private position 0 into the cache.
    pub fn position_zero(&self) -> Pass {
        self.pass(Form::Decode, 0..1)
    }

    /// The prefill pass that embeds and runs some positions of one block.
    pub fn prefill(&self, positions: Range<usize>) -> Pass {
        self.pass(Form::Prefill, positions)
    }

    fn pass(&self, form: Form, positions: Range<usize>) -> Pass {
        let Settings { dead_work, packing, cache, group_width, .. } = self.settings;
        Pass {
            form,
            tokens: positions.clone(),
            positions,
            keeps_state: form == Form::Prefill && !cache,
            prompt_end: self.prompt_end,
            product: Product::Cache,
            reserved: (!dead_work).then_some(self.context),
            group_width: if packing { group_width.unwrap_or(usize::MAX) } else { 1 },
            padding: self.is_ragged.then_some(Padding { start: self.circuit.first_ordinary(), length: 0 }),
            carries_position_zero: false,
        }
    }

    fn by_block(&self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let tokens_per_block = self.circuit.layout().tokens_per_block();
        let part = move |block: usize| {
            positions.start.max(block * tokens_per_block)..positions.end.min((block + 1) * tokens_per_block)
        };
        (positions.start / tokens_per_block..positions.end.div_ceil(tokens_per_block))
            .map(part)
            .filter(|part| !part.is_empty())
    }

    /// The fewest positions that are quicker in one prefill pass than in a decode pass each, judged on the first
    /// prefill pass of the greatest length. Without the KV cache it is 1, since only a prefill pass can keep its
    /// embeddings.
    fn shortest_prefill(&self) -> Result<usize, Unplaceable> {
        let blocks = self.by_block(self.circuit.first_ordinary()..self.prompt_end - 1);
        let Some(longest) =
            blocks.reduce(|a, b| if b.len() > a.len() { b } else { a }).filter(|_| self.settings.cache)
        else {
            return Ok(1);
        };
        let decode = self.price(&self.pass(Form::Decode, longest.end - 1..longest.end))?.seconds();
        // A prefill pass is a little deeper, and may not fit where a decode pass does.
        let prefill = self.price(&self.prefill(longest));
        Ok(prefill.map_or(usize::MAX, |prefill| (prefill.seconds() / decode).ceil() as usize))
    }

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

    /// The vectors of attention scores in the prefill pass of a whole block.
    fn score_vectors(&self, pass: &Pass) -> usize {
        pass.positions.end.div_ceil(pass.group_width.clamp(1, self.circuit.layout().head_dim))
    }

    /// Far into a long prompt, every few blocks add a vector of scores and so make a new kind of pass. To place
    /// bootstraps in each would take time that grows with the square of the prompt. So the kinds whose positions agree
    /// in their leading bits form a *series*, which shares the decisions of its first. This names a pass's series.
    fn series_of(&self, pass: &Pass) -> Option<usize> {
        let last = pass.positions.end - 1;
        let is_long = pass.form == Form::Prefill && self.score_vectors(pass) > LEAST_SERIES_VECTORS;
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
        let beyond = |kind: &Pass| self.score_vectors(kind) - self.score_vectors(&kinds[0]);
        let (steps, sharing) = (beyond(last).max(1), self.settings.sharing());
        Ok(kinds.iter().map(|kind| Arc::new(first.towards(&end, beyond(kind), steps, sharing))).collect())
    }

    /// Whether no other pass is of the same kind.
    fn is_singular(&self, pass: &Pass) -> bool {
        let is_windowed =
            self.circuit.shape().shortest_window.is_some_and(|window| window < pass.positions.end);
        let is_partial = pass.positions.len() < self.circuit.layout().tokens_per_block();
        is_windowed || pass.is_position_zero() || pass.form == Form::Prefill && is_partial
    }

    /// The earliest pass of the same kind, whose decisions and price stand for this one's. The graphs of a kind have
    /// the same candidates, choices and depths. They differ in plaintext vectors, in a few additions, and a little
    /// in pairs.
    pub fn representative(&self, pass: &Pass) -> Pass {
        let (layout, end) = (self.circuit.layout(), pass.positions.end);
        let (tokens_per_block, first) = (layout.tokens_per_block(), self.circuit.first_ordinary());
        if self.is_singular(pass) {
            return pass.clone();
        }
        let (blocks, pairs_a_block) =
            (end.div_ceil(tokens_per_block), if pass.form == Form::Prefill { tokens_per_block } else { 1 });
        let dropped = (blocks.ilog2() + 1).saturating_sub(BLOCK_BITS);
        let group_width = pass.group_width.clamp(1, layout.head_dim);
        let earlier_pairs = (blocks * pairs_a_block - 1) / group_width * group_width;
        let fewest_blocks = (blocks >> dropped << dropped).max(earlier_pairs / pairs_a_block + 1);
        let earliest =
            ((fewest_blocks - 1) * tokens_per_block).max(end.next_power_of_two() / 2).max(first) + 1;
        let earliest = match pass.form {
            Form::Decode => earliest,
            Form::Prefill => earliest.max(first + tokens_per_block).next_multiple_of(tokens_per_block),
        };
        let moved = |range: &Range<usize>| range.start - (end - earliest)..range.end - (end - earliest);
        Pass { positions: moved(&pass.positions), tokens: moved(&pass.tokens), ..pass.clone() }
    }
}
