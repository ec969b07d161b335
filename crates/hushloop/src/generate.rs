//! The whole job on one machine.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_ckks::{Context, Evaluator};
use hushloop_client::{Client, Prompt, Reading};
use hushloop_plan::Settings;
use hushloop_protocol::{EvaluationKeysReader, Fault, Manifest, Reader, RequestReader};
use hushloop_runtime::Event as RunEvent;

use crate::answer::Transcript;
use crate::client::{checked_prompt, report_public_text};
use crate::error::Cause;
use crate::server::Response;
use crate::workload::{Workload, cost_of};
use crate::{Answer, Error, Event, Mode, Model, Options, Stage, Step, Verification, plain};

/// What [`generate`] returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// What the model wrote.
    pub answer: Answer,
    /// The public prefix, then the prompt's tokens.
    pub prompt_ids: Vec<u32>,
    /// One step for each token that was asked for, kept or not.
    pub steps: Vec<Step>,
    /// In [`Mode::Simulate`], where values left their ranges.
    pub escapes: Vec<String>,
    /// The comparison with the plain model, if [`Options::verify`] asked for it.
    pub verification: Option<Verification>,
}

/// What a run leaves besides its answer.
#[derive(Default)]
struct Record {
    steps: Vec<Step>,
    escapes: Vec<String>,
    /// The token and the final hidden state of each step, if the plan has probes.
    probed: Vec<(Reading, Vec<f32>)>,
}

