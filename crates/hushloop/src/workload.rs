//! A job's public shape, from which its memory and its plan follow.

use hushloop_circuit::{Transformer, calibrate, calibration_bytes, check_fit};
use hushloop_params::Preset;
use hushloop_plan::Plan;

use crate::{Error, Event, Model, Options, Stage, memory};

/// A calibration covers a power of two of positions and at least this many, so that it is cached for
/// jobs of a similar length.
const LEAST_CALIBRATED: usize = 32;

/// The work that gave one token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// What the step read.
    pub kind: StepKind,
    /// The positions that the token was computed from, the public prefix included.
    pub context: usize,
    /// The CKKS bootstraps that it took, or would take under encryption. None in plain mode.
    pub bootstraps: u64,
    /// Its wall time.
    pub seconds: f64,
}

/// What a [`Step`] read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// The whole prompt. This step yields the first token.
    Prompt,
    /// The token of the step before.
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

impl Step {
    /// Step `index` of `plan`, as it really went.
    pub(crate) fn measured(plan: &Plan, index: usize, bootstraps: u64, seconds: f64) -> Self {
        let planned = &plan.steps()[index];
        let kind = match planned.kind {
            hushloop_plan::StepKind::Prompt => StepKind::Prompt,
            hushloop_plan::StepKind::Generated => StepKind::Generated,
        };
        Self { kind, context: planned.context, bootstraps, seconds }
    }
}

/// All that the server knows of a job. It fits the model's context.
pub(crate) struct Workload<'a> {
    pub model: &'a Model,
    pub preset: &'static Preset,
    pub prefix: &'a [u32],
    pub prompt_tokens: usize,
    pub new_tokens: usize,
}

impl Workload<'_> {
    /// Checks that this machine can simulate the job.
    pub fn admit_simulation(&self) -> Result<(), Error> {
        // A clear vector is a small part of even the smallest ciphertext.
        self.admit(self.ciphertext_bytes() / 4).map(drop)
    }

    /// Checks that this machine can run the job under encryption, and returns the memory that it needs.
    pub fn admit_encrypted(&self) -> Result<u64, Error> {
        self.admit(self.preset.evaluator_bytes() + self.ciphertext_bytes())
    }

    /// Calibrates and plans, and hands the plan to `execute`.
    pub fn with_plan<T>(
        &self,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
        execute: impl FnOnce(&Plan, &mut dyn FnMut(Event)) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let positions = self.prefix.len() + self.prompt_tokens + self.new_tokens;
        let context = positions.next_power_of_two().max(LEAST_CALIBRATED).min(self.model.max_context());
        let cache = options.cache.as_deref();
        let calibration = calibrate(
            &self.model.0,
            self.prefix,
            context,
            cache,
            &mut Stage::Calibration.reporter(on_event),
        )?;
        let transformer = Transformer::new(&self.model.0, &calibration, self.preset.slots())?;
        execute(&Plan::new(&transformer, self.preset, self.prompt_tokens, self.new_tokens)?, on_event)
    }

    /// Calibration is over before the run starts, so the peak is the larger of the two.
    fn admit(&self, run_bytes: u64) -> Result<u64, Error> {
        let config = self.model.0.config();
        check_fit(config, self.preset.slots())?;
        Ok(memory::require(calibration_bytes(config).max(self.model.weight_bytes() + run_bytes))?)
    }

    fn ciphertext_bytes(&self) -> u64 {
        let Self { model, preset, prefix, prompt_tokens, new_tokens } = *self;
        hushloop_plan::memory_bytes(model.0.config(), preset, prefix.len(), prompt_tokens, new_tokens)
    }
}

/// The cost of running `plan` under encryption.
pub(crate) fn cost_of(plan: &Plan) -> Event<'static> {
    Event::Planned {
        bootstraps: plan.steps().iter().map(|step| step.bootstraps).sum(),
        estimated_seconds: plan.steps().iter().map(|step| step.estimated_seconds).sum(),
    }
}
