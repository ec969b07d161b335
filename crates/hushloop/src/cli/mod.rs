//! The `hushloop` command line: a thin layer over the library of the same name.
//!
//! It is part of the library only so that the Python package can install the same program, and show the same progress
//! and results.

mod accuracy;
mod answers;
mod bench;
mod commands;
pub mod console;
mod failure;
mod files;
mod generate;
mod keys;
mod options;
mod planning;
mod prompt_files;
mod prompts;
#[cfg(feature = "proxy")]
mod proxy;
mod remote;
pub mod report;
mod running;
#[cfg(feature = "server")]
mod service;
mod setup;
mod wording;

use std::ffi::OsString;

use clap::Parser;

use crate::cli::commands::Arguments;
use crate::cli::console::Console;
use crate::cli::failure::{Failure, Outcome, USAGE};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;
const CUT_SHORT: u8 = 3;

/// Runs the program once in this process, and returns its exit code. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let words = Vec::from_iter(arguments);
    let arguments = match Arguments::try_parse_from(&words) {
        Ok(arguments) => arguments,
        // The message may quote an argument.
        Err(error) if error.use_stderr() => {
            let json = words.iter().take_while(|&word| word != "--").any(|word| word == "--json");
            let message = error.render().to_string();
            match message.trim_end().strip_prefix("error: ") {
                Some(cause) => Console::new(json).error(USAGE, cause),
                None => Console::new(false).note(message.trim_end()),
            }
            return WRONG_USAGE;
        }
        Err(help) => {
            // A reader that left early is no failure.
            let _ = help.print();
            return SUCCESS;
        }
    };
    let mut console = Console::new(arguments.json);
    let outcome = commands::execute(arguments.command, &mut console);
    let closed = console.close();
    match outcome.and_then(|outcome| closed.map(|()| outcome).map_err(Failure::Stdout)) {
        Ok(Outcome::Done) => SUCCESS,
        Ok(Outcome::Failed) => FAILURE,
        Ok(Outcome::CutShort) => CUT_SHORT,
        Err(failure) => {
            console.error(failure.kind(), &failure.to_string());
            FAILURE
        }
    }
}
