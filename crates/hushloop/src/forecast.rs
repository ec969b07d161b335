//! What a job will cost, before it starts.

use hushloop_client::ClientError;
use hushloop_engine::Length;
use hushloop_protocol::{
    Hex, JobHeader, MAX_BATCH, MAX_CONTEXT, Output, PromptForm, PublicParams, Stamp, presentable_name,
};
use hushloop_report::{Brief, Weights};

use crate::client::Texts;
use crate::error::Refusal;
use crate::manifest::DEFAULT_CONTEXT;
use crate::subject::{Found, obstacle_to_calibration};
use crate::{Error, Event, Forecast, Options, Padding, Subject, tables};

/// The prompts of a job that is planned.
enum Asked<'a> {
    Length(usize),
    Texts(Texts<'a>),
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
    prompt: &str,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Forecast, Error> {
    forecast(subject.into(), &Asked::Texts(Texts::One(prompt)), options, &mut on_event)
}

/// The same for a batch of prompts.
pub fn plan_batch<'a>(
    subject: impl Into<Subject<'a>>,
    prompts: &[impl AsRef<str>],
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
        let job = &job_of(&found, asked, length, options)?;
        let (name, config, weights) = match &found {
            Found::Weights(model) => {
                let obstacle = obstacle_to_calibration(model.0.config(), job.prompt_tokens + job.new_tokens);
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
fn job_of(found: &Found, asked: &Asked, length: Length, options: &Options) -> Result<JobHeader, Error> {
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
                length.prompt,
                config.positions,
            )
        }
    };
    let new = length.new;
    let padded_within = |context| options.padding.length(prefix.len(), prompt, new, context);
    // A shape may be projected beyond its own positions, but padding alone does not take it there.
    let prompt = padded_within(public.context.min(own_limit)).or_else(|_| padded_within(public.context))?;
    let positions = prefix.len() + prompt + new;
    // A header spells its context out, so sizes are those under the default manifest if that holds the job.
    public.context = options.context.unwrap_or(DEFAULT_CONTEXT.min(own_limit).max(positions));
    if prompts > MAX_BATCH {
        return Err(ClientError::BatchSize(prompts).into());
    }
    let temperature = options.sampling()?.temperature();
    Ok(JobHeader {
        stamp: Stamp::keyless(public),
        request_id: Some(Hex([0; _])),
        prefix,
        form: PromptForm::Ids,
        prompt_tokens: prompt,
        is_padded,
        new_tokens: new,
        temperature,
        batch: vec![prompt; prompts],
    })
}
