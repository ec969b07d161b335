//! A whole job: the passes of each step, and their cost.

use std::collections::BTreeMap;

use hushloop_circuit::graph::Node;
use hushloop_circuit::{Pass, Product, Transformer};
use hushloop_params::Preset;

use crate::cost::seconds;
use crate::memory::resting_bytes;
use crate::passes::{Job, Price};
use crate::{Instruction, Schedule, Settings, TooDeep};

/// Change the number whenever a stored vector, or the order of passes, comes to mean something else.
const DIGEST_CONTEXT: &str = "hushloop plan 1";

/// Time falls with this power of the number of threads.
const THREAD_SCALING: f64 = 0.9;

/// The cost table leaves out additions, level changes and the making of public vectors, and times its operations
/// with their keys in a cache. To derive this again, divide a GPT-2 run's time by its estimate without it.
const UNLISTED_WORK: f64 = 1.2;

/// A job that cannot be planned.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// There is no prompt, or no token to generate.
    #[error("a job needs at least one prompt token and one token to generate")]
    Empty,
    /// The job goes past the calibrated positions.
    #[error(
        "the job needs {needed} positions and the context has {context}; shorten the prompt or ask for fewer tokens"
    )]
    Context {
        /// The positions that the job reads.
        needed: usize,
        /// The positions that there are.
        context: usize,
    },
    /// See [`TooDeep`].
    #[error(transparent)]
    TooDeep(#[from] TooDeep),
}

/// What a step reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// The whole prompt.
    Prompt,
    /// The token that the step before chose.
    Generated,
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
    /// The cost table's time, on as many threads as there are now.
    pub estimated_seconds: f64,
    /// The same by part of the model, over all layers, in the order of their first work.
    pub stages: Vec<StageCost>,
    /// For each width, the number of barriers: sets of bootstraps that could run side by side.
    pub barriers: BTreeMap<usize, u64>,
}

/// What one part of the model takes in a step.
#[derive(Clone, Debug, PartialEq)]
pub struct StageCost {
    /// What the part does.
    pub name: &'static str,
    /// Its bootstraps.
    pub bootstraps: u64,
    /// Its time, theirs included.
    pub seconds: f64,
}

/// A job that is known to fit its parameters.
///
/// It keeps only the totals. A pass's schedule is made again when it runs, and comes out the same.
pub struct Plan<'a> {
    job: Job<'a>,
    passes: Vec<Pass>,
    /// For each pass and for the end, the time on one thread that comes before it.
    starts: Vec<f64>,
    steps: Vec<Step>,
    peak_bytes: u64,
}

impl<'a> Plan<'a> {
    /// Plans `new_tokens` tokens after an encrypted prompt of `prompt_tokens`, with every optimisation.
    pub fn new(
        transformer: &'a Transformer<'a>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
    ) -> Result<Self, PlanError> {
        Self::with(transformer, preset, prompt_tokens, new_tokens, Settings::default())
    }

    /// The same with other settings.
    pub fn with(
        transformer: &'a Transformer<'a>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let job = checked_job(transformer, preset, prompt_tokens, new_tokens, settings)?;
        Self::of(job, job.passes()?)
    }

    /// Plans a step after each token of a given text, with probes, to see how well the circuit predicts it.
    pub fn scoring(
        transformer: &'a Transformer<'a>,
        preset: &'static Preset,
        tokens: usize,
        settings: Settings,
    ) -> Result<Self, PlanError> {
        let job = checked_job(transformer, preset, tokens, 1, Settings { probe: true, ..settings })?;
        Self::of(job, (transformer.prefix()..job.context).map(|position| job.choosing(position)).collect())
    }

    fn of(job: Job<'a>, passes: Vec<Pass>) -> Result<Self, PlanError> {
        let prices = job.prices(&passes)?;

        let speed = (rayon::current_num_threads() as f64).powf(THREAD_SCALING) / UNLISTED_WORK;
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
                let (bootstraps, estimated_seconds) = (total.bootstraps(), total.seconds());
                let Price { stages, barriers, .. } = std::mem::take(&mut total);
                let kind = if steps.is_empty() { StepKind::Prompt } else { StepKind::Generated };
                steps.push(Step {
                    kind,
                    context: pass.positions.end,
                    bootstraps,
                    estimated_seconds,
                    stages,
                    barriers,
                });
            }
        }
        let working = prices.iter().map(|price| price.working_bytes).max().unwrap_or(0);
        Ok(Self { peak_bytes: working + resting_bytes(&job), job, passes, starts, steps })
    }

    /// One for each token, the prompt step first.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The model that it was made for.
    pub fn transformer(&self) -> &'a Transformer<'a> {
        self.job.transformer
    }

    /// The parameters that it was made for.
    pub fn preset(&self) -> &'static Preset {
        self.job.preset
    }

    /// The length of the encrypted prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.job.prompt_end - self.job.transformer.prefix()
    }

    /// The vectors of a request: the prompt's tokens and then, if the job samples, each step's noise.
    pub fn request_vectors(&self) -> usize {
        self.prompt_tokens() + if self.job.transformer.samples() { self.steps.len() } else { 0 }
    }

    /// The ciphertexts of one token.
    pub fn token_pieces(&self) -> usize {
        self.job.transformer.layout().pieces(self.job.transformer.config().vocabulary)
    }

    /// The most memory that the job's ciphertexts take. Keys and weights come on top.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// The passes in the order in which they run.
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// The schedule of one of the [`passes`](Self::passes).
    pub fn schedule(&self, pass: &Pass) -> Schedule {
        self.job.schedule(pass).expect("every pass was placed when the plan was made")
    }

    /// The share of the job's time that comes before pass number `index`.
    pub fn share_before(&self, index: usize) -> f64 {
        self.starts[index] / self.starts[self.passes.len()]
    }

    /// The share of the job's time that an instruction takes.
    pub fn share(&self, schedule: &Schedule, instruction: &Instruction, node: &Node) -> f64 {
        seconds(self.job.preset, schedule, instruction, node) / self.starts[self.passes.len()]
    }

    /// The same for any two plans of which one can go on from the other's state between passes.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key(DIGEST_CONTEXT);
        hasher
            .update(self.job.transformer.digests().as_flattened())
            .update(self.job.preset.name().as_bytes());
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
        hasher.finalize().into()
    }
}

pub(crate) fn checked_job<'a>(
    transformer: &'a Transformer<'a>,
    preset: &'static Preset,
    prompt_tokens: usize,
    new_tokens: usize,
    settings: Settings,
) -> Result<Job<'a>, PlanError> {
    assert_eq!(transformer.layout().slots, preset.slots(), "the model was laid out for another preset");
    if prompt_tokens == 0 || new_tokens == 0 {
        return Err(PlanError::Empty);
    }
    let prompt_end = transformer.prefix().saturating_add(prompt_tokens);
    let context = prompt_end.saturating_add(new_tokens - 1);
    if context > transformer.context() {
        return Err(PlanError::Context { needed: context, context: transformer.context() });
    }
    Ok(Job { transformer, preset, settings, prompt_end, context })
}
