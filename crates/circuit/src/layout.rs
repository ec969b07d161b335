//! Where a model's vectors lie in the slots of a ciphertext.
//!
//! A **chunk** has one position in each *place* of `period` slots (AR-HE's state). A vector longer than a
//! place is cut into pieces. The cache is laid out in the same way, a *block* of positions to a ciphertext.
//!
//! A single position alternates between two forms, because a matrix product from the first to the second needs
//! no mask:
//!
//! - **Rows**, for the residual stream: channel `i` fills the `lanes` slots that start at `i · lanes`.
//! - **Periodic**, for everything between two matrices: slot `s` holds entry `s` modulo the vector's own
//!   period. A vector longer than a ciphertext is cut into pieces.
//!
//! In attention's vectors the head is the fastest index: channel `j` of head `h` is entry `j · heads + h`.

use hushloop_model::Config;

use crate::CircuitError;

/// The simulator works on this many slots at a time.
const FEWEST_SLOTS: usize = 64;

/// The sizes that place a model in ciphertexts. All are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Slots in a ciphertext, or one sequence's share of them in a batch.
    pub slots: usize,
    /// Copies of each channel in row form.
    pub lanes: usize,
    /// Attention heads, padded until a place holds the residual stream too.
    pub heads: usize,
    /// Channels of a head, padded.
    pub head_dim: usize,
}

/// Checks, without weights, that one position of the model fits in `slots` slots.
pub fn check_fit(config: &Config, slots: usize) -> Result<(), CircuitError> {
    let needed = Layout::new(config, slots).period();
    if needed > slots { Err(CircuitError::TooWide { needed, slots }) } else { Ok(()) }
}

/// The most sequences that can share `slots` slots: a power of two. Each has a [`Layout`] of its share, and their
/// slots are interleaved.
pub fn most_sequences(config: &Config, slots: usize) -> usize {
    (slots / Layout::new(config, slots).period().max(FEWEST_SLOTS)).max(1)
}

impl Layout {
    /// The layout of a model that passes [`check_fit`].
    pub fn new(config: &Config, slots: usize) -> Self {
        let (width, head_dim) = (config.hidden_size.next_power_of_two(), config.head_dim.next_power_of_two());
        Self {
            slots,
            lanes: slots / width,
            heads: config.heads.next_power_of_two().max(width / head_dim),
            head_dim,
        }
    }

    /// The slots of a place, and the period of a query, key or value.
    pub fn period(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The positions in a chunk or in a block of the cache (AR-HE's `b`).
    pub fn places(&self) -> usize {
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

    /// For each entry of a period, its head and channel in the model, unless it is padding.
    ///
    /// The channels that a rotary embedding pairs lie half a period apart.
    pub(crate) fn attention_order(&self, config: &Config) -> Vec<Option<(usize, usize)>> {
        let parts = if config.rotary.is_some() { 2 } else { 1 };
        let (real, padded) = (config.head_dim / parts, self.head_dim / parts);
        let source = |entry: usize| {
            let (head, at) = (entry % self.heads, entry / self.heads);
            (head < config.heads && at % padded < real).then_some((head, at / padded * real + at % padded))
        };
        (0..self.period()).map(source).collect()
    }
}
