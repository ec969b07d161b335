//! A model's shape, in words that belong to no one family, and checked access to `config.json`.

use hushloop_text::terminal_excerpt;
use serde_json::{Map, Value};

use crate::{Activation, ModelError};

/// The shape and settings of a decoder-only transformer.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The number of token ids.
    pub vocabulary: usize,
    /// Channels of the residual stream.
    pub width: usize,
    /// The number of blocks.
    pub layers: usize,
    /// Attention heads in a block.
    pub heads: usize,
    /// Channels of one head.
    pub head_width: usize,
    /// Channels inside the MLP.
    pub hidden: usize,
    /// The longest sequence.
    pub positions: usize,
    /// Added to a variance before its inverse square root.
    pub norm_epsilon: f32,
    /// The MLP's function.
    pub activation: Activation,
    /// The token at position 0.
    pub start_token: u32,
    /// The tokens that end a text.
    pub end_tokens: Vec<u32>,
    /// Whether attention scores are divided by the square root of `head_width`.
    pub scale_by_width: bool,
    /// Whether attention scores are divided by the layer's number, counted from 1.
    pub scale_by_depth: bool,
}

impl Config {
    /// What the product of a query and a key is multiplied by in `layer`.
    pub fn score_scale(&self, layer: usize) -> f32 {
        let by_width = if self.scale_by_width { (self.head_width as f32).sqrt() } else { 1.0 };
        let by_depth = if self.scale_by_depth { (layer + 1) as f32 } else { 1.0 };
        1.0 / (by_width * by_depth)
    }
}

/// The fields of a `config.json`. A null counts as absent.
pub(crate) struct Settings(pub Map<String, Value>);

impl Settings {
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }

    /// The field as `convert` accepts it, or as it accepts `default` when the field is absent.
    pub fn read<T>(
        &self,
        field: &'static str,
        default: impl Into<Value>,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, ModelError> {
        let default = default.into();
        convert(self.get(field).unwrap_or(&default)).ok_or_else(|| ModelError::Config {
            field,
            found: self.get(field).map_or("nothing".into(), |value| terminal_excerpt(&value.to_string())),
            expected: expected.to_owned(),
        })
    }

    pub fn size(&self, field: &'static str, default: usize, most: usize) -> Result<usize, ModelError> {
        self.read(field, default, &format!("a whole number from 1 to {most}"), |value| {
            value.as_u64().filter(|size| (1..=most as u64).contains(size)).map(|size| size as usize)
        })
    }

    pub fn flag(&self, field: &'static str, default: bool) -> Result<bool, ModelError> {
        self.read(field, default, "true or false", Value::as_bool)
    }
}
