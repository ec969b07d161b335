//! A job's public shape, from which its memory and its plan follow.

use std::sync::Arc;

use hushloop_base::{Error, Event, Stage, units};
use hushloop_ckks::Context;
use hushloop_memory as memory;
use hushloop_model::Model;
use hushloop_nn::{Calibration, Selection, Transformer, calibrate_for, shape_of};
use hushloop_params::Preset;
use hushloop_plan::{Plan, Settings};
use hushloop_protocol::{JobHeader, PromptForm, PublicParams, Turn};
use hushloop_ring::device::Device;

use crate::speed::Speed;
use crate::{
    DeviceContext, EngineError, Footprint, Length, Outline, Residence, RunOptions, max_context, speed,
    weight_bytes,
};

/// A calibration covers a power of two of positions and at least this many, so that it is cached for
/// jobs of a similar length.
const LEAST_CALIBRATED: usize = 32;

/// All that the server knows of a job. It fits the model's context.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    /// The model that answers it.
    pub model: &'a Arc<Model>,
    /// The server's choices. The next two fields override theirs.
    pub options: &'a RunOptions,
    /// The preset of its keys.
    pub preset: &'static Preset,
    /// The planner's settings for those keys.
    pub settings: Settings,
    /// The public tokens before the prompt.
    pub prefix: &'a [u32],
    /// How the request holds its prompt.
    pub form: PromptForm,
    /// The length of each prompt, padding included.
    pub prompt_tokens: usize,
    /// Whether a prompt may end before that, at a place that is encrypted.
    pub is_padded: bool,
    /// For a batch, the length that each prompt shows. Otherwise empty.
    pub batch: &'a [usize],
    /// The prompts that share each ciphertext.
    pub lanes: usize,
    /// Whether the request leaves it to the server to take fewer lanes.
    pub is_divisible: bool,
    /// In a scoring job, the number of logits that it asks for.
    pub logits: Option<usize>,
    /// The turns before a follow-up.
    pub earlier: &'a [Turn],
    /// The ranges that those are tied to.
    pub pinned: Option<&'a Calibration>,
    /// If its KV cache will be kept, the positions that the conversation may grow to.
    pub reach: Option<usize>,
    /// The tokens to generate.
    pub new_tokens: usize,
    /// The sampling temperature, or 0.
    pub temperature: f64,
}

/// A job's calibrated circuit, and the plan that was made from it.
#[derive(Clone)]
pub struct Planned {
    /// The model as a circuit, with the ranges of its calibration.
    pub transformer: Arc<Transformer>,
    /// Its passes and bootstraps.
    pub plan: Arc<Plan>,
}

impl<'a> Workload<'a> {
    /// One greedy prompt with no padding, for keys that `options` would ask for.
    pub fn new(model: &'a Arc<Model>, options: &'a RunOptions, prefix: &'a [u32], length: Length) -> Self {
        Self {
            model,
            options,
            preset: options.preset(),
            settings: options.settings,
            prefix,
            form: PromptForm::Ids,
            prompt_tokens: length.prompt,
            is_padded: false,
            batch: &[],
            lanes: 1,
            is_divisible: false,
            logits: None,
            earlier: &[],
            pinned: None,
            reach: None,
            new_tokens: length.new,
            temperature: 0.0,
        }
    }

    /// The job that a request asks for, under keys that `options` would ask for.
    pub fn of(model: &'a Arc<Model>, options: &'a RunOptions, job: &'a JobHeader) -> Self {
        Self {
            form: job.form,
            is_padded: job.is_padded,
            batch: &job.batch,
            lanes: job.lanes(),
            is_divisible: job.lane_choices().count() > 1,
            logits: job.logits,
            earlier: job.earlier_turns(),
            reach: (job.keep || job.after.is_some()).then_some(job.stamp.public.context),
            temperature: job.temperature,
            ..Self::new(
                model,
                options,
                &job.prefix,
                Length { prompt: job.prompt_tokens, new: job.new_tokens },
            )
        }
    }

    /// The same under evaluation keys with the public parameters `keys`.
    pub fn under(
        model: &'a Arc<Model>,
        options: &'a RunOptions,
        job: &'a JobHeader,
        keys: &PublicParams,
    ) -> Result<Self, EngineError> {
        Ok(Self {
            preset: keys.preset,
            settings: options.settings_for(keys)?,
            ..Self::of(model, options, job)
        })
    }

