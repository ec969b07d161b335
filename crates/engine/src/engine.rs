//! A model with loaded evaluation keys.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use hushloop_base::{Error, Event, Stage};
use hushloop_ckks::{Context, SeededCiphertext};
use hushloop_memory as memory;
use hushloop_model::Model;
use hushloop_plan::Schemes;
use hushloop_protocol::{EvaluationKeysReader, Hex, JobHeader, Origin, RequestReader, Stamp};
use hushloop_tfhe::Evaluators;

use crate::{
    Conversation, DeviceContext, EngineError, Footprint, Outline, Planned, Residence, RunOptions, Workload,
    request_digest, require_model, speed,
};

/// Answers any number of requests under one key set.
pub struct Engine {
    // The keys live in the device's pool, so they are dropped first.
    evaluators: Evaluators,
    device: DeviceContext,
    model: Arc<Model>,
    options: RunOptions,
    stamp: Stamp,
}

impl Engine {
    /// Checks `keys` against the model and the options, and loads them. Errors call them `name`.
    pub fn load<R: Read>(
        model: &Arc<Model>,
        keys: EvaluationKeysReader<R>,
        name: impl Display,
        options: &RunOptions,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        let stamp = keys.stamp().clone();
        let preset = stamp.public.preset;
        options.accept(preset, name)?;
        require_model(model, &stamp.public)?;
        let with_tables = options.settings_for(&stamp.public)?.schemes != Schemes::Ckks;
        let bytes = preset.evaluator_bytes() + if with_tables { preset.lut_evaluator_bytes() } else { 0 };
        let opened = options.device.opened()?;
        memory::require(Residence::of(opened.as_ref()).host_bytes(bytes, bytes))?;
        let device = DeviceContext::new(&Context::new(preset), opened.as_ref(), bytes, on_event)?;
        let evaluators =
            keys.load(&device.context, with_tables, &mut Stage::KeyLoading.reporter(on_event))?;
        Ok(Self::new(model, options, stamp, device, evaluators))
    }

    /// An engine from keys that have been checked, and loaded into `device`.
    pub fn new(
        model: &Arc<Model>,
        options: &RunOptions,
        stamp: Stamp,
        device: DeviceContext,
        evaluators: Evaluators,
    ) -> Self {
        Self { evaluators, device, model: model.clone(), options: options.clone(), stamp }
    }

    /// The key set.
    pub fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// Where its keys and ciphertexts live.
    pub fn device(&self) -> &DeviceContext {
        &self.device
    }

    /// Reads a request, checks that it fits in memory beside the keys, and plans it.
    pub fn start<R: Read>(
        &self,
        request: RequestReader<R>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        let (job, device) = (request.job().clone(), self.device.context.device());
        job.stamp.require_same(&self.stamp).map_err(EngineError::ForeignRequest)?;
        let workload = Workload::under(&self.model, &self.options, &job, &self.stamp.public)?;
        let outline = Outline { residence: Residence::of(device), ..workload.outline() };
        let beside_keys = |footprint: Footprint| Footprint { keys: 0, ..footprint }.at(outline.residence);
        memory::require(beside_keys(outline.footprint(workload.length())?).data())?;
        let prompt = request.prompt(&self.device.host)?;

        let planned = workload.planned(on_event)?;
        let footprint = outline.footprint_of(&planned.plan);
        let lease = self.device.lease(beside_keys(footprint).device, footprint.ciphertexts)?;
        planned.report_cost(footprint, speed::measure(workload.preset, device)?, on_event);
        Ok(self.begin(job, planned, prompt).holding(lease))
    }

    /// The conversation for a request that has been checked and planned.
    pub fn begin(
        &self,
        job: JobHeader,
        planned: Planned,
        prompt: Vec<Vec<SeededCiphertext>>,
    ) -> Conversation<'_> {
        let request = request_digest(self.evaluators.context(), &job, &prompt);
        let origin = Origin { request, plan: Hex(planned.plan.digest()) };
        Conversation::new(&self.evaluators, job, planned, prompt, origin, &self.options.cancellation)
    }
}
