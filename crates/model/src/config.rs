//! A model's shape, in words that belong to no one family.

use crate::{Activation, Classifier};

/// What a norm divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    /// The standard deviation, after subtracting the mean.
    Layer,
    /// The root mean square. No mean is subtracted.
    Rms,
}

/// The shape and settings of a decoder-only transformer. Where a field's name is not that of Llama's `config.json`,
/// its comment gives that name.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The number of token ids: `vocab_size`.
    pub vocabulary: usize,
    /// Channels of the residual stream.
    pub hidden_size: usize,
    /// The number of blocks: `num_hidden_layers`.
    pub layers: usize,
    /// Attention heads in a block: `num_attention_heads`.
    pub heads: usize,
    /// Heads of keys and values: `num_key_value_heads`. Head `h` reads number `h / (heads / kv_heads)`.
    pub kv_heads: usize,
    /// Channels of one head.
    pub head_dim: usize,
    /// Channels inside the MLP.
    pub intermediate_size: usize,
    /// The longest sequence: `max_position_embeddings`.
    pub positions: usize,
    /// The kind of every norm on the residual stream.
    pub norm: NormKind,
    /// Added to a variance before its inverse square root.
    pub norm_epsilon: f32,
    /// The MLP's function.
    pub activation: Activation,
    /// Whether the MLP is `down(activation(gate(x)) * up(x))`, and not `down(activation(up(x)))`.
    pub gated: bool,
    /// For rotary positions, `head_dim / 2` angles with any scaling applied. At position `p`, channels `j`
    /// and `j + head_dim / 2` of each query and key turn by `p * angles[j]`, from the first to the second.
    pub rotary: Option<Vec<f64>>,
    /// What the rotary embedding multiplies both query and key by: 1 except under YaRN. The rotation leaves it out,
    /// and [`score_scale`](Self::score_scale) holds its square.
    pub attention_factor: f32,
    /// Whether each head's query and key pass an RMS norm before the rotary embedding.
    pub head_norms: bool,
    /// Each layer's [sliding window](Self::sliding_window).
    pub sliding_windows: Vec<Option<usize>>,
    /// The token at position 0.
    pub start_token: u32,
    /// The tokens that end a text.
    pub end_tokens: Vec<u32>,
    /// Whether attention scores are divided by the square root of `head_dim`.
    pub scale_by_head_dim: bool,
    /// Whether attention scores are divided by the layer's number, counted from 1.
    pub scale_by_depth: bool,
    /// The labels of a model that classifies a text. None for one that continues it.
    pub classifier: Option<Classifier>,
}

impl Config {
    /// The most positions that a query attends to in `layer`, its own included, if there is a limit.
    pub fn sliding_window(&self, layer: usize) -> Option<usize> {
        self.sliding_windows.get(layer).copied().flatten()
    }

    /// What the product of a query and a key is multiplied by in `layer`.
    pub fn score_scale(&self, layer: usize) -> f32 {
        let by_head_dim = if self.scale_by_head_dim { (self.head_dim as f32).sqrt() } else { 1.0 };
        let by_depth = if self.scale_by_depth { (layer + 1) as f32 } else { 1.0 };
        self.attention_factor * self.attention_factor / (by_head_dim * by_depth)
    }
}
