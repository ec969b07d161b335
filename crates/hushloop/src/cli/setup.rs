//! What most commands do first and last: start threads, read the shared options, load the model, name the file written.

use std::fs;
use std::path::Path;

use hushloop::{Model, Optimization, Options, Params};
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::{Arithmetic, ModelChoice, Optimizations, Request, Threads};

/// Starts the threads. Returns options that name the preset only if the user did, and the preset in force.
pub fn start(arithmetic: &Arithmetic) -> Result<(Options, Params), Failure> {
    start_threads(&arithmetic.threads)?;
    Ok(match arithmetic.params.as_deref().map(Params::named).transpose()? {
        Some(params) => (Options::new().params(params), params),
        None => (Options::new(), Params::default()),
    })
}

pub fn start_threads(threads: &Threads) -> Result<(), Failure> {
    hushloop_engine::require_kernel()?;
    // Zero leaves the choice to rayon.
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads.count.unwrap_or(0)).build_global()?)
}

pub fn with_request(options: Options, request: &Request) -> Options {
    let options = request.template.applied_to(request.sampling.applied_to(options));
    let options = request.padding.applied_to(options);
    let options = request
        .tokens
        .into_iter()
        .fold(request.answer_prefix.iter().fold(options, Options::answer_prefix), Options::tokens);
    request.variables.applied_to(request.system.applied_to(options))
}

/// Has `options` ask for logits if `is_scoring`, which is one step.
pub fn with_scoring(options: Options, request: &Request, is_scoring: bool) -> Result<Options, Failure> {
    if is_scoring && request.tokens.is_some_and(|tokens| tokens > 1) {
        return Err(Failure::NoEffect("-n", "--score or --choice"));
    }
    Ok(options.score(is_scoring))
}

pub fn with_context(options: Options, context: Option<usize>) -> Options {
    context.into_iter().fold(options, Options::context)
}

pub fn with_optimizations(options: Options, choice: &Optimizations) -> Result<Options, Failure> {
    if choice.group_width.is_some() && choice.without.contains(&Optimization::Packing) {
        return Err(Failure::NoEffect("--group-width", "--without packing"));
    }
    let options =
        choice.schemes.applied_to(options.selection(choice.selecting.selection).placement(choice.placement));
    let options = choice.without.iter().copied().fold(options, Options::without);
    Ok(choice.group_width.into_iter().fold(options, Options::group_width))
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
    console.end_stage();
    warn_if_insecure(params, console);
    let mut fields = file_written(path, advice, console);
    fields["secure"] = params.is_secure().into();
    fields
}

/// The same for a further file of one command.
pub fn file_written(path: &Path, advice: &str, console: &Console) -> serde_json::Value {
    let bytes = fs::metadata(path).map_or(0, |about| about.len());
    console.note(&format!("Wrote {} ({}): {advice}", path.display(), HumanBytes(bytes)));
    json!({ "path": path.to_string_lossy(), "bytes": bytes })
}

pub fn warn_if_insecure(params: Params, console: &Console) {
    if !params.is_secure() {
        console.note(&format!("warning: the parameters {} are insecure and protect nothing", params.name()));
    }
}
