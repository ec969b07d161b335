//! All that ranks check, share and load before their first pass. Whatever fails here fails on all of them.

use std::fs::File;
use std::path::{Path, PathBuf};

use hushloop_circuit::graph::Op;
use hushloop_circuit::{Calibration, PublicCache, Transformer, calibration_bytes};
use hushloop_ckks::Context;
use hushloop_plan::{Division, Plan, Sections, Settings};
use hushloop_protocol::{EvaluationKeysReader, JobHeader, Kind, Output, Reader, RequestReader};
use hushloop_ring::device::Device;

use super::flow::Flow;
use super::store::Store;
use super::{Assignment, Cluster, ClusterError, ClusterReport, RankReport, Split};
use crate::device::Venue;
use crate::error::Cause;
use crate::footprint::{Footprint, Residence};
use crate::resume::{RequestHasher, request_digest};
use crate::server::require_model;
use crate::units::plural;
use crate::workload::Workload;
use crate::{Error, Event, Model, Options, Stage, memory, pace};

type Keys = EvaluationKeysReader<File>;

impl Cluster {
    pub(super) fn prepare_and_compute(
        &self,
        assignment: &Assignment,
        model: &Model,
        options: &Options,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<ClusterReport, Error> {
        let Assignment { split, jobs: files, .. } = *assignment;
        let open_keys = || Ok(Keys::new(open(assignment.keys)?)?);
        let open_request = |[request, _]: &[PathBuf; 2]| Ok::<_, Error>(RequestReader::new(open(request)?)?);
        let keys = self.together(open_keys())?;
        let requests: Vec<_> = self.together(files.iter().map(open_request).collect())?;
        let jobs: Vec<JobHeader> = requests.iter().map(|request| request.job().clone()).collect();
        self.same("their model", &format!("{:?}", model.0.digest()))?;
        self.same("their evaluation keys", &serde_json::json!(keys.stamp()).to_string())?;
        self.same("their options", &format!("{:?}", (split, options.settings, options.selection)))?;
        let settings = self.together(self.check(assignment, model, options, &keys, &jobs))?;

        let context = Context::new(keys.stamp().public.preset);
        let digest = |request: RequestReader<File>| {
            let mut hasher = RequestHasher::new(request.job());
            request.each_token(&context, |token| hasher.add(&context, &token))?;
            Ok(hasher.finish())
        };
        let digests: Vec<_> = self.together(requests.into_iter().map(digest).collect())?;
        self.same("their requests", &format!("{digests:?}"))?;

        let workloads =
            Vec::from_iter(jobs.iter().map(|job| Workload::of(model, job, settings, options.selection)));
        let longest = workloads.iter().max_by_key(|own| own.positions()).expect("there is a request");
        let device = self.together(options.device.opened().map_err(Error::from))?;
        let outline = self.together(longest.outline().transformer(longest.positions()))?;
        let memory_bytes = self.divide(&outline, &workloads, split, device.as_ref())?.1.peak();
        let mut verify = || Ok(open(assignment.keys)?.verify(&mut Stage::Check.reporter(on_event))?);
        self.together(verify())?;
        on_event(Event::Notice(&format!("Sharing the job among {}", plural(self.ranks(), "rank"))));
        let key_bytes = keys.stamp().public.key_bytes(&context);
        on_event(Event::Accepted { memory_bytes, key_bytes });

        // Only rank 0 runs the plain model. So the ranges are the same everywhere, whatever the processors.
        let calibrated =
            self.together((self.rank() == 0).then(|| calibrate(longest, options, on_event)).transpose())?;
        let (calibration, public) = self.broadcast(calibrated)?;
        let holding = |sections| {
            let slots = outline.layout().slots;
            self.together(
                Transformer::holding(&model.0, &calibration, &public, slots, sections).map_err(Error::from),
            )
        };
        let (division, footprint) = self.divide(&holding(0..0)?, &workloads, split, device.as_ref())?;
        let sections = division.sections(self.rank(), model.0.config().layers);
        let transformer = holding(sections.clone())?;
        let plans = self.plans(&transformer, &workloads)?;
        let fingerprints = Vec::from_iter(plans.iter().map(Plan::fingerprint));
        self.same("their plan", &format!("{division:?} {fingerprints:?}"))?;

        let venue = self.together(
            Venue::new(&context, device.as_ref(), footprint.device, on_event).map_err(Error::from),
        )?;
        let pace = self.together(pace::measure(context.preset(), device.as_ref()).map_err(Error::from))?;
        on_event(cost_of(&plans, &division, footprint, pace));
        let evaluators = {
            let progress = &mut Stage::KeyLoading.reporter(on_event);
            match division {
                Division::Barriers { attention: false, .. } if sections.is_empty() => {
                    keys.load_for_bootstraps(&venue.context, progress)
                }
                _ => keys.load(
                    &venue.context,
                    !sections.is_empty() && plans.iter().any(Plan::uses_tables),
                    progress,
                ),
            }
        };
        let evaluators = self.together(evaluators.map_err(Error::from))?;

        let load_prompt = |number: usize| {
            if !plans[number].reads_request(&sections) {
                return Ok(Vec::new());
            }
            let prompt = open_request(&files[number])?.prompt(&context)?;
            let is_same = request_digest(&context, &jobs[number], &prompt) == digests[number];
            if is_same { Ok(prompt) } else { Err(unsteady(&files[number][0])) }
        };
        let prompts: Vec<_> = self.together((0..jobs.len()).map(load_prompt).collect())?;

        let mut flows = Vec::new();
        for (number, prompt) in prompts.into_iter().enumerate() {
            let (plan, job) = (&plans[number], &jobs[number]);
            let store = Store::new(self.rank(), &division, plan, digests[number], &files[number][1]);
            flows.push(Flow::take_up(
                self,
                number,
                (plan, job),
                (&division, &evaluators),
                store,
                prompt,
                on_event,
            )?);
        }
        Flow::compute(&mut flows, on_event)?;
        venue.report(on_event);

        // Rank 0 joins this once the responses are on its disk.
        let ranks = self.gather(RankReport {
            weight_bytes: held_weight_bytes(&plans[0]),
            cache_bytes: flows.iter().map(Flow::cache_bytes).sum(),
            key_bytes: evaluators.ckks.key_bytes()
                + evaluators.tables.as_ref().map_or(0, |_| hushloop_tfhe::key_bytes(&context)),
            bootstraps: evaluators.ckks.bootstraps(),
            sent_bytes: self.post.sent_bytes.get(),
        })?;
        Ok(ClusterReport { steps: flows.into_iter().map(Flow::finish).collect(), ranks })
    }

    /// What one process checks, and that the ranks suit the model.
    fn check(
        &self,
        assignment: &Assignment,
        model: &Model,
        options: &Options,
        keys: &Keys,
        jobs: &[JobHeader],
    ) -> Result<Settings, Error> {
        let (ranks, layers) = (self.ranks(), model.0.config().layers);
        if assignment.split == Split::Layers && ranks > layers {
            return Err(ClusterError::TooManyRanks { ranks, layers }.into());
        }
        options.accept(keys.stamp().public.preset, assignment.keys)?;
        let circuit = |job: &JobHeader| (job.prefix.clone(), job.temperature, job.batch.len().next_power_of_two());
        let mut responses = Vec::new();
        for (job, [request, response]) in jobs.iter().zip(assignment.jobs) {
            job.stamp.require_same(keys.stamp()).map_err(Cause::ForeignRequest)?;
            require_model(model, job)?;
            if circuit(job) != circuit(&jobs[0]) {
                return Err(ClusterError::UnlikeRequests(request.display().to_string()).into());
            }
            if self.rank() == 0 {
                Output::create(response, Kind::Response)?;
                let folder =
                    std::path::absolute(response).ok().and_then(|path| path.parent()?.canonicalize().ok());
                if responses.contains(&(folder.clone(), response.file_name())) {
                    return Err(ClusterError::SharedResponse(response.display().to_string()).into());
                }
                responses.push((folder, response.file_name()));
            }
            if self.rank() == 0 || assignment.split == Split::Layers {
                Output::create(&Store::path(response, self.rank(), 0), Kind::Checkpoint)?;
            }
        }
        Ok(options.settings_for(&keys.stamp().public)?)
    }

    fn plans<'t>(
        &self,
        transformer: &'t Transformer<'t>,
        workloads: &[Workload],
    ) -> Result<Vec<Plan<'t>>, Error> {
        self.together(workloads.iter().map(|workload| workload.plan(transformer)).collect())
    }

    /// Deals the work out, and checks that the ranks of each host fit together in its memory and in their control groups.
    fn divide(
        &self,
        transformer: &Transformer,
        workloads: &[Workload],
        split: Split,
        device: Option<&Device>,
    ) -> Result<(Division, Footprint), Error> {
        let plans = self.plans(transformer, workloads)?;
        let sections = Vec::from_iter(plans.iter().map(Sections::of));
        let division = match split {
            Split::Barriers => Division::barriers(&plans, self.ranks()),
            Split::Layers => Division::layers(&sections, self.ranks()),
        };
        let residence = Residence::of(device);
        let own = division.sections(self.rank(), transformer.config().layers);
        let each = plans.iter().zip(&sections).map(|(plan, all)| Footprint::of_rank(plan, all, own.clone()));
        let footprint = each.reduce(|a, b| a.beside(b, residence)).expect("there is a request").at(residence);

        let claims = self.gather(memory::Claim::new(&self.post.identity.host, footprint.peak()))?;
        let fits = || {
            device.map_or(Ok(()), |device| device.require(footprint.device))?;
            memory::require(footprint.data())?;
            Ok(claims[self.rank()].require_among(&claims)?)
        };
        self.together(fits()).map(|()| (division, footprint))
    }
}

