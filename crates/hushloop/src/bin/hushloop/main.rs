//! The `hushloop` command line: a thin layer over the library of the same name.

mod accuracy;
mod answers;
mod arguments;
mod bench;
mod commands;
mod console;
mod planning;
mod prompts;
mod remote;
mod report;
mod service;
mod splitting;
mod wording;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Arguments;
use crate::commands::Outcome;
use crate::console::Console;

const WRONG_USAGE: u8 = 2;
const CUT_SHORT: u8 = 3;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // The message may quote an argument.
        Err(error) if error.use_stderr() => {
            Console::new(false).note(error.render().to_string().trim_end());
            return WRONG_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let mut console = Console::new(arguments.json);
    let outcome = commands::execute(arguments.command, &mut console);
    let closed = console.close();
    match outcome.and_then(|outcome| closed.map(|()| outcome).map_err(commands::Failure::Stdout)) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Failed) => ExitCode::FAILURE,
        Ok(Outcome::CutShort) => CUT_SHORT.into(),
        Err(failure) => {
            console.note(&format!("error: {failure}"));
            ExitCode::FAILURE
        }
    }
}
