//! `serve` and its clients: their grammar, and their calls to the library.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use hushloop::{Client, Job, JobStatus, Options, Remote, Server, ServerOptions};
use serde_json::{Value, json};

use crate::arguments::{
    DeviceChoice, Ending, Engine, ModelChoice, Optimizations, Request, Template, Threads,
};
use crate::commands::{
    Failure, Outcome, load, show_answers, start, start_threads, warn_if_insecure, with_context, with_request,
};
use crate::console::{Console, duration};
use crate::planning::with_optimizations;
use crate::prompts::{self, Asked};
use crate::report;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    model: ModelChoice,
    /// The folder for the queue, the keys and the results
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address to listen on. Any but loopback needs --api-key-file [default: 127.0.0.1]
    #[arg(long, value_name = "H")]
    host: Option<String>,
    /// The port, or 0 for any free one [default: 8750]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// The clients' tokens, one a line. Each sees only its own keys and jobs
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Tokens that read the metrics of all clients together, and nothing else
    #[arg(long, value_name = "FILE", requires = "api_key_file")]
    metrics_key_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The key sets that one token may store [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_keys: Option<u32>,
    /// The unfinished jobs that one token may have [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_queue: Option<u32>,
    /// How long ended jobs and unused keys are kept [default: 14]
    #[arg(long, value_name = "DAYS", value_parser = value_parser!(u64).range(1..=36_500))]
    keep_days: Option<u64>,
    /// How long a connection may stay silent [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=3600))]
    idle_timeout: Option<u64>,
    /// The most positions that prefix, prompt and new tokens may take [default: 256, or the model's limit if lower]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    optimizations: Optimizations,
    #[command(flatten)]
    engine: Engine,
    #[command(flatten)]
    device: DeviceChoice,
}

#[derive(Args)]
pub struct Address {
    /// The server, such as http://127.0.0.1:8750. Its token goes in HUSHLOOP_API_KEY
    #[arg(long, value_name = "URL")]
    server: String,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    address: Address,
    /// The folder of the keys, which are made if it has none
    #[arg(long)]
    keys: PathBuf,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    engine: Engine,
}

#[derive(Args)]
pub struct NamedJob {
    #[command(flatten)]
    address: Address,
    /// Refuse a job that was not submitted with the keys in this folder
    #[arg(long)]
    keys: Option<PathBuf>,
    /// The id that submit printed
    job: String,
}

#[derive(Args)]
pub struct Fetch {
    #[command(flatten)]
    address: Address,
    /// The folder that the job was submitted with
    #[arg(long)]
    keys: PathBuf,
    /// The id that submit printed
    job: String,
    /// Wait until the job has ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    ending: Ending,
    #[command(flatten)]
    threads: Threads,
}

/// Why a job has no whole answer.
#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error("the job failed on the server: {0}")]
    Failed(String),
    #[error("the job was cancelled after {0} of {1} tokens. Submit it again for the whole answer")]
    Cancelled(usize, usize),
    #[error("the job is {0} and has no finished token yet. Try later, or add --wait")]
    NotYet(&'static str),
}

impl Serve {
    fn server_options(&self) -> ServerOptions {
        let mut options = ServerOptions::new();
        options = self.host.iter().fold(options, ServerOptions::host);
        options = self.port.into_iter().fold(options, ServerOptions::port);
        options = self.api_key_file.iter().fold(options, ServerOptions::api_key_file);
        options = self.metrics_key_file.iter().fold(options, ServerOptions::metrics_key_file);
        options =
            self.tls_cert.iter().zip(&self.tls_key).fold(options, |all, (chain, key)| all.tls(chain, key));
        options = self.max_keys.into_iter().fold(options, ServerOptions::max_keys);
        options = self.max_queue.into_iter().fold(options, ServerOptions::max_queue);
        let keep = self.keep_days.map(|days| Duration::from_secs(days * 24 * 60 * 60));
        options = keep.into_iter().fold(options, ServerOptions::keep);
        self.idle_timeout.map(Duration::from_secs).into_iter().fold(options, ServerOptions::idle_timeout)
    }
}

pub fn serve(arguments: Serve, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.engine)?;
    let options =
        with_context(options, arguments.context).chat_template(!arguments.template.no_chat_template);
    let options = with_optimizations(options, &arguments.optimizations)?;
    let options = arguments.device.opened_for(options)?;
    let model = load(&arguments.model, console)?;
    let server = Server::start(model, &arguments.data, &arguments.server_options(), &options)?;
    console.end_stage();
    warn_if_insecure(params, console);
    if Remote::new(server.url()).is_ok_and(|remote| remote.is_exposed()) {
        console.note(
            "warning: tokens cross the network in the clear. Give --tls-cert, or put a TLS proxy in front",
        );
    }
    console.note(&format!("Listening on {}", server.url()));
    console.json(&json!({ "url": server.url(), "secure": params.is_secure() }));
    server.run(|event| console.show(event));
    Ok(())
}

