//! The server's steps. Nothing here sees a secret.

use std::io::Write;
use std::path::Path;

use hushloop_circuit::check_fit;
use hushloop_ckks::{Context, ResultCiphertext, SeededCiphertext};
use hushloop_plan::Plan;
use hushloop_protocol::{
    EvaluationKeysReader, Fault, FileError, JobHeader, Kind, Manifest, Output, Reader, RequestReader,
    ResponseWriter,
};
use hushloop_runtime::{Event as RunEvent, run_encrypted};
use hushloop_tfhe::Evaluators;

use crate::error::Cause;
use crate::resume::{Alone, Files, Overseer, Resumable, checkpoint_of, forget};
use crate::tables::needs_tables;
use crate::workload::Workload;
use crate::{Error, Event, Model, Options, Stage, Step, device};

pub(crate) const DEFAULT_CONTEXT: usize = 256;

const _: () = assert!(
    hushloop_protocol::PROMPT_LEVEL >= hushloop_plan::PROMPT_LEVEL,
    "requests must carry the levels that plans use"
);

const _: () = assert!(
    hushloop_protocol::NOISE_UNIT == hushloop_circuit::NOISE_UNIT
        && hushloop_protocol::NOISE_LIMIT <= hushloop_circuit::NOISE_RANGE.high,
    "requests must carry the noise that circuits expect"
);

const _: () = assert!(
    hushloop_protocol::HEALTH_UNIT == hushloop_runtime::HEALTH_UNIT,
    "responses must carry the health vector that clients expect"
);

/// Writes what a client must know of `model`: the preset, the context, the tokenizer and the chat template, but no
/// weights.
///
/// Unless [`Options::schemes`] decides, the manifest asks for the keys for tables only if the model cannot run without
/// them. To learn that, the model is calibrated as for a short job, into the [cache](Options::cache).
pub fn write_manifest(model: &Model, manifest: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    write_manifest_with(model, manifest, options, |_| {})
}

