//! The KV cache: what a sequence remembers of its earlier positions.

use crate::Config;

/// The keys and values of one sequence, in every layer.
#[derive(Clone, Debug)]
pub struct KvCache {
    /// `kv_heads * head_dim`.
    channels: usize,
    /// For each layer, `[positions, channels]`.
    keys: Vec<Vec<f32>>,
    values: Vec<Vec<f32>>,
}

impl KvCache {
    /// The cache of an empty sequence.
    pub fn new(config: &Config) -> Self {
        let empty = vec![Vec::new(); config.layers];
        Self { channels: config.kv_heads * config.head_dim, keys: empty.clone(), values: empty }
    }

    /// The number of positions.
    pub fn len(&self) -> usize {
        self.keys[0].len() / self.channels
    }

    /// Whether the sequence has no position yet.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys `[kv_heads * head_dim]`, after bias, head norm and rotation, and without the score scale.
    pub fn key(&self, layer: usize, position: usize) -> &[f32] {
        &self.keys[layer][position * self.channels..][..self.channels]
    }

    /// The values of all heads, laid out like the keys.
    pub fn value(&self, layer: usize, position: usize) -> &[f32] {
        &self.values[layer][position * self.channels..][..self.channels]
    }

    /// The keys and the values of every position.
    pub(crate) fn layer(&self, layer: usize) -> (&[f32], &[f32]) {
        (&self.keys[layer], &self.values[layer])
    }

    pub(crate) fn append(&mut self, layer: usize, keys: &[f32], values: &[f32]) {
        self.keys[layer].extend_from_slice(keys);
        self.values[layer].extend_from_slice(values);
    }
}
