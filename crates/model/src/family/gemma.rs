//! The first generation of [Gemma](https://arxiv.org/abs/2403.08295): Llama with a scaled embedding, norms whose gain
//! is `1 + weight`, and GELU in the gate.

use super::llama_like::{self, Defaults, LlamaNaming};
use super::{Adjustments, Architecture, sliding_window, unsupported};
use crate::settings::Settings;
use crate::{Activation, ModelError};

const DEFAULTS: Defaults = Defaults {
    vocab_size: 256_000,
    hidden_size: 3072,
    intermediate_size: 24_576,
    num_hidden_layers: 28,
    num_attention_heads: 16,
    num_key_value_heads: Some(16),
    head_dim: Some(256),
    hidden_act: "gelu_pytorch_tanh",
    max_position_embeddings: 8192,
    eos_token_id: &[1],
    pad_token_id: Some(0),
};

pub(super) fn read(settings: &Settings) -> Result<Architecture, ModelError> {
    // Later generations have more norms in a block. They are refused even under this generation's `model_type`.
    let is_later =
        |class: &&str| class.strip_prefix("Gemma").is_some_and(|end| end.starts_with(char::is_numeric));
    if let Some(class) = settings.class().filter(is_later) {
        return Err(unsupported(&format!("config.json describes a {class}")));
    }
    settings.read("use_bidirectional_attention", false, "false", |value| (value == false).then_some(()))?;

    let mut config = llama_like::config(settings, &DEFAULTS)?;
    sliding_window::require_none(settings, &config, "gemma")?;
    // The first checkpoints say `gelu` and were trained with its tanh form, which transformers therefore runs.
    // It ignores `hidden_activation`, which some of them have too.
    if config.activation == Activation::Gelu {
        config.activation = Activation::GeluTanh;
    }

    let mut naming = LlamaNaming::read(settings, true)?.with_attention_bias(settings)?;
    naming.adjustments =
        Adjustments { embedding_scale: (config.hidden_size as f32).sqrt(), gain_offset: 1.0 };
    Ok((config, Box::new(naming)))
}
