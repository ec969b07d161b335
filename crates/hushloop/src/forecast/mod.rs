//! What a job will cost, before it starts.

mod device;
mod failure;
mod json;
mod page;
mod ranks;
mod sentences;
mod sizes;
mod study;
mod subject;
mod tables;
mod text;

use std::io::Write;

use hushloop_circuit::Transformer;
use hushloop_client::ClientError;
use hushloop_model::Config;
use hushloop_params::{KeySecurity, Preset};
use hushloop_plan::{Baseline, BaselineStep, Choice, Settings, bootstrap_law};
use hushloop_protocol::{Hex, JobHeader, MAX_BATCH, MAX_CONTEXT, Output, Stamp, PublicParams, presentable_name};

use self::device::Target;
use self::ranks::Ranks;
use self::sizes::Sizes;
use self::study::{Case, Study};
pub use self::subject::Subject;
use self::subject::{Found, obstacle_to_calibration};
use crate::error::Cause;
use crate::footprint::{Footprint, Length, Outline, Residence, Room};
use crate::server::DEFAULT_CONTEXT;
use crate::workload::Workload;
use crate::{Error, Event, Options, Stage, memory, pace};

/// What [`plan`] found. It displays as the text of `hushloop plan`.
#[derive(Clone, Debug)]
pub struct Forecast {
    model: String,
    config: Config,
    /// Why ranges were assumed and not calibrated, if they were.
    projection: Option<String>,
    preset: &'static Preset,
    settings: Settings,
    prefix: usize,
    length: Length,
    threads: usize,
    /// What the cost table's times were multiplied by.
    pace: f64,
    /// Those of a batch, or 1.
    prompts: usize,
    /// Whether the keys include those for tables.
    tables: bool,
    steps: Vec<hushloop_plan::Step>,
    /// Those of the last pass.
    choices: Vec<Choice>,
    footprint: Footprint,
    device: Option<Target>,
    /// What the tightest limit on memory leaves, if any is known.
    available: Option<u64>,
    /// What would fit, if this job does not.
    room: Option<Room>,
    sizes: Sizes,
    ranks: Option<Ranks>,
    /// A generated step's bootstraps in closed form, and the context up to which that holds.
    law: (String, usize),
}

/// Works out the cost of answering a prompt of `prompt_tokens` encrypted tokens. It needs no keys.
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
    let subject = subject.into();
    crate::tables::if_needed(options, |options| forecast(subject, prompt_tokens, options, &mut on_event))
}

fn forecast(
    subject: Subject,
    prompt_tokens: usize,
    options: &Options,
    mut on_event: &mut dyn FnMut(Event),
) -> Result<Forecast, Error> {
    let length = Length { prompt: prompt_tokens, new: options.tokens };
    if length.prompt == 0 || length.new == 0 {
        return Err(if length.new == 0 { ClientError::NoTokens } else { ClientError::EmptyPrompt }.into());
    }
    let report = options.report.as_deref().map(Output::create_other).transpose()?;
    let mut loaded = None;
    let positions = length.prompt.saturating_add(length.new).saturating_add(options.start_token.into());
    let found = subject.find(positions, &mut loaded, &mut on_event)?;
    let job = job_of(&found, length, options)?;
    let length = Length { prompt: job.prompt_tokens, ..length };

    let (name, config, projection) = match &found {
        Found::Weights(model) => (
            model.name(),
            model.0.config(),
            obstacle_to_calibration(model.0.config(), length.prompt.saturating_add(length.new)),
        ),
        Found::Shape { name, config, reason } => (name.as_str(), config, Some(reason.clone())),
    };
    let (preset, settings, selection) = (options.preset(), options.settings, options.selection);
    let device = Target::of(&options.device, preset);
    let outline = Outline {
        config,
        preset,
        prefix: job.prefix.len(),
        prompts: job.batch.len().max(1),
        settings,
        selection,
        temperature: job.temperature,
        residence: device.as_ref().map_or(Residence::Host, |device| device.residence),
    };
    // Taken before the weights are read, as a run takes it.
    let available = memory::available();
    let transformer = match (&found, &projection) {
        (Found::Weights(model), None) => {
            Workload::of(model, &job, settings, selection).transformer(options, &mut on_event)?
        }
        _ => outline.transformer(job.positions())?,
    };

    let plan = outline.plan(&transformer, length)?;
    let footprint = outline.footprint_of(&plan);
    let pace =
        device.as_ref().and_then(|device| device.pace).map_or_else(|| pace::measure(preset, None), Ok)?;
    let too_little = available.filter(|&available| available < footprint.peak());
    let forecast = Forecast {
        model: name.to_owned(),
        config: config.clone(),
        projection,
        preset,
        settings,
        prefix: outline.prefix,
        length,
        threads: rayon::current_num_threads(),
        pace,
        prompts: outline.prompts,
        tables: job.stamp.public.tables,
        steps: plan.steps().to_vec(),
        choices: plan.choices(),
        footprint,
        device: device.map(|device| device.holding(footprint.device)),
        available,
        room: too_little.map(|available| outline.room(&transformer, length, available)).transpose()?,
        sizes: Sizes::of(&job).map_err(Cause::System)?,
        ranks: options
            .ranks
            .map(|count| Ranks::of(&plan, count, options.rank_memory.or(available), outline.residence)),
        law: law_of(&transformer, outline)?,
    };
    if let Some(mut output) = report {
        let case = Case {
            outline,
            transformer: &transformer,
            plan: &plan,
            projected: forecast.is_projection(),
            pace,
        };
        let study: Study = case.study(&mut Stage::Report.reporter(&mut on_event))?;
        output.write_all(page::render(&forecast, &study).as_bytes()).map_err(|error| output.failed(error))?;
        output.commit()?;
    }
    Ok(forecast)
}