/// Each file is read twice, so that it is checked before the long work and held only after calibration.
fn open(path: &Path) -> Result<Reader<File>, Error> {
    let reader = Reader::open(path)?;
    if reader.size().is_some() { Ok(reader) } else { Err(unsteady(path)) }
}

fn unsteady(path: &Path) -> Error {
    ClusterError::Unsteady(path.display().to_string()).into()
}

fn calibrate(
    workload: &Workload,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) -> Result<(Calibration, PublicCache), Error> {
    memory::require(calibration_bytes(workload.model.0.config(), workload.positions()))?;
    Ok((workload.calibration(options, on_event)?, PublicCache::new(&workload.model.0, workload.prefix)))
}

/// The time is that of the requests one after another, so a pipeline of several takes less.
fn cost_of(plans: &[Plan], division: &Division, footprint: Footprint, pace: f64) -> Event<'static> {
    let seconds = |plan: &Plan| {
        let prediction = match division {
            Division::Barriers { ranks, .. } => plan.predict_barriers(&[*ranks])[0],
            Division::Layers(ranks) => Sections::of(plan).predict(ranks),
        };
        pace * plan.steps().iter().map(|step| step.estimated_seconds).sum::<f64>() / prediction.speed_up
    };
    let steps = || plans.iter().flat_map(Plan::steps);
    Event::Planned {
        bootstraps: steps().map(|step| step.bootstraps).sum(),
        lookups: steps().map(|step| step.lookups).sum(),
        estimated_seconds: plans.iter().map(seconds).sum(),
        memory_bytes: footprint.peak(),
    }
}

/// Counted on the matrices themselves. The last pass reads each once.
fn held_weight_bytes(plan: &Plan) -> u64 {
    let schedule = plan.schedule(plan.passes().len() - 1, 0);
    let bytes =
        |op: &Op| if let Op::Linear(map) = op { size_of_val(&map.weights().data[..]) as u64 } else { 0 };
    schedule.instructions().map(|(_, node)| bytes(&node.op)).sum()
}
