//! Where a model's vectors lie in the slots of a ciphertext.
//!
//! A **chunk** has one position in each *place* of `period` slots (AR-HE's state). A vector longer than a
//! place is cut into pieces. The cache is laid out in the same way, a *block* of positions to a ciphertext.
//!
//! A single position alternates between two forms, because a matrix product from the first to the second needs
//! no mask:
//!
//! - **Rows**, for the residual stream: channel `i` fills the `copies` slots that start at `i · copies`.
//! - **Periodic**, for everything between two matrices: slot `s` holds entry `s` modulo the vector's own
//!   period. A vector longer than a ciphertext is cut into pieces.
//!
//! In attention's vectors the head is the fastest index: channel `j` of head `h` is entry `j · heads + h`.

/// The sizes that place a model in ciphertexts. All are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Slots in a ciphertext, or one sequence's share of them in a batch.
    pub slots: usize,
    /// Copies of each channel in row form.
    pub copies: usize,
    /// Attention heads, padded until a place holds the residual stream too.
    pub heads: usize,
    /// Channels of a head, padded.
    pub head_dim: usize,
}

impl Layout {
    /// The slots of a place, and the period of a query, key or value.
    pub fn period(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The positions in a chunk or in a block of the cache (AR-HE's `b`).
    pub fn tokens_per_block(&self) -> usize {
        (self.slots / self.period()).max(1)
    }

    /// The period of a single position's vector of this length.
    pub fn period_of(&self, length: usize) -> usize {
        length.next_power_of_two().min(self.slots)
    }

    /// The ciphertexts that a single position's vector of this length takes.
    pub fn pieces(&self, length: usize) -> usize {
        length.div_ceil(self.slots)
    }
}

/// The rotations whose fold adds up `count` slots that lie `stride` apart. `count` is a power of two.
///
/// With a positive stride, slot `s` receives the sum that starts at `s`. With a negative one, a lone value
/// is copied to the `count` places that start at its own.
pub fn sum_rotations(stride: isize, count: usize) -> Vec<isize> {
    (0..count.ilog2()).map(|bit| stride << bit).collect()
}
