//! The clients of `serve`: their grammar, and their calls to the library.

use std::env;
use std::path::{Path, PathBuf};

use clap::Args;
use hushloop::{Client, Event, Job, JobStatus, Options, Remote};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::cli::answers::show_answers;
use crate::cli::console::{Console, duration};
use crate::cli::failure::{Failure, Outcome, Unanswered};
use crate::cli::keys::{OwnCopy, unlocking};
use crate::cli::options::{Arithmetic, Choices, Ending, Request, Scoring, Threads};
use crate::cli::prompts::{self, Asked};
use crate::cli::report;
use crate::cli::setup::{start, start_threads, warn_if_insecure, with_request, with_scoring};

#[derive(Args)]
pub struct Address {
    /// The server, such as http://127.0.0.1:8750. Its token goes in HUSHLOOP_API_KEY
    #[arg(long, value_name = "URL", env = "HUSHLOOP_SERVER", hide_env_values = true)]
    server: String,
    /// Allow plain HTTP to an address that is not loopback. Others on the network can then read the token
    #[arg(long)]
    allow_http: bool,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    address: Address,
    /// The folder of the keys, which are made if it has none
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    keys: PathBuf,
    /// A name that stands for the job's id. It is kept with the keys, and the server never sees it
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Wait until the job has ended, and print its answer as fetch does
    #[arg(long)]
    wait: bool,
    /// With --wait, go on past the model's end token
    #[arg(long, requires = "wait")]
    ignore_eos: bool,
    /// With --wait, print the probability of this answer among the choices. It implies --score
    #[arg(long, value_name = "TEXT", requires = "wait", allow_hyphen_values = true)]
    choice: Vec<String>,
    #[command(flatten)]
    scoring: Scoring,
    /// Have the server keep the job's encrypted KV cache, for follow-ups
    #[arg(long, conflicts_with = "prompts")]
    keep: bool,
    /// Make the next turn after this job, by its id or its label. Its cache is kept in turn
    #[arg(long, value_name = "JOB", conflicts_with = "prompts")]
    after: Option<String>,
    #[command(flatten)]
    own_copy: OwnCopy,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

#[derive(Args)]
pub struct Jobs {
    #[command(flatten)]
    address: Address,
    /// Show the labels that this folder has for the jobs
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    keys: Option<PathBuf>,
}

#[derive(Args)]
pub struct NamedJob {
    #[command(flatten)]
    address: Address,
    /// Refuse a job that was not submitted with the keys in this folder
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    keys: Option<PathBuf>,
    /// The id that submit printed, or with --keys the job's label
    job: String,
}

#[derive(Args)]
pub struct Fetch {
    #[command(flatten)]
    address: Address,
    /// The folder that the job was submitted with
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    keys: PathBuf,
    /// The id that submit printed, or the job's label
    job: String,
    /// Wait until the job has ended
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    ending: Ending,
    #[command(flatten)]
    threads: Threads,
}

pub fn submit(arguments: Submit, console: &mut Console) -> Result<Outcome, Failure> {
    // Insecure keys pass only if their preset is named, so `params` rates them rightly.
    let (options, params) = start(&arguments.arithmetic)?;
    let remote = connect(&arguments.address, console)?;
    let remote = arguments.label.iter().try_fold(remote, |remote, label| remote.labelling(label))?;
    let (options, keys) = (with_request(options, &arguments.request), &arguments.keys);
    let options = unlocking(keys, arguments.own_copy.applied_to(options), console)?;
    let options =
        with_scoring(options, &arguments.request, arguments.scoring.score || !arguments.choice.is_empty())?;
    let mut options = options.choices(&arguments.choice).keep(arguments.keep || arguments.after.is_some());
    let asked = prompts::read(&arguments.request, console)?;
    if let Some(name) = &arguments.after {
        let client = remote.open_keys(keys, &options, |event| console.show(event))?;
        let earlier = remote.find(keys, name, |event| console.show(event))?;
        options =
            options.clone().after(remote.history(&client, &earlier, &options, |event| console.show(event))?);
    }
    let on_event = |event: Event| match event {
        // The ids come first, so that a kill leaves no job without them.
        Event::RequestId(id) => asked.save_ids(keys, id).unwrap_or_else(|error| {
            console.note(&format!(
                "warning: the results will come in the file's order and without their ids: {error}"
            ))
        }),
        _ => console.show(event),
    };
    let job = match &asked {
        Asked::One(prompt) => remote.submit(keys, prompt, &options, on_event)?,
        Asked::Batch(batch) => remote.submit_batch(keys, &batch.prompts, &options, on_event)?,
    };
    console.end_stage();
    if arguments.wait {
        console.note(&format!(
            "Submitted {}. If you stop waiting, it goes on, and fetch gets its answer",
            job.id
        ));
        let client = Client::open_with(keys, &options)?;
        let mut ended = remote.wait(&job.id, |event| console.show(event))?;
        // The response is held to the id that this process drew, whatever the server says now.
        ended.request_id = job.request_id;
        return show_result(
            &remote,
            &client,
            keys,
            ended,
            &options.ignore_eos(arguments.ignore_eos),
            console,
        );
    }
    warn_if_insecure(params, console);
    let mut fields = job_fields(&job, arguments.label.as_deref());
    fields["secure"] = params.is_secure().into();
    console.result(&job.id, &fields);
    Ok(Outcome::Done)
}

pub fn jobs(arguments: Jobs, console: &mut Console) -> Result<(), Failure> {
    let jobs = connect(&arguments.address, console)?.jobs(|event| console.show(event))?;
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for job in &jobs {
        let label = label_of(job, arguments.keys.as_deref())?;
        rows.push(job_fields(job, label.as_deref()));
        let label = label.map(|label| format!("{label}  ")).unwrap_or_default();
        lines.push(format!("{}  {label}{}", job.id, summary(job)));
    }
    let fields = json!({ "jobs": rows });
    if jobs.is_empty() {
        console.note("This token has no jobs on the server");
        console.json(&fields);
    } else {
        console.result(&lines.join("\n"), &fields);
    }
    Ok(())
}

pub fn status(arguments: NamedJob, console: &mut Console) -> Result<(), Failure> {
    let job = look_up(&arguments, console)?.1;
    show_status(&job, &arguments, console)
}

pub fn cancel(arguments: NamedJob, console: &mut Console) -> Result<(), Failure> {
    let (remote, job) = look_up(&arguments, console)?;
    let job = remote.cancel(&job.id, |event| console.show(event))?;
    show_status(&job, &arguments, console)
}

pub fn delete(arguments: NamedJob, console: &mut Console) -> Result<(), Failure> {
    let (remote, job) = look_up(&arguments, console)?;
    remote.delete(&job.id, |event| console.show(event))?;
    arguments.keys.iter().try_for_each(|keys| Remote::remove_label(keys, &job))?;
    console.result(&format!("deleted {}", job.id), &json!({ "id": job.id, "deleted": true }));
    Ok(())
}

pub fn fetch(arguments: Fetch, console: &mut Console) -> Result<Outcome, Failure> {
    start_threads(&arguments.threads)?;
    let remote = connect(&arguments.address, console)?;
    let options = unlocking(
        &arguments.keys,
        Options::new().ignore_eos(arguments.ending.ignore_eos).choices(&arguments.choices.list),
        console,
    )?;
    let client = remote.open_keys(&arguments.keys, &options, |event| console.show(event))?;
    let mut job = remote.find(&arguments.keys, &arguments.job, |event| console.show(event))?;
    if arguments.wait {
        job = remote.wait(&job.id, |event| console.show(event))?;
    }
    show_result(&remote, &client, &arguments.keys, job, &options, console)
}

fn show_result(
    remote: &Remote,
    client: &Client,
    keys: &Path,
    job: Job,
    options: &Options,
    console: &mut Console,
) -> Result<Outcome, Failure> {
    let mut outcome = Err(Unanswered::NotYet(job.status.name()));
    if job.tokens_done > 0 {
        let answers = remote.fetch_all(client, &job, options, |event| console.show(event))?;
        let ids = prompts::saved_ids(keys, &answers)?;
        outcome =
            Ok(show_answers(&answers, &ids, job.status == JobStatus::Completed, client.params(), console));
        let mut fields = report::answers(&answers, &ids);
        fields["id"] = job.id.into();
        fields["job_status"] = job.status.name().into();
        // The scores of a lone prompt have a status of their own.
        if fields["status"].is_null() {
            fields["status"] = job.status.name().into();
        }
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

pub fn connect(address: &Address, console: &Console) -> Result<Remote, Failure> {
    let remote = if address.allow_http { Remote::allowing_http } else { Remote::new }(&address.server)?;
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
    let job = match &arguments.keys {
        Some(keys) => remote.find(keys, &arguments.job, |event| console.show(event))?,
        None => remote.status(&arguments.job, |event| console.show(event))?,
    };
    Ok((remote, job))
}

fn label_of(job: &Job, keys: Option<&Path>) -> Result<Option<String>, hushloop::Error> {
    keys.map_or(Ok(None), |keys| Remote::label_of(keys, job))
}

fn show_status(job: &Job, arguments: &NamedJob, console: &mut Console) -> Result<(), Failure> {
    let label = label_of(job, arguments.keys.as_deref())?;
    console.result(&summary(job), &job_fields(job, label.as_deref()));
    Ok(())
}

fn job_fields(job: &Job, label: Option<&str>) -> Value {
    json!({
        "id": job.id,
        "label": label,
        "request_id": job.request_id,
        "status": job.status.name(),
        "tokens_done": job.tokens_done,
        "new_tokens": job.new_tokens,
        "progress": job.progress,
        "seconds_left": job.seconds_left,
        "queue_position": job.queue_position,
        "seconds_to_start": job.seconds_to_start,
        "waiting_for": job.waiting_for,
        "error": job.error,
        "cache_bytes": job.cache_bytes,
        "after": job.after,
    })
}

fn summary(job: &Job) -> String {
    let left = job.seconds_left.map(|seconds| format!(", about {} left", duration(seconds)));
    let waiting = job.waiting_for.as_ref().map(|want| format!(", waiting for {want}"));
    let place =
        job.queue_position.filter(|&place| place > 0).map(|place| format!(", number {place} in the queue"));
    let start = job.seconds_to_start.map(|seconds| format!(", starts in about {}", duration(seconds)));
    let error = job.error.as_ref().map(|reason| format!("; {reason}"));
    let kept = job.cache_bytes.map(|bytes| format!(", with a kept cache of {}", HumanBytes(bytes)));
    let more: String = [kept, left, waiting, place, start, error].into_iter().flatten().collect();
    format!("{}: {} of {} tokens{more}", job.status.name(), job.tokens_done, job.new_tokens)
}
