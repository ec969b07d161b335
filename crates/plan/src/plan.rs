//! A whole job: the passes of each step, and their cost.

use std::collections::{BTreeMap, HashMap};
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Circuit, Graph, Node, Op, Padding, Pass, Product, State};
use hushloop_params::{Preset, Sketch};
use rayon::prelude::*;

use crate::cost::Costs;
use crate::law::law_of;
use crate::planner::Planner;
use crate::price::Price;
use crate::{Choice, Instruction, JobShape, Law, PlanError, Prompting, Schedule, Settings, StageCost};

/// Change the number whenever a stored vector, or the order of passes, comes to mean something else.
const DIGEST_CONTEXT: &str = "hushloop plan 4";

/// A job's time falls with this power of the number of threads.
pub const THREAD_SCALING: f64 = 0.9;

/// The cost table leaves out additions, level changes and the making of plaintext vectors, and times its operations
/// with their keys in a cache. To derive this again, divide a GPT-2 run's time by its estimate without it.
const UNLISTED_WORK: f64 = 1.05;

/// What a step reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// The whole prompt: the prefill, which yields the first token.
    Prompt,
    /// The token that the step before chose: a decode step.
    Generated,
}

impl StepKind {
    /// Its name in JSON: `prompt` or `generated`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Generated => "generated",
        }
    }
}

/// The work that yields one token, or one for each prompt of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// What it reads.
    pub kind: StepKind,
    /// The positions that its last one attends to, the prefix's included.
    pub context: usize,
    /// The exact number of bootstraps.
    pub bootstraps: u64,
    /// The exact number of values that go through tables.
    pub lookups: u64,
    /// The cost table's time, on as many threads as there are now.
    pub estimated_seconds: f64,
    /// The same by part of the model, over all layers, in the order of their first work.
    pub stages: Vec<StageCost>,
    /// For each width, the number of barriers: sets of bootstraps that could run side by side.
    pub barriers: BTreeMap<usize, u64>,
}

/// A job that is known to fit its parameters.
///
/// It keeps only the totals and the decisions. A pass's schedule is made from them when it runs.
pub struct Plan {
    planner: Planner,
    passes: Vec<Pass>,
    prices: Vec<Arc<Price>>,
    /// For each pass and for the end, the time on one thread that comes before it.
    starts: Vec<f64>,
    steps: Vec<Step>,
    peak_bytes: u64,
}

impl Plan {
    /// Plans `new_tokens` tokens after an unpadded prompt of `prompt_tokens` ids, with every optimisation.
    pub fn new(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
    ) -> Result<Self, PlanError> {
        Self::with(circuit, preset, prompt_tokens, new_tokens, Settings::default())
    }

    /// The same with other settings.
    pub fn with(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let prompting = Prompting::Ids { tokens: prompt_tokens, is_padded: false };
        Self::of_request(circuit, preset, &prompting, new_tokens, settings, &mut |_| {})
    }

