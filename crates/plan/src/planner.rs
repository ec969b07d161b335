//! Cuts a job into prefill and decode passes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{
    Circuit, Form, Graph, History, ID_STRIDE, Layout, Op, Padding, Pass, Product, State, Tokens,
};
use hushloop_params::Preset;

use crate::cost::Costs;
use crate::{JobShape, PROMPT_LEVEL, PlanError, Prompting, Settings};

/// The most blocks in a prefill pass. They share bootstraps, norms and matrix products, and more would share little more.
const MOST_BLOCKS: usize = 8;

/// A pass of several blocks has at most this many vectors of attention scores, which bounds its memory.
const MOST_SCORE_VECTORS: usize = 32;

/// All that decides a job's passes.
pub(crate) struct Planner {
    pub circuit: Arc<dyn Circuit>,
    pub preset: &'static Preset,
    pub settings: Settings,
    pub job: JobShape,
    /// Only in a follow-up.
    pub history: Option<Arc<History>>,
    /// The circuit's, with this job's gap.
    pub layout: Layout,
    /// The first position of the prompt.
    pub prompt_start: usize,
    /// The first position that the client did not send.
    pub prompt_end: usize,
    /// The positions that the last step reads.
    pub context: usize,
}

impl Planner {
    /// Checks that the job fits the calibrated context.
    pub fn new(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        job: JobShape,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let JobShape { ref prompting, new_tokens, ref earlier, .. } = job;
        let (layout, prefix, length) = (circuit.layout(), circuit.prefix(), prompting.length());
        assert!(layout.slots <= preset.slots(), "the model was laid out for another preset");
        assert!(
            prefix > 0 || prompting.tokens() != Tokens::OneHots,
            "one-hot prompts follow a public prefix"
        );
        if length == 0 || new_tokens == 0 {
            return Err(PlanError::Empty);
        }
        let kept = earlier.iter().map(|&(_, positions)| positions);
        let needed = kept.chain([length, new_tokens - 1]).fold(prefix, usize::saturating_add);
        if needed > circuit.context() {
            return Err(PlanError::Context { needed, context: circuit.context() });
        }
        // A prefix in a block of its own costs attention a little, so it gets one only if the first prompt then takes fewer.
        let first = earlier.first().map_or(length, |&(prompt, _)| prompt);
        let apart = Layout { gap: prefix.next_multiple_of(layout.tokens_per_block()) - prefix, ..layout };
        let blocks = |layout: &Layout| layout.by_block(prefix..prefix + first).count();
        let layout = if blocks(&apart) < blocks(&layout) { apart } else { layout };

        let history = (!earlier.is_empty()).then(|| Arc::new(History::new(layout, prefix, earlier, length)));
        let prompt_start = history.as_ref().map_or(prefix, |history| history.start);
        let (prompt_end, context) = (prompt_start + length, prompt_start + length + new_tokens - 1);
        Ok(Self { circuit, preset, settings, job, history, layout, prompt_start, prompt_end, context })
    }

    /// The positions that a follow-up's KV cache leaves empty.
    pub fn holes(&self) -> usize {
        self.history.as_ref().map_or(0, |history| history.holes())
    }

    /// The ciphertexts of one token's one-hot vector.
    pub fn token_pieces(&self) -> usize {
        self.layout.pieces(self.circuit.shape().vocabulary)
    }

    /// The ciphertexts of each vector that one part reads: those of the prompt, and then each step's sampling noise.
    pub fn request_pieces(&self) -> Vec<usize> {
        let length = self.job.prompting.length();
        let mut pieces = match self.job.prompting {
            Prompting::OneHots(_) => vec![self.token_pieces(); length],
            Prompting::Ids { .. } => {
                let marked = self.history.as_ref().map_or(0, |history| history.earlier() + length);
                vec![self.layout.pieces(length * ID_STRIDE) + self.layout.pieces(marked * ID_STRIDE)]
            }
        };
        let steps = if self.circuit.samples() { self.context + 1 - self.prompt_end } else { 0 };
        pieces.resize(pieces.len() + steps, self.token_pieces());
        pieces
    }

    /// The ciphertexts that one layer's keys, or its values, take at the end of the job.
    pub fn blocks(&self) -> u64 {
        (self.layout.blocks(self.context) - self.layout.block_of(self.circuit.prefix())) as u64
    }

    /// The memory of the request. Its ciphertexts are seeded, and so half as large as others.
    pub fn request_bytes(&self) -> u64 {
        let ciphertexts = self.job.parts * self.request_pieces().iter().sum::<usize>();
        ciphertexts as u64 * self.preset.ciphertext_bytes(PROMPT_LEVEL) / 2
    }

    /// A graph that stores one vector of each kind.
    fn storing_graph(&self) -> Graph {
        let first = self.prompt_start;
        self.circuit
            .graph(&Pass { keeps_length: self.keeps_length(), ..self.pass(Form::Prefill, first..first + 1) })
    }

    /// The name and the level of each block of the KV cache, once it holds so many positions.
    pub fn cache_at(&self, positions: usize) -> BTreeMap<State, usize> {
        let blocks = self.layout.block_of(self.circuit.prefix())..self.layout.blocks(positions);
        let mut cache = BTreeMap::new();
        for node in self.storing_graph().nodes() {
            if let Op::Store { state: State { tensor, .. }, depth } = node.op
                && tensor < 2 * self.circuit.shape().layers
            {
                cache.extend(blocks.clone().map(|index| (State { tensor, index }, depth)));
            }
        }
        cache
    }

