//! The whole job on one machine.

use std::ops::Range;

use hushloop_client::{Client, Decryption, Prompts, Reading, Transcript};
use hushloop_engine::{Conversation, Engine, Planned, Supervisor, Workload, device_status, drive};
use hushloop_nn::Transformer;
use hushloop_plan::Settings;
use hushloop_protocol::{Fault, Manifest, Reader, RequestReader, ResponseWriter, Stamp};
use hushloop_runtime::{Event as RunEvent, HEALTH_CAPACITY, RangeViolation, simulate_lane};

use crate::client::{Texts, report_public_text};
use crate::handover::{Queue, hand_over, stream_keys};
use crate::{Answer, Error, Event, Mode, Model, Options, Stage, Step, Verification, tables};

/// What [`generate`] returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Generation {
    /// What the model wrote.
    pub answer: Answer,
    /// The public prefix, then the prompt's tokens, without any padding.
    pub prompt_ids: Vec<u32>,
    /// One step for each token that was asked for, kept or not. Their contexts leave the padding out.
    pub steps: Vec<Step>,
    /// In [`Mode::Simulate`], where values left their ranges. If the answer is cut short, the first is the place that failed.
    pub escapes: Vec<String>,
    /// The comparison with the plain model, if [`Options::verify`] asked for it.
    pub verification: Option<Verification>,
}

/// What a run leaves for one prompt.
struct Record<'a> {
    transcript: Transcript<'a>,
    steps: Vec<Step>,
    escapes: Vec<RangeViolation>,
    /// The step at which some prompt of a simulated batch overflowed the ciphertexts that all share.
    overflow: Option<usize>,
    /// The token and the final hidden state of each step, if the plan has probes.
    probed: Vec<(Reading, Vec<f32>)>,
}

impl Record<'_> {
    fn push(
        &mut self,
        reading: Reading,
        state: Option<Vec<f32>>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        self.probed.extend(state.map(|state| (reading, state)));
        self.transcript.push(reading, None, on_event)
    }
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
    let texts = Texts::One(prompt);
    Ok(tables::if_needed(options, |options| continue_all(model, &texts, options, &mut on_event))?.remove(0))
}