    /// The same for any request. Its prompts share every ciphertext, and `circuit` is laid out for one
    /// [lane](Self::lanes)'s share of the slots. `progress` gets the share of the planning that is done.
    pub fn of_request(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompting: &Prompting,
        new_tokens: usize,
        settings: Settings,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, PlanError> {
        Self::of_job(circuit, preset, JobShape::new(prompting.clone(), new_tokens), settings, progress)
    }

    /// The same for any job.
    pub fn of_job(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        job: JobShape,
        settings: Settings,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, PlanError> {
        let planner = Planner::new(circuit, preset, job, settings)?;
        let passes = planner.passes();
        Self::of(planner, passes, progress)
    }

    /// Plans a step after each token of a given text, with probes, to see how well the circuit predicts it.
    pub fn evaluating(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let planner = Planner::new(
            circuit,
            preset,
            JobShape::new(Prompting::OneHots(vec![tokens]), 1),
            Settings { probe: true, ..settings },
        )?;
        let passes =
            (planner.circuit.prefix()..planner.context).map(|position| planner.choosing(position)).collect();
        Self::of(planner, passes, &mut |_| {})
    }

    fn of(planner: Planner, passes: Vec<Pass>, progress: &mut dyn FnMut(f64)) -> Result<Self, PlanError> {
        let prices = planner.prices_reporting(&passes, progress)?;

        let (speed, parts) = (speed(), planner.job.parts);
        let (mut steps, mut total) = (Vec::new(), Price::default());
        for (pass, price) in passes.iter().zip(&prices) {
            for stage in repeat_n(&price.stages, parts).flatten() {
                total.charge(&StageCost { seconds: stage.seconds / speed, ..*stage });
            }
            for (&width, count) in &price.barriers {
                *total.barriers.entry(width).or_default() += parts as u64 * count;
            }
            if pass.product != Product::Cache {
                let (bootstraps, lookups, estimated_seconds) =
                    (total.bootstraps(), total.lookups(), total.seconds());
                let Price { stages, barriers, .. } = std::mem::take(&mut total);
                let kind = if steps.is_empty() { StepKind::Prompt } else { StepKind::Generated };
                steps.push(Step {
                    kind,
                    context: pass.positions.end - planner.holes(),
                    bootstraps,
                    lookups,
                    estimated_seconds,
                    stages,
                    barriers,
                });
            }
        }
        let passes = Vec::from_iter(repeat_n(passes, parts).flatten());
        let prices = Vec::from_iter(repeat_n(prices, parts).flatten());
        let mut starts = vec![0.0];
        prices.iter().for_each(|price| starts.push(starts[starts.len() - 1] + price.seconds()));
        let working = prices.iter().map(|price| price.working_bytes).max().unwrap_or(0);
        Ok(Self { peak_bytes: working + planner.resting_bytes(), planner, passes, prices, starts, steps })
    }

    /// One for each token, the prompt step first.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The model that it was made for.
    pub fn circuit(&self) -> &Arc<dyn Circuit> {
        &self.planner.circuit
    }

    /// The parameters that it was made for.
    pub fn preset(&self) -> &'static Preset {
        self.planner.preset
    }

    /// The choices that it was made with.
    pub fn settings(&self) -> Settings {
        self.planner.settings
    }

    /// The sequences that share each ciphertext, a power of two. Slot `s` of lane `l` is slot `s·lanes + l`.
    pub fn lanes(&self) -> usize {
        self.planner.costs().lanes
    }

    /// Whether any value goes through a table.
    pub fn uses_tables(&self) -> bool {
        self.steps.iter().any(|step| step.lookups > 0)
    }

    /// Each function of the last pass that either scheme could evaluate, with times as in a [`Step`].
    pub fn choices(&self) -> Vec<Choice> {
        let scaled = |choice: &Choice| Choice {
            seconds: choice.seconds.map(|seconds| Some(seconds? / speed())),
            ..choice.clone()
        };
        self.prices[self.prices.len() - 1].choices.iter().map(scaled).collect()
    }

    /// The law that its generated steps follow, up to `max_context` positions.
    pub fn law(&self, max_context: usize) -> Result<Law, PlanError> {
        let Planner { circuit, preset, settings, job, prompt_end, .. } = &self.planner;
        let new_tokens = (max_context + self.planner.holes()).saturating_sub(prompt_end + 1) + 2;
        let job = JobShape { new_tokens, is_scoring: false, ..job.clone() };
        law_of(Planner::new(circuit.clone(), preset, job, *settings)?)
    }

    /// The number of times that its passes run, each time on the next prompts of a batch.
    pub fn parts(&self) -> usize {
        self.planner.job.parts
    }

    /// The passes of each part.
    pub fn part_passes(&self) -> usize {
        self.passes.len() / self.parts()
    }

    /// Where its prompt begins in the KV cache.
    pub fn prompt_start(&self) -> usize {
        self.planner.prompt_start
    }

    /// The name and the level of each block that a follow-up takes from its kept cache.
    pub fn earlier_cache(&self) -> BTreeMap<State, usize> {
        self.planner
            .history
            .as_ref()
            .map_or_else(BTreeMap::new, |history| self.planner.cache_at(history.end()))
    }

    /// The same for the KV cache that the job leaves.
    pub fn final_cache(&self) -> BTreeMap<State, usize> {
        self.planner.cache_at(self.planner.context)
    }

    /// The memory of that cache. Its file is smaller.
    pub fn cache_bytes(&self) -> u64 {
        self.final_cache().values().map(|&level| self.preset().ciphertext_bytes(level)).sum()
    }

    /// How its request holds the prompt.
    pub fn prompting(&self) -> &Prompting {
        &self.planner.job.prompting
    }

    /// The length of the encrypted prompt, with any padding.
    pub fn prompt_tokens(&self) -> usize {
        self.planner.job.prompting.length()
    }

    /// The ciphertexts of each vector that one part reads: those of the prompt and then, if the job samples, each step's noise.
    pub fn request_pieces(&self) -> Vec<usize> {
        self.planner.request_pieces()
    }

    /// The sketch in which its tokens go back. A scoring job has none, nor a request of one-hot vectors.
    pub fn sketch(&self) -> Option<Sketch> {
        let sketch = Sketch::new(self.preset().slots(), self.lanes(), self.circuit().shape().vocabulary);
        (matches!(self.prompting(), Prompting::Ids { .. }) && !self.planner.job.is_scoring).then_some(sketch)
    }

    /// The ciphertexts of one token.
    pub fn token_pieces(&self) -> usize {
        self.planner.token_pieces()
    }

    /// The ciphertexts that a step returns: a sketch, or else its health vector and the pieces of its token or logits.
    pub fn result_pieces(&self) -> usize {
        if self.sketch().is_some() {
            1
        } else {
            self.planner.layout.pieces(self.circuit().shape().logits) + 1
        }
    }

    /// The most memory that the job's ciphertexts take. Keys and weights come on top.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// The request's part of that.
    pub fn request_bytes(&self) -> u64 {
        self.planner.request_bytes()
    }

    /// Whether a rank with these sections embeds the prompt, or adds the sampling noise.
    pub fn reads_request(&self, sections: &Range<usize>) -> bool {
        let last = 2 * self.circuit().shape().layers - 1;
        sections.contains(&0) || self.circuit().samples() && sections.contains(&last)
    }

    /// The passes in the order in which they run, those of each part in turn.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// The schedule of pass number `index`, with the plaintext vectors of one lane.
    pub fn schedule(&self, index: usize, lane: usize) -> Schedule {
        Schedule::new(&self.graph(index, lane), self.planner.settings, &self.prices[index].decisions)
    }

    /// The graph of that pass for every lane in turn, unless all lanes have the same.
    pub fn lane_graphs(&self, index: usize) -> Vec<Graph> {
        (0..self.lanes())
            .filter(|_| self.planner.job.prompting.is_ragged())
            .map(|lane| self.graph(index, lane))
            .collect()
    }

    /// The positions in front of the one-hot prompt of `lane`.
    pub fn padding(&self, lane: usize) -> Padding {
        Padding {
            start: self.planner.circuit.prefix(),
            length: self.planner.job.prompting.front_padding(lane),
        }
    }

    fn graph(&self, index: usize, lane: usize) -> Graph {
        let pass = &self.passes[index];
        let padding = pass.padding.map(|_| self.padding(lane));
        self.planner.circuit.graph(&Pass { padding, ..pass.clone() })
    }

    /// For each pass, what `study` makes of the first pass of its kind.
    pub(crate) fn for_each_kind<T: Clone + Send>(&self, study: impl Fn(&Schedule) -> T + Sync) -> Vec<T> {
        let kind = |price: &Arc<Price>| Arc::as_ptr(price).addr();
        let firsts: HashMap<usize, usize> =
            self.prices.iter().map(kind).zip(0..self.passes.len()).rev().collect();
        let studied: HashMap<usize, T> =
            firsts.into_par_iter().map(|(kind, index)| (kind, study(&self.schedule(index, 0)))).collect();
        self.prices.iter().map(|price| studied[&kind(price)].clone()).collect()
    }

    pub(crate) fn costs(&self) -> Costs {
        self.planner.costs()
    }

    /// The memory that an operation's stored vector takes at the end, with those of all other blocks.
    pub(crate) fn stored_bytes(&self, op: &Op) -> u64 {
        self.planner.stored_bytes(op)
    }

    /// The share of the job's time that comes before pass number `index`.
    pub fn share_before(&self, index: usize) -> f64 {
        self.starts[index] / self.starts[self.passes.len()]
    }

    /// The share of the job's time that an instruction takes.
    pub fn share(&self, instruction: &Instruction, node: &Node) -> f64 {
        self.planner.costs().seconds(node, instruction.level, instruction.bootstraps)
            / self.starts[self.passes.len()]
    }

    /// The same only for plans that also run the same instructions, as far as their exact costs tell.
    pub fn fingerprint(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        for start in &self.starts {
            hasher.update(&start.to_le_bytes());
        }
        hasher.update(&self.digest()).finalize().into()
    }

    /// The same for any two plans of which one can go on from the other's state between passes.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key(DIGEST_CONTEXT);
        hasher
            .update(self.planner.circuit.digests().as_flattened())
            .update(self.planner.preset.stored_name().as_bytes());
        for pass in &self.passes {
            for bound in [
                pass.positions.start,
                pass.positions.end,
                pass.tokens.start,
                pass.prompt_end,
                pass.keeps_state.into(),
                pass.request as usize,
            ] {
                hasher.update(&(bound as u64).to_le_bytes());
            }
        }
        for lane in 0..self.lanes() {
            hasher.update(&(self.padding(lane).length as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }
}

/// The cost table's time over that of a run on as many threads as there are now.
fn speed() -> f64 {
    (rayon::current_num_threads() as f64).powf(THREAD_SCALING) / UNLISTED_WORK
}
