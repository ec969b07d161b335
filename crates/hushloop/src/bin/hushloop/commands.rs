//! Each command, as calls to the library.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use hushloop::{ErrorKind, Event, Model, Options, Params};
use hushloop_client::KeyFolder;
use hushloop_protocol::{Hex, Reader, RequestReader};
use hushloop_text::TextError;
use indicatif::HumanBytes;
use serde_json::json;

use crate::answers::{
    note_length, outcome_of, show_answers, show_checks, show_in_batch, warn_if_end_tied, warn_if_unsound,
};
use crate::arguments::{
    Command, Decrypt, Encrypt, Engine, Generate, Manifest, Mode, ModelChoice, Request, Run, Threads,
};
use crate::console::Console;
use crate::prompts::{self, Asked};
use crate::{accuracy, bench, keys, planning, remote, report, service, splitting};

/// The kind of an error in the arguments.
pub const USAGE: &str = "usage";

pub enum Outcome {
    Done,
    CutShort,
    /// The cause has been printed, here or by another rank.
    Failed,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Library(#[from] hushloop::Error),
    #[error(transparent)]
    Bench(#[from] hushloop_bench::BenchError),
    #[error(transparent)]
    Prompt(#[from] TextError),
    #[error(transparent)]
    Unanswered(#[from] remote::Unanswered),
    #[error("cannot read the prompt from {0}: {1}. Check the path and its permissions")]
    PromptFile(PathBuf, io::Error),
    #[error(
        "line {1} of {0} is no prompt. Write each as one JSON string that is not empty, such as \"Hello\""
    )]
    PromptLine(PathBuf, usize),
    #[error("{0} is empty. Give a file that holds text")]
    EmptyText(PathBuf),
    #[error("cannot read the text from {0}: {cause}", cause = .1.to_string().replace("the prompt", "the text"))]
    TextFile(PathBuf, TextError),
    #[error("{0} holds the prompt and is not overwritten. Choose another output path")]
    OverwritesPrompt(PathBuf),
    #[error(
        "cannot start the threads: {0}. Ask for fewer with --threads, or raise the limits on memory and processes"
    )]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error("{0} has no effect with {1}. Leave one of them out")]
    NoEffect(&'static str, &'static str),
    #[error("{0} is not an HTML page and is not overwritten. Choose another path for the report")]
    NotAPage(PathBuf),
    #[error(
        "the response is stale: it answers an earlier request, and a later one has been written to {0} since. \
         To read it all the same, add --request {1}"
    )]
    Stale(PathBuf, String),
    #[error("{0} was made by an earlier release and has no id to check. Leave out --request")]
    NoRequestId(PathBuf),
    #[error(
        "a passphrase is needed, and there is no terminal to ask for it on. Give it in HUSHLOOP_PASSPHRASE"
    )]
    NoTerminal,
    #[error("the two passphrases differ, or are empty. Type the same one twice")]
    PassphrasesDiffer,
    #[error("cannot write to standard output: {0}. Check where it leads")]
    Stdout(io::Error),
}

impl Failure {
    /// What it is about, in JSON.
    pub fn kind(&self) -> &'static str {
        let kind = match self {
            Self::Library(error) => error.kind(),
            Self::Prompt(_) | Self::PromptLine(..) | Self::EmptyText(_) => ErrorKind::Prompt,
            Self::PromptFile(..) | Self::TextFile(..) | Self::OverwritesPrompt(_) => ErrorKind::File,
            Self::NotAPage(_) | Self::Stdout(_) => ErrorKind::File,
            Self::Unanswered(_) => ErrorKind::Server,
            Self::Stale(..) => ErrorKind::Mismatch,
            Self::Threads(_) => ErrorKind::Resources,
            Self::NoTerminal | Self::PassphrasesDiffer => ErrorKind::Passphrase,
            Self::Bench(_) | Self::NoEffect(..) | Self::NoRequestId(_) => return USAGE,
        };
        kind.name()
    }
}

