//! The names that transformers gives to a checkpoint's main files.

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
/// Lists the shards of weights that take several files.
pub(crate) const INDEX: &str = "model.safetensors.index.json";
