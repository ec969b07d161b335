//! The `plan` command.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args};
use hushloop::{Event, Options, Subject};

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::{Arithmetic, DeviceChoice, ModelChoice, Optimizations, Request, Revision, Scoring};
use crate::cli::prompts::{self, Asked};
use crate::cli::setup::{load, start, with_context, with_optimizations, with_request, with_scoring};

#[derive(Args)]
#[command(
    group = ArgGroup::new("length").args(["prompt", "file", "messages", "prompts", "prompt_tokens"]),
    mut_arg("prompt", |prompt| prompt.help("The prompt, which is only counted [default: standard input]")),
)]
pub struct Plan {
    /// A Hugging Face id, a folder, random:SHAPE, or for a projection a config.json or a SHAPE [default: the bundled model]
    #[arg(short, long)]
    pub model: Option<String>,
    #[command(flatten)]
    pub revision: Revision,
    /// In place of a prompt, its encrypted tokens, a chat template's included. --system adds its own, and then they are padded
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub prompt_tokens: Option<usize>,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub scoring: Scoring,
    /// Taken as by generate, where it implies --score.
    #[arg(long, hide = true, allow_hyphen_values = true)]
    pub choice: Vec<String>,
    /// Plan a first turn whose cache is kept, which calibrates the model for the whole context
    #[arg(long)]
    pub keep: bool,
    /// Plan a follow-up to this response. It takes no keys
    #[arg(long, value_name = "RESPONSE")]
    pub after: Option<PathBuf>,
    /// Plan a follow-up to a first turn of this many prompt tokens, and as many new tokens as -n
    #[arg(long, value_name = "N", conflicts_with = "after")]
    pub after_tokens: Option<NonZeroUsize>,
    /// Also print the steps, the stages, the barriers, the keys' security and each choice of scheme
    #[arg(long)]
    pub details: bool,
    /// The context of the manifest that the job is for [default: enough for the job]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// Plan a batch of this many prompts of that length
    #[arg(long, value_name = "N", conflicts_with = "prompts")]
    pub batch: Option<NonZeroUsize>,
    /// Also cost the job on this many ranks of `run --split`
    #[arg(long, value_name = "R", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub ranks: Option<usize>,
    /// Find the fewest ranks that hold the job with this many GiB each [default: this machine's free memory]
    #[arg(long, value_name = "GIB", requires = "ranks", value_parser = clap::value_parser!(u32).range(1..))]
    pub rank_memory: Option<u32>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Taken as by generate, so that one set of options serves both. It changes no cost.
    #[arg(long, hide = true)]
    pub ignore_eos: bool,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

pub fn plan(arguments: Plan, console: &mut Console) -> Result<(), Failure> {
    let options = with_optimizations(start(&arguments.arithmetic)?.0, &arguments.optimizations)?;
    let options =
        with_request(with_context(options, arguments.context), &arguments.request).keep(arguments.keep);
    let options = arguments.after.iter().fold(options, Options::plan_after);
    let options = arguments.after_tokens.into_iter().fold(options, Options::plan_after_tokens);
    let is_scoring = arguments.scoring.score || !arguments.choice.is_empty();
    let mut options = match arguments.after_tokens {
        Some(_) => options.score(is_scoring),
        None => with_scoring(options, &arguments.request, is_scoring)?,
    };
    let asked =
        arguments.prompt_tokens.is_none().then(|| prompts::read(&arguments.request, console)).transpose()?;
    if let Some(path) = &arguments.report {
        if holds_something_else(path) {
            return Err(Failure::NotAPage(path.clone()));
        }
        options = options.report(path);
    }
    let (choice, loaded) = (ModelChoice { model: arguments.model, revision: arguments.revision }, &mut None);
    let subject = match (&choice.model, &choice.revision.name) {
        (Some(name), None) => Subject::from(name.as_str()),
        _ => Subject::from(&*loaded.insert(load(&choice, console)?)),
    };
    let options = arguments.batch.into_iter().fold(options, Options::batch);
    let options = arguments.ranks.and_then(NonZeroUsize::new).into_iter().fold(options, Options::ranks);
    let options =
        arguments.rank_memory.map(|gib| u64::from(gib) << 30).into_iter().fold(options, Options::rank_memory);
    let options = options.device(arguments.device.named);
    let on_event = |event: Event| console.show(event);
    let forecast = match asked {
        Some(Asked::One(prompt)) => hushloop::plan_prompt(subject, &prompt, &options, on_event)?,
        Some(Asked::Batch(batch)) => hushloop::plan_batch(subject, &batch.prompts, &options, on_event)?,
        None => hushloop::plan(subject, arguments.prompt_tokens.unwrap_or_default(), &options, on_event)?,
    };
    console.end_stage();
    console.show(Event::Text(&if arguments.details {
        format!("{forecast:#}")
    } else {
        forecast.to_string()
    }));
    console.json(&serde_json::from_str(&forecast.to_json()).expect("a forecast writes valid JSON"));
    if let Some(path) = &arguments.report {
        console.note(&format!("Wrote {}: open it in a browser", path.display()));
    }
    Ok(())
}

/// Whether a file with content but no page's name is there, such as the `config.json` being planned for.
fn holds_something_else(path: &Path) -> bool {
    const OPENING: &[u8] = b"<!doctype html";
    let is_named_as_page = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    let mut start = Vec::new();
    let has_content = path.is_file()
        && File::open(path)
            .and_then(|file| file.take(OPENING.len() as u64).read_to_end(&mut start))
            .is_ok_and(|read| read > 0);
    has_content && !is_named_as_page && !start.eq_ignore_ascii_case(OPENING)
}
