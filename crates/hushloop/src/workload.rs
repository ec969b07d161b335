//! A job's public shape, from which its memory and its plan follow.

use std::sync::Arc;

use hushloop_circuit::{Calibration, Transformer, calibrate_for};
use hushloop_ckks::Context;
use hushloop_params::Preset;
use hushloop_plan::{Plan, Settings};
use hushloop_protocol::{FinishedToken, JobHeader};
use hushloop_ring::device::Device;

use crate::device::Venue;
use crate::footprint::{Footprint, Length, Outline, Residence};
use crate::model::weight_bytes;
use crate::{Error, Event, Model, Options, Selection, Stage, memory, pace};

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
    /// The values that it sent through TFHE tables, or would send.
    pub lookups: u64,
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

    pub(crate) fn of(planned: hushloop_plan::StepKind) -> Self {
        match planned {
            hushloop_plan::StepKind::Prompt => Self::Prompt,
            hushloop_plan::StepKind::Generated => Self::Generated,
        }
    }
}

impl Step {
    /// Step `index` of `plan`, as it really went.
    pub(crate) fn measured(plan: &Plan, index: usize, bootstraps: u64, lookups: u64, seconds: f64) -> Self {
        let planned = &plan.steps()[index];
        Self { kind: StepKind::of(planned.kind), context: planned.context, bootstraps, lookups, seconds }
    }

    /// The first steps of `plan`, which gave these tokens.
    pub(crate) fn of_tokens(plan: &Plan, tokens: &[FinishedToken]) -> Vec<Self> {
        let step = |(index, token): (_, &FinishedToken)| {
            Self::measured(plan, index, token.bootstraps, token.lookups, token.seconds)
        };
        tokens.iter().enumerate().map(step).collect()
    }
}

/// All that the server knows of a job. It fits the model's context.
pub(crate) struct Workload<'a> {
    pub model: &'a Model,
    pub preset: &'static Preset,
    pub prefix: &'a [u32],
    pub prompt_tokens: usize,
    /// As in a request's header.
    pub batch: &'a [usize],
    pub new_tokens: usize,
    pub temperature: f64,
    pub settings: Settings,
    pub selection: Selection,
}

impl<'a> Workload<'a> {
    /// That of a request.
    pub fn of(model: &'a Model, job: &'a JobHeader, settings: Settings, selection: Selection) -> Self {
        Self {
            model,
            preset: job.stamp.public.preset,
            prefix: &job.prefix,
            prompt_tokens: job.prompt_tokens,
            batch: &job.batch,
            new_tokens: job.new_tokens,
            temperature: job.temperature,
            settings,
            selection,
        }
    }

    /// Those of the prefix, the prompt and the answer.
    pub fn positions(&self) -> usize {
        self.prefix.len() + self.prompt_tokens + self.new_tokens
    }

    /// Checks that this machine can simulate the job.
    pub fn admit_simulation(&self) -> Result<(), Error> {
        let footprint = self.outline().footprint(self.length())?;
        // A clear vector is a small part of even the smallest ciphertext.
        let footprint = Footprint { keys: 0, ciphertexts: footprint.ciphertexts / 4, ..footprint };
        Ok(memory::require(footprint.data() + self.verification_bytes()).map(drop)?)
    }

    /// Checks that this machine can run the job under encryption, and returns the memory that it needs.
    pub fn admit_encrypted(&self, device: Option<&Device>) -> Result<u64, Error> {
        self.outline_on(device).admit(self.length(), self.verification_bytes(), device)
    }

    /// Checks the calibrated plan, for which `admitted` bytes were foreseen, takes its memory on a device, and
    /// reports its cost, which takes a second to measure.
    pub fn confirm(
        &self,
        plan: &Plan,
        admitted: u64,
        host: &Arc<Context>,
        device: Option<&Device>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Venue, Error> {
        let outline = self.outline_on(device);
        outline.confirm(plan, self.length(), admitted)?;
        let footprint = outline.footprint_of(plan);
        let venue = Venue::new(host, device, footprint.device, on_event)?;
        on_event(cost_of(plan, footprint, pace::measure(plan.preset(), device)?));
        Ok(venue)
    }

    /// Calibrates and plans, and hands the plan to `execute`.
    pub fn with_plan<T>(
        &self,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
        execute: impl FnOnce(&Plan, &mut dyn FnMut(Event)) -> Result<T, Error>,
    ) -> Result<T, Error> {
        execute(&self.plan(&self.transformer(options, on_event)?)?, on_event)
    }

    pub fn plan<'t>(&self, transformer: &'t Transformer<'t>) -> Result<Plan<'t>, Error> {
        let prompts = if self.batch.is_empty() { &[self.prompt_tokens] } else { self.batch };
        Ok(Plan::batch(transformer, self.preset, prompts, self.new_tokens, self.settings)?)
    }

    /// Calibrates, and builds the circuit.
    pub fn transformer(
        &self,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Transformer<'a>, Error> {
        let slots = self.outline().slots()?;
        Ok(Transformer::new(&self.model.0, &self.calibration(options, on_event)?, slots)?)
    }

    pub fn calibration(
        &self,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Calibration, Error> {
        let context =
            self.positions().next_power_of_two().max(LEAST_CALIBRATED).min(self.model.max_context());
        let cache = options.cache.as_deref();
        let calibration = calibrate_for(
            self.selection.in_circuit(),
            &self.model.0,
            self.prefix,
            context,
            cache,
            &mut Stage::Calibration.reporter(on_event),
        )?;
        Ok(calibration.for_sampling(self.temperature))
    }

    pub fn outline(&self) -> Outline<'a> {
        Outline {
            config: self.model.0.config(),
            preset: self.preset,
            prefix: self.prefix.len(),
            prompts: self.batch.len().max(1),
            settings: self.settings,
            selection: self.selection,
            temperature: self.temperature,
            residence: Residence::Host,
        }
    }

    fn outline_on(&self, device: Option<&Device>) -> Outline<'a> {
        Outline { residence: Residence::of(device), ..self.outline() }
    }

    fn length(&self) -> Length {
        Length { prompt: self.prompt_tokens, new: self.new_tokens }
    }

    /// Probes are compared with a plain model, which has its own copy of the weights.
    fn verification_bytes(&self) -> u64 {
        if self.settings.probe { weight_bytes(self.model.0.config()) } else { 0 }
    }
}

/// The cost of running `plan` under encryption at this machine's `pace`.
fn cost_of(plan: &Plan, footprint: Footprint, pace: f64) -> Event<'static> {
    let seconds: f64 = plan.steps().iter().map(|step| step.estimated_seconds).sum();
    Event::Planned {
        bootstraps: plan.steps().iter().map(|step| step.bootstraps).sum(),
        lookups: plan.steps().iter().map(|step| step.lookups).sum(),
        estimated_seconds: seconds * pace,
        memory_bytes: footprint.peak(),
    }
}
