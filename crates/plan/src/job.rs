//! A whole job: the positions of each step, and their cost.

use hushloop_circuit::{Position, Transformer};
use hushloop_params::Preset;
use rayon::prelude::*;

use crate::cost::seconds;
use crate::{Levels, Schedule, TooDeep};

/// Time falls with this power of the number of threads.
const THREAD_SCALING: f64 = 0.9;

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
}

/// A job that is known to fit its parameters.
///
/// It keeps only the totals. A position's schedule is made again when it runs, and comes out the same.
pub struct Plan<'a> {
    transformer: &'a Transformer<'a>,
    preset: &'static Preset,
    prompt_tokens: usize,
    new_tokens: usize,
    steps: Vec<Step>,
    work: f64,
}

impl<'a> Plan<'a> {
    /// Plans `new_tokens` tokens after an encrypted prompt of `prompt_tokens`.
    pub fn new(
        transformer: &'a Transformer<'a>,
        preset: &'static Preset,
        prompt_tokens: usize,
        new_tokens: usize,
    ) -> Result<Self, PlanError> {
        assert_eq!(transformer.layout().slots, preset.slots(), "the model was laid out for another preset");
        if prompt_tokens == 0 || new_tokens == 0 {
            return Err(PlanError::Empty);
        }
        let needed = transformer.prefix().saturating_add(prompt_tokens).saturating_add(new_tokens - 1);
        if needed > transformer.context() {
            return Err(PlanError::Context { needed, context: transformer.context() });
        }
        let mut plan = Self { transformer, preset, prompt_tokens, new_tokens, steps: Vec::new(), work: 0.0 };
        let positions: Vec<Position> = plan.positions().collect();
        let cost = |&position: &Position| {
            let schedule = plan.try_schedule(position)?;
            let work: f64 = schedule.instructions().map(|(at, node)| seconds(preset, at, node)).sum();
            Ok((schedule.bootstraps(), work))
        };
        let costs = positions.par_iter().map(cost).collect::<Result<Vec<_>, TooDeep>>()?;

        let speed = (rayon::current_num_threads() as f64).powf(THREAD_SCALING);
        let (mut bootstraps, mut estimated_seconds) = (0, 0.0);
        for (position, (count, work)) in positions.into_iter().zip(costs) {
            plan.work += work;
            (bootstraps, estimated_seconds) = (bootstraps + count, estimated_seconds + work / speed);
            if position.selects {
                let kind = if position.prompted { StepKind::Prompt } else { StepKind::Generated };
                plan.steps.push(Step { kind, context: position.index + 1, bootstraps, estimated_seconds });
                (bootstraps, estimated_seconds) = (0, 0.0);
            }
        }
        Ok(plan)
    }

    /// One for each token, the prompt step first.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The parameters that it was made for.
    pub fn preset(&self) -> &'static Preset {
        self.preset
    }

    /// The length of the encrypted prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// The ciphertexts of one token.
    pub fn token_pieces(&self) -> usize {
        self.transformer.layout().pieces(self.transformer.config().vocabulary)
    }

    /// The positions in the order in which they run.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        let (first, prompt) = (self.transformer.prefix(), self.prompt_tokens);
        let position =
            move |at| Position { index: first + at, prompted: at < prompt, selects: at + 1 >= prompt };
        (0..prompt + self.new_tokens - 1).map(position)
    }

    /// The schedule of one of [`positions`](Self::positions).
    pub fn schedule(&self, position: Position) -> Schedule {
        self.try_schedule(position).expect("every position was placed when the plan was made")
    }

    /// The share of the job's time that an instruction takes.
    pub fn share(&self, instruction: &crate::Instruction, node: &hushloop_circuit::graph::Node) -> f64 {
        seconds(self.preset, instruction, node) / self.work
    }

    fn try_schedule(&self, position: Position) -> Result<Schedule, TooDeep> {
        let levels = Levels { top: self.preset.levels(), right_rotation: self.preset.right_rotation_level() };
        Schedule::new(self.transformer.graph(position), levels)
    }
}
