//! All that the planner and the runtime know of a model.

use crate::{Graph, Layout, Pass};

/// The few sizes of a model that matter outside its graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelShape {
    /// The number of blocks.
    pub layers: usize,
    /// Channels of the residual stream.
    pub hidden_size: usize,
    /// Channels inside the MLP.
    pub intermediate_size: usize,
    /// The number of token ids.
    pub vocabulary: usize,
    /// The number of logits that its head gives: one for each id, or for each label of a classifier.
    pub logits: usize,
    /// Whether its norms subtract the mean, as LayerNorm does and RMSNorm does not.
    pub has_layer_norm: bool,
    /// The shortest sliding window of any layer's attention, if some layer has one.
    pub shortest_window: Option<usize>,
}

/// A model that can write down each of its passes as a graph.
pub trait Circuit: Send + Sync {
    /// The model's sizes.
    fn shape(&self) -> &ModelShape;

    /// Where its vectors lie in the slots.
    fn layout(&self) -> Layout;

    /// The length of the public prefix, whose keys and values are known in the clear.
    fn prefix(&self) -> usize;

    /// The positions that it was calibrated for, the prefix's included.
    fn context(&self) -> usize;

    /// Whether each step reads a vector of sampling noise from the request.
    fn samples(&self) -> bool;

    /// Hashes of the model and of its calibration, which fix the meaning of every stored vector.
    fn digests(&self) -> [[u8; 32]; 2];

    /// The work of one pass. What no output depends on is left for the planner to drop.
    fn graph(&self, pass: &Pass) -> Graph;
}
