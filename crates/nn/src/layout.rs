//! Fits a model's sizes to the slots of a ciphertext.

use hushloop_graph::{Layout, ModelShape};
use hushloop_model::{Config, NormKind};

use crate::CircuitError;

/// The simulator works on this many slots at a time.
const FEWEST_SLOTS: usize = 64;

/// The sizes of a model that the planner reads.
pub fn shape_of(config: &Config) -> ModelShape {
    ModelShape {
        layers: config.layers,
        hidden_size: config.hidden_size,
        intermediate_size: config.intermediate_size,
        vocabulary: config.vocabulary,
        logits: config.classifier.as_ref().map_or(config.vocabulary, |own| own.labels.len()),
        has_layer_norm: config.norm == NormKind::Layer,
        shortest_window: (0..config.layers).filter_map(|layer| config.sliding_window(layer)).min(),
    }
}

/// The layout of a model that passes [`check_fit`].
pub fn layout_of(config: &Config, slots: usize) -> Layout {
    let (hidden_size, head_dim) =
        (config.hidden_size.next_power_of_two(), config.head_dim.next_power_of_two());
    Layout {
        slots,
        copies: slots / hidden_size,
        heads: config.heads.next_power_of_two().max(hidden_size / head_dim),
        head_dim,
        gap: 0,
    }
}

/// Checks, without weights, that one position of the model fits in `slots` slots.
pub fn check_fit(config: &Config, slots: usize) -> Result<(), CircuitError> {
    let needed = layout_of(config, slots).period();
    if needed > slots { Err(CircuitError::TooWide { needed, slots }) } else { Ok(()) }
}

/// The most sequences that can share `slots` slots: a power of two. Each has a [`Layout`] of its share, and their
/// slots are interleaved.
pub fn most_sequences(config: &Config, slots: usize) -> usize {
    (slots / layout_of(config, slots).period().max(FEWEST_SLOTS)).max(1)
}

/// For each entry of a packed query, key or value: its head and channel in the model, unless it is padding.
///
/// The channels that a rotary embedding pairs lie half a period apart.
pub(crate) fn attention_order(config: &Config, layout: Layout) -> Vec<Option<(usize, usize)>> {
    let parts = if config.rotary.is_some() { 2 } else { 1 };
    let (real, padded) = (config.head_dim / parts, layout.head_dim / parts);
    let source = |entry: usize| {
        let (head, at) = (entry % layout.heads, entry / layout.heads);
        (head < config.heads && at % padded < real).then_some((head, at / padded * real + at % padded))
    };
    (0..layout.period()).map(source).collect()
}
