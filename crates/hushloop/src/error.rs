//! What the library's own calls refuse. The other crates have errors of their own.

use hushloop_base::{Cause, Error, ErrorKind};
use hushloop_model::ModelError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("there must be at least one window, and a window takes from 2 to {most} tokens with this model")]
    Window { most: usize },
    #[error(
        "the text has {tokens} tokens, too few for {windows} windows of {window}. Ask for fewer, or give a longer text"
    )]
    ShortText { tokens: usize, window: usize, windows: usize },
    #[error("{0}. As a model, it cannot be loaded either: {1}")]
    NeitherShapeNorModel(ModelError, Error),
    #[error(
        "a shape has no tokenizer to count the system text with. Leave it out, and count it with the prompt"
    )]
    SystemWithoutTokenizer,
    #[error("a shape has no tokenizer to count the prompt with. Give its length with --prompt-tokens")]
    PromptWithoutTokenizer,
    #[error(
        "the manifest's {part} differs from that of {model}. Name the model and the revision that the server runs, \
         and do not use a manifest that still differs"
    )]
    NotOwnCopy { part: &'static str, model: String },
    #[error(
        "the response and the request do not belong together: it answers {found}, not request {expected}. \
         It is stale or was swapped, and has not been decrypted"
    )]
    OtherRequest { found: String, expected: String },
    #[error("generate has no kept cache for a history to go on from. Give all turns to generate_chat")]
    HistoryWithoutCache,
    #[error("a plan takes no history. Name the turn before with plan_after or plan_after_tokens")]
    PlanWithHistory,
    #[error(
        "{0} is named for both the cache and the response, or its checkpoint. Give the cache a path of its own"
    )]
    SharedOutput(String),
    #[error("the job is {0}, so nothing can follow it. Wait for one that is still running")]
    UnfinishedTurn(&'static str),
    #[error("the server has kept no cache of that job. Submit its prompt again with --keep")]
    NotKept,
}

impl Cause for Refusal {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Window { .. } => ErrorKind::Context,
            Self::ShortText { .. } => ErrorKind::Prompt,
            Self::NotOwnCopy { .. } | Self::OtherRequest { .. } => ErrorKind::Mismatch,
            Self::HistoryWithoutCache | Self::PlanWithHistory => ErrorKind::Prompt,
            Self::SharedOutput(_) => ErrorKind::File,
            Self::UnfinishedTurn(_) | Self::NotKept => ErrorKind::Server,
            Self::NeitherShapeNorModel(..) => ErrorKind::Model,
            Self::SystemWithoutTokenizer | Self::PromptWithoutTokenizer => ErrorKind::Model,
        }
    }
}
