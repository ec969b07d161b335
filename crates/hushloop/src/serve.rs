//! The HTTP service, joined to a model. Nothing here sees a secret.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hushloop_engine::{EngineError, Files, Monitor, Workload, answer, require_model};
use hushloop_memory::{self as memory, Shortage};
use hushloop_protocol::{Fault, FileError, JobHeader};
use hushloop_server::{Expert, Halt, Service, Settings, Task};
use indicatif::HumanBytes;

use crate::manifest::{complete_manifest, offered_manifest};
use crate::{Cancellation, Error, ErrorKind, Event, Model, Options, Selection};

/// A page of English is about 700 tokens. This leaves room for an instruction and an answer.
const DEFAULT_CONTEXT: usize = 1024;
/// Once this share of a job has been timed, its own speed replaces the planner's estimate.
const TIMED_SHARE: f64 = 0.02;

/// Where a [`Server`] listens, and what it allows each client.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerOptions(Settings);

impl ServerOptions {
    /// The defaults: `127.0.0.1`, port 8750, no tokens and no TLS.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name or address to listen on. Any but loopback needs [`Self::api_key_file`].
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.0.host = host.into();
        self
    }

    /// Zero lets the system choose, and [`Server::url`] then tells.
    pub fn port(mut self, port: u16) -> Self {
        self.0.port = port;
        self
    }

    /// The clients' bearer tokens, one a line, as `TOKEN` or `TOKEN client=NAME`. Each client sees only its own
    /// keys and jobs, and one with a name keeps them when its token is replaced.
    pub fn api_key_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.api_key_file = Some(file.into());
        self
    }

    /// Tokens that read the metrics of all clients together, and nothing else.
    pub fn metrics_key_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.metrics_key_file = Some(file.into());
        self
    }

    /// Serves HTTPS with this certificate chain and private key, both PEM files.
    pub fn tls(mut self, certificates: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.0.tls = Some((certificates.into(), key.into()));
        self
    }

    /// The key sets that one token may have, unfinished uploads included. The default is 16.
    pub fn max_keys(mut self, count: u32) -> Self {
        self.0.limits.keys = count;
        self
    }

    /// The unfinished jobs that one token may have. The default is 64.
    pub fn max_queue(mut self, count: u32) -> Self {
        self.0.limits.queue = count;
        self
    }

    /// The bytes of kept caches that one token may have, with the estimates for its unfinished jobs that will keep
    /// one. The default is 32 GiB. At zero, no job may keep its cache.
    pub fn max_cache_bytes(mut self, bytes: u64) -> Self {
        self.0.limits.cache_bytes = bytes;
        self
    }

    /// Whether a job may ask for the next token's logits, which tell much about the model's weights. By default
    /// it may. A classifier gives its labels either way.
    pub fn scoring(mut self, allowed: bool) -> Self {
        self.0.scoring = allowed;
        self
    }

    /// How long ended jobs, their caches and unused keys are kept. The default is 14 days.
    pub fn keep(mut self, time: Duration) -> Self {
        self.0.limits.keep = time;
        self
    }

    /// How long a connection may stay silent, from a second to an hour. The default is 30 seconds.
    pub fn idle_timeout(mut self, time: Duration) -> Self {
        self.0.limits.idle = time.clamp(Duration::from_secs(1), Duration::from_secs(3600));
        self
    }
}

/// A service that takes keys and jobs over HTTP, and keeps them in a folder until they are fetched.
///
/// Its process may be killed at any time. A new one on the same folder goes on from the latest checkpoint.
pub struct Server {
    service: Service,
    model: Model,
    options: Options,
}

impl Server {
    /// Opens or makes the folder `data`, and starts to answer requests. No job runs before [`Self::run`].
    ///
    /// It reads those `options` that [`write_manifest`](crate::write_manifest) and [`run`](crate::run) read.
    /// The context is 1,024 positions by default, or the model's limit if that is lower. Like the former, it may first
    /// calibrate the model. It ignores their [cancellation](Options::cancellation): [`Self::stopper`] stops it.
    pub fn start(
        model: Model,
        data: impl AsRef<Path>,
        server_options: &ServerOptions,
        options: &Options,
    ) -> Result<Self, Error> {
        Self::start_with(model, data, server_options, options, |_| {})
    }

