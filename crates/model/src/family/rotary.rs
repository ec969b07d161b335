//! The frequencies of rotary position embeddings, from either spelling of their settings.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::ModelError;
use crate::settings::Settings;

const DEFAULT_BASE: f64 = 10_000.0;

/// The angle by which each pair of a head's channels turns from one position to the next.
pub(super) fn angles(
    settings: &Settings,
    head_width: usize,
    positions: usize,
) -> Result<Vec<f64>, ModelError> {
    // Version 5 of transformers writes `rope_parameters`, but lets the older `rope_scaling` win.
    let scaled =
        settings.get("rope_scaling").is_some_and(|value| value.as_object().is_none_or(|o| !o.is_empty()));
    let group = if scaled { "rope_scaling" } else { "rope_parameters" };
    let mut rope =
        settings.read(group, Value::Object(Default::default()), "one set of rotary settings", |value| {
            value.as_object().filter(|fields| !fields.values().any(Value::is_object)).cloned().map(Settings)
        })?;
    for field in ["rope_theta", "partial_rotary_factor", "original_max_position_embeddings"] {
        if let (None, Some(outer)) = (rope.get(field), settings.get(field)) {
            rope.0.insert(field.to_owned(), outer.clone());
        }
    }
    let number = |field, default: Option<f64>, least: f64| {
        rope.read(field, default, &format!("a number of at least {least}"), |value| {
            value.as_f64().filter(|&number| number >= least)
        })
    };
    rope.read("partial_rotary_factor", 1.0, "1", |value| value.as_f64().filter(|&share| share == 1.0))?;
    settings.read("rope_interleaved", false, "false", |value| (value == false).then_some(()))?;

    let base = number("rope_theta", Some(DEFAULT_BASE), 1.0)?;
    let plain = (0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_width as f64));
    let field =
        if rope.get("rope_type").is_none() && rope.get("type").is_some() { "type" } else { "rope_type" };
    let expected = "a supported rotary type: default, linear, dynamic or llama3";
    let kind = rope.read(field, "default", expected, |value| {
        ["default", "linear", "dynamic", "llama3"].into_iter().find(|kind| value == kind)
    })?;
    Ok(match kind {
        "linear" => {
            let factor = number("factor", None, 1.0)?;
            plain.map(|angle| angle / factor).collect()
        }
        // Slow pairs are slowed further, fast ones are kept, and those between are blended.
        "llama3" => {
            let factor = number("factor", None, 1.0)?;
            let trained = number("original_max_position_embeddings", Some(positions as f64), 1.0)?;
            let low = number("low_freq_factor", None, 0.0)?;
            let high = number("high_freq_factor", None, low)?;
            let kept = |turns: f64| if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
            plain
                .map(|angle| angle / factor + kept(trained * angle / TAU) * (angle - angle / factor))
                .collect()
        }
        // Dynamic scaling sets in only beyond `max_position_embeddings`, where no sequence goes.
        _ => plain.collect(),
    })
}