/// Continues `prompt`, as both client and server.
///
/// Under encryption the two sides exchange only the bytes of the file formats. The keys are made for this
/// call and never reach the disk.
pub fn generate(
    model: &Model,
    prompt: &str,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Generation, Error> {
    let preset = options.preset();
    let manifest = model.manifest(options, options.context.unwrap_or(model.max_context()))?;
    let tokenizer = model.0.tokenizer();
    let prompt = checked_prompt(tokenizer, &manifest.header, prompt, options)?;
    report_public_text(tokenizer, &prompt, &mut on_event)?;
    let workload = Workload {
        model,
        preset,
        prefix: prompt.prefix(),
        prompt_tokens: prompt.private().len(),
        new_tokens: prompt.new_tokens(),
        temperature: prompt.sampling().temperature(),
        settings: Settings { probe: options.verify, ..options.settings },
        selection: options.selection,
    };

    let secure = options.mode == Mode::Encrypted && preset.is_secure();
    let mut transcript = Transcript::new(tokenizer, &manifest.header.end_tokens, options.ignore_eos, secure);
    let Record { steps, escapes, probed } = match options.mode {
        Mode::Plain => Record {
            steps: plain::generate(model, &prompt, &mut transcript, &mut on_event)?,
            ..Record::default()
        },
        Mode::Simulate => simulated(&workload, &prompt, options, &mut transcript, &mut on_event)?,
        Mode::Encrypted => encrypted(&workload, &manifest, &prompt, options, &mut transcript, &mut on_event)?,
    };
    let (answer, prompt_ids) = (transcript.finish(&mut on_event)?, prompt.ids());
    // The answer lacks its end token, on which the two models may differ too.
    let probed = &probed[..probed.len().min(answer.tokens.len() + 1)];
    let verification = (!probed.is_empty())
        .then(|| Verification::of(model, &prompt_ids, prompt.sampling(), probed))
        .transpose()?;
    Ok(Generation { answer, prompt_ids, steps, escapes, verification })
}

fn simulated(
    workload: &Workload,
    prompt: &Prompt,
    options: &Options,
    transcript: &mut Transcript,
    on_event: &mut dyn FnMut(Event),
) -> Result<Record, Error> {
    workload.admit_simulation()?;
    let vocabulary = workload.model.0.config().vocabulary;
    let noise: Vec<_> = prompt.sampling().noise(prompt.new_tokens(), vocabulary).collect();
    workload.with_plan(options, on_event, |plan, on_event| {
        let (mut steps, mut probed) = (Vec::new(), Vec::new());
        let escapes = hushloop_runtime::simulate::<Error>(plan, prompt.private(), &noise, &mut |event| {
            match event {
                RunEvent::Progress(share) => on_event(Event::Progress { stage: Stage::Generation, share }),
                RunEvent::Token { one_hot, health, probe, bootstraps, seconds } => {
                    steps.push(Step::measured(plan, steps.len(), bootstraps, seconds));
                    let reading = Reading::checked(&one_hot, &health, vocabulary);
                    probed.extend(probe.map(|probe| (reading, plan.transformer().hidden_state(&probe))));
                    transcript.push(reading, None, on_event)?;
                }
            }
            Ok(())
        })?;
        Ok(Record { steps, escapes: escapes.iter().map(ToString::to_string).collect(), probed })
    })
}

fn encrypted(
    workload: &Workload,
    manifest: &Manifest,
    prompt: &Prompt,
    options: &Options,
    transcript: &mut Transcript,
    on_event: &mut dyn FnMut(Event),
) -> Result<Record, Error> {
    let memory_bytes = workload.admit_encrypted()?;
    let context = Context::new(workload.preset);
    on_event(Event::Accepted { memory_bytes, key_bytes: context.evaluation_key_bytes() });

    workload.with_plan(options, on_event, |plan, on_event| {
        workload.confirm(plan, memory_bytes)?;
        on_event(cost_of(plan));
        let client =
            Client::generate(Manifest::read(hand_over("the manifest", |file| manifest.write(file))?)?)?;
        let request = RequestReader::new(hand_over("the request", |file| {
            client.write_request(file, prompt, &mut Stage::Encryption.reporter(on_event))
        })?)?;
        let job = request.job().clone();
        let prompt = request.prompt(&context)?;
        let evaluator = stream_keys(&client, &context, on_event)?;

        let queue = Queue::default();
        let response = Response::start(&queue, "the response", &job)?;
        let mut decryption = client.open_response(Reader::new(&queue, "the response")?)?;
        let mut probed = Vec::new();
        let steps = response.compute(plan, &evaluator, prompt, on_event, &mut |probe, on_event| {
            let reading = decryption.token()?;
            probed.extend(
                probe.map(|probe| (reading, plan.transformer().hidden_state(&client.read_probe(&probe)))),
            );
            transcript.push(reading, None, on_event)
        })?;
        decryption.finish()?;
        Ok(Record { steps, probed, ..Record::default() })
    })
}

/// Passes a small file from one side to the other, in memory.
fn hand_over(
    name: &str,
    write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> Result<Reader<io::Cursor<Vec<u8>>>, Error> {
    let mut bytes = Vec::new();
    write(&mut bytes).map_err(|error| Fault::Write(error).of(name))?;
    Ok(Reader::new(io::Cursor::new(bytes), name)?)
}

/// The server loads the keys from a pipe while the client makes them, so that they are held only once.
fn stream_keys(
    client: &Client,
    context: &Arc<Context>,
    on_event: &mut dyn FnMut(Event),
) -> Result<Evaluator, Error> {
    const NAME: &str = "the stream of evaluation keys";
    let (source, sink) = io::pipe().map_err(Cause::System)?;
    // Each end blocks on the pipe, so on one shared pool either could starve the other.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
    let pool = pool.map_err(|error| Cause::System(io::Error::other(error)))?;
    let mut written = Ok(());
    let evaluator = pool.in_place_scope(|scope| {
        scope.spawn(|_| written = client.write_evaluation_keys(sink, &mut |_| {}));
        // A failure drops `source`, which ends the writer too.
        EvaluationKeysReader::new(Reader::new(source, NAME)?)?
            .load(context, &mut Stage::KeyGeneration.reporter(on_event))
    });
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Fault::Write(error).of(NAME).into()),
        _ => Ok(evaluator?),
    }
}

/// A pipe within one thread: it never blocks, and reads as ended while it is empty.
#[derive(Default)]
struct Queue(RefCell<VecDeque<u8>>);

impl Write for &Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for &Queue {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(into)
    }
}