    /// The same with its KV cache kept, for a conversation within the context of `job`, which is its request.
    pub fn keeping(self, job: &JobHeader) -> Result<Self, EngineError> {
        if job.memo.is_none() {
            return Err(EngineError::NotATurn);
        }
        Ok(Self { reach: Some(job.stamp.public.context), ..self })
    }

    /// The same with the quickest number of lanes whose footprint `fits`, if the request leaves that choice.
    pub fn divided(self, residence: Residence, fits: &dyn Fn(Footprint) -> bool) -> Result<Self, Error> {
        if !self.is_divisible {
            return Ok(self);
        }
        let lanes = Outline { residence, ..self.outline() }.quickest_lanes(self.length(), fits)?;
        Ok(self.in_lanes(lanes))
    }

    /// The same with so many lanes, if the request offers them.
    pub fn in_lanes(self, lanes: usize) -> Self {
        if self.is_divisible && lanes <= self.lanes {
            Self { lanes, is_divisible: false, ..self }
        } else {
            self
        }
    }

    /// The positions of the prefix, of earlier turns, of the prompt and of the answer together.
    pub fn positions(&self) -> usize {
        self.outline().positions(self.length())
    }

    /// The most positions of a conversation. Beyond a sliding window, the keys that count would differ for every query.
    fn longest_conversation(&self) -> usize {
        shape_of(self.model.config()).shortest_window.unwrap_or(usize::MAX)
    }

    /// Checks that the model can do such a job, on a machine with any memory.
    pub fn vet(&self) -> Result<(), EngineError> {
        let (config, needed) = (self.model.config(), self.positions());
        match (self.logits, shape_of(config).logits) {
            (None, _) if config.classifier.is_some() => return Err(EngineError::GivesLabels),
            (Some(asked), found) if asked != found => return Err(EngineError::Logits { asked, found }),
            _ => {}
        }
        if self.reach.is_some() || !self.earlier.is_empty() {
            let limits = [
                (self.longest_conversation(), "the model's sliding window"),
                (self.pinned.map_or(usize::MAX, Calibration::context), "the context that it began with"),
            ];
            if let Some(&(most, limit)) = limits.iter().find(|(most, _)| needed > *most) {
                return Err(EngineError::LongConversation { needed, most, limit });
            }
            if !self.settings.cache {
                return Err(EngineError::NoKvCache);
            }
        }
        match self.pinned.map(Calibration::selection).filter(|&own| own != self.options.selection) {
            Some(Selection::CutMax) => Err(EngineError::OtherSelection("cutmax")),
            Some(_) => Err(EngineError::OtherSelection("square")),
            None if self.is_divisible => Ok(()),
            None => self.outline().slots().map(drop),
        }
    }

    /// The plan on assumed ranges, for a machine with any memory. It takes no calibration.
    pub fn assumed_plan(self) -> Result<Plan, Error> {
        let outline = self.divided(Residence::Host, &|_| true)?.outline();
        outline.plan_batch(&outline.transformer(self.positions())?, self.length(), self.batch, &mut |_| {})
    }

    /// Checks that this machine can simulate the job.
    pub fn admit_simulation(&self) -> Result<(), Error> {
        let footprint = self.outline().footprint(self.length())?;
        // A clear vector is a small part of even the smallest ciphertext.
        let footprint =
            Footprint { keys: 0, key_growth: 0, ciphertexts: footprint.ciphertexts / 4, ..footprint };
        Ok(memory::require(footprint.data() + self.verification_bytes()).map(drop)?)
    }

