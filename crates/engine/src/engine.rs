//! A model with loaded evaluation keys.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;

use hushloop_base::{Error, Event, Stage};
use hushloop_ckks::{Context, SeededCiphertext};
use hushloop_memory as memory;
use hushloop_model::Model;
use hushloop_plan::Schemes;
use hushloop_protocol::{EvaluationKeysReader, Hex, JobHeader, Origin, Reader, RequestReader, Stamp};
use hushloop_tfhe::Evaluators;

use crate::checkpointing::lanes_of;
use crate::{
    Conversation, DeviceContext, EarlierTurns, EngineError, Footprint, Outline, Planned, Residence,
    RunOptions, Workload, request_digest, require_model, speed,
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
        let tables = if with_tables { preset.lut_evaluator_bytes() } else { 0 };
        let (bytes, pool) = (preset.evaluator_bytes() + tables, preset.device_evaluator_bytes() + tables);
        let opened = options.device.opened()?;
        memory::require(Residence::of(opened.as_ref()).host_bytes(bytes, pool))?;
        let device = DeviceContext::new(&Context::new(preset), opened.as_ref(), pool, on_event)?;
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

    /// Reads a request, checks that it fits in memory beside the keys, and plans it. A follow-up needs its kept `cache`.
    /// If there is a `checkpoint` of the request, the conversation goes on from there.
    pub fn start(
        &self,
        request: RequestReader<impl Read>,
        cache: Option<Reader<&mut dyn Read>>,
        checkpoint: Option<Reader<&mut dyn Read>>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Conversation<'_>, Error> {
        let (job, device) = (request.job().clone(), self.device.context.device());
        job.stamp.require_same(&self.stamp).map_err(EngineError::ForeignRequest)?;
        let earlier = EarlierTurns::open(cache, &self.model, &job)?;
        let pinned = earlier.as_ref().map(|earlier| &earlier.calibration);
        let mut workload =
            Workload { pinned, ..Workload::under(&self.model, &self.options, &job, &self.stamp.public)? };
        if let Some(lanes) = checkpoint.as_ref().and_then(|saved| lanes_of(saved, &job)) {
            workload = workload.in_lanes(lanes);
        }
        workload.vet()?;
        let residence = Residence::of(device);
        let beside_keys =
            |footprint: Footprint| Footprint { keys: 0, key_growth: 0, ..footprint }.at(residence);
        let workload = workload.divided(residence, &|footprint| beside_keys(footprint).fits(device))?;
        let outline = Outline { residence, ..workload.outline() };
        memory::require(beside_keys(outline.footprint(workload.length())?).data())?;
        let prompt = request.prompt(&self.device.host)?;

        let planned = workload.planned(on_event)?;
        let footprint = outline.footprint_of(&planned.plan);
        let lease = self.device.lease(beside_keys(footprint).device, footprint.ciphertexts)?;
        planned.report_cost(footprint, speed::measure(workload.preset, device)?, on_event);
        let earlier = earlier.map(|earlier| earlier.load(&self.device.context, &planned.plan)).transpose()?;
        let mut conversation =
            self.begin(job, planned, prompt).holding(lease).following(earlier.unwrap_or_default());
        match checkpoint.map(|checkpoint| conversation.restore(checkpoint)).transpose()? {
            Some(false) => Err(EngineError::ForeignCheckpoint.into()),
            _ => Ok(conversation),
        }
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
