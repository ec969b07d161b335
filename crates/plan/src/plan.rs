//! A whole job: the passes of each step, and their cost.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Circuit, Graph, Node, Padding, Pass, Product};
use hushloop_params::Preset;
use rayon::prelude::*;

use crate::cost::Costs;
use crate::planner::Planner;
use crate::price::Price;
use crate::{Choice, Instruction, PlanError, Schedule, Settings, StageCost};

/// Change the number whenever a stored vector, or the order of passes, comes to mean something else.
const DIGEST_CONTEXT: &str = "hushloop plan 2";

/// A job's time falls with this power of the number of threads.
pub const THREAD_SCALING: f64 = 0.9;

/// The cost table leaves out additions, level changes and the making of plaintext vectors, and times its operations
/// with their keys in a cache. To derive this again, divide a GPT-2 run's time by its estimate without it.
const UNLISTED_WORK: f64 = 1.2;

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

/// The work that yields one token.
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
    /// For each lane, the positions by which its prompt is shorter than the longest.
    paddings: Vec<usize>,
    /// For each pass and for the end, the time on one thread that comes before it.
    starts: Vec<f64>,
    steps: Vec<Step>,
    peak_bytes: u64,
}

impl Plan {
    /// Plans `new_tokens` tokens after an encrypted prompt of `prompt_tokens`, with every optimisation.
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
        Self::batch(circuit, preset, &[prompt_tokens], new_tokens, settings)
    }

    /// The same for prompts of these lengths, which share every ciphertext. `circuit` is laid out for one
    /// [lane](Self::lanes)'s share of the slots. Spare lanes repeat the first prompt.
    pub fn batch(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompts: &[usize],
        new_tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        Self::batch_reporting(circuit, preset, prompts, new_tokens, settings, &mut |_| {})
    }

    /// The same, with the share of the planning that is done.
    pub fn batch_reporting(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        prompts: &[usize],
        new_tokens: usize,
        settings: Settings,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, PlanError> {
        let longest = prompts.iter().copied().max().filter(|_| !prompts.contains(&0)).unwrap_or(0);
        let planner = Planner::new(circuit, preset, longest, new_tokens, settings)?;
        let is_ragged = prompts.iter().any(|&length| length < longest);
        let carries_position_zero = is_ragged && planner.circuit.prefix() == 0 && prompts.contains(&1);
        let planner = Planner { is_ragged, carries_position_zero, ..planner };
        assert!(prompts.len() <= planner.costs().lanes, "the model was laid out for fewer sequences");
        let padding = |lane: usize| longest - prompts.get(lane).unwrap_or(&prompts[0]);
        let (paddings, passes) = ((0..planner.costs().lanes).map(padding).collect(), planner.passes()?);
        Ok(Self { paddings, ..Self::of(planner, passes, progress)? })
    }

    /// Plans a step after each token of a given text, with probes, to see how well the circuit predicts it.
    pub fn scoring(
        circuit: Arc<dyn Circuit>,
        preset: &'static Preset,
        tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let planner = Planner::new(circuit, preset, tokens, 1, Settings { probe: true, ..settings })?;
        let passes =
            (planner.circuit.prefix()..planner.context).map(|position| planner.choosing(position)).collect();
        Self::of(planner, passes, &mut |_| {})
    }

    fn of(planner: Planner, passes: Vec<Pass>, progress: &mut dyn FnMut(f64)) -> Result<Self, PlanError> {
        let prices = planner.prices_reporting(&passes, progress)?;

        let speed = speed();
        let (mut steps, mut starts, mut total) = (Vec::new(), vec![0.0], Price::default());
        for (pass, price) in passes.iter().zip(&prices) {
            starts.push(starts[starts.len() - 1] + price.seconds());
            price
                .stages
                .iter()
                .for_each(|stage| total.charge(&StageCost { seconds: stage.seconds / speed, ..*stage }));
            price
                .barriers
                .iter()
                .for_each(|(&width, count)| *total.barriers.entry(width).or_default() += count);
            if pass.product != Product::Cache {
                let (bootstraps, lookups, estimated_seconds) =
                    (total.bootstraps(), total.lookups(), total.seconds());
                let Price { stages, barriers, .. } = std::mem::take(&mut total);
                let kind = if steps.is_empty() { StepKind::Prompt } else { StepKind::Generated };
                steps.push(Step {
                    kind,
                    context: pass.positions.end,
                    bootstraps,
                    lookups,
                    estimated_seconds,
                    stages,
                    barriers,
                });
            }
        }
        let working = prices.iter().map(|price| price.working_bytes).max().unwrap_or(0);
        Ok(Self {
            peak_bytes: working + planner.resting_bytes(),
            planner,
            passes,
            prices,
            paddings: vec![0],
            starts,
            steps,
        })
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

    /// The length of the encrypted prompt, or of a batch's longest.
    pub fn prompt_tokens(&self) -> usize {
        self.planner.prompt_end - self.planner.circuit.prefix()
    }

    /// The vectors of a request: the prompt's tokens and then, if the job samples, each step's noise.
    pub fn request_vectors(&self) -> usize {
        self.prompt_tokens() + if self.planner.circuit.samples() { self.steps.len() } else { 0 }
    }

    /// The ciphertexts of one token.
    pub fn token_pieces(&self) -> usize {
        self.planner.token_pieces()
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

    /// The passes in the order in which they run.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// The schedule of pass number `index`, with the plaintext vectors of one lane.
    pub fn schedule(&self, index: usize, lane: usize) -> Schedule {
        Schedule::new(&self.graph(index, lane), self.planner.settings, &self.prices[index].decisions)
    }

    /// The graph of that pass for every lane in turn, unless all lanes have the same.
    pub fn lane_graphs(&self, index: usize) -> Vec<Graph> {
        (0..self.lanes()).filter(|_| self.planner.is_ragged).map(|lane| self.graph(index, lane)).collect()
    }

    /// The positions by which the prompt of `lane` is padded.
    pub fn padding(&self, lane: usize) -> Padding {
        Padding { start: self.planner.circuit.first_ordinary(), length: self.paddings[lane] }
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

    /// The ciphertexts of each tensor of the KV cache, at the end.
    pub(crate) fn blocks(&self) -> u64 {
        self.planner.blocks()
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
            .update(self.planner.preset.name().as_bytes());
        for pass in &self.passes {
            for bound in [
                pass.positions.start,
                pass.positions.end,
                pass.tokens.start,
                pass.prompt_end,
                pass.keeps_state.into(),
            ] {
                hasher.update(&(bound as u64).to_le_bytes());
            }
        }
        for &padding in self.paddings.iter().filter(|_| self.lanes() > 1) {
            hasher.update(&(padding as u64).to_le_bytes());
        }
        hasher.finalize().into()
    }
}

/// The cost table's time over that of a run on as many threads as there are now.
fn speed() -> f64 {
    (rayon::current_num_threads() as f64).powf(THREAD_SCALING) / UNLISTED_WORK
}