pub fn execute(command: Command, console: &mut Console) -> Result<Outcome, Failure> {
    match command {
        Command::Generate(arguments) => return generate(arguments, console),
        Command::Decrypt(arguments) => return decrypt(arguments, console),
        Command::Manifest(arguments) => manifest(arguments, console)?,
        Command::Keygen(arguments) => keys::keygen(arguments, console)?,
        Command::Encrypt(arguments) => encrypt(arguments, console)?,
        Command::Run(arguments) => match arguments.splitting.split {
            Some(split) => return splitting::run(&arguments, split, console),
            None => run(arguments, console)?,
        },
        Command::Plan(arguments) => planning::plan(arguments, console)?,
        Command::Eval(arguments) => accuracy::eval(arguments, console)?,
        Command::Calibrate(arguments) => accuracy::calibrate(arguments, console)?,
        Command::Serve(arguments) => service::serve(arguments, console)?,
        Command::Submit(arguments) => return remote::submit(arguments, console),
        Command::Jobs(arguments) => remote::jobs(arguments, console)?,
        Command::Status(arguments) => remote::status(arguments, console)?,
        Command::Fetch(arguments) => return remote::fetch(arguments, console),
        Command::Cancel(arguments) => remote::cancel(arguments, console)?,
        Command::Delete(arguments) => remote::delete(arguments, console)?,
        Command::Inspect { file } => {
            let info = hushloop::inspect(file, |event| console.show(event))?;
            console.fields(&report::file(&info));
        }
        Command::Bench(arguments) => bench::execute(arguments, console)?,
    }
    Ok(Outcome::Done)
}

fn generate(arguments: Generate, console: &mut Console) -> Result<Outcome, Failure> {
    let (options, params) = start(&arguments.engine)?;
    let options = planning::with_optimizations(options, &arguments.optimizations)?.verify(arguments.verify);
    if arguments.verify && arguments.mode == Mode::Plain {
        return Err(Failure::NoEffect("--verify", "--mode plain"));
    }
    if arguments.device.named.kind() != "cpu" && arguments.mode != Mode::Encrypted {
        return Err(Failure::NoEffect("--device", "--mode simulate or plain"));
    }
    let asked = prompts::read(&arguments.request, console)?;
    let options = arguments.device.opened_for(options)?;
    let options = with_context(with_request(options, &arguments.request), arguments.context);
    let options = options.ignore_eos(arguments.ending.ignore_eos).mode(match arguments.mode {
        Mode::Encrypted => hushloop::Mode::Encrypted,
        Mode::Simulate => hushloop::Mode::Simulate,
        Mode::Plain => hushloop::Mode::Plain,
    });
    let model = load(&arguments.model, console)?;

    let mut count = 0;
    let on_event = |event: Event| {
        match event {
            Event::Accepted { .. } => warn_if_insecure(params, console),
            Event::Token(token) => {
                count += 1;
                warn_if_unsound(&count.to_string(), token.status, console);
            }
            _ => {}
        }
        console.show(event);
    };
    let generations = match asked {
        Asked::One(prompt) => {
            let generation = hushloop::generate(&model, &prompt, &options, on_event)?;
            console.end_text();
            warn_if_end_tied("", &generation.answer, console);
            show_checks(&generation, "", console);
            console.json(&report::generation(&generation));
            vec![generation]
        }
        Asked::Batch(prompts) => {
            let generations = hushloop::generate_batch(&model, &prompts, &options, on_event)?;
            for (number, generation) in (1..).zip(&generations) {
                show_in_batch(number, &generation.answer, console);
                show_checks(generation, &format!("in prompt {number}, "), console);
            }
            console.json(&report::batch(&generations));
            generations
        }
    };
    let answers = || generations.iter().map(|generation| &generation.answer);
    note_length(answers(), console);
    if arguments.mode == Mode::Encrypted && answers().any(hushloop::Answer::is_cut_short) {
        console.note("note: --mode simulate names the value that left its range");
    }
    Ok(outcome_of(answers()))
}

fn manifest(arguments: Manifest, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.engine)?;
    let model = load(&arguments.model, console)?;
    let options =
        with_context(arguments.schemes.applied_to(arguments.template.applied_to(options)), arguments.context);
    hushloop::write_manifest_with(&model, &arguments.output, &options, |event| console.show(event))?;
    announce(&arguments.output, "a client makes its keys from it", params, console);
    Ok(())
}

