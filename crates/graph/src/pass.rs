//! What one graph is to do.

use std::ops::Range;

/// How a pass lays out its positions. See [`Layout`](crate::Layout).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// One position, spread over all slots in expanded or replicated packing.
    Decode,
    /// Several prompt positions of one block, in token-block packing.
    Prefill,
}

/// What a pass leaves besides its keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// Nothing.
    Cache,
    /// The next token. Only a decode pass chooses one.
    Token {
        /// Whether the final hidden state comes out too.
        probe: bool,
    },
}

/// One forward pass through the layers, for one position or for several of one block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pass {
    /// How it lays out its positions.
    pub form: Form,
    /// Counting the public prefix. All earlier ones must be in the KV cache.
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
    /// In a batch whose prompts differ in length, this sequence's padding. The graphs of a batch's sequences differ
    /// only in their plaintext vectors.
    pub padding: Option<Padding>,
    /// Whether it keeps or takes the final state of position 0, for a batch in which some prompt ends there.
    pub carries_position_zero: bool,
}

impl Pass {
    /// Whether it runs position 0, which always goes alone, on ranges of its own.
    pub fn is_position_zero(&self) -> bool {
        self.positions.start == 0
    }
}

/// The positions by which a prompt is shorter than the longest of its batch. They follow the prefix, or position 0 if
/// there is no prefix.
///
/// Each repeats the position that comes after them, so its values stay in range. No other position attends to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// The first of them.
    pub start: usize,
    /// How many there are.
    pub length: usize,
}

impl Padding {
    /// Whether a position is one of them.
    pub fn holds(self, position: usize) -> bool {
        (self.start..self.start + self.length).contains(&position)
    }

    /// Where a position would be without them.
    pub fn unpadded(self, position: usize) -> usize {
        position.saturating_sub(self.length).max(self.start.min(position))
    }
}