    /// The same, with the calibration's progress.
    pub fn start_with(
        model: Model,
        data: impl AsRef<Path>,
        server_options: &ServerOptions,
        options: &Options,
        mut on_event: impl FnMut(Event),
    ) -> Result<Self, Error> {
        options.run.device.opened()?;
        let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(model.max_context()));
        let manifest = offered_manifest(&model, &options.clone().context(context))?;
        // The queue stops its own jobs. One that the caller's switch stopped would be started again at once.
        let options = &options.clone().cancellation(&Cancellation::new());
        let expert = Planner { model: model.clone(), options: options.clone(), turn: Mutex::new(()) };
        let complete = |manifest: &mut _| complete_manifest(manifest, &model, options, &mut on_event);
        let service = Service::start(manifest, complete, Box::new(expert), data.as_ref(), &server_options.0)?;
        Ok(Self { service, model, options: options.clone() })
    }

    /// Where it listens, such as `http://127.0.0.1:8750`.
    pub fn url(&self) -> &str {
        self.service.url()
    }

    /// Whether other machines can reach it without TLS, so that tokens cross the network in the clear.
    pub fn is_exposed(&self) -> bool {
        self.service.is_exposed()
    }

    /// A function that makes [`Self::run`] return, from any thread.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let stopper = self.service.stopper();
        move || stopper.stop()
    }

    /// Runs jobs, one at a time and for each client in turn, until it is stopped. Its log comes as
    /// [`Event::Notice`], each line with its time.
    pub fn run(self, mut on_event: impl FnMut(Event)) {
        // What each waiting job needs, so that it is planned again only when that much is free.
        let mut needs = HashMap::new();
        self.service
            .work(&mut |task| self.attempt(task, &mut needs), &mut |line| on_event(Event::Notice(line)));
    }

    fn attempt(&self, task: &mut Task, needs: &mut HashMap<PathBuf, u64>) -> Result<(), Halt> {
        let [keys, request, checkpoint, response] =
            [task.keys(), task.request(), task.checkpoint(), task.response()].map(Path::to_owned);
        let [earlier_cache, cache] =
            [task.earlier_cache(), task.cache()].map(|path| path.map(Path::to_owned));
        let waits = |needed| Halt::Waits(format!("{} of free memory on the server", HumanBytes(needed)));
        needs.retain(|request, _| request.exists());
        // A job whose limit has been lowered meanwhile goes on to fail.
        let may_wait = |&&needed: &&u64| !memory::has(needed) && memory::could_have(needed);
        if let Some(&needed) = needs.get(&request).filter(may_wait) {
            return Err(waits(needed));
        }
        // The job that met a device's failure has failed. The others need not.
        if let Err(error) = self.options.run.device.opened() {
            return Err(Halt::Waits(format!("the server's device ({error})")));
        }

        let files = Files {
            keys: &keys,
            request: &request,
            checkpoint: &checkpoint,
            response: &response,
            from_cache: earlier_cache.as_deref(),
            save_cache: cache.as_deref(),
        };
        let watch = Watch { task: RefCell::new(task), estimate: Cell::new(0.0), first: Cell::new(None) };
        let Err(error) =
            answer(&self.model.0, files, &self.options.run, &watch, &mut |event| watch.see(event))
        else {
            return Ok(());
        };
        let fault = error.cause::<FileError>().map(|error| &error.fault);
        let is_at_fault = |path: &Path| {
            error.cause::<FileError>().is_some_and(|error| error.file == path.display().to_string())
        };
        Err(match (error.cause::<Shortage>(), fault) {
            _ if error.kind() == ErrorKind::Cancelled => Halt::Interrupted,
            (Some(&Shortage { needed, .. }), _) if memory::could_have(needed) => {
                needs.insert(request, needed);
                waits(needed)
            }
            (_, Some(Fault::Write(_) | Fault::NoSpace { .. })) => {
                Halt::Waits("space on the server's disk".into())
            }
            // The message names the server's own paths.
            _ if error.kind() == ErrorKind::File => {
                task.log(&error.to_string());
                let reason = if earlier_cache.as_deref().is_some_and(is_at_fault) {
                    "the kept cache that this job goes on from is damaged or missing. \
                     Submit the whole conversation again with --keep"
                } else {
                    "the server's copy of the keys or of the request is damaged. \
                     Delete the keys with DELETE /v1/keys/ID, and submit again"
                };
                Halt::Failed(reason.into())
            }
            _ => Halt::Failed(error.to_string()),
        })
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Server").field("url", &self.url()).finish_non_exhaustive()
    }
}