    /// The memory of the stored vectors at their fullest, which is mostly the KV cache, and of the request.
    pub fn resting_bytes(&self) -> u64 {
        let graph = self.storing_graph();
        // Without the KV cache, every generated token after a padded prompt is kept.
        let tokens =
            if self.is_padded() && !self.settings.cache { self.context + 1 - self.prompt_end } else { 0 };
        graph.nodes().iter().map(|node| self.stored_bytes(&node.op)).sum::<u64>()
            + (tokens * self.token_pieces()) as u64 * self.preset.ciphertext_bytes(PROMPT_LEVEL)
            + self.request_bytes()
    }

    /// The memory that an operation's stored vector takes at the end of the job, with those of all other blocks.
    pub fn stored_bytes(&self, op: &Op) -> u64 {
        let &Op::Store { state, depth } = op else { return 0 };
        let is_cache = state.tensor <= 2 * self.circuit.shape().layers;
        self.preset.ciphertext_bytes(depth) * if is_cache { self.blocks() } else { 1 }
    }

    pub fn costs(&self) -> Costs {
        let lanes = self.preset.slots() / self.layout.slots;
        Costs { preset: self.preset, lanes, sharing: self.settings.sharing() }
    }

    /// The passes of one part, in order.
    pub fn passes(&self) -> Vec<Pass> {
        (self.prompt_end..=self.context).flat_map(|end| self.step(end)).collect()
    }

    /// The passes of the step that reads so many positions. The last of them chooses its token.
    pub fn step(&self, end: usize) -> Vec<Pass> {
        let (start, is_first) = (self.prompt_start, end == self.prompt_end);
        if self.settings.cache && !is_first {
            return vec![self.choosing(end - 1)];
        }
        // Without the KV cache, a step runs everything again. Only a decode pass can run a position after padding.
        let prefill_end = if self.is_padded() { self.prompt_end } else { end };
        let first_new = if is_first { start } else { end - 1 };
        let prefill = |positions: Range<usize>| Pass {
            tokens: first_new.clamp(positions.start, positions.end)..positions.end,
            may_end_prompt: is_first && self.is_padded(),
            keeps_length: is_first && positions.end == end && self.keeps_length(),
            ..self.pass(Form::Prefill, positions)
        };
        let decodes = (prefill_end..end).map(|position| self.pass(Form::Decode, position..position + 1));
        let mut passes =
            Vec::from_iter(self.spans(start..prefill_end).into_iter().map(prefill).chain(decodes));
        passes.last_mut().expect("a prompt is not empty").product =
            if self.job.is_scoring { Product::Logits } else { Product::Token { probe: self.settings.probe } };
        passes
    }

    /// The decode pass that chooses the token after `position`.
    pub fn choosing(&self, position: usize) -> Pass {
        Pass {
            product: Product::Token { probe: self.settings.probe },
            ..self.pass(Form::Decode, position..position + 1)
        }
    }

    /// The most pairs whose scores share a vector.
    pub fn group_width(&self) -> usize {
        let Settings { packing, group_width, .. } = self.settings;
        if packing { group_width.unwrap_or(usize::MAX).clamp(1, self.layout.head_dim) } else { 1 }
    }

    /// The vectors of attention scores of a whole block that ends at `end`.
    pub fn score_vectors(&self, end: usize) -> usize {
        (end + self.layout.gap).div_ceil(self.group_width())
    }

    fn is_padded(&self) -> bool {
        self.job.prompting.tokens() == Tokens::PaddedIds
    }

    fn keeps_length(&self) -> bool {
        self.is_padded() && self.context > self.prompt_end
    }

    fn pass(&self, form: Form, positions: Range<usize>) -> Pass {
        Pass {
            form,
            tokens: positions.clone(),
            positions,
            keeps_state: form == Form::Prefill && !self.settings.cache,
            prompt_end: self.prompt_end,
            request: self.job.prompting.tokens(),
            may_end_prompt: false,
            keeps_length: false,
            gap: self.layout.gap,
            product: Product::Cache,
            reserved: (!self.settings.dead_work).then_some(self.context),
            group_width: self.group_width(),
            padding: self
                .job
                .prompting
                .is_ragged()
                .then_some(Padding { start: self.circuit.prefix(), length: 0 }),
            history: self.history.clone(),
        }
    }

    /// The positions of each prefill pass. It takes as many blocks as their scores allow, rounded down to a power of two.
    fn spans(&self, positions: Range<usize>) -> Vec<Range<usize>> {
        let Settings { packing, cache, dead_work, prefill_blocks, .. } = self.settings;
        let most = if packing && cache { prefill_blocks.unwrap_or(usize::MAX) } else { 1 };
        let most = most.clamp(1, MOST_BLOCKS.min(self.layout.period()));
        let (blocks, mut spans) = (Vec::from_iter(self.layout.by_block(positions)), Vec::new());
        let mut rest = &blocks[..];
        while !rest.is_empty() {
            let fits = |&count: &usize| {
                let end = if dead_work { rest[count - 1].end } else { self.context };
                count * self.score_vectors(end) <= MOST_SCORE_VECTORS
            };
            let count = (0..=most.ilog2()).rev().map(|bit| rest.len().min(1 << bit)).find(fits).unwrap_or(1);
            spans.push(rest[0].start..rest[count - 1].end);
            rest = &rest[count..];
        }
        spans
    }
}
