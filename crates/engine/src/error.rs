//! Why a job is refused, or ends early.

use hushloop_base::{Cause, ErrorKind};
use hushloop_protocol::Mismatch;

/// A job that does not suit its model, keys or options, or a conversation that cannot go on.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum EngineError {
    #[error(
        "a batch of {prompts} prompts does not fit this model's ciphertexts. The largest that would fit has {most}"
    )]
    BatchWidth { prompts: usize, most: usize },
    #[error(
        "this model is a classifier, which gives labels and no text. Ask it for its labels, or name a language model"
    )]
    GivesLabels,
    #[error(
        "the request asks for {asked} logits, and this model has {found}. Encrypt it again with this model's manifest"
    )]
    Logits { asked: usize, found: usize },
    #[error("--without cache leaves no KV cache to keep or to go on from. Leave it out")]
    NoKvCache,
    #[error(
        "only the cache of one prompt can be kept, and only from a request of this release. Encrypt the prompt by itself"
    )]
    NotATurn,
    #[error(
        "the request is a follow-up, which needs the cache that its earlier turn kept. Name that with --from-cache"
    )]
    NoKeptCache,
    #[error(
        "the request is no follow-up, so it cannot go on from a cache. Encrypt it with --after, or leave --from-cache out"
    )]
    NoFollowUp,
    #[error(
        "the kept cache and the request do not belong together: {0}. Use the cache that was kept with the response \
         which the request was encrypted after"
    )]
    ForeignCache(String),
    #[error(
        "the kept cache was made under --selection {0}, which its conversation is tied to. Go on with the same choice"
    )]
    OtherSelection(&'static str),
    #[error(
        "this turn would take the conversation to {needed} positions, and {limit} ends it at {most}. \
         Ask a shorter question, or start a new conversation"
    )]
    LongConversation { needed: usize, most: usize, limit: &'static str },
    #[error("the conversation has tokens to come, so its cache cannot be kept yet. Run it to its end")]
    Unfinished,
    #[error("a context of {context} does not suit this model. Choose one from {least} to {most}")]
    Context { context: usize, least: usize, most: usize },
    #[error(
        "--schemes tfhe needs keys for table lookups, and these evaluation keys have none. \
         Leave it out, or make new keys from a manifest that was written with --schemes auto"
    )]
    NoTableKeys,
    #[error(
        "{file} uses the insecure parameters {found}, which protect nothing. \
         To use them for a test, name them with --params {found}"
    )]
    Insecure { file: String, found: &'static str },
    #[error(
        "{file} uses the parameters {found}, but {named} was asked for. Name the same ones at every step"
    )]
    OtherParams { file: String, found: &'static str, named: &'static str },
    #[error(
        "the request and the evaluation keys do not belong together: {0}. \
         Use the eval.keys from the folder that encrypted the request"
    )]
    ForeignRequest(Mismatch),
    #[error(
        "the keys and the model do not belong together: {0}. Name the model that the manifest was made from"
    )]
    ForeignModel(Mismatch),
    #[error(
        "the checkpoint is for another request or another plan. Give the request that it was saved from, \
         with the same options and calibration, or start the request again"
    )]
    ForeignCheckpoint,
    #[error("the job was cancelled, or its server is stopping")]
    Cancelled,
    #[error(
        "the conversation was stopped in the middle of a pass. Resume it from a checkpoint, or start it again"
    )]
    Interrupted,
    #[error("the conversation has all its tokens, so there is no state to save. Write its response")]
    Finished,
    #[error("the conversation has no token yet, so there is no response to write. Run its prefill first")]
    NoToken,
}

impl Cause for EngineError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::BatchWidth { .. } | Self::Context { .. } | Self::LongConversation { .. } => {
                ErrorKind::Context
            }
            Self::GivesLabels => ErrorKind::Model,
            Self::Logits { .. } | Self::NoKvCache | Self::NotATurn | Self::NoKeptCache => ErrorKind::Mismatch,
            Self::NoFollowUp | Self::ForeignCache(_) | Self::OtherSelection(_) => ErrorKind::Mismatch,
            Self::Insecure { .. } | Self::OtherParams { .. } => ErrorKind::Params,
            Self::NoTableKeys | Self::ForeignRequest(_) | Self::ForeignModel(_) => ErrorKind::Mismatch,
            Self::ForeignCheckpoint => ErrorKind::Mismatch,
            Self::Cancelled | Self::Interrupted => ErrorKind::Cancelled,
            Self::Finished | Self::Unfinished | Self::NoToken => ErrorKind::File,
        }
    }
}