/// Continues several prompts in one request, as [`Client::encrypt_batch`](crate::Client::encrypt_batch) makes it.
///
/// Each result has the steps of the whole batch. No [`Event::Token`] or [`Event::Text`] is reported.
pub fn generate_batch(
    model: &Model,
    prompts: &[impl AsRef<str>],
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Vec<Generation>, Error> {
    let texts = Texts::batch(prompts);
    let mut on_event = |event: Event| {
        if !matches!(event, Event::Token(_) | Event::Text(_)) {
            on_event(event);
        }
    };
    tables::if_needed(options, |options| continue_all(model, &texts, options, &mut on_event))
}

fn continue_all(
    model: &Model,
    texts: &Texts,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Generation>, Error> {
    let preset = options.run.preset();
    let manifest = model.manifest(options, options.context.unwrap_or(model.max_context()))?;
    let tokenizer = model.0.tokenizer();
    let prompts = texts.checked(tokenizer, &manifest.header, options)?;
    let first = prompts.first();
    report_public_text(tokenizer, first, on_event)?;
    let job = prompts.job(&Stamp::keyless(manifest.header.public.clone()));
    let workload = Workload {
        settings: Settings { probe: options.verify, ..options.run.settings },
        ..Workload::of(&model.0, &options.run, &job)
    };

    let secure = options.mode == Mode::Encrypted && preset.is_secure();
    let record = |_| Record {
        transcript: Transcript::new(tokenizer, &manifest.header.end_tokens, options.ignore_eos, secure),
        steps: Vec::new(),
        escapes: Vec::new(),
        overflow: None,
        probed: Vec::new(),
    };
    let mut records: Vec<Record> = prompts.list().iter().map(record).collect();
    let mut steps = match options.mode {
        Mode::Plain => exact(model, &prompts, options, &mut records, on_event)?,
        Mode::Simulate => simulated(&workload, &prompts, &mut records, on_event)?,
        Mode::Encrypted => encrypted(&workload, &manifest, &prompts, &mut records, on_event)?,
    };
    // The plan knows only the padded length.
    for (step, context) in steps.iter_mut().zip(first.prefix().len() + prompts.longest()..) {
        step.context = context;
    }
    let finish = |(Record { transcript, escapes, overflow, probed, .. }, prompt): (
        Record,
        &hushloop_client::Prompt,
    )| {
        let (answer, prompt_ids) = (transcript.finish(on_event)?, prompt.ids());
        // The answer lacks its end token, on which the two models may differ too.
        let probed = &probed[..probed.len().min(answer.tokens.len() + 1)];
        let verification = (!probed.is_empty())
            .then(|| Verification::of(&model.0, &prompt_ids, prompt.sampling(), probed))
            .transpose()?;
        let padding = prompt_ids.len()..job.prefix.len() + job.prompt_tokens;
        let escapes = if options.mode == Mode::Simulate {
            causes(&answer, &escapes, overflow, padding)
        } else {
            Vec::new()
        };
        Ok(Generation { answer, prompt_ids, steps: steps.clone(), escapes, verification })
    };
    records.into_iter().zip(prompts.list()).map(finish).collect()
}

/// The places that cut `answer` short or, if none did, the first where a value left its range without harm.
/// Positions are counted in the user's own text, which lacks those of the `padding`.
fn causes(
    answer: &Answer,
    escapes: &[RangeViolation],
    overflow: Option<usize>,
    padding: Range<usize>,
) -> Vec<String> {
    let describe = |escape: &RangeViolation| {
        if padding.contains(&escape.position) {
            return format!("in the padding after the prompt, {escape}");
        }
        let mut escape = escape.clone();
        escape.position -= if escape.position >= padding.end { padding.len() } else { 0 };
        escape.to_string()
    };
    if !answer.is_cut_short() {
        let is_read = |escape: &&RangeViolation| escape.step <= answer.tokens.len();
        return escapes.first().filter(is_read).map(describe).into_iter().collect();
    }
    let step = answer.tokens.len() - 1;
    let own: Vec<String> = escapes.iter().filter(|escape| escape.step == step).map(describe).collect();
    match overflow {
        _ if !own.is_empty() => own,
        Some(first) if first == step => {
            vec!["a value of another prompt went so far out of range that it overflowed the batch's ciphertexts".into()]
        }
        _ => vec![format!("at token {}, the encrypted argmax left no token clearly in the lead", step + 1)],
    }
}

/// The steps of prompts that ran one after another, as if they had run together.
fn together(records: &[Record]) -> Vec<Step> {
    let step = |(index, &first): (usize, &Step)| {
        let mut step = first;
        step.seconds = records.iter().map(|record| record.steps[index].seconds).sum();
        step
    };
    records[0].steps.iter().enumerate().map(step).collect()
}

fn exact(
    model: &Model,
    prompts: &Prompts,
    options: &Options,
    records: &mut [Record],
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    for (record, prompt) in records.iter_mut().zip(prompts.list()) {
        record.steps = hushloop_accuracy::generate_plain(
            &model.0,
            prompt,
            &mut record.transcript,
            &options.run.cancellation,
            on_event,
        )?;
    }
    Ok(together(records))
}

fn simulated(
    workload: &Workload,
    prompts: &Prompts,
    records: &mut [Record],
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    workload.admit_simulation()?;
    let (vocabulary, count) = (workload.model.config().vocabulary, records.len());
    let Planned { transformer, plan } = &workload.planned(on_event)?;
    // A batch's tokens wait until every lane has run, since all lanes share the room in a health vector.
    let mut held: Vec<Vec<(Reading, Option<Vec<f32>>)>> = vec![Vec::new(); count];
    let mut mean_health = vec![0.0; workload.new_tokens];
    for (lane, record) in records.iter_mut().enumerate() {
        let noise: Vec<_> = prompts.in_lane(lane).sampling().noise(workload.new_tokens, vocabulary).collect();
        // Spare lanes repeat the first prompt.
        let copies = if lane == 0 { plan.lanes() + 1 - count } else { 1 };
        let (tokens, length) = (prompts.padded(lane), prompts.in_lane(lane).private().len());
        record.escapes = simulate_lane::<Error>(plan, lane, &tokens, length, &noise, &mut |event| {
            workload.options.cancellation.check()?;
            match event {
                RunEvent::Progress(share) => {
                    on_event(Event::progress(Stage::Generation, (lane as f64 + share) / count as f64))
                }
                RunEvent::Token { sketch, health, probe, bootstraps, lookups, seconds, .. } => {
                    let step = record.steps.len();
                    mean_health[step] +=
                        copies as f64 * health.iter().sum::<f64>() / plan.preset().slots() as f64;
                    record.steps.push(Step::measured(plan, step, bootstraps, lookups, seconds));
                    let (shape, sums) = plan.sketch().zip(sketch).expect("a request of ids gets sketches");
                    let reading = Reading::sketched(shape, &sums, &health);
                    let state = probe.map(|probe| transformer.hidden_state(&probe));
                    if count == 1 {
                        record.push(reading, state, on_event)?
                    } else {
                        held[lane].push((reading, state))
                    }
                }
            }
            Ok(())
        })?;
    }
    let overflow = mean_health.iter().position(|&mean| !(0.0..HEALTH_CAPACITY).contains(&mean));
    for (record, held) in records.iter_mut().zip(held) {
        for (step, (reading, state)) in held.into_iter().enumerate() {
            let is_spoiled = overflow.is_some_and(|first| first <= step);
            record.push(if is_spoiled { Reading::OutOfRange } else { reading }, state, on_event)?;
        }
        record.overflow = overflow.filter(|_| count > 1);
    }
    Ok(together(records))
}

fn encrypted(
    workload: &Workload,
    manifest: &Manifest,
    prompts: &Prompts,
    records: &mut [Record],
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let admission = workload.admit()?;
    on_event(Event::accepted(admission.memory_bytes, manifest.header.public.key_bytes(&admission.host)));
    let (planned, device) = admission.plan(on_event)?;

    let client = Client::generate(Manifest::read(hand_over("the manifest", |file| manifest.write(file))?)?)?;
    let request = RequestReader::new(hand_over("the request", |file| {
        client.write_request(file, prompts, &mut Stage::Encryption.reporter(on_event))
    })?)?;
    let job = request.job().clone();
    let prompt = request.prompt(&admission.host)?;
    let evaluators = stream_keys(&client, &device.context, planned.plan.uses_tables(), on_event)?;
    let engine = Engine::new(workload.model, workload.options, job.stamp.clone(), device, evaluators);

    let (queue, transformer) = (Queue::default(), &*planned.transformer.clone());
    let response = ResponseWriter::new(&queue, &job).map_err(unwritten)?;
    let decryption = client.open_response(Reader::new(&queue, RESPONSE)?)?;
    let mut reader =
        LiveReader { client: &client, transformer, response, decryption, records, tokens_read: 0 };
    let mut conversation = engine.begin(job, planned, prompt);
    drive(&mut [(&mut conversation, &mut reader)], on_event)?;
    reader.response.finish().map_err(unwritten)?;
    reader.decryption.finish()?;
    engine.device().report(on_event);
    Ok(conversation.steps())
}

const RESPONSE: &str = "the response";

fn unwritten(error: std::io::Error) -> Error {
    Fault::Write(error).of(RESPONSE).into()
}

/// Writes each token to the response as soon as it is chosen, and has the client read it from there.
struct LiveReader<'a, 'r> {
    client: &'a Client,
    transformer: &'a Transformer,
    response: ResponseWriter<&'a Queue>,
    decryption: Decryption<'a, &'a Queue>,
    records: &'a mut [Record<'r>],
    tokens_read: usize,
}

impl Supervisor for LiveReader<'_, '_> {
    fn after_pass(&mut self, job: &Conversation, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let Some(token) = job.tokens().get(self.tokens_read) else { return Ok(()) };
        self.tokens_read += 1;
        self.response.steps(job.context(), &[&token.parts]).map_err(unwritten)?;
        let probe = job.probe().map(|probe| self.client.read_probe(probe));
        device_status(job.context())?;
        for (lane, (record, reading)) in self.records.iter_mut().zip(self.decryption.tokens()?).enumerate() {
            let own =
                |probe: &Vec<f64>| Vec::from_iter(probe[lane..].iter().step_by(job.plan().lanes()).copied());
            record.push(
                reading,
                probe.as_ref().map(|probe| self.transformer.hidden_state(&own(probe))),
                on_event,
            )?;
        }
        Ok(())
    }
}
