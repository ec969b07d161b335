//! The `generate` command.

use clap::{Args, ValueEnum};
use hushloop::{Event, Input};

use crate::cli::answers::{
    note_length, outcome_of, show_alone, show_checks, show_in_batch, warn_if_end_tied, warn_if_unsound,
};
use crate::cli::console::Console;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::options::{Arithmetic, Choices, DeviceChoice, Ending, ModelChoice, Optimizations, Request};
use crate::cli::prompts::{self, Asked};
use crate::cli::report;
use crate::cli::setup::{
    load, start, warn_if_insecure, with_context, with_optimizations, with_request, with_scoring,
};

#[derive(Args)]
pub struct Generate {
    #[command(flatten)]
    pub model: ModelChoice,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub choices: Choices,
    /// A follow-up to the answer, which goes on from the kept cache. Repeat it for more turns
    #[arg(long, value_name = "TEXT", conflicts_with = "prompts")]
    pub then: Vec<String>,
    #[command(flatten)]
    pub ending: Ending,
    /// How to compute
    #[arg(long, value_enum, default_value_t = Mode::Encrypted)]
    pub mode: Mode,
    /// Refuse a job of more positions than this [default: the model's limit]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// Compare each step with the plain model: its token and its final hidden state
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// Under encryption
    Encrypted,
    /// The same circuit on clear values, with modelled noise
    Simulate,
    /// The exact model, in the clear
    Plain,
}

pub fn generate(arguments: Generate, console: &mut Console) -> Result<Outcome, Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let options = with_optimizations(options, &arguments.optimizations)?.verify(arguments.verify);
    if arguments.verify && arguments.mode == Mode::Plain {
        return Err(Failure::NoEffect("--verify", "--mode plain"));
    }
    if arguments.device.named.kind() != "cpu" && arguments.mode != Mode::Encrypted {
        return Err(Failure::NoEffect("--device", "--mode simulate or plain"));
    }
    let choices = &arguments.choices.list;
    if arguments.verify && !choices.is_empty() {
        return Err(Failure::NoEffect("--verify", "--choice"));
    }
    // In a conversation, -n is for the turns before the one that is scored.
    let is_one_step = !choices.is_empty() && arguments.then.is_empty();
    let options = with_scoring(options, &arguments.request, is_one_step)?.choices(choices);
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
        Asked::One(prompt) if arguments.then.is_empty() => {
            let generation = hushloop::generate(&model, &prompt, &options, on_event)?;
            if generation.answer.scores.is_some() {
                show_alone(&generation.answer, "", console);
            } else {
                console.end_text();
                warn_if_end_tied("", &generation.answer, console);
            }
            show_checks(&generation, "", console);
            console.json(&report::generation(&generation));
            vec![generation]
        }
        Asked::One(prompt) => {
            let turns =
                Vec::from_iter([prompt].into_iter().chain(arguments.then.iter().cloned().map(Input::Text)));
            let generations = hushloop::generate_chat(&model, &turns, &options, on_event)?;
            for (number, generation) in (1..).zip(&generations) {
                show_alone(&generation.answer, &format!(" of turn {number}"), console);
                show_checks(generation, &format!("in turn {number}, "), console);
            }
            console.json(&report::chat(&generations));
            if generations.len() < turns.len() {
                console.note(&format!(
                    "warning: a value left its range in turn {}, so no turn can follow it",
                    generations.len()
                ));
                return Ok(Outcome::CutShort);
            }
            generations
        }
        Asked::Batch(batch) => {
            let generations = hushloop::generate_batch(&model, &batch.prompts, &options, on_event)?;
            let ids = if batch.has_ids() { &batch.ids[..] } else { &[] };
            for (number, generation) in (1..).zip(&generations) {
                show_in_batch(number, &generation.answer, ids, console);
                show_checks(generation, &format!("in prompt {number}, "), console);
            }
            console.json(&report::batch(&generations, ids));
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
