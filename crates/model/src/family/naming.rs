//! What the loader asks of a family about its tensors.

use crate::tensors::{Shapes, Tensors};
use crate::{Config, Layer, Norm};

/// Where a family keeps each weight. Names are without [`Names::prefix`].
pub(crate) trait Naming: Send + Sync {
    /// The names that loading needs.
    fn names(&self) -> Names;

    /// Every tensor that the model reads, but for the token embedding and the heads. The model's digest hashes
    /// them in this order.
    fn shapes(&self, config: &Config) -> Shapes;

    /// Whether a stored tensor is known to have no effect on the result.
    fn is_idle(&self, name: &str) -> bool;

    /// The weights of block `index`.
    fn layer(&self, config: &Config, tensors: &Tensors, index: usize) -> Layer;

    /// The norm before the head.
    fn final_norm(&self, tensors: &Tensors) -> Norm;

    /// How the stored values differ from the weights that the model computes with.
    fn adjustments(&self) -> Adjustments {
        Adjustments::NONE
    }
}

/// Constants that a family applies to its stored values. Loading folds them into the weights, so they cost nothing
/// under encryption and no later code knows of them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Adjustments {
    /// What a token's embedding is multiplied by. A tied head is not.
    pub embedding_scale: f32,
    /// What is added to the stored gain of each norm on the residual stream.
    pub gain_offset: f32,
}

impl Adjustments {
    pub const NONE: Self = Self { embedding_scale: 1.0, gain_offset: 0.0 };
}

/// The names that are needed outside a family's module.
pub(crate) struct Names {
    /// What only some ways of saving put before a tensor's name.
    pub prefix: &'static str,
    /// What comes before the number of a block.
    pub blocks: &'static str,
    /// The setting that counts the blocks.
    pub depth: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: Option<&'static str>,
    /// Whether the token embedding may serve as the head.
    pub tied: bool,
}
