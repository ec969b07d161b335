//! Cuts a job into passes, and prices each kind of pass once.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_circuit::{Form, Padding, Pass, Product, Transformer};
use hushloop_params::Preset;
use rayon::prelude::*;

use crate::cost::Costs;
use crate::price::Price;
use crate::{Settings, Unplaceable};

/// Passes whose counts of cache blocks agree in this many leading bits are priced as one. That understates
/// attention by less than an eighth, and only beyond sixteen blocks.
const BLOCK_BITS: u32 = 4;

/// All that decides a job's passes.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub transformer: &'a Transformer<'a>,
    pub preset: &'static Preset,
    pub settings: Settings,
    /// The first position that the client did not send.
    pub prompt_end: usize,
    /// The positions that the last step reads.
    pub context: usize,
    /// Whether it is a batch of prompts that differ in length.
    pub is_ragged: bool,
    /// Whether one of those is a single token at position 0.
    pub carries_opening: bool,
}

impl Job<'_> {
    pub fn costs(&self) -> Costs {
        let lanes = self.preset.slots() / self.transformer.layout().slots;
        Costs { preset: self.preset, lanes, sharing: self.settings.sharing() }
    }

    /// The passes in order. The last position of each step goes alone, since it chooses the token.
    pub fn passes(&self) -> Result<Vec<Pass>, Unplaceable> {
        let (first, mut passes) = (self.transformer.first_ordinary(), Vec::new());
        let shortest_chunk = self.shortest_chunk()?;
        // The positions that earlier steps have put into the cache, or into the state.
        let mut known = self.transformer.prefix();
        for last in self.prompt_end - 1..self.context {
            let start = if self.settings.cache { known } else { self.transformer.prefix() };
            let carries_opening = self.carries_opening && last + 1 == self.prompt_end;
            if start == 0 && last > 0 {
                passes.push(Pass { carries_opening, ..self.opening() });
            }
            for positions in self.by_block(start.max(first)..last) {
                if positions.len() >= shortest_chunk {
                    let tokens = known.clamp(positions.start, positions.end)..positions.end;
                    passes.push(Pass { tokens, ..self.chunk(positions) });
                } else {
                    passes.extend(positions.map(|position| self.pass(Form::Decode, position..position + 1)));
                }
            }
            passes.push(Pass { carries_opening, ..self.choosing(last) });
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
    pub fn opening(&self) -> Pass {
        self.pass(Form::Decode, 0..1)
    }

    /// The pass that embeds and runs some positions of one block.
    pub fn chunk(&self, positions: Range<usize>) -> Pass {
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
            padding: self
                .is_ragged
                .then_some(Padding { start: self.transformer.first_ordinary(), length: 0 }),
            carries_opening: false,
        }
    }

    fn by_block(&self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let places = self.transformer.layout().places();
        let part =
            move |block: usize| positions.start.max(block * places)..positions.end.min((block + 1) * places);
        (positions.start / places..positions.end.div_ceil(places)).map(part).filter(|part| !part.is_empty())
    }

    /// The fewest positions that are quicker as a chunk than one at a time, judged on the first chunk of the
    /// greatest length. Only a chunk can keep its state.
    fn shortest_chunk(&self) -> Result<usize, Unplaceable> {
        let blocks = self.by_block(self.transformer.first_ordinary()..self.prompt_end - 1);
        let Some(longest) =
            blocks.reduce(|a, b| if b.len() > a.len() { b } else { a }).filter(|_| self.settings.cache)
        else {
            return Ok(1);
        };
        let single = Price::of(self, &self.pass(Form::Decode, longest.end - 1..longest.end))?.seconds();
        // A chunk is a little deeper, and may not fit where a single position does.
        let chunk = Price::of(self, &self.chunk(longest));
        Ok(chunk.map_or(usize::MAX, |chunk| (chunk.seconds() / single).ceil() as usize))
    }

    /// The price of each pass.
    pub fn prices(&self, passes: &[Pass]) -> Result<Vec<Arc<Price>>, Unplaceable> {
        let (mut kinds, mut numbers) = (Vec::new(), HashMap::new());
        let number = |pass| {
            *numbers.entry(self.representative(pass)).or_insert_with_key(|kind| {
                kinds.push(kind.clone());
                kinds.len() - 1
            })
        };
        let numbers: Vec<usize> = passes.iter().map(number).collect();
        let prices = kinds
            .par_iter()
            .with_max_len(1)
            .map(|kind| Price::of(self, kind))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(numbers.into_iter().map(|number| prices[number].clone()).collect())
    }

    /// The earliest pass of the same kind, whose decisions and price stand for this one's. The graphs of a kind have
    /// the same sites, choices and depths. They differ in public vectors, in a few additions, and a little in pairs.
    pub fn representative(&self, pass: &Pass) -> Pass {
        let (config, layout, end) =
            (self.transformer.config(), self.transformer.layout(), pass.positions.end);
        let (places, first) = (layout.places(), self.transformer.first_ordinary());
        let is_windowed =
            (0..config.layers).any(|layer| config.window(layer).is_some_and(|window| window < end));
        if is_windowed || pass.is_opening() || pass.form == Form::Prefill && pass.positions.len() < places {
            return pass.clone();
        }
        let (blocks, pairs_a_block) =
            (end.div_ceil(places), if pass.form == Form::Prefill { places } else { 1 });
        let dropped = (blocks.ilog2() + 1).saturating_sub(BLOCK_BITS);
        let group_width = pass.group_width.clamp(1, layout.head_dim);
        let earlier_pairs = (blocks * pairs_a_block - 1) / group_width * group_width;
        let fewest_blocks = (blocks >> dropped << dropped).max(earlier_pairs / pairs_a_block + 1);
        let earliest = ((fewest_blocks - 1) * places).max(end.next_power_of_two() / 2).max(first) + 1;
        let earliest = match pass.form {
            Form::Decode => earliest,
            Form::Prefill => earliest.max(first + places).next_multiple_of(places),
        };
        let moved = |range: &Range<usize>| range.start - (end - earliest)..range.end - (end - earliest);
        Pass { positions: moved(&pass.positions), tokens: moved(&pass.tokens), ..pass.clone() }
    }
}
