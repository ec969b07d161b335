//! The cost law of Kanpak and Unat, *Static Bootstrap Placement for Encrypted Language Model Decoding*
//! ([AR-HE](https://arxiv.org/abs/2610.04912)), as a yardstick.
//!
//! It counts the bootstraps of that paper's circuit on that paper's parameters: 2^14 slots and 13 levels.

use hushloop_graph::ModelShape;

use crate::Settings;

const SLOTS: usize = 1 << 14;

/// Bootstraps of one pair of a past position and a state ciphertext (`ρ_att`).
const ATTENTION: u64 = 8;
/// Bootstraps of one piece of the feed-forward layer (`ρ_ffn`).
const FEED_FORWARD: u64 = 10;
/// Bootstraps of a layer on one state ciphertext (`ρ_lay`), less its two norms.
const LAYER: u64 = 11;
/// Bootstraps of one norm (`ρ_nrm`), with and without centring.
const LAYER_NORM: u64 = 5;
const RMS_NORM: u64 = 4;
/// Table 1's `k` for the prompt step is the final norm, this much for each ciphertext of logits, and `TAIL`.
const LOGITS: u64 = 5;
const TAIL: u64 = 24;

/// The constants of the law for one model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Baseline {
    /// `L`.
    layers: u64,
    /// The pieces of the feed-forward layer, `K`.
    pieces: u64,
    /// The ciphertexts of the logits, `V_ct`.
    logits: u64,
    /// The positions in one state ciphertext, `b`.
    block: usize,
    /// `ρ_nrm`.
    norm: u64,
    /// What the paper measured in its encrypted argmax beyond its simulator's count, and included in `k`.
    surplus: u64,
}

/// Which step of which job to count.
#[derive(Clone, Copy, Debug)]
pub struct BaselineStep {
    /// The positions that the prompt step reads.
    pub prompt: usize,
    /// The tokens that the job generates.
    pub new_tokens: usize,
    /// 0 for the prompt step.
    pub index: usize,
}

impl Baseline {
    /// Reads the constants off a shape, by the rules that the rows of Table 1 follow.
    pub fn of(shape: &ModelShape) -> Self {
        let block_width = shape.hidden_size.next_power_of_two();
        let derived = Self {
            layers: shape.layers as u64,
            pieces: shape.intermediate_size.div_ceil(block_width) as u64,
            logits: shape.vocabulary.div_ceil(SLOTS) as u64,
            block: (SLOTS / block_width).max(1),
            norm: if shape.has_layer_norm { LAYER_NORM } else { RMS_NORM },
            surplus: 0,
        };
        // Table 1 departs from those rules for GPT-2 small and for Mistral-7B.
        match (shape.layers, shape.hidden_size, shape.intermediate_size, derived.logits) {
            (12, 768, 3072, 4) => Self { pieces: 4, surplus: 3, ..derived },
            (32, 4096, 14336, 2) => Self { logits: 3, ..derived },
            _ => derived,
        }
    }

    /// The bootstraps of a step: Equation 1, or 2 with packing, or 5 with the cache.
    pub fn bootstraps(&self, step: BaselineStep, settings: Settings) -> u64 {
        let context = step.prompt + step.index;
        let attention = ATTENTION * self.layers;
        let layers = (LAYER + 2 * self.norm + FEED_FORWARD * self.pieces) * self.layers;
        let tail = self.norm + LOGITS * self.logits + TAIL + self.surplus;
        // `C`, or with dead work skipped those of them that the context has reached.
        let states =
            if settings.dead_work { context } else { step.prompt + step.new_tokens }.div_ceil(self.block);
        if settings.cache && step.index > 0 {
            return attention * states as u64 + layers + tail;
        }

        let attended =
            |state: usize| if settings.dead_work { context.min(self.block * (state + 1)) } else { context };
        let group = if settings.packing { settings.group_width.unwrap_or(context).max(1) } else { 1 };
        let groups: usize = (0..states).map(|state| attended(state).div_ceil(group)).sum();
        // `W` state ciphertexts hold a generated token, and `w` says whether this step writes into one of them.
        let (written, rewrites) = match step.index {
            0 => (0, false),
            _ => (
                (context - 1) / self.block - step.prompt / self.block + 1,
                !context.is_multiple_of(self.block),
            ),
        };
        attention * groups as u64 + (layers - 1) * states as u64 + written as u64 + u64::from(rewrites) + tail
    }
}
