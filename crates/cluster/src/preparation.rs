//! All that ranks check, share and load before their first pass. Whatever fails here fails on all of them.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hushloop_base::units::plural;
use hushloop_base::{Error, Event, Stage};
use hushloop_ckks::Context;
use hushloop_engine::{
    Conversation, DeviceContext, EngineError, Footprint, Planned, RequestHasher, Residence, RunOptions,
    Workload, drive, request_digest, require_model, speed,
};
use hushloop_graph::Circuit;
use hushloop_memory as memory;
use hushloop_model::Model;
use hushloop_nn::{Calibration, PublicCache, Transformer, calibration_bytes};
use hushloop_plan::{Division, Plan, Sections};
use hushloop_protocol::{EvaluationKeysReader, JobHeader, Kind, Output, Reader, RequestReader};
use hushloop_ring::device::Device;

use crate::error::ClusterError;
use crate::store::Store;
use crate::supervisor::RankSupervisor;
use crate::{Assignment, Cluster, ClusterReport, RankReport, Split};

/// Raise the number whenever a message, or the way in which work is dealt out, changes.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 4");

type Keys = EvaluationKeysReader<File>;

impl Cluster {
    /// Does on every rank what `run` does in one process. `load` gives the model and the options.
    /// Rank 0 writes the responses, and gets the events and the report.
    pub fn run(
        &self,
        assignment: &Assignment,
        load: impl FnOnce(&mut dyn FnMut(Event)) -> Result<(Arc<Model>, RunOptions), Error>,
        mut on_event: impl FnMut(Event),
    ) -> Result<Option<ClusterReport>, Error> {
        let on_event: &mut dyn FnMut(Event) = if self.rank() == 0 { &mut on_event } else { &mut |_| {} };
        self.same("their version", VERSION)?;
        let (model, options) = self.together(load(on_event))?;
        let report = self.prepare_and_compute(assignment, &model, &options, on_event)?;
        self.post.settle();
        Ok((self.rank() == 0).then_some(report))
    }

