//! Qwen2 and Qwen3: Llama with an optional sliding window in the later layers.

use super::llama_like::{self, Defaults, LlamaNaming};
use super::{Architecture, sliding_window};
use crate::settings::Settings;
use crate::{Config, ModelError};

const QWEN2: Defaults = Defaults {
    vocab_size: 151_936,
    intermediate_size: 22_016,
    num_key_value_heads: Some(32),
    max_position_embeddings: 32_768,
    eos_token_id: &[],
    ..Defaults::LLAMA
};
const QWEN3: Defaults = Defaults { head_dim: Some(128), ..QWEN2 };

/// Queries, keys and values always have a bias.
pub(super) fn read_qwen2(settings: &Settings) -> Result<Architecture, ModelError> {
    let config = config(settings, &QWEN2)?;
    let naming = LlamaNaming { query_key_value_bias: true, ..LlamaNaming::read(settings, false)? };
    Ok((config, Box::new(naming)))
}

/// Each head's query and key pass an RMS norm.
pub(super) fn read_qwen3(settings: &Settings) -> Result<Architecture, ModelError> {
    let config = Config { head_norms: true, ..config(settings, &QWEN3)? };
    Ok((config, Box::new(LlamaNaming::read(settings, false)?.with_attention_bias(settings)?)))
}

fn config(settings: &Settings, defaults: &Defaults) -> Result<Config, ModelError> {
    let mut config = llama_like::config(settings, defaults)?;
    let slides = settings.flag("use_sliding_window", false)?;
    let first_sliding = settings.read("max_window_layers", 28, "a whole number", |value| value.as_u64())?;
    config.sliding_windows = sliding_window::read(settings, &config, slides.then_some(first_sliding))?;
    Ok(config)
}
