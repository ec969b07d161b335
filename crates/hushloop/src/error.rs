//! The one error type, which hides those of the internal crates.

use std::{fmt, io};

use hushloop_circuit::CircuitError;
use hushloop_client::ClientError;
use hushloop_model::ModelError;
use hushloop_params::ParamsError;
use hushloop_plan::PlanError;
use hushloop_protocol::{FileError, Mismatch};
use hushloop_ring::device::DeviceError;
use hushloop_runtime::Undeliverable;
use hushloop_server::StartError;
use hushloop_base::{terminal_safe};
use hushloop_text::{TextError};

use crate::cluster::ClusterError;
use crate::footprint::Room;
use crate::memory::Shortage;
use crate::remote::RemoteError;

/// Why a call failed. Its message names the cause and the remedy, is safe to print in a terminal, and
/// never quotes the prompt.
#[derive(Debug)]
pub struct Error(Box<Cause>);

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The prompt is empty or has a character with no token, the model takes no system text, no tokens are
    /// asked for, the temperature is not offered, or a text is too short to score.
    Prompt,
    /// The job does not fit the context, or the context does not fit the model.
    Context,
    /// The model cannot be found, read or run under encryption.
    Model,
    /// The parameters are unknown, differ from those named, or are insecure and not named.
    Params,
    /// A file cannot be read or written, is damaged, or is of the wrong kind.
    File,
    /// Keys, request, response and model do not belong together.
    Mismatch,
    /// There is too little memory, or the system refused a thread or a pipe.
    Resources,
    /// A server cannot start, cannot be reached, or refuses a call.
    Server,
    /// A device is unknown, missing or too small, or it has failed.
    Device,
    /// The secret key has a passphrase, and none or another was given.
    Passphrase,
}

impl ErrorKind {
    /// Its name in JSON, such as `prompt` or `mismatch`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Context => "context",
            Self::Model => "model",
            Self::Params => "params",
            Self::File => "file",
            Self::Mismatch => "mismatch",
            Self::Resources => "resources",
            Self::Server => "server",
            Self::Device => "device",
            Self::Passphrase => "passphrase",
        }
    }
}

impl Error {
    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            Cause::Client(error) => kind_of_client(error),
            Cause::BatchWidth { .. } => ErrorKind::Context,
            Cause::NoTableKeys => ErrorKind::Mismatch,
            Cause::NeitherShapeNorModel(..) | Cause::SystemWithoutTokenizer => ErrorKind::Model,
            Cause::Context { .. } | Cause::Window { .. } => ErrorKind::Context,
            Cause::ShortText { .. } => ErrorKind::Prompt,
            Cause::Model(_) | Cause::Text(_) | Cause::Circuit(_) | Cause::Plan(_) | Cause::Overflow => {
                ErrorKind::Model
            }
            Cause::Params(_) | Cause::Insecure { .. } | Cause::OtherParams { .. } => ErrorKind::Params,
            Cause::File(_) => ErrorKind::File,
            Cause::Device(_)
            | Cause::DeviceRoom(..)
            | Cause::UnknownDevice
            | Cause::NothingToCheck
            | Cause::WrongResidues { .. } => ErrorKind::Device,
            Cause::ForeignRequest(_) | Cause::ForeignModel(_) => ErrorKind::Mismatch,
            Cause::NotOwnCopy { .. } | Cause::OtherRequest { .. } => ErrorKind::Mismatch,
            Cause::Cluster(_) | Cause::Undeliverable(_) => ErrorKind::Server,
            Cause::Memory(_) | Cause::System(_) => ErrorKind::Resources,
            Cause::Remote(RemoteError::OtherParams(_) | RemoteError::OtherKeys) => ErrorKind::Mismatch,
            Cause::Remote(_) | Cause::Start(_) | Cause::Interrupted => ErrorKind::Server,
        }
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0
    }

    /// The bytes that were needed, if it was for want of memory.
    pub(crate) fn shortage(&self) -> Option<u64> {
        match self.cause() {
            Cause::Memory(shortage) => Some(shortage.needed),
            _ => None,
        }
    }
}