    fn prepare_and_compute(
        &self,
        assignment: &Assignment,
        model: &Arc<Model>,
        options: &RunOptions,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<ClusterReport, Error> {
        let Assignment { split, jobs: files, .. } = *assignment;
        let open_keys = || Ok(Keys::new(open(assignment.keys)?)?);
        let open_request = |[request, _]: &[PathBuf; 2]| Ok::<_, Error>(RequestReader::new(open(request)?)?);
        let keys = self.together(open_keys())?;
        let requests: Vec<_> = self.together(files.iter().map(open_request).collect())?;
        let jobs: Vec<JobHeader> = requests.iter().map(|request| request.job().clone()).collect();
        self.same("their model", &format!("{:?}", model.digest()))?;
        self.same("their evaluation keys", &serde_json::json!(keys.stamp()).to_string())?;
        self.same("their options", &format!("{:?}", (split, options.settings, options.selection)))?;
        self.together(self.check(assignment, model, options, &keys, &jobs))?;
        let workloads = self.together(workloads_of(model, options, &jobs, &keys))?;

        let context = Context::new(keys.stamp().public.preset);
        let digest = |request: RequestReader<File>| {
            let mut hasher = RequestHasher::new(request.job());
            request.each_ciphertext(&context, |part| hasher.add(&context, &part))?;
            Ok(hasher.finish())
        };
        let digests: Vec<_> = self.together(requests.into_iter().map(digest).collect())?;
        self.same("their requests", &format!("{digests:?}"))?;

        let longest = workloads.iter().max_by_key(|own| own.positions()).expect("there is a request");
        let device = self.together(options.device.opened().map_err(Error::from))?;
        let outline = self.together(longest.outline().transformer(longest.positions()))?;
        let memory_bytes = self.divide(&outline, &workloads, split, device.as_ref())?.1.peak();
        let mut verify = || Ok(open(assignment.keys)?.verify(&mut Stage::Check.reporter(on_event))?);
        self.together(verify())?;
        on_event(Event::Notice(&format!("Sharing the job among {}", plural(self.ranks(), "rank"))));
        let key_bytes = keys.stamp().public.key_bytes(&context);
        on_event(Event::accepted(memory_bytes, key_bytes));

        // Only rank 0 runs the plain model. So the ranges are the same everywhere, whatever the processors.
        let calibrated =
            self.together((self.rank() == 0).then(|| calibrate(longest, on_event)).transpose())?;
        let (calibration, public) = self.broadcast(calibrated)?;
        let holding = |sections| {
            let slots = outline.layout().slots;
            self.together(
                Transformer::holding(model, &calibration, &public, slots, sections)
                    .map(Arc::new)
                    .map_err(Error::from),
            )
        };
        let (division, footprint) = self.divide(&holding(0..0)?, &workloads, split, device.as_ref())?;
        let sections = division.sections(self.rank(), model.config().layers);
        let transformer = holding(sections.clone())?;
        let plans = self.plans(&transformer, &workloads)?;
        let fingerprints = Vec::from_iter(plans.iter().map(|plan| plan.fingerprint()));
        self.same("their plan", &format!("{division:?} {fingerprints:?}"))?;

        let device_context = self.together(
            DeviceContext::new(&context, device.as_ref(), footprint.device, on_event).map_err(Error::from),
        )?;
        let speed = self.together(speed::measure(context.preset(), device.as_ref()).map_err(Error::from))?;
        on_event(cost_of(&plans, &division, footprint, speed.factor));
        let evaluators = {
            let progress = &mut Stage::KeyLoading.reporter(on_event);
            match division {
                Division::Barriers { attention: false, .. } if sections.is_empty() => {
                    keys.load_for_bootstraps(&device_context.context, progress)
                }
                _ => keys.load(
                    &device_context.context,
                    !sections.is_empty() && plans.iter().any(|plan| plan.uses_tables()),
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

        let (mut conversations, mut supervisors) = (Vec::new(), Vec::new());
        for (number, prompt) in prompts.into_iter().enumerate() {
            let (plan, job) = (plans[number].clone(), jobs[number].clone());
            let store = Store::new(self.rank(), &division, &plan, digests[number], &files[number][1]);
            let planned = Planned { transformer: transformer.clone(), plan };
            let mut conversation =
                Conversation::new(&evaluators, job, planned, prompt, store.origin, &options.cancellation);
            let mut supervisor = RankSupervisor::new(self, number, &division, store);
            supervisor.resume(&mut conversation, on_event)?;
            conversations.push(conversation);
            supervisors.push(supervisor);
        }
        drive(&mut Vec::from_iter(conversations.iter_mut().zip(&mut supervisors)), on_event)?;
        device_context.report(on_event);

        // Rank 0 joins this once the responses are on its disk.
        let ranks = self.gather(RankReport {
            weight_bytes: held_weight_bytes(&plans[0]),
            cache_bytes: conversations.iter().map(Conversation::cache_bytes).sum(),
            key_bytes: evaluators.ckks.key_bytes()
                + evaluators.tables.as_ref().map_or(0, |_| hushloop_tfhe::key_bytes(&context)),
            bootstraps: evaluators.ckks.bootstraps(),
            sent_bytes: self.post.sent_bytes.get(),
        })?;
        supervisors.iter().for_each(|supervisor| supervisor.store.clear());
        Ok(ClusterReport { steps: conversations.iter().map(Conversation::steps).collect(), ranks })
    }

    /// What one process checks, and that the ranks suit the model.
    fn check(
        &self,
        assignment: &Assignment,
        model: &Arc<Model>,
        options: &RunOptions,
        keys: &Keys,
        jobs: &[JobHeader],
    ) -> Result<(), Error> {
        let (ranks, layers) = (self.ranks(), model.config().layers);
        if assignment.split == Split::Layers && ranks > layers {
            return Err(ClusterError::TooManyRanks { ranks, layers }.into());
        }
        options.accept(keys.stamp().public.preset, assignment.keys.display())?;
        let circuit =
            |job: &JobHeader| (job.prefix.clone(), job.temperature, job.lanes(), job.lanes.is_some());
        let mut responses = Vec::new();
        for (job, [request, response]) in jobs.iter().zip(assignment.jobs) {
            job.stamp.require_same(keys.stamp()).map_err(EngineError::ForeignRequest)?;
            require_model(model, &job.stamp.public)?;
            if job.after.is_some() {
                return Err(ClusterError::FollowUp(request.display().to_string()).into());
            }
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
        Ok(())
    }

    fn plans(&self, transformer: &Arc<Transformer>, workloads: &[Workload]) -> Result<Vec<Arc<Plan>>, Error> {
        self.together(workloads.iter().map(|workload| Ok(workload.plan(transformer.clone())?.plan)).collect())
    }

    /// Deals the work out, and checks that the ranks of each host fit together in its memory and in their control groups.
    fn divide(
        &self,
        transformer: &Arc<Transformer>,
        workloads: &[Workload],
        split: Split,
        device: Option<&Device>,
    ) -> Result<(Division, Footprint), Error> {
        let plans = self.plans(transformer, workloads)?;
        let sections = Vec::from_iter(plans.iter().map(|plan| Sections::of(plan)));
        let division = match split {
            Split::Barriers => Division::barriers(&plans, self.ranks()),
            Split::Layers => Division::layers(&sections, self.ranks()),
        };
        let residence = Residence::of(device);
        let own = division.sections(self.rank(), transformer.config().layers);
        let each = plans
            .iter()
            .zip(&sections)
            .map(|(plan, all)| Footprint::of_rank(transformer.config(), plan, all, own.clone()));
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

/// The requests share one circuit, so all take the lanes that suit the first. Each rank must choose alike, whatever its memory.
fn workloads_of<'a>(
    model: &'a Arc<Model>,
    options: &'a RunOptions,
    jobs: &'a [JobHeader],
    keys: &Keys,
) -> Result<Vec<Workload<'a>>, Error> {
    let under_keys = |job| {
        let workload = Workload::under(model, options, job, &keys.stamp().public)?;
        workload.vet().map(|()| workload)
    };
    let workloads: Vec<_> = jobs.iter().map(under_keys).collect::<Result<_, _>>()?;
    let lanes = workloads[0].divided(Residence::Host, &|_| true)?.lanes;
    Ok(workloads.into_iter().map(|workload| workload.in_lanes(lanes)).collect())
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
    on_event: &mut dyn FnMut(Event),
) -> Result<(Calibration, PublicCache), Error> {
    memory::require(calibration_bytes(workload.model.config(), workload.positions()))?;
    Ok((workload.calibration(on_event)?, PublicCache::new(workload.model, workload.prefix)))
}

/// The time is that of the requests one after another, so a pipeline of several takes less.
fn cost_of(
    plans: &[Arc<Plan>],
    division: &Division,
    footprint: Footprint,
    speed_factor: f64,
) -> Event<'static> {
    let seconds = |plan: &Arc<Plan>| {
        let prediction = match division {
            Division::Barriers { ranks, .. } => plan.predict_barriers(&[*ranks])[0],
            Division::Layers(ranks) => Sections::of(plan).predict(ranks),
        };
        speed_factor * plan.steps().iter().map(|step| step.estimated_seconds).sum::<f64>()
            / prediction.speed_up
    };
    let steps = || plans.iter().flat_map(|plan| plan.steps());
    Event::planned(
        steps().map(|step| step.bootstraps).sum(),
        steps().map(|step| step.lookups).sum(),
        plans.iter().map(seconds).sum(),
        footprint.peak(),
    )
}

/// Counted on the matrices themselves. The last pass reads them all.
fn held_weight_bytes(plan: &Plan) -> u64 {
    let (schedule, mut seen) = (plan.schedule(plan.passes().len() - 1, 0), HashSet::new());
    let matrices = schedule.instructions().filter_map(|(_, node)| node.op.weights());
    matrices.filter(|own| seen.insert(Arc::as_ptr(own))).map(|own| size_of_val(&own.data[..]) as u64).sum()
}
