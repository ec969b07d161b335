//! The `hushloop` command line: a thin layer over the library of the same name.

mod accuracy;
mod answers;
mod bench;
mod commands;
mod console;
mod failure;
mod files;
mod generate;
mod keys;
mod options;
mod planning;
mod prompt_files;
mod prompts;
mod remote;
mod report;
mod running;
#[cfg(feature = "server")]
mod service;
mod setup;
mod wording;

use std::env;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Arguments;
use crate::console::Console;
use crate::failure::{Failure, Outcome, USAGE};

const WRONG_USAGE: u8 = 2;
const CUT_SHORT: u8 = 3;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // The message may quote an argument.
        Err(error) if error.use_stderr() => {
            let json = env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
            let message = error.render().to_string();
            match message.trim_end().strip_prefix("error: ") {
                Some(cause) => Console::new(json).error(USAGE, cause),
                None => Console::new(false).note(message.trim_end()),
            }
            return WRONG_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let mut console = Console::new(arguments.json);
    let outcome = commands::execute(arguments.command, &mut console);
    let closed = console.close();
    match outcome.and_then(|outcome| closed.map(|()| outcome).map_err(Failure::Stdout)) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Failed) => ExitCode::FAILURE,
        Ok(Outcome::CutShort) => CUT_SHORT.into(),
        Err(failure) => {
            console.error(failure.kind(), &failure.to_string());
            ExitCode::FAILURE
        }
    }
}
