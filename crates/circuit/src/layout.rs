//! Where a model's vectors lie in the slots of a ciphertext.
//!
//! Two forms alternate, because a matrix product from the first to the second needs no mask:
//!
//! - **Rows**, for the residual stream: channel `i` fills the `lanes` slots that start at `i · lanes`.
//! - **Periodic**, for everything between two matrices: slot `s` holds entry `s mod period`. A vector longer
//!   than a ciphertext is cut into pieces.
//!
//! Attention's vectors are periodic, with the head as the fastest index. The cache keeps another position in
//! each period, so a sum over positions wraps around the ciphertext and arrives in every slot at once.

use hushloop_model::Config;

use crate::CircuitError;

/// The sizes that place a model in ciphertexts. All but `pieces` are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Slots in a ciphertext.
    pub slots: usize,
    /// Copies of each channel in row form.
    pub lanes: usize,
    /// Attention heads, padded.
    pub heads: usize,
    /// Channels of a head, padded.
    pub head_width: usize,
}

/// Checks, without weights, that one position of the model fits in `slots` slots.
pub fn check_fit(config: &Config, slots: usize) -> Result<(), CircuitError> {
    if config.rotary.is_some() {
        return Err(CircuitError::PlainOnly);
    }
    let layout = Layout::new(config, slots);
    let needed = config.width.next_power_of_two().max(layout.attention_period());
    if needed > slots { Err(CircuitError::TooWide { needed, slots }) } else { Ok(()) }
}

impl Layout {
    /// The layout of a model that passes [`check_fit`].
    pub fn new(config: &Config, slots: usize) -> Self {
        Self {
            slots,
            lanes: slots / config.width.next_power_of_two(),
            heads: config.heads.next_power_of_two(),
            head_width: config.head_width.next_power_of_two(),
        }
    }

    /// The period of a vector of this length.
    pub fn period(&self, length: usize) -> usize {
        length.next_power_of_two().min(self.slots)
    }

    /// The ciphertexts that a periodic vector of this length takes.
    pub fn pieces(&self, length: usize) -> usize {
        length.div_ceil(self.slots)
    }

    /// The period of a query, key or value.
    pub fn attention_period(&self) -> usize {
        self.heads * self.head_width
    }

    /// The positions in one ciphertext of the cache (AR-HE's `b`).
    pub fn block_positions(&self) -> usize {
        (self.slots / self.attention_period()).max(1)
    }

    /// For each entry of an attention period, its index in the model's head-major order, unless it is padding.
    pub(crate) fn attention_order(&self, config: &Config) -> Vec<Option<usize>> {
        let source = |entry: usize| {
            let (head, channel) = (entry % self.heads, entry / self.heads);
            (head < config.heads && channel < config.head_width).then_some(head * config.head_width + channel)
        };
        (0..self.attention_period()).map(source).collect()
    }
}
