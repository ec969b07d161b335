//! Where a model's vectors lie in the slots of a ciphertext. There are three packings.
//!
//! - **Token-block packing**, for prefill and for the KV cache. The slots are cut into *stripes* of `period` slots,
//!   and each stripe holds the vector of one position. One ciphertext so holds a *block* of consecutive positions.
//!   This is the state layout of [AR-HE](https://arxiv.org/abs/2610.04912).
//! - **Expanded packing**, for the residual stream in decode. Channel `i` fills the `copies` slots that start at
//!   `i · copies`.
//! - **Replicated packing**, for everything between two matrices in decode. The whole vector repeats, so slot `s`
//!   holds entry `s` modulo the vector's padded length.
//!
//! With 8 slots, a vector `(a, b, c, d)` and the next position's `(A, B, C, D)`:
//!
//! ```text
//! token-block   a b c d A B C D
//! expanded      a a b b c c d d
//! replicated    a b c d a b c d
//! ```
//!
//! Decode alternates between the last two, because a matrix product from expanded to replicated packing needs no
//! mask. A vector that is too long for its stripe or its ciphertext is cut into *pieces*, one to a ciphertext.
//!
//! In attention's vectors the head is the fastest index: channel `j` of head `h` is entry `j · heads + h`.

use std::ops::Range;

/// The sizes that place a model in ciphertexts. All but the gap are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Slots in a ciphertext, or one sequence's share of them in a batch.
    pub slots: usize,
    /// Copies of each channel in expanded packing.
    pub copies: usize,
    /// Attention heads, padded until a stripe holds the residual stream too.
    pub heads: usize,
    /// Channels of a head, padded.
    pub head_dim: usize,
    /// The empty stripes before position 0. They move the end of a public prefix to the end of its block.
    pub gap: usize,
}

impl Layout {
    /// The slots of a stripe, and the period of a query, key or value.
    pub fn period(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The positions in a block, of a prefill pass or of the KV cache (AR-HE's `b`).
    pub fn tokens_per_block(&self) -> usize {
        (self.slots / self.period()).max(1)
    }

    /// The block that holds a position.
    pub fn block_of(&self, position: usize) -> usize {
        (position + self.gap) / self.tokens_per_block()
    }

    /// The blocks up to the one that holds the last of so many positions.
    pub fn blocks(&self, positions: usize) -> usize {
        (positions + self.gap).div_ceil(self.tokens_per_block())
    }

    /// The position in a stripe of a block, unless that lies in the gap.
    pub fn position_at(&self, block: usize, stripe: usize) -> Option<usize> {
        (block * self.tokens_per_block() + stripe).checked_sub(self.gap)
    }

    /// Cuts some positions where blocks end.
    pub fn by_block(&self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (layout, Range { start, end }) = (*self, positions);
        let first_of =
            move |block: usize| layout.position_at(block, 0).unwrap_or(0).clamp(start, end.max(start));
        (self.block_of(start)..self.blocks(end))
            .map(move |block| first_of(block)..first_of(block + 1))
            .filter(|part| !part.is_empty())
    }

    /// The period of a replicated vector of this length.
    pub fn period_of(&self, length: usize) -> usize {
        length.next_power_of_two().min(self.slots)
    }

    /// The ciphertexts that a replicated vector of this length takes.
    pub fn pieces(&self, length: usize) -> usize {
        length.div_ceil(self.slots)
    }
}

/// The rotations of a rotate-and-sum that adds up `count` slots that lie `stride` apart. `count` is a power of two.
///
/// With a positive stride, slot `s` receives the sum that starts at `s`. With a negative one, a lone value
/// is copied to the `count` such slots that start at its own.
pub fn sum_rotations(stride: isize, count: usize) -> Vec<isize> {
    (0..count.ilog2()).map(|bit| stride << bit).collect()
}