    /// Checks that this machine, and the device if there is one, can run the job under encryption.
    pub fn admit(self) -> Result<Admission<'a>, Error> {
        self.vet()?;
        let device = self.options.device.opened()?;
        let residence = Residence::of(device.as_ref());
        let workload = self.divided(residence, &|footprint| footprint.fits(device.as_ref()))?;
        let outline = Outline { residence, ..workload.outline() };
        let memory_bytes = outline.admit(self.length(), self.verification_bytes(), device.as_ref())?;
        Ok(Admission { workload, outline, device, memory_bytes, host: Context::new(self.preset) })
    }

    /// Calibrates the model, and plans the job.
    pub fn planned(&self, on_event: &mut dyn FnMut(Event)) -> Result<Planned, Error> {
        self.plan(self.transformer(on_event)?)
    }

    /// Plans the job on a circuit that covers it.
    pub fn plan(&self, transformer: Arc<Transformer>) -> Result<Planned, Error> {
        let plan = self.outline().plan_batch(&transformer, self.length(), self.batch, &mut |_| {})?;
        Ok(Planned { transformer, plan: Arc::new(plan) })
    }

    /// Calibrates the model, and builds its circuit.
    pub fn transformer(&self, on_event: &mut dyn FnMut(Event)) -> Result<Arc<Transformer>, Error> {
        let slots = self.outline().slots()?;
        Ok(Arc::new(Transformer::new(self.model, &self.calibration(on_event)?, slots)?))
    }

    /// The ranges of the model's activations for this job, from the cache if they are there.
    pub fn calibration(&self, on_event: &mut dyn FnMut(Event)) -> Result<Calibration, Error> {
        if let Some(pinned) = self.pinned {
            return Ok(pinned.clone().for_sampling(self.temperature));
        }
        let reach = self.reach.map_or(0, |reach| reach.min(self.longest_conversation()));
        let context = self
            .positions()
            .max(reach)
            .next_power_of_two()
            .max(LEAST_CALIBRATED)
            .min(max_context(self.model));
        let calibration = calibrate_for(
            self.options.selection,
            self.model,
            self.prefix,
            context,
            self.options.cache.as_deref(),
            &mut Stage::Calibration.reporter(on_event),
        )?;
        Ok(calibration.for_sampling(self.temperature))
    }

    /// What fixes the job's memory on the host, apart from its length.
    pub fn outline(&self) -> Outline<'a> {
        Outline {
            config: self.model.config(),
            preset: self.preset,
            prefix: self.prefix.len(),
            form: self.form,
            is_padded: self.is_padded,
            prompts: self.batch.len().max(1),
            lanes: self.lanes,
            is_scoring: self.logits.is_some(),
            earlier: self.earlier,
            settings: self.settings,
            selection: self.options.selection,
            temperature: self.temperature,
            residence: Residence::Host,
        }
    }

    /// The tokens of its prompt and its answer.
    pub fn length(&self) -> Length {
        Length { prompt: self.prompt_tokens, new: self.new_tokens }
    }

    /// Probes are compared with a plain model, which has its own copy of the weights.
    fn verification_bytes(&self) -> u64 {
        if self.settings.probe { weight_bytes(self.model.config()) } else { 0 }
    }
}

/// A job whose keys are not loaded yet, and which fits in memory with them as far as assumed ranges tell.
pub struct Admission<'a> {
    workload: Workload<'a>,
    outline: Outline<'a>,
    device: Option<Device>,
    /// The peak that was foreseen.
    pub memory_bytes: u64,
    /// The preset's context on the host.
    pub host: Arc<Context>,
}

impl Admission<'_> {
    /// Calibrates and plans, checks the memory again, and takes the job's pool on a device.
    ///
    /// It reports the plan's cost, which takes a second to measure.
    pub fn plan(&self, on_event: &mut dyn FnMut(Event)) -> Result<(Planned, DeviceContext), Error> {
        let planned = self.workload.planned(on_event)?;
        self.outline.confirm(
            &planned.plan,
            &planned.transformer,
            self.workload.length(),
            self.memory_bytes,
        )?;
        let (footprint, device) = (self.outline.footprint_of(&planned.plan), self.device.as_ref());
        let context = DeviceContext::new(&self.host, device, footprint.device, on_event)?;
        planned.report_cost(footprint, speed::measure(self.workload.preset, device)?, on_event);
        Ok((planned, context))
    }
}

impl Planned {
    /// Reports the cost of running it now, on a machine of this `speed`.
    pub(crate) fn report_cost(&self, footprint: Footprint, speed: Speed, on_event: &mut dyn FnMut(Event)) {
        let steps = || self.plan.steps().iter();
        let seconds: f64 = steps().map(|step| step.estimated_seconds).sum();
        on_event(Event::planned(
            steps().map(|step| step.bootstraps).sum(),
            steps().map(|step| step.lookups).sum(),
            speed.factor * seconds,
            footprint.peak(),
        ));
        if let Some(factor) = speed.when_idle {
            let time = units::time(factor * seconds);
            on_event(Event::Notice(&format!(
                "This machine is busy. When idle, it would take roughly {time}"
            )));
        }
    }
}
