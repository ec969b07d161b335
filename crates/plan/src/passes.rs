//! Cuts a job into passes, and prices each kind of pass once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use hushloop_circuit::{Form, Pass, Product, Transformer};
use hushloop_params::Preset;
use rayon::prelude::*;

use crate::cost::seconds;
use crate::memory::working_bytes;
use crate::{Schedule, Settings, StageCost, TooDeep};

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
}

/// What one pass takes.
#[derive(Clone, Default)]
pub(crate) struct Price {
    /// With the time on one thread.
    pub stages: Vec<StageCost>,
    pub barriers: BTreeMap<usize, u64>,
    pub working_bytes: u64,
}

impl Price {
    pub fn bootstraps(&self) -> u64 {
        self.stages.iter().map(|stage| stage.bootstraps).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.stages.iter().map(|stage| stage.seconds).sum()
    }

    pub fn charge(&mut self, cost: &StageCost) {
        match self.stages.iter_mut().find(|stage| stage.name == cost.name) {
            Some(stage) => {
                (stage.bootstraps, stage.seconds) =
                    (stage.bootstraps + cost.bootstraps, stage.seconds + cost.seconds)
            }
            None => self.stages.push(cost.clone()),
        }
    }
}

impl Job<'_> {
    pub fn schedule(&self, pass: &Pass) -> Result<Schedule, TooDeep> {
        Schedule::new(self.transformer.graph(pass), self.preset.levels(), self.settings)
    }

    /// The passes in order. The last position of each step goes alone, since it chooses the token.
    pub fn passes(&self) -> Result<Vec<Pass>, TooDeep> {
        let (prefix, mut passes) = (self.transformer.prefix(), Vec::new());
        let shortest_chunk = self.shortest_chunk()?;
        // The positions that earlier steps have put into the cache, or into the state.
        let mut known = prefix;
        for last in self.prompt_end - 1..self.context {
            for positions in self.by_block(if self.settings.cache { known } else { prefix }..last) {
                if positions.len() >= shortest_chunk {
                    let tokens = known.clamp(positions.start, positions.end)..positions.end;
                    passes.push(Pass { tokens, ..self.chunk(positions) });
                } else {
                    passes.extend(positions.map(|position| self.pass(Form::Single, position..position + 1)));
                }
            }
            passes.push(self.choosing(last));
            known = last + usize::from(self.settings.cache);
        }
        Ok(passes)
    }

    /// The pass that chooses the token after `position`.
    pub fn choosing(&self, position: usize) -> Pass {
        Pass {
            product: Product::Token { probe: self.settings.probe },
            ..self.pass(Form::Single, position..position + 1)
        }
    }

    /// The pass that embeds and runs some positions of one block.
    pub fn chunk(&self, positions: Range<usize>) -> Pass {
        self.pass(Form::Chunk, positions)
    }

    fn pass(&self, form: Form, positions: Range<usize>) -> Pass {
        let Settings { dead_work, packing, cache, group_width, .. } = self.settings;
        Pass {
            form,
            tokens: positions.clone(),
            positions,
            keeps_state: form == Form::Chunk && !cache,
            prompt_end: self.prompt_end,
            product: Product::Cache,
            reserved: (!dead_work).then_some(self.context),
            group_width: if packing { group_width.unwrap_or(usize::MAX) } else { 1 },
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
    fn shortest_chunk(&self) -> Result<usize, TooDeep> {
        let blocks = self.by_block(self.transformer.prefix()..self.prompt_end - 1);
        let Some(longest) =
            blocks.reduce(|a, b| if b.len() > a.len() { b } else { a }).filter(|_| self.settings.cache)
        else {
            return Ok(1);
        };
        let single = self.price(&self.pass(Form::Single, longest.end - 1..longest.end))?.seconds();
        // A chunk is a little deeper, and may not fit where a single position does.
        let chunk = self.price(&self.chunk(longest));
        Ok(chunk.map_or(usize::MAX, |chunk| (chunk.seconds() / single).ceil() as usize))
    }

    /// The price of each pass.
    pub fn prices(&self, passes: &[Pass]) -> Result<Vec<Price>, TooDeep> {
        let mut first_of_kind = HashMap::new();
        let kind = |(index, pass)| *first_of_kind.entry(self.kind(pass)).or_insert(index);
        let firsts: Vec<usize> = passes.iter().enumerate().map(kind).collect();
        let price = |(_, index): (_, usize)| Ok((index, self.price(&passes[index])?));
        let prices: HashMap<usize, Price> =
            first_of_kind.into_par_iter().map(price).collect::<Result<_, TooDeep>>()?;
        Ok(firsts.iter().map(|first| prices[first].clone()).collect())
    }

    /// Passes of one kind differ only in public vectors and in a few additions.
    fn kind(&self, pass: &Pass) -> (Form, Product, Range<usize>, usize) {
        let (config, end) = (self.transformer.config(), pass.positions.end);
        let is_windowed =
            (0..config.layers).any(|layer| config.window(layer).is_some_and(|window| window < end));
        let positions = if pass.form == Form::Single && !is_windowed {
            end.div_ceil(self.transformer.layout().places())..end.next_power_of_two()
        } else {
            pass.positions.clone()
        };
        (pass.form, pass.product, positions, pass.tokens.len() + if is_windowed { end } else { 0 })
    }

    fn price(&self, pass: &Pass) -> Result<Price, TooDeep> {
        let schedule = self.schedule(pass)?;
        let mut price = Price { working_bytes: working_bytes(self.preset, &schedule), ..Price::default() };
        for (instruction, node) in schedule.instructions() {
            let (width, seconds) =
                (schedule.barrier_width(instruction), seconds(self.preset, &schedule, instruction, node));
            price.charge(&StageCost { name: node.stage.name, bootstraps: width as u64, seconds });
            if width > 0 {
                *price.barriers.entry(width).or_default() += 1;
            }
        }
        Ok(price)
    }
}
