//! From a job to its forecast.

use std::io::Write;
use std::sync::Arc;

use hushloop_base::{Error, Event, Stage, SystemError};
use hushloop_engine::{Length, Outline, Residence, RunOptions, Workload, speed};
use hushloop_graph::Circuit;
use hushloop_model::{Config, Model};
use hushloop_protocol::{JobHeader, Output};

use crate::device::Target;
use crate::ranks::Ranks;
use crate::sizes::Sizes;
use crate::study::Case;
use crate::{Forecast, page};

/// Whether a forecast can rest on the model's own ranges.
pub enum Weights<'a> {
    /// They can be calibrated, so the counts are exact.
    Present(&'a Arc<Model>),
    /// Ranges are assumed, for this reason.
    Absent(String),
}

/// What a forecast is asked for.
pub struct Brief<'a> {
    /// The model's name.
    pub name: &'a str,
    /// Its shape.
    pub config: &'a Config,
    /// Its weights, or why there are none.
    pub weights: Weights<'a>,
    /// The header that the job's files would have.
    pub job: &'a JobHeader,
    /// The server's choices.
    pub options: &'a RunOptions,
    /// A number of ranks on which to cost the job too.
    pub ranks: Option<usize>,
    /// The memory of each, if it is not this machine's.
    pub rank_memory: Option<u64>,
}

impl Brief<'_> {
    /// Plans the job, and also writes a page if there is a `report` for it.
    pub fn forecast(
        self,
        report: Option<Output>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Forecast, Error> {
        let Self { config, job, options, .. } = self;
        let (preset, settings) = (job.stamp.public.preset, options.settings);
        let length = Length { prompt: job.prompt_tokens, new: job.new_tokens };
        let device = Target::of(&options.device, preset);
        let residence = device.as_ref().map_or(Residence::Host, |device| device.residence);
        let mut outline = Outline { residence, ..Outline::of(config, job, settings, options.selection) };
        // Taken before the weights are read, as a run takes it.
        let available = hushloop_memory::available();
        if job.lane_choices().count() > 1 {
            let opened = options.device.opened().ok().flatten();
            outline.lanes = outline.quickest_lanes(length, &|footprint| footprint.fits(opened.as_ref()))?;
        }
        let (transformer, projection) = match self.weights {
            Weights::Present(model) => {
                let workload =
                    Workload::under(model, options, job, &job.stamp.public)?.in_lanes(outline.lanes);
                workload.vet()?;
                (workload.transformer(on_event)?, None)
            }
            Weights::Absent(reason) => (outline.transformer(job.positions())?, Some(reason)),
        };

        let plan =
            outline.plan_batch(&transformer, length, &job.batch, &mut Stage::Planning.reporter(on_event))?;
        let footprint = outline.footprint_of(&plan);
        let speed = device
            .as_ref()
            .and_then(|device| device.speed)
            .map_or_else(|| speed::measure(preset, None), Ok)?;
        let speed_factor = speed.when_idle.unwrap_or(speed.factor);
        let (too_little, context) =
            (available.filter(|&available| available < footprint.peak()), transformer.context());
        let forecast = Forecast {
            model: self.name.to_owned(),
            config: config.clone(),
            projection,
            preset,
            settings,
            prefix: outline.prefix,
            length,
            is_padded: job.is_padded,
            threads: rayon::current_num_threads(),
            speed_factor,
            slowdown: speed.when_idle.map(|idle| speed.factor / idle),
            prompts: outline.prompts,
            lanes: outline.lanes,
            is_scoring: outline.is_scoring,
            earlier: job.earlier_positions(),
            tables: job.stamp.public.tables,
            steps: plan.steps().to_vec(),
            choices: plan.choices(),
            footprint,
            device: device.map(|device| device.holding(footprint.device)),
            available,
            room: too_little.map(|available| outline.room(&transformer, length, available)).transpose()?,
            sizes: Sizes::of(job, &plan, transformer.calibration()).map_err(SystemError)?,
            ranks: self.ranks.map(|count| Ranks::of(&outline, &plan, count, self.rank_memory.or(available))),
            law: (plan.law(context)?.to_string(), context),
        };
        if let Some(mut output) = report {
            let projected = forecast.is_projection();
            let case = Case { outline, transformer: &transformer, plan: &plan, projected, speed_factor };
            let study = case.study(&mut Stage::Report.reporter(on_event))?;
            output
                .write_all(page::render(&forecast, &study).as_bytes())
                .map_err(|error| output.failed(error))?;
            output.commit()?;
        }
        Ok(forecast)
    }
}
