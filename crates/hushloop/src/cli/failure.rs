//! How a command ends.

use std::io;
use std::path::PathBuf;

use hushloop::ErrorKind;
use hushloop_text::TextError;

use crate::cli::prompt_files::Flaw;

/// The kind of an error in the arguments.
pub const USAGE: &str = "usage";

pub enum Outcome {
    Done,
    CutShort,
    /// The cause has been printed, here or by another rank.
    Failed,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Library(#[from] hushloop::Error),
    #[error(transparent)]
    Bench(#[from] hushloop_bench::BenchError),
    #[error(transparent)]
    Prompt(#[from] TextError),
    #[error(transparent)]
    Unanswered(#[from] Unanswered),
    #[error("cannot read the prompt from {0}: {1}. Check the path and its permissions")]
    PromptFile(PathBuf, io::Error),
    #[error("{1} of {0} is no prompt: {2}")]
    NoPrompt(PathBuf, String, Flaw),
    #[error("{0} holds no messages: {1}")]
    NoMessages(PathBuf, Flaw),
    #[error("{0} is empty. Give a file that holds text")]
    EmptyText(PathBuf),
    #[error("cannot read the text from {0}: {cause}", cause = .1.to_string().replace("the prompt", "the text"))]
    TextFile(PathBuf, TextError),
    #[error("{0} holds the prompt and is not overwritten. Choose another output path")]
    OverwritesPrompt(PathBuf),
    #[error(
        "cannot start the threads: {0}. Ask for fewer with --threads, or raise the limits on memory and processes"
    )]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error("{0} has no effect with {1}. Leave one of them out")]
    NoEffect(&'static str, &'static str),
    #[error("{0} is not an HTML page and is not overwritten. Choose another path for the report")]
    NotAPage(PathBuf),
    #[error(
        "the response is stale: it answers an earlier request, and a later one has been written to {0} since. \
         To read it all the same, add --request {1}"
    )]
    Stale(PathBuf, String),
    #[error("{0} was made by an earlier release and has no id to check. Leave out --request")]
    NoRequestId(PathBuf),
    #[error(
        "a passphrase is needed, and there is no terminal to ask for it on. Give it in HUSHLOOP_PASSPHRASE"
    )]
    NoTerminal,
    #[error("the two passphrases differ, or are empty. Type the same one twice")]
    PassphrasesDiffer,
    #[error("cannot write to standard output: {0}. Check where it leads")]
    Stdout(io::Error),
}

impl Failure {
    /// What it is about, in JSON.
    pub fn kind(&self) -> &'static str {
        let kind = match self {
            Self::Library(error) => error.kind(),
            Self::Prompt(_) | Self::NoPrompt(..) | Self::NoMessages(..) | Self::EmptyText(_) => {
                ErrorKind::Prompt
            }
            Self::PromptFile(..) | Self::TextFile(..) | Self::OverwritesPrompt(_) => ErrorKind::File,
            Self::NotAPage(_) | Self::Stdout(_) => ErrorKind::File,
            Self::Unanswered(_) => ErrorKind::Server,
            Self::Stale(..) => ErrorKind::Mismatch,
            Self::Threads(_) => ErrorKind::Resources,
            Self::NoTerminal | Self::PassphrasesDiffer => ErrorKind::Passphrase,
            Self::Bench(_) | Self::NoEffect(..) | Self::NoRequestId(_) => return USAGE,
        };
        kind.name()
    }
}

/// Why a job has no whole answer.
#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error("the job failed on the server: {0}")]
    Failed(String),
    #[error("the job was cancelled after {0} of {1} tokens")]
    Cancelled(usize, usize),
    #[error("the job is {0} and has no finished token yet. Try later, or add --wait")]
    NotYet(&'static str),
}