/// Answers the queue's questions about jobs that have not started.
struct Planner {
    model: Model,
    options: Options,
    /// Held while a submission is planned, so that many at once cannot take the running job's processors and memory.
    turn: Mutex<()>,
}

impl Planner {
    fn workload<'a>(&'a self, job: &'a JobHeader) -> Result<Workload<'a>, EngineError> {
        let workload = Workload::under(&self.model.0, &self.options.run, job, &job.stamp.public)?;
        if job.keep { workload.keeping(job) } else { Ok(workload) }
    }
}

impl Expert for Planner {
    fn vet(&self, job: &JobHeader) -> Result<(), String> {
        if job.temperature > 0.0 && self.options.run.selection == Selection::CutMax {
            return Err("this server chooses tokens by CutMax, which offers no temperature above 0".into());
        }
        let fits = || {
            require_model(&self.model.0, &job.stamp.public)?;
            self.workload(job)?.vet()
        };
        fits().map_err(|cause| cause.to_string())
    }

    fn seconds(&self, job: &JobHeader) -> Option<f64> {
        let plan = self.workload(job).ok()?.assumed_plan().ok()?;
        Some(plan.steps().iter().map(|step| step.estimated_seconds).sum())
    }

    fn cache_bytes(&self, job: &JobHeader) -> Result<u64, String> {
        // A poisoned lock is held all the same, and guards no data.
        let _turn = self.turn.lock();
        let workload = self.workload(job).map_err(|cause| cause.to_string())?;
        workload.assumed_plan().map(|plan| plan.cache_bytes()).map_err(|cause| cause.to_string())
    }
}

/// Tells the queue how its job is doing.
struct Watch<'a, 'b> {
    task: RefCell<&'a mut Task<'b>>,
    /// The planner's seconds for the whole job.
    estimate: Cell<f64>,
    /// When the timing began, and the share that was done by then.
    first: Cell<Option<(Instant, f64)>>,
}

impl Watch<'_, '_> {
    fn see(&self, event: Event) {
        let mut task = self.task.borrow_mut();
        match event {
            // Preparations cannot be interrupted. `proceeds` gets the same answer after them.
            Event::Accepted { .. } => drop(task.started()),
            Event::Planned { estimated_seconds, .. } => self.estimate.set(estimated_seconds),
            Event::Notice(line) => task.log(line),
            _ => {}
        }
    }
}

fn interrupted(_: Halt) -> Error {
    EngineError::Cancelled.into()
}

impl Monitor for Watch<'_, '_> {
    const SHOWS_TOKENS: bool = true;

    fn begins(&self, pass: usize, passes: usize) {
        self.task.borrow_mut().log(&format!("pass {pass} of {passes}"));
    }

    fn proceeds(&self, share: f64) -> Result<(), Error> {
        let (start, first) = self.first.get().unwrap_or((Instant::now(), share));
        self.first.set(Some((start, first)));
        let timed = share - first;
        let whole =
            if timed < TIMED_SHARE { self.estimate.get() } else { start.elapsed().as_secs_f64() / timed };
        self.task.borrow_mut().progress(share, whole * (1.0 - share)).map_err(interrupted)
    }

    fn saved(&self, tokens_done: usize) -> Result<(), Error> {
        self.task.borrow_mut().saved(tokens_done).map_err(interrupted)
    }

    fn unwritable(&self, error: FileError) -> Result<(), Error> {
        self.first.set(None);
        self.task.borrow_mut().pause(&error).map_err(interrupted)
    }
}
