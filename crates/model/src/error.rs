//! Why a model cannot be loaded.

use std::io;

use hushloop_base::{Cause, ErrorKind};

/// Why a model could not be loaded. Text from a checkpoint or a server is made safe to print.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum ModelError {
    #[error(
        "unknown model `{0}`: it is neither a folder nor a Hugging Face id such as openai-community/gpt2; \
         check the path"
    )]
    NoSuchFolder(String),
    #[error("`{0}` is a file; name the folder that holds config.json, tokenizer.json and the weights")]
    NotAFolder(String),
    #[error(
        "unknown model `{model}`: there is no such folder, and Hugging Face offers no checkpoint by that id \
         (HTTP {status}); check the spelling, or set HF_TOKEN if the model is private"
    )]
    Unknown { model: String, status: u16 },
    #[error(
        "model `{0}` is gated; accept its terms on its Hugging Face page and set HF_TOKEN to that account's token"
    )]
    Gated(String),
    #[error(
        "Hugging Face refused the access token, which may have expired, and offers no model `{0}` without one; \
         check the spelling, or set HF_TOKEN to a valid token"
    )]
    TokenRefused(String),
    #[error("`{0}` is not a valid revision; give the name of a branch or tag, or a commit hash")]
    BadRevision(String),
    #[error(
        "model `{model}` has no revision `{revision}`; give a branch, tag or commit from its Hugging Face page"
    )]
    UnknownRevision { model: String, revision: String },
    #[error(
        "revision `{revision}` was asked for, but `{model}` is {kind}; leave the revision out, or name a model \
         on Hugging Face"
    )]
    NoRevisions { model: String, kind: &'static str, revision: String },
    #[error(
        "cannot download {file} of model `{model}`, since the hub no longer has the commit that is partly \
         cached; delete the model's folder in the Hugging Face cache {folder}"
    )]
    Withdrawn { model: String, file: String, folder: String },
    #[error(
        "model `{model}` may have a {file} that changes its answers, but the Hugging Face cache lacks that file \
         and {cause}; load the model once with access to the hub, or name the folder {folder} to run it with \
         only the files that are there"
    )]
    Unconfirmed { model: String, file: String, cause: String, folder: String },
    #[error(
        "`{model}` is not a folder, {file} of that model is not in the Hugging Face cache, and HF_HUB_OFFLINE \
         forbids a download; check the name, or unset HF_HUB_OFFLINE"
    )]
    Offline { model: String, file: String },
    #[error(
        "cannot download {file} of model `{model}`: {cause}; check the network and HF_ENDPOINT and try again, \
         or name a folder that holds the model"
    )]
    Network { model: String, file: String, cause: String },
    #[error(
        "cannot store {file} in the Hugging Face cache {folder}: {cause}; make room there, or set HF_HOME to a \
         writable folder"
    )]
    Cache { file: String, folder: String, cause: io::Error },
    #[error(
        "another process is downloading model `{0}`, and seems stuck; end it, or try again when it has finished"
    )]
    Busy(String),
    #[error("model `{model}` has no {file}; use a complete checkpoint, as `save_pretrained` writes it")]
    MissingFile { model: String, file: String },
    #[error(
        "model `{0}` has only pickled weights, such as pytorch_model.bin, which can run code when read; load \
         it in transformers and call `save_pretrained` to get model.safetensors"
    )]
    PickleOnly(String),
    #[error(
        "model `{0}` is in the GGUF format, which is not read; use the checkpoint that it was converted from, with \
         config.json and model.safetensors"
    )]
    Gguf(String),
    #[error(
        "model `{model}` has no {file}, a shard that model.safetensors.index.json lists; copy or download that \
         file too"
    )]
    MissingShard { model: String, file: String },
    #[error(
        "model `{0}` has no tokenizer.json; load its tokenizer with transformers' `AutoTokenizer` and call \
         `save_pretrained` to get one"
    )]
    MissingTokenizer(String),
    #[error("{0} is a Git LFS pointer and not the file itself; run `git lfs pull` in the model's folder")]
    LfsPointer(String),
    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: io::Error },
    #[error("{0} is not UTF-8 text; save it as UTF-8, or copy or download it again")]
    NotUtf8(String),
    #[error("{file} is truncated or damaged ({cause}); delete it and copy or download it again")]
    Damaged { file: String, cause: String },
    #[error(
        "unsupported architecture: {what}; use a {families} language model, such as openai-community/gpt2, \
         or a sequence classifier of one of those families"
    )]
    UnsupportedArchitecture { what: String, families: String },
    #[error(
        "the model was trained for regression (config.json has `problem_type` = \"regression\"), so its outputs \
         are not probabilities of labels; use a model that was trained for classification"
    )]
    Regression,
    #[error(
        "the model is quantised (config.json has `{0}`); use the checkpoint that it was made from, in float32, \
         float16 or bfloat16"
    )]
    Quantised(&'static str),
    #[error("unknown shape `{0}`; use one of {names}", names = crate::SHAPES.join(", "))]
    UnknownShape(String),
    #[error(
        "config.json has `{field}` = {found}, but it must be {expected}; correct it or use another model"
    )]
    Config { field: &'static str, found: String, expected: String },
    #[error(
        "missing tensor `{0}`, which config.json calls for; use a complete checkpoint with its own config.json"
    )]
    MissingTensor(String),
    #[error(
        "the weights hold tensor `{0}`, which config.json has no use for, so the result could be wrong; use the \
         config.json that was saved with these weights, or remove the tensor"
    )]
    UnusedTensor(String),
    #[error(
        "tensor `{name}` has shape {found}, but config.json calls for {expected:?}; use the config.json that was \
         saved with these weights"
    )]
    Shape { name: String, found: String, expected: Vec<usize> },
    #[error(
        "tensor `{name}` has the unsupported type {found}; use weights in float32, float16 or bfloat16, not \
         quantised ones"
    )]
    TensorType { name: String, found: String },
    #[error("tensor `{0}` holds a NaN or an infinity; use an undamaged checkpoint")]
    NotFinite(String),
    #[error(
        "the tokenizer has ids up to {highest}, beyond the model's vocabulary of {vocabulary}; use the \
         tokenizer.json that was saved with these weights"
    )]
    TokenizerTooLarge { highest: usize, vocabulary: usize },
    #[error(transparent)]
    Tokenizer(#[from] hushloop_text::TextError),
}

impl Cause for ModelError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Model
    }
}

impl ModelError {
    pub(crate) fn damaged(file: &str, cause: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), cause: hushloop_base::terminal_excerpt(&cause.to_string()) }
    }
}