fn encrypt(arguments: Encrypt, console: &mut Console) -> Result<(), Failure> {
    start_threads(&arguments.threads)?;
    if let Some(file) = arguments.request.file.as_ref().or(arguments.request.prompts.as_ref())
        && matches!([file, &arguments.output].map(fs::canonicalize), [Ok(source), Ok(target)] if source == target)
    {
        return Err(Failure::OverwritesPrompt(arguments.output));
    }
    let client = keys::open(&arguments.keys, console)?;
    let (options, output) = (with_request(Options::new(), &arguments.request), &arguments.output);
    let (asked, mut request_id) = (prompts::read(&arguments.request, console)?, String::new());
    let on_event = |event: Event| match event {
        Event::RequestId(id) => request_id = id.into(),
        _ => console.show(event),
    };
    match asked {
        Asked::One(prompt) => client.encrypt(&prompt, output, &options, on_event)?,
        Asked::Batch(prompts) => client.encrypt_batch(&prompts, output, &options, on_event)?,
    }
    request_id.parse().into_iter().for_each(|id| KeyFolder(&arguments.keys).log_request(id, output));
    let mut result =
        written(output, &format!("give it to the server. Its id is {request_id}"), client.params(), console);
    result["request_id"] = request_id.into();
    console.json(&result);
    Ok(())
}

fn run(arguments: Run, console: &mut Console) -> Result<(), Failure> {
    // Insecure files pass only if their preset is named, so `params` rates them rightly.
    let (options, params) = start(&arguments.engine)?;
    let options = planning::with_optimizations(options, &arguments.optimizations)?;
    let options = arguments.device.opened_for(options)?;
    let model = load(&arguments.model, console)?;
    let Run { eval_keys, request, output, .. } = &arguments;
    let steps = hushloop::run(&model, eval_keys, request, output, &options, |event| console.show(event))?;
    let mut result = written(output, "give it to the client", params, console);
    result["steps"] = report::steps(&steps);
    console.json(&result);
    Ok(())
}

fn decrypt(arguments: Decrypt, console: &mut Console) -> Result<Outcome, Failure> {
    start_threads(&arguments.threads)?;
    let client = keys::open(&arguments.keys, console)?;
    let options = Options::new().ignore_eos(arguments.ending.ignore_eos);
    let expected = arguments.request.as_deref().map(request_id).transpose()?;
    let answers =
        client.decrypt_all(&arguments.response, &expected.iter().fold(options, Options::answering))?;
    if let (None, Some(id)) = (expected, &answers.request_id) {
        require_fresh(id, &arguments.keys, console)?;
    }
    let outcome = show_answers(&answers, true, client.params(), console);
    console.json(&report::answers(&answers));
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

/// Starts the threads. Returns options that name the preset only if the user did, and the preset in force.
pub fn start(engine: &Engine) -> Result<(Options, Params), Failure> {
    start_threads(&engine.threads)?;
    Ok(match engine.params.as_deref().map(Params::named).transpose()? {
        Some(params) => (Options::new().params(params), params),
        None => (Options::new(), Params::default()),
    })
}

pub fn start_threads(threads: &Threads) -> Result<(), Failure> {
    // Zero leaves the choice to rayon.
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads.count.unwrap_or(0)).build_global()?)
}

pub fn with_request(options: Options, request: &Request) -> Options {
    let options = request.template.applied_to(request.sampling.applied_to(options));
    request.variables.applied_to(request.system.applied_to(options)).tokens(request.tokens)
}

pub fn with_context(options: Options, context: Option<usize>) -> Options {
    context.into_iter().fold(options, Options::context)
}

pub fn load(choice: &ModelChoice, console: &mut Console) -> Result<Model, hushloop::Error> {
    choice.load(|event| console.show(event))
}

pub fn announce(path: &Path, advice: &str, params: Params, console: &mut Console) {
    let result = written(path, advice, params, console);
    console.json(&result);
}

/// Says that a file was written, and returns the same as JSON.
pub fn written(path: &Path, advice: &str, params: Params, console: &mut Console) -> serde_json::Value {
    let bytes = fs::metadata(path).map_or(0, |about| about.len());
    console.end_stage();
    warn_if_insecure(params, console);
    console.note(&format!("Wrote {} ({}): {advice}", path.display(), HumanBytes(bytes)));
    json!({ "path": path.to_string_lossy(), "bytes": bytes, "secure": params.is_secure() })
}

pub fn warn_if_insecure(params: Params, console: &Console) {
    if !params.is_secure() {
        console.note(&format!("warning: the parameters {} are insecure and protect nothing", params.name()));
    }
}
