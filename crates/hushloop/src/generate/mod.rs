//! The whole job on one machine.

mod encrypted;
mod generation;
mod record;
mod simulated;

use hushloop_accuracy::{generate_plain, score_plain};
use hushloop_client::{Choices, ClientError, Prompts, Reading};
use hushloop_engine::Workload;
use hushloop_protocol::{JobHeader, Manifest, Stamp};

use self::encrypted::Parties;
pub use self::generation::Generation;
use self::record::{Record, Turn, together};
use self::simulated::Simulation;
use crate::client::{Texts, report_public_text};
use crate::error::Refusal;
use crate::{AsInput, Error, Event, History, Mode, Model, Options, Scores, Step, tables};

/// Continues `prompt`, as both client and server. With [choices](Options::choices), or for a classifier, it scores the
/// prompt instead.
///
/// Under encryption the two sides exchange only the bytes of the file formats. The keys are made for this
/// call and never reach the disk.
pub fn generate(
    model: &Model,
    prompt: &(impl AsInput + ?Sized),
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Generation, Error> {
    Ok(converse(model, &[Texts::one(prompt)], options, &mut on_event)?.remove(0))
}

/// The probability of each of `choices` as the continuation of `prompt`. A classifier takes none, and gives its own labels.
///
/// ```
/// use hushloop::{Mode, Model, Options};
///
/// let options = Options::new().mode(Mode::Plain);
/// let scores = hushloop::classify(&Model::bundled()?, "Good morrow, my", &[" lord", " the"], &options, |_| {})?;
/// assert!(scores.choices[0].probability > 0.9);
/// # Ok::<(), hushloop::Error>(())
/// ```
pub fn classify(
    model: &Model,
    prompt: &(impl AsInput + ?Sized),
    choices: &[&str],
    options: &Options,
    on_event: impl FnMut(Event),
) -> Result<Scores, Error> {
    let options = options.clone().score(true).choices(choices.iter().copied());
    Ok(generate(model, prompt, &options, on_event)?.answer.scores.expect("the job was a scoring job"))
}

/// Continues several prompts in one request, as [`Client::encrypt_batch`](crate::Client::encrypt_batch) makes it.
///
/// Each result has the steps of the whole batch. No [`Event::Token`] or [`Event::Text`] is reported.
pub fn generate_batch(
    model: &Model,
    prompts: &[impl AsInput],
    options: &Options,
    on_event: impl FnMut(Event),
) -> Result<Vec<Generation>, Error> {
    converse(model, &[Texts::batch(prompts)], options, &mut without_text(on_event))
}

/// Answers each of `turns` in one conversation, in which each goes on from the KV cache that the one before has kept.
///
/// A system text belongs to the first turn, and choices and an answer's prefix to the last. The result ends early at a
/// turn that nothing can follow, because a value left its range. No [`Event::Token`] or [`Event::Text`] is reported.
pub fn generate_chat(
    model: &Model,
    turns: &[impl AsInput],
    options: &Options,
    on_event: impl FnMut(Event),
) -> Result<Vec<Generation>, Error> {
    converse(model, &Vec::from_iter(turns.iter().map(Texts::one)), options, &mut without_text(on_event))
}

fn without_text(mut on_event: impl FnMut(Event)) -> impl FnMut(Event) {
    move |event| {
        if !matches!(event, Event::Token(_) | Event::Text(_)) {
            on_event(event);
        }
    }
}

/// The results of each turn's prompts in turn.
fn converse(
    model: &Model,
    turns: &[Texts],
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Generation>, Error> {
    if options.after.is_some() {
        return Err(Refusal::HistoryWithoutCache.into());
    }
    tables::if_needed(options, |options| {
        let manifest = model.manifest(options, options.context.unwrap_or(model.max_context()))?;
        Script { model, manifest, turns, options }.run(on_event)
    })
}

/// The turns of a conversation, of which there may be just one.
struct Script<'a> {
    model: &'a Model,
    manifest: Manifest,
    turns: &'a [Texts],
    options: &'a Options,
}

impl Script<'_> {
    /// The prompts of turn number `index`, and the header of their request.
    fn prompts(&self, index: usize, after: Option<History>) -> Result<(Prompts, JobHeader), Error> {
        let options = self.options.for_turn(after, index + 1 == self.turns.len());
        let prompts = self.turns[index].checked(self.model.0.tokenizer(), &self.manifest.header, &options)?;
        let job = prompts.job(&Stamp::keyless(self.manifest.header.public.clone()));
        Ok((prompts, job))
    }

    /// Checks every turn, and gives the header of the last. No header depends on an answer.
    fn last_job(&self) -> Result<JobHeader, Error> {
        let mut last: Option<JobHeader> = None;
        for index in 0..self.turns.len() {
            let after = last.map(|job| History::assumed(&job, self.options.chat_template));
            last = Some(self.prompts(index, after)?.1);
        }
        Ok(last.ok_or(ClientError::EmptyPrompt)?)
    }

    fn run(&self, on_event: &mut dyn FnMut(Event)) -> Result<Vec<Generation>, Error> {
        let Self { model: Model(model), manifest, options, .. } = self;
        let (header, last) = (&manifest.header, self.last_job()?);
        let choices =
            last.logits.map(|_| Choices::new(model.tokenizer(), header, &options.choices)).transpose()?;
        let mut run = options.run.clone();
        run.settings.probe = options.verify;
        if options.mode != Mode::Plain {
            Workload::of(model, &run, &last).vet()?;
        }
        let secure = options.mode == Mode::Encrypted && header.public.secure;
        let end_tokens = if options.ignore_eos { &[][..] } else { &header.end_tokens };

        let (mut simulation, mut parties) = (Simulation::default(), None::<Parties>);
        let (mut generations, mut history, mut so_far) = (Vec::new(), None, Vec::new());
        for index in 0..self.turns.len() {
            let (prompts, job) = self.prompts(index, history.take())?;
            if index == 0 {
                report_public_text(model.tokenizer(), prompts.first(), on_event)?;
            }
            let is_followed = index + 1 < self.turns.len();
            let workload = Workload::of(model, &run, &job);
            let reach = if self.turns.len() > 1 { Some(last.positions()) } else { workload.reach };
            let choices = choices.as_ref().filter(|_| !is_followed);
            let turn =
                Turn { workload: Workload { reach, ..workload }, prompts: &prompts, choices, is_followed };

            so_far.truncate(so_far.len() - prompts.resent());
            let record = |prompt: &hushloop_client::Prompt| {
                let ids = if index == 0 { prompt.ids() } else { [&so_far[..], prompt.private()].concat() };
                Record::new(model.tokenizer(), end_tokens, secure, prompts.follows_blend(), ids)
            };
            let mut records: Vec<Record> = prompts.list().iter().map(record).collect();
            let steps = match options.mode {
                Mode::Plain => exact(&turn, &mut records, on_event)?,
                Mode::Simulate => simulation.run(&turn, &mut records, on_event)?,
                Mode::Encrypted => Parties::run(&mut parties, manifest, &turn, &mut records, on_event)?,
            };
            let (readings, is_spoiled) = (records[0].readings.clone(), records[0].is_spoiled);
            let longest = records.iter().map(|record| record.prompt_ids.len()).max().unwrap_or(0);
            for (record, prompt) in records.into_iter().zip(prompts.list()) {
                generations.push(record.finish(model, prompt, &steps, longest, on_event)?);
            }

            let Generation { answer, prompt_ids, .. } = &generations[generations.len() - 1];
            if !is_followed || answer.is_cut_short() || is_spoiled {
                break;
            }
            let ids = Vec::from_iter(answer.tokens.iter().filter_map(|token| token.id));
            let readings = if options.mode == Mode::Plain {
                ids.iter().map(|&id| Reading::Ok(id)).collect()
            } else {
                readings
            };
            history = Some(prompts.history(&job, &readings, end_tokens)?);
            so_far = [&prompt_ids[..], &ids].concat();
        }
        Ok(generations)
    }
}

/// A turn on the plain model, which reads the whole conversation.
fn exact(turn: &Turn, records: &mut [Record], on_event: &mut dyn FnMut(Event)) -> Result<Vec<Step>, Error> {
    let (model, cancellation) = (turn.workload.model, &turn.workload.options.cancellation);
    for (record, prompt) in records.iter_mut().zip(turn.prompts.list()) {
        cancellation.check()?;
        let ids = record.prompt_ids.clone();
        record.steps = match turn.choices {
            Some(choices) => {
                let (logits, step) = score_plain(model, &ids)?;
                record.scores = Some(choices.read(&logits, true, false));
                vec![step]
            }
            None => generate_plain(model, ids, prompt, &mut record.transcript, cancellation, on_event)?,
        };
    }
    Ok(together(records))
}
