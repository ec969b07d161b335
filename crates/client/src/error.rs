//! Why the client refuses.

use std::path::PathBuf;

use hushloop_base::{Cause, ErrorKind};
use hushloop_protocol::{FileError, Mismatch};
use hushloop_text::TextError;

/// Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// A file cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// The manifest's tokenizer cannot be loaded.
    #[error("the manifest's tokenizer cannot be used: {0}")]
    Tokenizer(TextError),
    /// The prompt cannot be tokenised.
    #[error(transparent)]
    Text(#[from] TextError),
    /// The tokenizer and the model disagree.
    #[error(
        "the tokenizer turns the prompt into a token that the model does not have. Check the model's files"
    )]
    UnknownToken,
    /// There is nothing to encrypt.
    #[error("the prompt is empty. Give some text")]
    EmptyPrompt,
    /// Variables were given, and no template reads them.
    #[error("no chat template applies to this prompt, so --template-var has no effect. Leave it out")]
    NoTemplate,
    /// Variables were given with a manifest that holds only a template's fixed text.
    #[error(
        "the manifest is from an earlier release and takes no --template-var. Put a new manifest of the same model in \
         the key folder; the keys stay valid"
    )]
    FixedChat,
    /// Messages were given, and no template can write them.
    #[error(
        "messages need a chat template, and none applies to this model or under --no-chat-template. Give the text as a prompt"
    )]
    MessagesWithoutTemplate,
    /// A manifest of an earlier release has the text around one question only.
    #[error(
        "the manifest is from an earlier release, and its chat template takes only one question. Put a new manifest of the \
         same model in the key folder; the keys stay valid"
    )]
    OneQuestion,
    /// There are two system texts.
    #[error("{0} Leave --system and --public-system out")]
    SecondSystem(&'static str),
    /// There is nothing to choose between.
    #[error("a scored prompt is read with at least two choices. Give each with --choice")]
    FewChoices,
    /// A choice has no first token.
    #[error("the choice {0:?} is empty, or the model has no token for it. Reword it")]
    UnspeltChoice(String),
    /// Two choices cannot be told apart.
    #[error(
        "the choices {0:?} and {1:?} begin with the same token, and only that is scored. Reword one of them"
    )]
    SharedFirstToken(String, String),
    /// Choices were given for a classifier.
    #[error("this model is a classifier, and gives its own labels. Leave --choice out")]
    OwnLabels,
    /// Choices were given for a response of tokens.
    #[error(
        "the response holds tokens and no logits. Leave --choice out, or encrypt the prompt again with --score"
    )]
    NotScored,
    /// A response has another number of logits than the model.
    #[error(
        "the response does not hold the logits of the manifest's model. Use the keys that encrypted the request"
    )]
    ForeignLogits,
    /// Logits are not drawn.
    #[error("a scored prompt gives probabilities and draws no token. Leave --temperature out")]
    SampledScores,
    /// A batch has no cache of its own for each prompt.
    #[error("a batch cannot be a turn of a conversation. Send that prompt by itself")]
    BatchTurn,
    /// The response has no memo.
    #[error(
        "the response answers a batch, or a request of an earlier release, so nothing can follow it. Send that prompt again"
    )]
    NotATurn,
    /// The response's memo does not open.
    #[error(
        "the response's header is not the one that this key encrypted. It was changed on the way, and has not been decrypted"
    )]
    ForgedMemo,
    /// The earlier turn cannot be trusted.
    #[error(
        "the earlier turn is out_of_range, so its cache is spoiled and nothing can follow it. Go on from the turn before, or \
         start a new conversation. Keep this from the server: a dishonest one learns about your key from any reaction to an answer"
    )]
    AfterOutOfRange,
    /// The conversation has too many positions.
    #[error(
        "the follow-up does not fit the context of {context} positions: the conversation has taken {earlier} with its padding, \
         and the follow-up needs {own} more. Shorten it, or start a new conversation under a larger --context"
    )]
    LongConversation {
        /// The positions so far.
        earlier: usize,
        /// Those of the follow-up's prompt and answer.
        own: usize,
        /// The limit on their sum.
        context: usize,
    },
    /// There is nothing to generate.
    #[error("no tokens are asked for. Ask for at least one")]
    NoTokens,
    /// The temperature is negative, too high or not a number.
    #[error("a temperature of {0} is not offered. Choose one from 0, which is greedy, to {max}", max = hushloop_protocol::MAX_TEMPERATURE)]
    Temperature(f64),
    /// The job has too many positions.
    #[error(
        "the prompt and its new tokens do not fit the context of {context} positions: the public prefix takes {prefix}, \
         the prompt {prompt} and the new tokens {new}. Shorten the prompt, ask for fewer tokens, or use a larger context if the model has one"
    )]
    TooLong {
        /// Tokens of the public prefix.
        prefix: usize,
        /// Tokens of the prompt.
        prompt: usize,
        /// Tokens asked for.
        new: usize,
        /// The limit on their sum.
        context: usize,
    },
    /// The prompt is longer than what it should be padded to.
    #[error(
        "a prompt of {prompt} tokens cannot be padded to {asked}. Give --pad-to at least {prompt}, or leave it out"
    )]
    PaddingTooShort {
        /// The length asked for.
        asked: usize,
        /// Tokens of the prompt, or of a batch's longest.
        prompt: usize,
    },
    /// The prompt would fit, but not with its padding.
    #[error(
        "a prompt padded to {asked} tokens does not fit the context of {context} positions with the public prefix and \
         the new tokens. Give --pad-to at most {room}, or leave it out"
    )]
    PaddingTooLong {
        /// The length asked for.
        asked: usize,
        /// The most that would fit.
        room: usize,
        /// The limit on all positions.
        context: usize,
    },
    /// A batch is empty or too large for any model.
    #[error("a batch takes from 1 to {max} prompts, not {0}. Split it into several", max = hushloop_protocol::MAX_BATCH)]
    BatchSize(usize),
    /// One prompt of a batch, counted from 1, is refused.
    #[error("in prompt {0} of the batch, {1}")]
    InBatch(usize, Box<ClientError>),
    /// One answer was asked for.
    #[error("the response answers a batch of prompts. Read it with decrypt_all or fetch_all")]
    Batched,
    /// The key folder's own files disagree.
    #[error(
        "the secret key and the manifest in {0} do not belong together: {1}. Restore the manifest that the keys were made for"
    )]
    ForeignManifest(PathBuf, Mismatch),
    /// The folder has the rest of a key set, and no secret.
    #[error(
        "the secret key is lost: {0} has no secret.key, and nothing else can decrypt the answers to its requests. \
         Restore that file from a backup, or name a new folder to make new keys"
    )]
    LostSecret(PathBuf),
    /// The folder has a secret, and not its manifest.
    #[error(
        "{0} has a secret key and no manifest. Run keygen with the server's manifest and this folder to complete it"
    )]
    NoManifest(PathBuf),
    /// The secret is protected.
    #[error("{0} has a passphrase. Give it in HUSHLOOP_PASSPHRASE")]
    NoPassphrase(PathBuf),
    /// The secret is protected by another passphrase.
    #[error("the passphrase does not open {0}. Check it, and HUSHLOOP_PASSPHRASE if that is set")]
    WrongPassphrase(PathBuf),
    /// The response answers someone else's request.
    #[error("the response and the keys do not belong together: {0}. Use the keys that encrypted the request")]
    ForeignResponse(Mismatch),
}

