//! The weights and ranges of one block, as its layers receive them.

use hushloop_graph::Layout;
use hushloop_model::{Config, Layer};

use crate::calibration::{LayerRanges, PositionZeroRanges};

/// What one block is built from.
pub(crate) struct Source<'a> {
    pub config: &'a Config,
    pub layout: Layout,
    pub layer: usize,
    pub weights: Option<&'a Layer>,
    pub ranges: &'a LayerRanges,
    /// Those of position 0 in every layer, if it is private.
    pub position_zero: Option<&'a PositionZeroRanges>,
    /// The layer's plain keys and values of the public prefix.
    pub public: Option<&'a [Vec<f32>; 2]>,
    pub prefix: usize,
    pub context: usize,
}

impl Source<'_> {
    /// The head of the key and the value that a query head reads.
    pub fn shared_head(&self, head: usize) -> usize {
        head / (self.config.heads / self.config.kv_heads)
    }
}
