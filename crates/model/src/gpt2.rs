//! How a GPT-2 checkpoint spells its settings and its tensors.

use hushloop_text::terminal_excerpt;
use serde_json::Value;

use crate::config::Settings;
use crate::tensors::Tensors;
use crate::{Activation, Config, Layer, Linear, ModelError, Norm};

/// Bounds far above any published model. They keep products of sizes from overflowing.
const MOST_CHANNELS: usize = 1 << 20;
const MOST_ROWS: usize = 1 << 24;
const MOST_LAYERS: usize = 1 << 10;

const LANGUAGE_MODEL_CLASSES: [&str; 3] = ["GPT2LMHeadModel", "GPT2Model", "GPT2DoubleHeadsModel"];
const DEFAULT_BOUNDARY_TOKEN: u32 = 50256;

pub(crate) const POSITION_EMBEDDING: &str = "wpe.weight";
const TOKEN_EMBEDDING: &str = "wte.weight";
const HEAD: &str = "lm_head.weight";

/// Reads the settings. An absent one has the value that transformers gives it.
pub(crate) fn config(settings: &Settings) -> Result<Config, ModelError> {
    check_architecture(settings)?;
    let vocabulary = settings.size("vocab_size", 50257, MOST_ROWS)?;
    let width = settings.size("n_embd", 768, MOST_CHANNELS)?;
    let heads = settings.read("n_head", 12, &format!("a divisor of n_embd, which is {width}"), |value| {
        usize::try_from(value.as_u64()?).ok().filter(|&heads| width.is_multiple_of(heads))
    })?;

    let token = |value: &Value| value.as_u64().filter(|&id| id < vocabulary as u64).map(|id| id as u32);
    let a_token = format!("a token id below vocab_size, which is {vocabulary}");
    let end_tokens: Vec<u32> = settings.read("eos_token_id", DEFAULT_BOUNDARY_TOKEN, &a_token, |value| {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(token).collect()
    })?;

    Ok(Config {
        vocabulary,
        width,
        layers: settings.size("n_layer", 12, MOST_LAYERS)?,
        heads,
        head_width: width / heads,
        hidden: settings.size("n_inner", 4 * width, 4 * MOST_CHANNELS)?,
        positions: settings.size("n_positions", 1024, MOST_ROWS)?,
        norm_epsilon: settings.read("layer_norm_epsilon", 1e-5, "above 0 and at most 1", |value| {
            Some(value.as_f64()? as f32).filter(|&epsilon| epsilon > 0.0 && epsilon <= 1.0)
        })?,
        activation: settings.read(
            "activation_function",
            "gelu_new",
            "a supported activation: gelu, gelu_new or gelu_pytorch_tanh",
            |value| match value.as_str()? {
                "gelu" => Some(Activation::Gelu),
                "gelu_new" | "gelu_pytorch_tanh" => Some(Activation::GeluTanh),
                _ => None,
            },
        )?,
        // With no start token of its own, a text opens where the previous one ended.
        start_token: settings.read("bos_token_id", end_tokens.first().copied(), &a_token, token)?,
        end_tokens,
        scale_by_width: settings.flag("scale_attn_weights", true)?,
        scale_by_depth: settings.flag("scale_attn_by_inverse_layer_idx", false)?,
    })
}

fn check_architecture(settings: &Settings) -> Result<(), ModelError> {
    let refuse = |what: String| Err(ModelError::UnsupportedArchitecture(terminal_excerpt(&what)));
    let class = settings.get("architectures").and_then(|classes| classes.get(0)?.as_str());
    match (settings.get("model_type"), class) {
        (Some(kind), _) if kind != "gpt2" => refuse(format!("config.json has model_type {kind}")),
        (_, Some(class)) if !LANGUAGE_MODEL_CLASSES.contains(&class) => {
            refuse(format!("config.json describes a {class}"))
        }
        (None, None) => refuse("config.json names no model_type".into()),
        _ if settings.flag("add_cross_attention", false)? => refuse("the model has cross-attention".into()),
        _ if settings.get("quantization_config").is_some() => refuse("the model is quantised".into()),
        _ => Ok(()),
    }
}

