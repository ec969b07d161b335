//! The list of commands, each with its help and its example.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::cli::bench::Bench;
use crate::cli::console::Console;
use crate::cli::failure::{Failure, Outcome};
#[cfg(feature = "proxy")]
use crate::cli::proxy;
#[cfg(feature = "server")]
use crate::cli::service;
use crate::cli::{accuracy, bench, files, generate, keys, planning, remote, report, running};

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 failed, 2 wrong usage, 3 the answer was cut short because a value left its range.";

/// Run a pretrained language model on an encrypted prompt.
#[derive(Parser)]
#[command(before_help = r#"Example: hushloop generate "ROMEO:""#)]
#[command(name = "hushloop", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object on standard output
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Do the whole job on one machine, as both client and server
    #[command(
        before_help = r#"Example: hushloop generate -m openai-community/gpt2 "The capital of France is" -n 3"#
    )]
    Generate(generate::Generate),
    /// Server: describe a model for clients, with no weights
    #[command(before_help = "Example: hushloop manifest -m openai-community/gpt2 -o gpt2.manifest")]
    Manifest(files::Manifest),
    /// Client: make a secret key and the evaluation keys for a manifest
    #[command(before_help = "Example: hushloop keygen gpt2.manifest -o keys")]
    Keygen(keys::Keygen),
    /// Client: encrypt a prompt into a request
    #[command(
        before_help = r#"Example: hushloop encrypt --keys keys "The capital of France is" -n 3 -o request"#
    )]
    Encrypt(files::Encrypt),
    /// Server: answer a request, with no secret and no client
    #[command(
        before_help = "Example: hushloop run -m openai-community/gpt2 --eval-keys keys/eval.keys request -o response"
    )]
    Run(running::Run),
    /// Client: decrypt a response and print its text
    #[command(before_help = "Example: hushloop decrypt --keys keys response")]
    Decrypt(files::Decrypt),
    /// Server: take keys and jobs over HTTP, and keep them through crashes
    #[cfg(feature = "server")]
    #[command(before_help = "Example: hushloop serve -m openai-community/gpt2 --data data")]
    Serve(service::Serve),
    /// Client: queue a prompt on a server, and print the job's id
    #[command(
        before_help = r#"Example: hushloop submit --server http://127.0.0.1:8750 --keys keys "The capital of France is""#
    )]
    Submit(remote::Submit),
    /// Client: list your jobs on a server
    #[command(before_help = "Example: hushloop jobs --server http://127.0.0.1:8750")]
    Jobs(remote::Jobs),
    /// Client: show where a job stands
    #[command(before_help = "Example: hushloop status --server http://127.0.0.1:8750 JOB")]
    Status(remote::NamedJob),
    /// Client: decrypt and print a job's finished tokens
    #[command(before_help = "Example: hushloop fetch --server http://127.0.0.1:8750 --keys keys --wait JOB")]
    Fetch(remote::Fetch),
    /// Client: stop a job
    #[command(before_help = "Example: hushloop cancel --server http://127.0.0.1:8750 JOB")]
    Cancel(remote::NamedJob),
    /// Client: remove an ended job and its result from the server
    #[command(before_help = "Example: hushloop delete --server http://127.0.0.1:8750 JOB")]
    Delete(remote::NamedJob),
    /// Client: answer OpenAI's API on this machine, with encrypted jobs on a server
    #[cfg(feature = "proxy")]
    #[command(before_help = "Example: hushloop proxy --server http://127.0.0.1:8750 --keys keys")]
    Proxy(proxy::Proxy),
    /// Tell what a job will cost, without keys and even without weights
    #[command(
        before_help = r#"Example: hushloop plan -m openai-community/gpt2 "The capital of France is" -n 8"#
    )]
    Plan(planning::Plan),
    /// Compare the simulated circuit with the plain model on a text
    #[command(before_help = "Example: hushloop eval -m openai-community/gpt2 --text sample.txt")]
    Eval(accuracy::Eval),
    /// Server: set a model's ranges for your own kind of text
    #[command(before_help = "Example: hushloop calibrate -m openai-community/gpt2 --text sample.txt")]
    Calibrate(accuracy::Calibrate),
    /// Check any Hushloop file and show what it tells without a key
    #[command(before_help = "Example: hushloop inspect request")]
    Inspect {
        /// A manifest, key, request, response or checkpoint
        file: PathBuf,
    },
    /// Measure the speed and the precision of the arithmetic
    #[command(subcommand)]
    #[command(before_help = "Example: hushloop bench bootstrap")]
    Bench(Bench),
}

pub fn execute(command: Command, console: &mut Console) -> Result<Outcome, Failure> {
    match command {
        Command::Generate(arguments) => return generate::generate(arguments, console),
        Command::Decrypt(arguments) => return files::decrypt(arguments, console),
        Command::Manifest(arguments) => files::manifest(arguments, console)?,
        Command::Keygen(arguments) => keys::keygen(arguments, console)?,
        Command::Encrypt(arguments) => files::encrypt(arguments, console)?,
        Command::Run(arguments) => return running::run(arguments, console),
        Command::Plan(arguments) => planning::plan(arguments, console)?,
        Command::Eval(arguments) => accuracy::eval(arguments, console)?,
        Command::Calibrate(arguments) => accuracy::calibrate(arguments, console)?,
        #[cfg(feature = "server")]
        Command::Serve(arguments) => service::serve(arguments, console)?,
        Command::Submit(arguments) => return remote::submit(arguments, console),
        Command::Jobs(arguments) => remote::jobs(arguments, console)?,
        Command::Status(arguments) => remote::status(arguments, console)?,
        Command::Fetch(arguments) => return remote::fetch(arguments, console),
        Command::Cancel(arguments) => remote::cancel(arguments, console)?,
        Command::Delete(arguments) => remote::delete(arguments, console)?,
        #[cfg(feature = "proxy")]
        Command::Proxy(arguments) => proxy::proxy(arguments, console)?,
        Command::Inspect { file } => {
            let info = hushloop::inspect(file, |event| console.show(event))?;
            console.fields(&report::file(&info));
        }
        Command::Bench(arguments) => bench::execute(arguments, console)?,
    }
    Ok(Outcome::Done)
}
