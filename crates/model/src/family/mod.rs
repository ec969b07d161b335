//! How each family of checkpoints spells its settings and tensors.
//!
//! A family is one file here and one row of [`FAMILIES`]. It turns a `config.json` into a [`Config`] and a [`Naming`].
//! `docs/adding-a-model.md` has the recipe.

mod gemma;
mod gpt2;
mod llama;
mod mistral;
mod qwen;

// The parts that families share.
mod llama_like;
mod naming;
mod rotary;
mod sliding_window;

use std::path::Path;

use hushloop_base::terminal_excerpt;
use serde_json::Value;

pub(crate) use self::naming::{Adjustments, Names, Naming};
use crate::file_names::CONFIG;
use crate::settings::Settings;
use crate::source::File;
use crate::{Classifier, Config, ModelError, classifier, shapes};

const FAMILIES: &[Family] = &[
    Family { model_type: "gpt2", name: "GPT-2", read: gpt2::read },
    Family { model_type: "llama", name: "Llama", read: llama::read },
    Family { model_type: "mistral", name: "Mistral", read: mistral::read },
    Family { model_type: "qwen2", name: "Qwen2", read: qwen::read_qwen2 },
    Family { model_type: "qwen3", name: "Qwen3", read: qwen::read_qwen3 },
    Family { model_type: "gemma", name: "first-generation Gemma", read: gemma::read },
];

struct Family {
    /// As in `config.json`. In lower case, the names of the family's classes start with it too.
    model_type: &'static str,
    /// For messages.
    name: &'static str,
    read: fn(&Settings) -> Result<Architecture, ModelError>,
}

/// What a `config.json` says: the model's shape, and where its weights are.
pub(crate) type Architecture = (Config, Box<dyn Naming>);

/// Bounds far above any published model. They keep products of sizes from overflowing.
const MOST_CHANNELS: usize = 1 << 20;
const MOST_ROWS: usize = 1 << 24;
const MOST_LAYERS: usize = 1 << 10;

/// How the name of a class that predicts tokens or classifies a whole text may end.
const CLASSES: [&str; 5] = ["forcausallm", "lmheadmodel", "model", "doubleheadsmodel", classifier::TASK];
/// What the name of a class holds if it was trained for something else.
const OTHER_TASKS: [&str; 3] = ["classification", "questionanswering", "maskedlm"];

impl Config {
    /// The shape of a well-known model: one of [`SHAPES`](crate::SHAPES).
    pub fn shape(name: &str) -> Result<Self, ModelError> {
        let Some(Value::Object(fields)) = shapes::settings(name) else {
            return Err(ModelError::UnknownShape(terminal_excerpt(name)));
        };
        Ok(read(&Settings(fields))?.0)
    }

    /// Reads a `config.json`, or the one in a folder. No weights are needed.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        let path = path.as_ref();
        let file = if path.is_dir() { File::map(&path.join(CONFIG)) } else { File::map(path) }?;
        Ok(read(&Settings(file.json()?))?.0)
    }
}

/// Reads a `config.json`. An absent setting has the value that transformers gives it.
pub(crate) fn read(settings: &Settings) -> Result<Architecture, ModelError> {
    let refuse = |what: String| Err(unsupported(&what));
    let class = settings.class();
    let lower = class.unwrap_or_default().to_ascii_lowercase();
    let kind = settings.get("model_type");
    if let Some(kind) = kind.filter(|&kind| FAMILIES.iter().all(|family| kind != family.model_type)) {
        return refuse(format!("config.json has model_type {kind}"));
    }
    if kind.is_none() && class.is_none() {
        return refuse("config.json names no model_type".into());
    }
    let has_other_task =
        !Classifier::is_described_by(settings) && OTHER_TASKS.iter().any(|task| lower.contains(task));
    // As in transformers, `model_type` decides, however a converter or a training wrapper spelled the class.
    let family = FAMILIES.iter().find(|Family { model_type, .. }| match kind {
        Some(kind) => kind == model_type && !has_other_task,
        None => lower.strip_prefix(model_type).is_some_and(|end| CLASSES.contains(&end)),
    });
    let Some(family) = family else {
        return refuse(format!("config.json describes a {}", class.unwrap_or_default()));
    };
    if settings.flag("add_cross_attention", false)? {
        return refuse("the model has cross-attention".into());
    }
    if let Some(field) =
        ["quantization_config", "quantization"].into_iter().find(|f| settings.get(f).is_some())
    {
        return Err(ModelError::Quantised(field));
    }
    settings.read("is_causal", true, "true", |value| (value == true).then_some(()))?;
    (family.read)(settings)
}

/// The refusal of a model that belongs to no family here. `what` says what it is instead.
fn unsupported(what: &str) -> ModelError {
    let names = Vec::from_iter(FAMILIES.iter().map(|family| family.name));
    let (last, others) = names.split_last().expect("there are families");
    let families = format!("{} or {last}", others.join(", "));
    ModelError::UnsupportedArchitecture { what: terminal_excerpt(what), families }
}
