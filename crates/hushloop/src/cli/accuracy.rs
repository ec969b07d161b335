//! The commands that check the circuit on, and fit it to, a text of the operator's own.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::Args;
use hushloop::Options;
use hushloop_text::{TextError, read_prompt};
use serde_json::json;

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::{Arithmetic, ModelChoice, Optimizations, Selecting, Threads};
use crate::cli::setup::{load, start, start_threads, with_optimizations};
use crate::cli::wording::{System, Template, Variables};

/// Millions of tokens, which take seconds to tokenise.
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    model: ModelChoice,
    /// The text to score
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// Tokens in each window
    #[arg(long, value_name = "W", default_value_t = 127)]
    window: usize,
    /// Windows to score, from the start of the text
    #[arg(long, value_name = "K", default_value_t = 4)]
    windows: usize,
    #[command(flatten)]
    system: System,
    /// Refuse a window of more positions than this [default: the model's limit]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    optimizations: Optimizations,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

#[derive(Args)]
pub struct Calibrate {
    #[command(flatten)]
    model: ModelChoice,
    /// Text of the kind that prompts will be, read beside the default text
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// Multiply the width of every range by this
    #[arg(long, value_name = "M", default_value_t = 1.0, allow_negative_numbers = true)]
    margin: f64,
    /// The most positions of a job that it serves [default: 256, or the model's limit if lower]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    #[command(flatten)]
    system: System,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    threads: Threads,
}

pub fn calibrate(arguments: Calibrate, console: &mut Console) -> Result<(), Failure> {
    start_threads(&arguments.threads)?;
    let options = arguments
        .system
        .applied_to(arguments.template.applied_to(arguments.variables.applied_to(Options::new())));
    let options = arguments
        .context
        .into_iter()
        .fold(options.selection(arguments.selecting.selection), Options::context);
    let text = arguments.text.as_deref().map(read_text).transpose()?.unwrap_or_default();
    let model = load(&arguments.model, console)?;
    hushloop::calibrate(&model, &text, arguments.margin, &options, |event| console.show(event))?;
    console.end_stage();
    console.note(&format!(
        "Jobs of this model, public text and selection now use these ranges, until the cache is deleted. \
         That holds for at least {} positions. Longer jobs may keep the default ranges: --context covers more",
        arguments.context.unwrap_or(model.max_context().min(256))
    ));
    console.json(&json!({ "margin": arguments.margin }));
    Ok(())
}

pub fn eval(arguments: Eval, console: &mut Console) -> Result<(), Failure> {
    let options =
        arguments.template.applied_to(arguments.variables.applied_to(start(&arguments.arithmetic)?.0));
    let options = arguments.context.into_iter().fold(arguments.system.applied_to(options), Options::context);
    let (options, text) =
        (with_optimizations(options, &arguments.optimizations)?, read_text(&arguments.text)?);
    let model = load(&arguments.model, console)?;
    let evaluation =
        hushloop::evaluate(&model, &text, arguments.window, arguments.windows, &options, |event| {
            console.show(event)
        })?;
    console.fields(&json!({
        "plain_perplexity": evaluation.plain_perplexity,
        "simulated_perplexity": evaluation.simulated_perplexity,
        "agreement": evaluation.agreement,
        "out_of_range_windows": evaluation.out_of_range_windows,
    }));
    Ok(())
}

pub fn read_text(path: &Path) -> Result<String, Failure> {
    let text = File::open(path).map_err(TextError::Read).and_then(|file| read_prompt(file, MAX_TEXT_BYTES));
    let text = text.map_err(|error| Failure::TextFile(path.into(), error))?;
    if text.is_empty() { Err(Failure::EmptyText(path.into())) } else { Ok(text) }
}