/// The same, with the calibration's progress.
pub fn write_manifest_with(
    model: &Model,
    manifest: impl AsRef<Path>,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<(), Error> {
    let mut content = offered_manifest(model, options)?;
    let mut output = Output::create(manifest.as_ref(), Kind::Manifest)?;
    complete_manifest(&mut content, model, options, &mut on_event);
    content.write(&mut output).map_err(|error| output.failed(error))?;
    Ok(output.commit()?)
}

/// Has `manifest` ask for the keys for tables if the model needs them, and warns if clients will refuse it.
pub(crate) fn complete_manifest(
    manifest: &mut Manifest,
    model: &Model,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) {
    let tokenizer = hushloop_client::Client::tokenizer_of(manifest);
    if let Err(error) = tokenizer.and_then(|tokenizer| Ok(tokenizer.require_encoder()?)) {
        on_event(Event::Notice(&format!(
            "warning: no client can encrypt for this model. Each will say: {error}"
        )));
    }
    manifest.header.public.tables = needs_tables(model, options, on_event);
}

/// It asks for the keys for tables only if `options` do.
pub(crate) fn offered_manifest(model: &Model, options: &Options) -> Result<Manifest, Error> {
    check_fit(model.0.config(), options.preset().slots())?;
    Ok(model.manifest(options, options.context.unwrap_or(DEFAULT_CONTEXT.min(model.max_context())))?)
}

/// Answers the file `request` under encryption, into the file `response`. It needs no secret and no client.
///
/// After each token, and each chunk of the prompt, it saves its state as `response` with `.checkpoint`
/// appended. The same call, made again, goes on from there.
///
/// Returns one step for each token.
pub fn run(
    model: &Model,
    eval_keys: impl AsRef<Path>,
    request: impl AsRef<Path>,
    response: impl AsRef<Path>,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let [keys, request, response] = [eval_keys.as_ref(), request.as_ref(), response.as_ref()];
    let files = Files { keys, request, checkpoint: &checkpoint_of(response), response };
    let steps = answer(model, files, options, &Alone, &mut on_event)?;
    forget(files.checkpoint);
    Ok(steps)
}

/// Checks the files and the memory, then computes the response.
pub(crate) fn answer(
    model: &Model,
    files: Files,
    options: &Options,
    overseer: &impl Overseer,
    mut on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let keys_path = files.keys;
    let request = RequestReader::new(Reader::open(files.request)?)?;
    let keys = Reader::open(keys_path)?;
    let keys_can_be_read_twice = keys.size().is_some();
    let keys = EvaluationKeysReader::new(keys)?;
    let job = request.job().clone();
    job.stamp.require_same(keys.stamp()).map_err(Cause::ForeignRequest)?;
    let preset = job.stamp.public.preset;
    options.accept(preset, keys_path)?;
    require_model(model, &job)?;
    let settings = options.settings_for(&keys.stamp().public)?;
    // Neither is written now, but a bad path must show before the long work.
    Output::create(files.response, Kind::Response)?;
    Output::create(files.checkpoint, Kind::Checkpoint)?;

    let workload = Workload::of(model, &job, settings, options.selection);
    let device = options.device.opened()?;
    let memory_bytes = workload.admit_encrypted(device.as_ref())?;
    let context = Context::new(preset);
    let prompt = request.prompt(&context)?;
    // The keys are loaded after calibration, to keep the peak low, but damage must show before it.
    if keys_can_be_read_twice {
        Reader::open(keys_path)?.verify(&mut Stage::Check.reporter(&mut on_event))?;
    }
    on_event(Event::Accepted { memory_bytes, key_bytes: keys.stamp().public.key_bytes(&context) });

    workload.with_plan(options, on_event, |plan, on_event| {
        let venue = workload.confirm(plan, memory_bytes, &context, device.as_ref(), on_event)?;
        let evaluators =
            keys.load(&venue.context, plan.uses_tables(), &mut Stage::KeyLoading.reporter(on_event))?;
        let Files { checkpoint, response, .. } = files;
        let steps = Resumable { plan, evaluators: &evaluators, job: &job, checkpoint, response }
            .compute(prompt, overseer, on_event)?;
        venue.report(on_event);
        Ok(steps)
    })
}

pub(crate) fn require_model(model: &Model, job: &JobHeader) -> Result<(), Cause> {
    let terms = &job.stamp.public;
    // Keys for a longer context than this model has are for another model, which the comparison says.
    let offered = model.terms(terms.preset, terms.context.min(model.max_context()))?;
    terms.require_same(&offered).map_err(Cause::ForeignModel)
}

/// Called once a token has been written. It gets the step's probe, if the plan has any, which no file does.
type AfterToken<'a> = dyn FnMut(Option<ResultCiphertext>, &mut dyn FnMut(Event)) -> Result<(), Error> + 'a;

/// A response of which only the header has been written.
pub(crate) struct Response<W> {
    writer: ResponseWriter<W>,
    name: String,
}

impl<W: Write> Response<W> {
    /// Errors call the sink `name`.
    pub fn start(sink: W, name: impl ToString, job: &JobHeader) -> Result<Self, FileError> {
        let name = name.to_string();
        Ok(Self {
            writer: ResponseWriter::new(sink, job).map_err(|error| Fault::Write(error).of(&name))?,
            name,
        })
    }

    /// Runs the plan, writes each token as it is chosen, and ends the file.
    pub fn compute(
        self,
        plan: &Plan,
        evaluators: &Evaluators,
        prompt: Vec<Vec<SeededCiphertext>>,
        on_event: &mut dyn FnMut(Event),
        after_token: &mut AfterToken,
    ) -> Result<Vec<Step>, Error> {
        let Self { mut writer, name } = self;
        let failed = |error| Fault::Write(error).of(&name);
        let mut steps = Vec::new();
        on_event(Event::Progress { stage: Stage::Generation, share: 0.0 });
        run_encrypted::<Error>(plan, evaluators, prompt, &mut |event| {
            device::status(evaluators.context())?;
            match event {
                RunEvent::Progress(share) => on_event(Event::Progress { stage: Stage::Generation, share }),
                RunEvent::Token { one_hot, health, probe, bootstraps, lookups, seconds } => {
                    writer.token(evaluators.context(), &[one_hot, vec![health]].concat()).map_err(failed)?;
                    steps.push(Step::measured(plan, steps.len(), bootstraps, lookups, seconds));
                    after_token(probe, on_event)?;
                    device::status(evaluators.context())?;
                }
            }
            Ok(())
        })?;
        writer.finish().map_err(failed)?;
        Ok(steps)
    }
}