impl Cause for ClientError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::EmptyPrompt | Self::NoTokens | Self::Temperature(_) => ErrorKind::Prompt,
            Self::Text(
                TextError::NoToken { .. }
                | TextError::NoSystemMessage
                | TextError::BeyondVocabulary
                | TextError::ReadsMessage
                | TextError::Variable { .. },
            ) => ErrorKind::Prompt,
            Self::BatchSize(_) | Self::NoTemplate | Self::FixedChat => ErrorKind::Prompt,
            Self::MessagesWithoutTemplate | Self::OneQuestion | Self::SecondSystem(_) => ErrorKind::Prompt,
            Self::FewChoices | Self::UnspeltChoice(_) | Self::SharedFirstToken(..) => ErrorKind::Prompt,
            Self::OwnLabels | Self::SampledScores | Self::BatchTurn | Self::AfterOutOfRange => {
                ErrorKind::Prompt
            }
            Self::NotScored | Self::ForeignLogits | Self::NotATurn | Self::ForgedMemo => ErrorKind::Mismatch,
            Self::LongConversation { .. } => ErrorKind::Context,
            Self::InBatch(_, error) => error.kind(),
            Self::PaddingTooShort { .. } => ErrorKind::Prompt,
            Self::TooLong { .. } | Self::PaddingTooLong { .. } => ErrorKind::Context,
            Self::File(_) | Self::Batched | Self::LostSecret(_) | Self::NoManifest(_) => ErrorKind::File,
            Self::NoPassphrase(_) | Self::WrongPassphrase(_) => ErrorKind::Passphrase,
            Self::ForeignManifest(..) | Self::ForeignResponse(_) => ErrorKind::Mismatch,
            Self::Tokenizer(_) | Self::Text(_) | Self::UnknownToken => ErrorKind::Model,
        }
    }
}
