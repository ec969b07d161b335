use std::io;

use hushloop_base::{Cause, ErrorKind};

/// Why a prompt or a tokenizer was refused. No message quotes the prompt.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    /// The source of the prompt failed.
    #[error("cannot read the prompt: {0}")]
    Read(io::Error),
    /// The prompt is over the caller's limit.
    #[error("the prompt is longer than {max_bytes} bytes; shorten it")]
    TooLong {
        /// The limit.
        max_bytes: usize,
    },
    /// The bytes are not text in the encoding that they claim.
    #[error("line {line} of the prompt is not valid {encoding}; save the prompt as UTF-8")]
    Encoding {
        /// The first bad line, counted from 1.
        line: usize,
        /// The encoding that was expected.
        encoding: &'static str,
    },
    /// The prompt holds a NUL, which no text file does.
    #[error(
        "the prompt holds a zero byte, so it is binary data, UTF-32, or UTF-16 without a byte-order mark; \
         save it as plain UTF-8 text"
    )]
    NotText,
    /// The vocabulary cannot spell one of the characters.
    #[error(
        "the model has no token for the character at line {line}, column {column} of the text; remove it or use \
         another model"
    )]
    NoToken {
        /// The line, counted from 1.
        line: usize,
        /// The character in that line, counted from 1.
        column: usize,
    },
    /// The model's chat template fails, or does more than put fixed text around a prompt.
    #[error(
        "the model's chat template cannot be used ({0}); correct it, or pass --no-chat-template to use the prompt \
         as it is"
    )]
    Template(String),
    /// The template writes other text for these private messages than for others.
    #[error(
        "the model's chat template acts on what this private text says, so the request would give some of it away; \
         set the template's switch with --template-var, or pass --no-chat-template. Only a system text that the server \
         may read in full belongs in --public-system"
    )]
    ReadsMessage,
    /// A token of the whole text spans the end of a word in the template's opening.
    #[error(
        "this model's tokenizer joins the prompt with the public text before it; pass --no-chat-template and put \
         the template's text in the prompt"
    )]
    UnstablePrefix,
    /// A variable for the template cannot be used.
    #[error("the template variable `{name}` {problem}")]
    Variable {
        /// As it was given.
        name: String,
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// A system text was given to a template that has no place for it.
    #[error(
        "the model's chat template takes no system message; leave it out and put that text in the prompt"
    )]
    NoSystemMessage,
    /// The text has a token that was added to the tokenizer and not to the weights.
    #[error(
        "the text has a token that the tokenizer knows and the model does not; remove it or use another model"
    )]
    BeyondVocabulary,
    /// A tokenizer from a manifest does what no published one does.
    #[error(
        "the manifest's tokenizer is refused: {0}. It could give away the prompt or exhaust this machine, so ask the \
         server's operator for a model with a usual tokenizer"
    )]
    Refused(String),
    /// The tokenizer cannot be built, or failed on its input.
    #[error("the tokenizer is unusable ({0}); get an intact tokenizer.json from the model's publisher")]
    Tokenizer(String),
}

impl Cause for TextError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Model
    }
}
