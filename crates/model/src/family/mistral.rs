//! Mistral: Llama with a sliding window, and with no biases.

use super::llama_like::{self, Defaults, LlamaNaming};
use super::{Architecture, sliding_window};
use crate::ModelError;
use crate::settings::Settings;

const DEFAULTS: Defaults = Defaults {
    intermediate_size: 14_336,
    num_key_value_heads: Some(8),
    max_position_embeddings: 131_072,
    ..Defaults::LLAMA
};

pub(super) fn read(settings: &Settings) -> Result<Architecture, ModelError> {
    let mut config = llama_like::config(settings, &DEFAULTS)?;
    config.sliding_windows = sliding_window::read(settings, &config, Some(0))?;
    Ok((config, Box::new(LlamaNaming::read(settings, false)?)))
}
