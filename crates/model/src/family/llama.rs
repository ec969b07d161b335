//! Llama, from its first release to Llama 3, and the many models that are saved as one, such as SmolLM2.

use super::llama_like::{self, Defaults, LlamaNaming};
use super::{Architecture, sliding_window};
use crate::ModelError;
use crate::settings::Settings;

pub(super) fn read(settings: &Settings) -> Result<Architecture, ModelError> {
    let config = llama_like::config(settings, &Defaults::LLAMA)?;
    sliding_window::require_none(settings, &config, "llama")?;
    let mut naming = LlamaNaming::read(settings, false)?.with_attention_bias(settings)?;
    naming.mlp_bias = settings.flag("mlp_bias", false)?;
    Ok((config, Box::new(naming)))
}
