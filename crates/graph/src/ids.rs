//! A prompt as the bits of its token ids, and the product that embeds them.
//!
//! The *id vector* of a request gives each token [`ID_STRIDE`] entries. The first hold the bits of its id, from the least
//! significant, and entry [`LAST_MARK`] is 1 for the prompt's true last token only.
//!
//! The request of a follow-up goes on, in a new ciphertext, with a *history vector*. That has as many entries for each
//! encrypted position of the whole conversation.

use std::sync::Arc;

use crate::Weights;

/// The entries of each token in the id vector.
pub const ID_STRIDE: usize = 32;

/// The entry that marks the last token before the padding.
pub const LAST_MARK: usize = ID_STRIDE - 1;

/// In the history vector, the entry that is 1 for position `n - 1` only, if `n` positions of the earlier turns count. There,
/// [`LAST_MARK`] does the same for the number that count together with the follow-up's prompt.
pub const START_MARK: usize = LAST_MARK - 1;

/// In the history vector, the entry that is 1 for each position that counts. Padding does not, nor what follows an end token.
pub const COUNTS: usize = LAST_MARK - 2;

/// A wider low digit would save few rescales, and hold twice as many ciphertexts.
const MOST_LOW_BITS: usize = 7;

/// The embedding matrix, read by ids whose bits each fill their token's stripe.
///
/// An id is cut into three digits. Products of its bits give an *indicator* for each value of a digit, which is 1 in the
/// stripes whose id has that value. The embeddings of a whole block are then
///
/// ```text
/// Σ_h high_h · Σ_m middle_m · Σ_l low_l · E[h, m, l]
/// ```
///
/// So the matrix is encoded once for a block, and only a few hundred ciphertexts are multiplied with one another.
pub struct TokenTable {
    /// One column for each id.
    pub weights: Arc<Weights>,
    /// The slots of a stripe.
    pub period: usize,
}

impl TokenTable {
    /// The bits of the low, the middle and the high digit. None is empty.
    pub fn digits(&self) -> [usize; 3] {
        let bits = (self.weights.columns.next_power_of_two().ilog2() as usize).max(4);
        let low = bits.div_ceil(2).min(MOST_LOW_BITS);
        [low, (bits - low).div_ceil(2), (bits - low) / 2]
    }

    /// The bits of an id.
    pub fn bits(&self) -> usize {
        self.digits().iter().sum()
    }

    /// That of the low digit's indicators, and one product for each digit.
    pub fn depth(&self) -> usize {
        self.digits()[0].next_power_of_two().ilog2() as usize + 3
    }

    /// What an id's embedding has in a slot. An id beyond the vocabulary has zeros.
    pub fn weight(&self, id: usize, slot: usize) -> f64 {
        let (Weights { rows, columns, data }, row) = (&*self.weights, slot & (self.period - 1));
        if row < *rows && id < *columns { data[row * columns + id].into() } else { 0.0 }
    }
}
