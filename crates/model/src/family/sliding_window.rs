//! Which layers attend only to the latest positions.

use crate::settings::Settings;
use crate::{Config, ModelError};

const DEFAULT_WINDOW: usize = 4096;

/// Each layer's sliding window. One that spans every position counts as none.
///
/// Unless `layer_types` says otherwise, the layers from `first_sliding` on have one. If that is none, no layer may.
pub(super) fn read(
    settings: &Settings,
    &Config { layers, positions, .. }: &Config,
    first_sliding: Option<u64>,
) -> Result<Vec<Option<usize>>, ModelError> {
    let first_sliding = first_sliding.filter(|_| !settings.is_null("sliding_window"));
    let window = first_sliding
        .map(|_| settings.size("sliding_window", DEFAULT_WINDOW, u32::MAX as usize))
        .transpose()?;
    let kind = |layer| {
        if first_sliding.is_some_and(|first| layer >= first) { "sliding_attention" } else { "full_attention" }
    };
    let default: Vec<_> = (0..layers as u64).map(kind).collect();
    let expected =
        format!("{layers} times full_attention or, with a sliding_window in use, sliding_attention");
    settings.read("layer_types", default, &expected, |value| {
        let kinds = value.as_array().filter(|kinds| kinds.len() == layers)?.iter();
        kinds
            .map(|kind| match kind.as_str()? {
                "full_attention" => Some(None),
                "sliding_attention" => Some(Some(window?).filter(|&window| window < positions)),
                _ => None,
            })
            .collect()
    })
}

/// Refuses settings that ask for a sliding window in a family that has none.
pub(super) fn require_none(settings: &Settings, config: &Config, model_type: &str) -> Result<(), ModelError> {
    let expected = format!("null, since a {model_type} model has no window");
    settings.read("sliding_window", config.positions, &expected, |value| {
        value.as_u64().filter(|&window| window >= config.positions as u64)
    })?;
    read(settings, config, None).map(drop)
}