/// A tensor's name without the prefix that only some ways of saving add.
pub(crate) fn short_name(name: &str) -> &str {
    name.strip_prefix("transformer.").unwrap_or(name)
}

/// The tensors that serve as token embedding and head.
pub(crate) struct Ends {
    pub embedding: &'static str,
    pub head: &'static str,
}

impl Ends {
    /// A tied checkpoint may store the shared matrix under either name. If it stores both, both are used.
    pub fn find(settings: &Settings, tensors: &Tensors) -> Result<Self, ModelError> {
        let tied = settings.flag("tie_word_embeddings", true)?;
        let (embedding, head) = match (tied, tensors.contains(TOKEN_EMBEDDING), tensors.contains(HEAD)) {
            (true, _, false) => (TOKEN_EMBEDDING, TOKEN_EMBEDDING),
            (true, false, true) => (HEAD, HEAD),
            _ => (TOKEN_EMBEDDING, HEAD),
        };
        Ok(Self { embedding, head })
    }
}

/// Too low a count of layers would otherwise run part of the model, and no shape would reveal it.
pub(crate) fn check_depth(config: &Config, tensors: &Tensors) -> Result<(), ModelError> {
    let surplus = format!("h.{}.ln_1.weight", config.layers);
    if tensors.contains(&surplus) {
        let expected = format!("the number of layers in the weights, which also hold `{surplus}`");
        return Err(ModelError::Config { field: "n_layer", found: config.layers.to_string(), expected });
    }
    Ok(())
}

/// The name and shape of every tensor that the model reads.
pub(crate) fn shapes(config: &Config, ends: &Ends) -> Vec<(String, Vec<usize>)> {
    let &Config { vocabulary, width, hidden, positions, .. } = config;
    let mut shapes = vec![(ends.embedding.to_owned(), vec![vocabulary, width])];
    if ends.head != ends.embedding {
        shapes.push((ends.head.to_owned(), vec![vocabulary, width]));
    }
    shapes.push((POSITION_EMBEDDING.to_owned(), vec![positions, width]));
    let mut with_bias = |name: &str, shape: &[usize]| {
        shapes.push((format!("{name}.weight"), shape.to_vec()));
        shapes.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
    };
    for layer in 0..config.layers {
        with_bias(&format!("h.{layer}.ln_1"), &[width]);
        with_bias(&format!("h.{layer}.attn.c_attn"), &[width, 3 * width]);
        with_bias(&format!("h.{layer}.attn.c_proj"), &[width, width]);
        with_bias(&format!("h.{layer}.ln_2"), &[width]);
        with_bias(&format!("h.{layer}.mlp.c_fc"), &[width, hidden]);
        with_bias(&format!("h.{layer}.mlp.c_proj"), &[hidden, width]);
    }
    with_bias("ln_f", &[width]);
    shapes
}

pub(crate) fn layer(config: &Config, tensors: &Tensors, index: usize) -> Layer {
    let &Config { width, hidden, .. } = config;
    let linear = |name: &str, outputs: std::ops::Range<usize>| Linear {
        weight: tensors.columns(&format!("h.{index}.{name}.weight"), outputs.clone()),
        bias: tensors.vector(&format!("h.{index}.{name}.bias"))[outputs].to_vec(),
    };
    Layer {
        attention_norm: norm(tensors, &format!("h.{index}.ln_1")),
        query: linear("attn.c_attn", 0..width),
        key: linear("attn.c_attn", width..2 * width),
        value: linear("attn.c_attn", 2 * width..3 * width),
        output: linear("attn.c_proj", 0..width),
        mlp_norm: norm(tensors, &format!("h.{index}.ln_2")),
        up: linear("mlp.c_fc", 0..hidden),
        down: linear("mlp.c_proj", 0..width),
    }
}

pub(crate) fn final_norm(tensors: &Tensors) -> Norm {
    norm(tensors, "ln_f")
}

fn norm(tensors: &Tensors, name: &str) -> Norm {
    Norm { gain: tensors.vector(&format!("{name}.weight")), bias: tensors.vector(&format!("{name}.bias")) }
}
