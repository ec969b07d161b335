//! How each family of checkpoints spells its settings and tensors.
//!
//! A new family is a module here that gives a [`Config`] and a [`Naming`].

mod gpt2;
mod llama;
mod rotary;

use hushloop_base::terminal_excerpt;

use crate::settings::Settings;
use crate::tensors::Tensors;
use crate::{Config, Layer, ModelError, Norm};
use llama::Variant;

/// Bounds far above any published model. They keep products of sizes from overflowing.
const MOST_CHANNELS: usize = 1 << 20;
const MOST_ROWS: usize = 1 << 24;
const MOST_LAYERS: usize = 1 << 10;

/// Each `model_type`, which also starts its class names, and which variant of Llama it is.
const FAMILIES: [(&str, Option<Variant>); 5] = [
    ("gpt2", None),
    ("llama", Some(Variant::Llama)),
    ("mistral", Some(Variant::Mistral)),
    ("qwen2", Some(Variant::Qwen2)),
    ("qwen3", Some(Variant::Qwen3)),
];
/// How the name of a class that predicts tokens may end.
const LANGUAGE_MODEL_CLASSES: [&str; 4] = ["forcausallm", "lmheadmodel", "model", "doubleheadsmodel"];
/// What the name of a class holds if it was trained for something else.
const OTHER_TASKS: [&str; 3] = ["classification", "questionanswering", "maskedlm"];

/// Tensors' names and shapes.
pub(crate) type Shapes = Vec<(String, Vec<usize>)>;

/// Where a family keeps each weight. Names are without [`Names::prefix`].
pub(crate) trait Naming: Send + Sync {
    fn names(&self) -> Names;

    /// Every tensor that the model reads, but for the token embedding and the head.
    fn shapes(&self, config: &Config) -> Shapes;

    /// Whether a stored tensor is known to have no effect on the result.
    fn is_idle(&self, name: &str) -> bool;

    fn layer(&self, config: &Config, tensors: &Tensors, index: usize) -> Layer;

    fn final_norm(&self, tensors: &Tensors) -> Norm;
}

/// The names that are needed outside a family's module.
pub(crate) struct Names {
    /// What only some ways of saving put before a tensor's name.
    pub prefix: &'static str,
    /// What comes before the number of a block.
    pub blocks: &'static str,
    /// The setting that counts the blocks.
    pub depth: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: Option<&'static str>,
    /// Whether the token embedding may serve as the head.
    pub tied: bool,
}

/// Reads a `config.json`. An absent setting has the value that transformers gives it.
pub(crate) fn read(settings: &Settings) -> Result<(Config, Box<dyn Naming>), ModelError> {
    let refuse = |what: String| Err(ModelError::UnsupportedArchitecture(terminal_excerpt(&what)));
    let class = settings.get("architectures").and_then(|classes| classes.get(0)?.as_str());
    let lower = class.unwrap_or_default().to_ascii_lowercase();
    let kind = settings.get("model_type");
    if let Some(kind) = kind.filter(|&kind| FAMILIES.iter().all(|family| kind != family.0)) {
        return refuse(format!("config.json has model_type {kind}"));
    }
    if kind.is_none() && class.is_none() {
        return refuse("config.json names no model_type".into());
    }
    // As in transformers, `model_type` decides, however a converter or a training wrapper spelled the class.
    let family = FAMILIES.iter().find(|(name, _)| match kind {
        Some(kind) => kind == name && !OTHER_TASKS.iter().any(|task| lower.contains(task)),
        None => lower.strip_prefix(name).is_some_and(|end| LANGUAGE_MODEL_CLASSES.contains(&end)),
    });
    let Some(&(_, variant)) = family else {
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
    match variant {
        None => gpt2::read(settings),
        Some(variant) => llama::read(settings, variant),
    }
}
