//! What one graph is to do.

use std::ops::Range;
use std::sync::Arc;

use crate::History;

/// How a pass lays out its positions. See [`Layout`](crate::Layout).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// One position, spread over all slots in expanded or replicated packing.
    Decode,
    /// The positions of one or more blocks, in token-block packing.
    Prefill,
}

/// What a pass leaves besides its keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// Nothing.
    Cache,
    /// The next token. After a padded prompt, that is the one which follows its true last position.
    Token {
        /// Whether the final hidden state comes out too.
        probe: bool,
    },
    /// The logits of that token, or of a classifier's labels.
    Logits,
}

/// How a request holds its prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tokens {
    /// As one one-hot vector for each token.
    OneHots,
    /// As an [id vector](crate::ID_STRIDE) that ends at the prompt's last token.
    Ids,
    /// As an id vector that goes on with padding. Only its encrypted mark tells where the prompt ends.
    PaddedIds,
}

/// One forward pass through the layers, for one position or for those of several blocks.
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
    /// How they come.
    pub request: Tokens,
    /// Whether the prompt may end in it, so that a later pass needs its part of the last position's final state.
    pub may_end_prompt: bool,
    /// Whether it keeps the true length of a padded prompt, for the decode passes that follow.
    pub keeps_length: bool,
    /// The [gap](crate::Layout::gap) of its job.
    pub gap: usize,
    /// What it leaves.
    pub product: Product,
    /// If given, attention covers this many positions whether or not the mask hides them.
    pub reserved: Option<usize>,
    /// The most pairs whose scores share a vector (AR-HE's `G`).
    pub group_width: usize,
    /// In a batch of one-hot prompts that differ in length, this sequence's padding. The graphs of a batch's sequences
    /// differ only in their plaintext vectors.
    pub padding: Option<Padding>,
    /// In a follow-up, the earlier turns. The server then knows no true position, nor which of their keys count.
    pub history: Option<Arc<History>>,
}

impl Pass {
    /// The first position of its job's prompt, after a public prefix of this length.
    pub fn prompt_start(&self, prefix: usize) -> usize {
        self.history.as_ref().map_or(prefix, |history| history.start)
    }

    /// Whether it follows a padded prompt, so that the server knows neither its true position nor which keys count.
    pub fn is_after_padding(&self) -> bool {
        self.request == Tokens::PaddedIds && self.positions.start >= self.prompt_end
    }
}

/// The positions by which a one-hot prompt is shorter than the longest of its batch. They follow the prefix.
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