fn law_of(transformer: &Transformer, outline: Outline) -> Result<(String, usize), Error> {
    let context = transformer.context();
    Ok((bootstrap_law(transformer, outline.preset, outline.settings, context)?.to_string(), context))
}

/// The header that the job's files would have, but for the values of its identifiers.
fn job_of(found: &Found, length: Length, options: &Options) -> Result<JobHeader, Error> {
    let preset = options.preset();
    let (mut terms, prefix, system, own_limit) = match found {
        Found::Weights(model) => {
            let header = model.manifest(options, options.context.unwrap_or(model.max_context()))?.header;
            (header.public, model.public_prefix(options)?, model.system_tokens(options)?, model.max_context())
        }
        Found::Shape { .. } if !options.system.is_empty() => return Err(Cause::SystemWithoutTokenizer.into()),
        Found::Shape { name, config, .. } => {
            let terms = PublicParams {
                preset,
                secure: preset.is_secure(),
                model_name: presentable_name(name),
                model_digest: Hex([0; _]),
                vocabulary: config.vocabulary,
                context: options.context.unwrap_or(MAX_CONTEXT).min(MAX_CONTEXT),
                tables: options.offers_tables(),
            };
            (terms, Vec::from_iter(options.start_token.then_some(config.start_token)), 0, config.positions)
        }
    };
    let (prompt, new, context) = (length.prompt.saturating_add(system), length.new, terms.context);
    let positions = prefix.len().saturating_add(prompt).saturating_add(new);
    if positions > context {
        return Err(ClientError::TooLong { prefix: prefix.len(), prompt, new, context }.into());
    }
    // A header spells its context out, so sizes are those under the default manifest if that holds the job.
    terms.context = options.context.unwrap_or(DEFAULT_CONTEXT.min(own_limit).max(positions));
    let prompts = options.batch.unwrap_or(0);
    if prompts > MAX_BATCH {
        return Err(ClientError::BatchSize(prompts).into());
    }
    let temperature = options.sampling()?.temperature();
    Ok(JobHeader {
        stamp: Stamp { key_id: Hex([0; _]), terms },
        request_id: Some(Hex([0; _])),
        prefix,
        prompt_tokens: prompt,
        new_tokens: new,
        temperature,
        batch: vec![prompt; prompts],
    })
}

/// The cost of one stage over some steps.
#[derive(Clone, Copy, Default)]
struct Cost {
    bootstraps: u64,
    seconds: f64,
}

impl Forecast {
    /// Whether it rests on assumed ranges, for want of weights or of the memory to calibrate them. A real run
    /// can then take more or fewer bootstraps.
    pub fn is_projection(&self) -> bool {
        self.projection.is_some()
    }

    /// The bootstraps of the whole job.
    pub fn bootstraps(&self) -> u64 {
        self.steps.iter().map(|step| step.bootstraps).sum()
    }

    /// The values that the whole job sends through tables.
    pub fn lookups(&self) -> u64 {
        self.steps.iter().map(|step| step.lookups).sum()
    }

    /// The time of the whole job on this machine, once the keys are loaded.
    pub fn estimated_seconds(&self) -> f64 {
        self.pace * self.steps.iter().map(|step| step.estimated_seconds).sum::<f64>()
    }

    /// The peak memory of [`run`](crate::run).
    pub fn peak_memory_bytes(&self) -> u64 {
        self.footprint.peak()
    }

    /// The memory that [`run`](crate::run) takes on the [device](Options::device), unless that is the CPU.
    pub fn device_memory_bytes(&self) -> Option<u64> {
        self.device.as_ref().map(|_| self.footprint.device)
    }

    /// Everything, as the object that `hushloop plan --json` prints.
    pub fn to_json(&self) -> String {
        json::of(self).to_string()
    }

    /// What the paper's circuit would take for step `index`, under the same optimizations.
    fn baseline(&self, index: usize) -> u64 {
        let step =
            BaselineStep { prompt: self.prefix + self.length.prompt, new_tokens: self.length.new, index };
        Baseline::of(&self.config).bootstraps(step, self.settings)
    }

    /// What the server would save if the client chose each token and looked its embedding up. As in the paper,
    /// every assumption favours that loop: the client's work and the transfers take no time.
    fn saved_by_client(&self) -> Cost {
        let mut saved = Cost::default();
        for (index, step) in self.steps.iter().enumerate() {
            let moves = |name| name == "token selection" || name == "embedding" && index > 0;
            for stage in step.stages.iter().filter(|stage| moves(stage.name)) {
                saved.bootstraps += stage.bootstraps;
                saved.seconds += self.pace * stage.seconds;
            }
        }
        saved
    }

    /// One entry for each secret.
    fn keys(&self) -> Vec<KeySecurity> {
        [self.preset.keys(), if self.tables { self.preset.table_keys() } else { Vec::new() }].concat()
    }

    /// The names of the placement and of the schemes.
    fn placement_and_schemes(&self) -> [String; 2] {
        [format!("{:?}", self.settings.placement), format!("{:?}", self.settings.schemes)]
            .map(|name| name.to_lowercase())
    }

    fn failure_probability(&self) -> f64 {
        failure::probability(self.preset, self.bootstraps())
    }

    /// The names of the optimizations that are off.
    fn without(&self) -> Vec<&'static str> {
        let mut settings = self.settings;
        let off = crate::Optimization::ALL.iter().filter(|optimization| !*optimization.switch(&mut settings));
        off.map(|optimization| optimization.name()).collect()
    }
}
