//! The `keygen` command, and what every command does before it reads a secret key.

use std::env;
use std::path::{Path, PathBuf};

use clap::Args;
use hushloop::{Client, Options};
use hushloop_client::{EVALUATION_FILE, KeyFolder, SECRET_FILE};

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::{Arithmetic, Revision};
use crate::cli::setup::{announce, start};

const PASSPHRASE: &str = "HUSHLOOP_PASSPHRASE";

#[derive(Args)]
pub struct Keygen {
    /// The server's manifest
    #[arg(required_unless_present = "eval_only")]
    manifest: Option<PathBuf>,
    /// The folder for secret.key, eval.keys and the manifest
    #[arg(short, long, value_name = "KEYS")]
    output: PathBuf,
    /// Make eval.keys again from the folder's secret.key
    #[arg(long, conflicts_with_all = ["manifest", "model", "passphrase"])]
    eval_only: bool,
    /// Ask for a passphrase that protects secret.key. One in HUSHLOOP_PASSPHRASE does so without this option
    #[arg(long)]
    passphrase: bool,
    #[command(flatten)]
    own_copy: OwnCopy,
    /// With -m, accept a manifest that leaves out the model's chat template
    #[arg(long, requires = "model")]
    no_chat_template: bool,
    #[command(flatten)]
    arithmetic: Arithmetic,
}

#[derive(Args)]
pub struct OwnCopy {
    /// Refuse a manifest whose tokenizer or chat template is not this model's. Its weights are not needed
    #[arg(short, long)]
    model: Option<String>,
    #[command(flatten)]
    revision: Revision,
}

impl OwnCopy {
    pub fn applied_to(&self, options: Options) -> Options {
        self.model
            .iter()
            .fold(options, |options, model| options.expect_model(model, self.revision.name.as_deref()))
    }
}

pub fn keygen(arguments: Keygen, console: &mut Console) -> Result<(), Failure> {
    let (folder, options) =
        (&arguments.output, arguments.own_copy.applied_to(start(&arguments.arithmetic)?.0));
    let mut options = unlocking(folder, options.chat_template(!arguments.no_chat_template), console)?;
    if arguments.passphrase && !KeyFolder(folder).has(SECRET_FILE) && !has_passphrase() {
        let (first, second) = (ask("New passphrase")?, ask("The same again")?);
        if first != second || first.is_empty() {
            return Err(Failure::PassphrasesDiffer);
        }
        options = options.passphrase(first);
    }
    let params = match &arguments.manifest {
        Some(manifest) => Client::create(manifest, folder, &options, |event| console.show(event))?.params(),
        None => Client::create_eval_keys(folder, &options, |event| console.show(event))?,
    };
    if arguments.passphrase && !KeyFolder(folder).needs_passphrase() {
        console
            .note("warning: the secret.key that was already there has no passphrase, and is left as it is");
    }
    let advice = "give it to the server, and never the secret.key beside it";
    announce(&folder.join(EVALUATION_FILE), advice, params, console);
    Ok(())
}

/// The options with which the secret in `folder` can be read. It warns of one that others can read too.
pub fn unlocking(folder: &Path, options: Options, console: &Console) -> Result<Options, Failure> {
    let path = folder.join(SECRET_FILE);
    if KeyFolder(folder).is_exposed() {
        console
            .note(&format!("warning: other users can read {}. Give it mode 600 with chmod", path.display()));
    }
    if has_passphrase() || !KeyFolder(folder).needs_passphrase() {
        return Ok(options);
    }
    Ok(options.passphrase(ask(&format!(
        "Passphrase for {}",
        hushloop_base::terminal_excerpt(&path.to_string_lossy())
    ))?))
}

pub fn open(folder: &Path, console: &Console) -> Result<Client, Failure> {
    Ok(Client::open_with(folder, &unlocking(folder, Options::new(), console)?)?)
}

fn has_passphrase() -> bool {
    env::var_os(PASSPHRASE).is_some_and(|value| !value.is_empty())
}

/// Reads from the terminal even if standard input holds the prompt, and shows nothing of what is typed.
fn ask(question: &str) -> Result<String, Failure> {
    let terminal = console::Term::stderr();
    let answer = terminal
        .is_term()
        .then(|| terminal.write_str(&format!("{question}: ")).and_then(|()| terminal.read_secure_line()));
    answer.and_then(Result::ok).ok_or(Failure::NoTerminal)
}
