//! One job from its files to its response, as `run` and `serve` do it.

use std::sync::Arc;

use hushloop_base::{Error, Event, Stage};
use hushloop_model::Model;
use hushloop_protocol::{EvaluationKeysReader, Kind, Output, Reader, RequestReader};

use crate::checkpointing::{Checkpointing, lanes_of};
use crate::{
    EarlierTurns, Engine, EngineError, Files, Monitor, RunOptions, Step, Workload, drive, require_model,
    resume,
};

/// Checks the files and the memory, goes on from the checkpoint if there is one for this job, and writes the response.
/// The caller removes the checkpoint.
pub fn answer(
    model: &Arc<Model>,
    files: Files,
    options: &RunOptions,
    monitor: &impl Monitor,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let request = RequestReader::new(Reader::open(files.request)?)?;
    let keys = Reader::open(files.keys)?;
    let keys_can_be_read_twice = keys.size().is_some();
    let keys = EvaluationKeysReader::new(keys)?;
    let (job, stamp) = (request.job().clone(), keys.stamp().clone());
    job.stamp.require_same(&stamp).map_err(EngineError::ForeignRequest)?;
    options.accept(stamp.public.preset, files.keys.display())?;
    require_model(model, &job.stamp.public)?;
    let cache = files.from_cache.map(Reader::open).transpose()?;
    let cache_can_be_read_twice = cache.as_ref().is_some_and(|cache| cache.size().is_some());
    let earlier = EarlierTurns::open(cache, model, &job)?;
    let pinned = earlier.as_ref().map(|earlier| earlier.calibration.clone());
    let mut workload =
        Workload { pinned: pinned.as_ref(), ..Workload::under(model, options, &job, &stamp.public)? };
    if let Some(lanes) = Reader::open(files.checkpoint).ok().and_then(|saved| lanes_of(&saved, &job)) {
        workload = workload.in_lanes(lanes);
    }
    if let Some(path) = files.save_cache {
        workload = workload.keeping(&job)?;
        Output::create(path, Kind::Cache)?;
    }
    // None is written now, but a bad path must show before the long work.
    Output::create(files.response, Kind::Response)?;
    Output::create(files.checkpoint, Kind::Checkpoint)?;

    let admission = workload.admit()?;
    let prompt = request.prompt(&admission.host)?;
    // The keys are loaded after calibration, to keep the peak low, but damage must show before it.
    if keys_can_be_read_twice {
        Reader::open(files.keys)?.verify(&mut Stage::Check.reporter(on_event))?;
    }
    if let Some(path) = files.from_cache.filter(|_| cache_can_be_read_twice) {
        Reader::open(path)?.verify(&mut Stage::Check.reporter(on_event))?;
    }
    on_event(Event::accepted(admission.memory_bytes, stamp.public.key_bytes(&admission.host)));

    let (planned, device) = admission.plan(on_event)?;
    let with_tables = planned.plan.uses_tables();
    let evaluators = keys.load(&device.context, with_tables, &mut Stage::KeyLoading.reporter(on_event))?;
    let engine = Engine::new(model, options, stamp, device, evaluators);
    let earlier = earlier.map(|earlier| earlier.load(&engine.device().context, &planned.plan)).transpose()?;
    let mut conversation = engine.begin(job.clone(), planned, prompt).following(earlier.unwrap_or_default());
    resume(&mut conversation, files.checkpoint).iter().for_each(|line| on_event(Event::Notice(line)));
    let mut supervisor = Checkpointing::new(files, monitor);
    drive(&mut [(&mut conversation, &mut supervisor)], on_event)?;
    engine.device().report(on_event);
    Ok(conversation.steps())
}