pub fn submit(arguments: Submit, console: &mut Console) -> Result<(), Failure> {
    // Insecure keys pass only if their preset is named, so `params` rates them rightly.
    let (options, params) = start(&arguments.engine)?;
    let remote = connect(&arguments.address, console)?;
    let (options, keys) = (with_request(options, &arguments.request), &arguments.keys);
    let job = match prompts::read(&arguments.request, console)? {
        Asked::One(prompt) => remote.submit(keys, &prompt, &options, |event| console.show(event))?,
        Asked::Batch(prompts) => {
            remote.submit_batch(keys, &prompts, &options, |event| console.show(event))?
        }
    };
    console.end_stage();
    warn_if_insecure(params, console);
    let mut fields = job_fields(&job);
    fields["secure"] = params.is_secure().into();
    console.result(&job.id, &fields);
    Ok(())
}

pub fn status(arguments: NamedJob, console: &mut Console) -> Result<(), Failure> {
    let job = look_up(&arguments, console)?.1;
    console.result(&summary(&job), &job_fields(&job));
    Ok(())
}

pub fn cancel(arguments: NamedJob, console: &mut Console) -> Result<(), Failure> {
    let (remote, job) = look_up(&arguments, console)?;
    let job = remote.cancel(&job.id, |event| console.show(event))?;
    console.result(&summary(&job), &job_fields(&job));
    Ok(())
}

pub fn fetch(arguments: Fetch, console: &mut Console) -> Result<Outcome, Failure> {
    start_threads(&arguments.threads)?;
    let (remote, client) = (connect(&arguments.address, console)?, Client::open(&arguments.keys)?);
    let mut job = remote.status(&arguments.job, |event| console.show(event))?;
    job.require_keys(&arguments.keys)?;
    if arguments.wait {
        job = remote.wait(&job.id, |event| console.show(event))?;
    }
    let mut outcome = Err(Unanswered::NotYet(job.status.name()));
    if job.tokens_done > 0 {
        let options = Options::new().ignore_eos(arguments.ending.ignore_eos);
        let answers = remote.fetch_all(&client, &job, &options, |event| console.show(event))?;
        outcome = Ok(show_answers(&answers, client.params(), console));
        let mut fields = report::answers(&answers);
        fields["status"] = job.status.name().into();
        console.json(&fields);
    }
    match job.status {
        JobStatus::Failed => outcome = Err(Unanswered::Failed(job.error.unwrap_or_default())),
        JobStatus::Cancelled => outcome = Err(Unanswered::Cancelled(job.tokens_done, job.new_tokens)),
        JobStatus::InProgress if outcome.is_ok() => {
            console.note(
                "note: the job is still running, so more tokens may follow. Fetch again, or add --wait",
            );
        }
        _ => {}
    }
    Ok(outcome?)
}

fn connect(address: &Address, console: &Console) -> Result<Remote, Failure> {
    let remote = Remote::new(&address.server)?;
    if remote.is_exposed() {
        console
            .note("warning: without https, others on the network can read the token and change the manifest");
    }
    let token = env::var_os("HUSHLOOP_API_KEY").unwrap_or_default();
    Ok(match token.to_string_lossy().trim() {
        "" => remote,
        token => remote.api_key(token)?,
    })
}

fn look_up(arguments: &NamedJob, console: &mut Console) -> Result<(Remote, Job), Failure> {
    let remote = connect(&arguments.address, console)?;
    let job = remote.status(&arguments.job, |event| console.show(event))?;
    arguments.keys.iter().try_for_each(|keys| job.require_keys(keys))?;
    Ok((remote, job))
}

fn job_fields(job: &Job) -> Value {
    json!({
        "id": job.id,
        "status": job.status.name(),
        "tokens_done": job.tokens_done,
        "new_tokens": job.new_tokens,
        "progress": job.progress,
        "seconds_left": job.seconds_left,
        "waiting_for": job.waiting_for,
        "error": job.error,
    })
}

fn summary(job: &Job) -> String {
    let left = job.seconds_left.map(|seconds| format!(", about {} left", duration(seconds)));
    let waiting = job.waiting_for.as_ref().map(|want| format!(", waiting for {want}"));
    let error = job.error.as_ref().map(|reason| format!("; {reason}"));
    let more: String = [left, waiting, error].into_iter().flatten().collect();
    format!("{}: {} of {} tokens{more}", job.status.name(), job.tokens_done, job.new_tokens)
}
