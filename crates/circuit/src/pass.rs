//! What one graph is to do.

use std::ops::Range;

/// How a pass lays out its positions. See [`Layout`](crate::Layout).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// One position, spread over all slots.
    Single,
    /// Positions of one block, each in its own place.
    Chunk,
}

/// What a pass leaves besides its keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// Nothing.
    Cache,
    /// The next token. Only a single position chooses one.
    Token {
        /// Whether the final hidden state comes out too.
        probe: bool,
    },
}

/// One trip through the layers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    /// How it lays out its positions.
    pub form: Form,
    /// Counting the public prefix. All earlier ones must be in the cache.
    pub positions: Range<usize>,
    /// The last of those positions, whose tokens it embeds. It reads the others from the state.
    pub tokens: Range<usize>,
    /// Whether it keeps its embeddings as the state of its block, for a pass that repeats it.
    pub keeps_state: bool,
    /// The tokens before this position come from the client.
    pub prompt_end: usize,
    /// What it leaves.
    pub product: Product,
    /// If given, attention covers this many positions whether or not the mask hides them.
    pub reserved: Option<usize>,
    /// The most pairs whose scores share a vector (AR-HE's `G`).
    pub group_width: usize,
}
