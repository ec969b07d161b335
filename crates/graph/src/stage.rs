//! Labels that say which part of a model a node belongs to.

use std::fmt;

/// What a part of the model does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StageKind {
    /// Tokens become vectors.
    #[default]
    Embedding,
    /// An end token after which activations would blow up is replaced.
    EndToken,
    /// The norm before attention.
    AttentionNorm,
    /// The norm of each head of the query and the key.
    HeadNorm,
    /// The query, key and value projections, and the query's products with the keys.
    AttentionScores,
    /// Attention's softmax.
    Softmax,
    /// The weighted sum of the values, and the output projection.
    AttentionOutput,
    /// The norm before the MLP.
    MlpNorm,
    /// The feed-forward block.
    Mlp,
    /// The norm after the last layer.
    FinalNorm,
    /// The language-model head.
    Logits,
    /// The encrypted argmax, which turns the logits into a one-hot vector.
    Argmax,
}

impl StageKind {
    /// Its name in messages and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedding => "embedding",
            Self::EndToken => "end token's replacement",
            Self::AttentionNorm => "attention norm",
            Self::HeadNorm => "head norm",
            Self::AttentionScores => "attention scores",
            Self::Softmax => "softmax",
            Self::AttentionOutput => "attention output",
            Self::MlpNorm => "MLP norm",
            Self::Mlp => "MLP",
            Self::FinalNorm => "final norm",
            Self::Logits => "logits",
            Self::Argmax => "token selection",
        }
    }

    /// The stage of this kind in `layer`.
    pub const fn in_layer(self, layer: usize) -> Stage {
        Stage { layer: Some(layer), kind: self }
    }

    /// The stage of this kind before the first layer or after the last.
    pub const fn outside_layers(self) -> Stage {
        Stage { layer: None, kind: self }
    }
}

/// The part of the model that a node belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// The layer, if it is in one.
    pub layer: Option<usize>,
    /// What it does.
    pub kind: StageKind,
}

impl Stage {
    /// Its section in a model of so many layers.
    ///
    /// A section is half a layer: section `2l` is the attention of layer `l`, and section `2l + 1` is its MLP. The
    /// embedding counts to the first section and the head to the last. A graph's nodes come in the order of their
    /// sections.
    pub fn section(&self, layers: usize) -> usize {
        match (self.layer, self.kind) {
            (Some(layer), StageKind::MlpNorm | StageKind::Mlp) => 2 * layer + 1,
            (Some(layer), _) => 2 * layer,
            (None, StageKind::Embedding | StageKind::EndToken) => 0,
            (None, _) => 2 * layers - 1,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layer {
            Some(layer) => write!(f, "layer {layer}'s {}", self.kind.name()),
            None => write!(f, "the {}", self.kind.name()),
        }
    }
}