fn kind_of_client(error: &ClientError) -> ErrorKind {
    match error {
        ClientError::EmptyPrompt | ClientError::NoTokens | ClientError::Temperature(_) => ErrorKind::Prompt,
        ClientError::Text(
            TextError::NoToken { .. }
            | TextError::NoSystemMessage
            | TextError::BeyondVocabulary
            | TextError::ReadsMessage
            | TextError::Variable { .. },
        ) => ErrorKind::Prompt,
        ClientError::BatchSize(_) | ClientError::NoTemplate | ClientError::FixedChat => ErrorKind::Prompt,
        ClientError::InBatch(_, error) => kind_of_client(error),
        ClientError::TooLong { .. } => ErrorKind::Context,
        ClientError::File(_) | ClientError::Batched => ErrorKind::File,
        ClientError::LostSecret(_) | ClientError::NoManifest(_) => ErrorKind::File,
        ClientError::NoPassphrase(_) | ClientError::WrongPassphrase(_) => ErrorKind::Passphrase,
        ClientError::ForeignManifest(..) | ClientError::ForeignResponse(_) => ErrorKind::Mismatch,
        ClientError::Tokenizer(_) | ClientError::Text(_) | ClientError::UnknownToken => ErrorKind::Model,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&terminal_safe(&self.0.to_string()))
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl<E: Into<Cause>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(Box::new(error.into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("there must be at least one window, and a window takes from 2 to {most} tokens with this model")]
    Window { most: usize },
    #[error(
        "the text has {tokens} tokens, too few for {windows} windows of {window}. Ask for fewer, or give a longer text"
    )]
    ShortText { tokens: usize, window: usize, windows: usize },
    #[error(transparent)]
    Circuit(#[from] CircuitError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Undeliverable(#[from] Undeliverable),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("{0}. {1}")]
    DeviceRoom(DeviceError, Room),
    #[error("a device is cpu, cuda or opencl, or one of the last two with a number, as in cuda:1")]
    UnknownDevice,
    #[error("the CPU is what kernels are checked against. Choose --device cuda or --device opencl")]
    NothingToCheck,
    #[error(
        "{device} differs from the CPU in {wrong} residues of the {kernel} at degree {degree}. \
         Do not use this device with this driver"
    )]
    WrongResidues { kernel: &'static str, wrong: usize, degree: usize, device: String },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Memory(#[from] Shortage),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Params(#[from] ParamsError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Text(#[from] TextError),
    #[error("{0}. As a model, it cannot be loaded either: {1}")]
    NeitherShapeNorModel(ModelError, Error),
    #[error(
        "a shape has no tokenizer to count the system text with. Leave it out, and count it with the prompt"
    )]
    SystemWithoutTokenizer,
    #[error(
        "a batch of {prompts} prompts does not fit this model's ciphertexts. The largest that would fit has {most}"
    )]
    BatchWidth { prompts: usize, most: usize },
    #[error(
        "--schemes tfhe needs keys for table lookups, and these evaluation keys have none. \
         Leave it out, or make new keys from a manifest that was written with --schemes auto"
    )]
    NoTableKeys,
    #[error("the job was cancelled, or its server is stopping")]
    Interrupted,
    #[error("a context of {context} does not suit this model. Choose one from {least} to {most}")]
    Context { context: usize, least: usize, most: usize },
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
        "the manifest's {part} differs from that of {model}. Name the model and the revision that the server runs, \
         and do not use a manifest that still differs"
    )]
    NotOwnCopy { part: &'static str, model: String },
    #[error(
        "the response and the request do not belong together: it answers {found}, not request {expected}. \
         It is stale or was swapped, and has not been decrypted"
    )]
    OtherRequest { found: String, expected: String },
    #[error("the model's logits are infinite or undefined on this prompt. Check its weights")]
    Overflow,
    #[error("the system refused a thread or a pipe: {0}. Raise this process's limits or use fewer threads")]
    System(io::Error),
}
