//! The `hushloop` program.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    hushloop::cli::main(env::args_os()).into()
}
