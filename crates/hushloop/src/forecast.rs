//! What a job will cost, before it starts.

use hushloop_client::{ClientError, completed};
use hushloop_engine::Length;
use hushloop_protocol::{
    After, Hex, JobHeader, MAX_BATCH, MAX_CONTEXT, Output, PublicParams, Reader, ResponseReader, Stamp,
    presentable_name,
};
use hushloop_report::{Brief, Weights};

use crate::client::Texts;
use crate::error::Refusal;
use crate::manifest::DEFAULT_CONTEXT;
use crate::model::most_lanes;
use crate::options::Earlier;
use crate::subject::{Found, obstacle_to_calibration};
use crate::{AsInput, Error, Event, Forecast, History, Options, Padding, Subject, tables};

/// The prompts of a job that is planned.
enum Asked {
    Length(usize),
    Texts(Texts),
}

/// Works out the cost of answering a prompt of `prompt_tokens` encrypted tokens, [padded](Options::padding) as a run
/// would pad it. It needs no keys.
///
/// A model with weights is calibrated as for [`run`](crate::run), so its counts are exact. Times are scaled by a
/// measurement of about a second on the current threads. A job that would not fit in memory is still planned.
///
/// ```
/// let options = hushloop::Options::new().tokens(2);
/// let forecast = hushloop::plan("nanogpt", 16, &options, |_| {})?;
/// assert!(forecast.is_projection() && forecast.bootstraps() > 0);
/// println!("{forecast}");
/// # Ok::<(), hushloop::Error>(())
/// ```
pub fn plan<'a>(
    subject: impl Into<Subject<'a>>,
    prompt_tokens: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Forecast, Error> {
    forecast(subject.into(), &Asked::Length(prompt_tokens), options, &mut on_event)
}

/// [`plan`] for the request that this prompt would make. The subject must have a tokenizer.
pub fn plan_prompt<'a>(
    subject: impl Into<Subject<'a>>,
    prompt: &(impl AsInput + ?Sized),
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Forecast, Error> {
    forecast(subject.into(), &Asked::Texts(Texts::one(prompt)), options, &mut on_event)
}

/// The same for a batch of prompts.
pub fn plan_batch<'a>(
    subject: impl Into<Subject<'a>>,
    prompts: &[impl AsInput],
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Forecast, Error> {
    forecast(subject.into(), &Asked::Texts(Texts::batch(prompts)), options, &mut on_event)
}

fn forecast(
    subject: Subject,
    asked: &Asked,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) -> Result<Forecast, Error> {
    if options.after.is_some() && options.earlier.is_none() {
        return Err(Refusal::PlanWithHistory.into());
    }
    // A text has at least one token, and only the model's tokenizer can tell how many more.
    let length =
        Length { prompt: if let Asked::Length(tokens) = *asked { tokens } else { 1 }, new: options.tokens };
    if length.prompt == 0 || length.new == 0 {
        return Err(if length.new == 0 { ClientError::NoTokens } else { ClientError::EmptyPrompt }.into());
    }
    let positions = length.prompt.saturating_add(length.new).saturating_add(options.start_token.into());
    tables::if_needed(options, |options| {
        let (report, loaded) = (options.report.as_deref().map(Output::create_other).transpose()?, &mut None);
        let found = subject.find(positions, loaded, on_event)?;
        let job = &match &options.earlier {
            Some(earlier) => follow_up(&found, earlier, asked, options)?,
            None => job_of(&found, asked, options)?,
        };
        let (name, config, weights) = match &found {
            Found::Weights(model) => {
                let obstacle = obstacle_to_calibration(model.0.config(), job.positions() - job.prefix.len());
                (model.name(), model.0.config(), obstacle.map_or(Weights::Present(&model.0), Weights::Absent))
            }
            Found::Shape { name, config, reason } => (name.as_str(), config, Weights::Absent(reason.clone())),
        };
        let (ranks, rank_memory) = (options.ranks, options.rank_memory);
        Brief { name, config, weights, job, options: &options.run, ranks, rank_memory }
            .forecast(report, on_event)
    })
}

