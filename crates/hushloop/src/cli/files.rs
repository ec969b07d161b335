//! The commands that a client and a server run apart, on files. `keygen` is with the keys.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use hushloop::{Event, Options};
use hushloop_client::KeyFolder;
use hushloop_protocol::{Hex, Reader, RequestReader};

use crate::cli::answers::show_answers;
use crate::cli::console::Console;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::options::{
    Arithmetic, Choices, Ending, ModelChoice, Request, SchemeChoice, Scoring, Threads,
};
use crate::cli::prompts::{self, Asked};
use crate::cli::setup::{
    announce, load, start, start_threads, with_context, with_request, with_scoring, written,
};
use crate::cli::wording::Template;
use crate::cli::{keys, report};

#[derive(Args)]
pub struct Manifest {
    #[command(flatten)]
    pub model: ModelChoice,
    /// The manifest to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The most positions that prefix, prompt and new tokens may take [default: 256, or the model's limit if lower]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    #[command(flatten)]
    pub template: Template,
    #[command(flatten)]
    pub schemes: SchemeChoice,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
}

#[derive(Args)]
pub struct Encrypt {
    /// The folder that keygen wrote
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    pub keys: PathBuf,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub scoring: Scoring,
    /// Make the next turn of the conversation that this response ends. run needs that turn's cache
    #[arg(long, value_name = "RESPONSE", conflicts_with = "prompts")]
    pub after: Option<PathBuf>,
    /// The request to write
    #[arg(short, long, value_name = "REQUEST")]
    pub output: PathBuf,
    #[command(flatten)]
    pub threads: Threads,
}

#[derive(Args)]
pub struct Decrypt {
    /// The folder that keygen wrote
    #[arg(long, env = "HUSHLOOP_KEYS", hide_env_values = true)]
    pub keys: PathBuf,
    /// The server's response
    pub response: PathBuf,
    /// Refuse a response to any request but this one: its file, or the id that encrypt printed
    #[arg(long, value_name = "REQUEST")]
    pub request: Option<PathBuf>,
    #[command(flatten)]
    pub choices: Choices,
    #[command(flatten)]
    pub ending: Ending,
    #[command(flatten)]
    pub threads: Threads,
}

pub fn manifest(arguments: Manifest, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let model = load(&arguments.model, console)?;
    let options =
        with_context(arguments.schemes.applied_to(arguments.template.applied_to(options)), arguments.context);
    hushloop::write_manifest_with(&model, &arguments.output, &options, |event| console.show(event))?;
    announce(&arguments.output, "a client makes its keys from it", params, console);
    Ok(())
}

pub fn encrypt(arguments: Encrypt, console: &mut Console) -> Result<(), Failure> {
    start_threads(&arguments.threads)?;
    if let Some(file) = [&arguments.request.file, &arguments.request.messages, &arguments.request.prompts]
        .into_iter()
        .flatten()
        .next()
        && matches!([file, &arguments.output].map(fs::canonicalize), [Ok(source), Ok(target)] if source == target)
    {
        return Err(Failure::OverwritesPrompt(arguments.output));
    }
    let client = keys::open(&arguments.keys, console)?;
    let (options, output) = (with_request(Options::new(), &arguments.request), &arguments.output);
    let options = with_scoring(options, &arguments.request, arguments.scoring.score)?;
    let history = arguments.after.as_ref().map(|response| client.history(response, &options)).transpose()?;
    let followed =
        history.as_ref().and_then(|history| KeyFolder(&arguments.keys).logged_request(history.request_id()));
    if let Some(request) = followed.filter(|request| request.is_replaced) {
        console.note(&format!(
            "note: this follows an earlier request than the one that is now in {}",
            request.file.display()
        ));
    }
    let options = history.into_iter().fold(options, Options::after);
    let (asked, mut request_id) = (prompts::read(&arguments.request, console)?, String::new());
    let on_event = |event: Event| match event {
        Event::RequestId(id) => request_id = id.into(),
        _ => console.show(event),
    };
    match &asked {
        Asked::One(prompt) => client.encrypt(prompt, output, &options, on_event)?,
        Asked::Batch(batch) => client.encrypt_batch(&batch.prompts, output, &options, on_event)?,
    }
    asked.save_ids(&arguments.keys, &request_id)?;
    request_id.parse().into_iter().for_each(|id| KeyFolder(&arguments.keys).log_request(id, output));
    let mut result =
        written(output, &format!("give it to the server. Its id is {request_id}"), client.params(), console);
    result["request_id"] = request_id.into();
    console.json(&result);
    Ok(())
}

pub fn decrypt(arguments: Decrypt, console: &mut Console) -> Result<Outcome, Failure> {
    start_threads(&arguments.threads)?;
    let client = keys::open(&arguments.keys, console)?;
    let options = Options::new().ignore_eos(arguments.ending.ignore_eos).choices(&arguments.choices.list);
    let expected = arguments.request.as_deref().map(request_id).transpose()?;
    let answers =
        client.decrypt_all(&arguments.response, &expected.iter().fold(options, Options::answering))?;
    if let (None, Some(id)) = (expected, &answers.request_id) {
        require_fresh(id, &arguments.keys, console)?;
    }
    let ids = prompts::saved_ids(&arguments.keys, &answers)?;
    let outcome = show_answers(&answers, &ids, true, client.params(), console);
    console.json(&report::answers(&answers, &ids));
    Ok(outcome)
}

/// Refuses the response to a request that a later one has overwritten, and says which file any earlier one answers.
fn require_fresh(id: &str, keys: &Path, console: &Console) -> Result<(), Failure> {
    match id.parse().ok().and_then(|id| KeyFolder(keys).logged_request(id)) {
        Some(request) if request.is_replaced => return Err(Failure::Stale(request.file, id.into())),
        Some(request) if request.is_latest => {}
        Some(request) => console.note(&format!(
            "note: this answers the request that was written to {}, which is not the latest",
            request.file.display()
        )),
        None => console.note(
            "note: this key folder has no record of the request that this answers. --request checks it",
        ),
    }
    Ok(())
}

/// The id that `--request` gives, or that of the request which it names.
fn request_id(given: &Path) -> Result<String, Failure> {
    let id = match given.to_string_lossy().parse::<Hex<16>>() {
        Ok(id) if !given.exists() => Some(id),
        _ => {
            Reader::open(given).and_then(RequestReader::new).map_err(hushloop::Error::from)?.job().request_id
        }
    };
    id.map(|id| id.to_string()).ok_or_else(|| Failure::NoRequestId(given.into()))
}