/// The header that the job's files would have, but for the values of its identifiers.
fn job_of(found: &Found, asked: &Asked, options: &Options) -> Result<JobHeader, Error> {
    let preset = options.run.preset();
    let mut prompts = options.batch.unwrap_or(0);
    let mut is_padded = options.padding != Padding::None;
    let (mut public, prefix, prompt, own_limit) = match found {
        Found::Weights(model) => {
            let header = model.manifest(options, options.context.unwrap_or(model.max_context()))?.header;
            let (prefix, prompt) = match asked {
                Asked::Length(tokens) => {
                    (model.public_prefix(options)?, tokens.saturating_add(model.system_tokens(options)?))
                }
                Asked::Texts(texts) => {
                    let checked = texts.checked(model.0.tokenizer(), &header, options)?;
                    let job = checked.job(&Stamp::keyless(header.public.clone()));
                    is_padded = job.is_padded;
                    prompts = if job.batch.is_empty() { prompts } else { job.batch.len() };
                    (job.prefix, checked.longest())
                }
            };
            (header.public, prefix, prompt, model.max_context())
        }
        Found::Shape { .. } if matches!(asked, Asked::Texts(_)) => {
            return Err(Refusal::PromptWithoutTokenizer.into());
        }
        Found::Shape { .. } if !options.system.is_empty() => {
            return Err(Refusal::SystemWithoutTokenizer.into());
        }
        Found::Shape { name, config, .. } => {
            let public = PublicParams {
                preset,
                secure: preset.is_secure(),
                model_name: presentable_name(name),
                model_digest: Hex([0; _]),
                vocabulary: config.vocabulary,
                context: options.context.unwrap_or(MAX_CONTEXT).min(MAX_CONTEXT),
                tables: options.run.offers_tables(),
            };
            (
                public,
                Vec::from_iter(options.start_token.then_some(config.start_token)),
                if let Asked::Length(tokens) = *asked { tokens } else { 1 },
                config.positions,
            )
        }
    };
    let (logits, new) = asked_of(found, options);
    let padded_within = |context| options.padding.length(prefix.len(), prompt, new, context);
    // A shape may be projected beyond its own positions, but padding alone does not take it there.
    let prompt = padded_within(public.context.min(own_limit)).or_else(|_| padded_within(public.context))?;
    let positions = prefix.len() + prompt + new;
    // A header spells its context out, so sizes are those under the default manifest if that holds the job.
    public.context = options.context.unwrap_or(DEFAULT_CONTEXT.min(own_limit).max(positions));
    if prompts > MAX_BATCH {
        return Err(ClientError::BatchSize(prompts).into());
    }
    if prompts > 0 && options.keep {
        return Err(ClientError::BatchTurn.into());
    }
    let job = JobHeader::new(Stamp::keyless(public), prefix, prompt, new);
    finished(JobHeader { is_padded, logits, batch: vec![prompt; prompts], ..job }, found, options)
}

/// The same for a follow-up.
fn follow_up(found: &Found, earlier: &Earlier, asked: &Asked, options: &Options) -> Result<JobHeader, Error> {
    let before = match earlier {
        Earlier::Tokens(tokens) => job_of(found, &Asked::Length(*tokens), &options.for_turn(None, false))?,
        Earlier::Response(file) => ResponseReader::new(Reader::open(file)?)?.job().clone(),
    };
    let is_batch = options.batch.is_some() || matches!(asked, Asked::Texts(Texts::Batch(_)));
    if is_batch || before.memo.is_none() {
        return Err(if is_batch { ClientError::BatchTurn } else { ClientError::NotATurn }.into());
    }
    let history = History::assumed(&before, options.chat_template);
    let (earlier_positions, (logits, new)) = (history.positions(), asked_of(found, options));
    let mut stamp = before.stamp.clone();
    let context = match (earlier, found) {
        (Earlier::Response(_), _) => stamp.public.context,
        (_, Found::Weights(model)) => options.context.unwrap_or(model.max_context()),
        (_, Found::Shape { .. }) => options.context.unwrap_or(MAX_CONTEXT).min(MAX_CONTEXT),
    };
    let prompt = match (asked, found) {
        (Asked::Length(tokens), _) => {
            options.padding.follow_up_length(earlier_positions, *tokens, new, context)?
        }
        (Asked::Texts(texts), Found::Weights(model)) => {
            let (header, options) =
                (model.manifest(options, context)?.header, options.for_turn(Some(history), true));
            texts.checked(model.0.tokenizer(), &header, &options)?.job(&stamp).prompt_tokens
        }
        (Asked::Texts(_), Found::Shape { .. }) => return Err(Refusal::PromptWithoutTokenizer.into()),
    };
    stamp.public.context = stamp.public.context.max(earlier_positions + prompt + new);
    if let Found::Weights(model) = found {
        hushloop_engine::require_model(&model.0, &stamp.public)?;
    }
    let after = Some(After { request_id: Hex([0; _]), turns: before.turns() });
    finished(
        JobHeader { is_padded: true, logits, after, ..JobHeader::new(stamp, before.prefix, prompt, new) },
        found,
        options,
    )
}

/// The logits that the job asks for if it is a scoring job, and its number of steps.
fn asked_of(found: &Found, options: &Options) -> (Option<usize>, usize) {
    let config = found.config();
    options.asked(config.vocabulary, config.classifier.as_ref().map(|own| own.labels.len()))
}

/// `job` with the fields that every kind of job takes from `options`.
fn finished(job: JobHeader, found: &Found, options: &Options) -> Result<JobHeader, Error> {
    let temperature = options.sampling()?.temperature();
    if temperature > 0.0 && job.logits.is_some() {
        return Err(ClientError::SampledScores.into());
    }
    let job = JobHeader { request_id: Some(Hex([0; _])), temperature, keep: options.keep, ..job };
    Ok(completed(job, most_lanes(found.config(), options)))
}
