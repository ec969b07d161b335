//! The frequencies of rotary position embeddings, from either spelling of their settings.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::ModelError;
use crate::settings::Settings;

const DEFAULT_BASE: f64 = 10_000.0;
const TRAINED: &str = "original_max_position_embeddings";
/// Far above any published model's. It keeps attention scores finite.
const MOST_ATTENTION_FACTOR: f64 = 100.0;

pub(super) struct Rotary {
    /// The angle by which each pair of a head's channels turns from one position to the next.
    pub angles: Vec<f64>,
    /// What both query and key are multiplied by.
    pub attention_factor: f32,
}

pub(super) fn read(settings: &Settings, head_dim: usize, positions: usize) -> Result<Rotary, ModelError> {
    // Version 5 of transformers writes `rope_parameters`, but lets the older `rope_scaling` win.
    let scaled =
        settings.get("rope_scaling").is_some_and(|value| value.as_object().is_none_or(|o| !o.is_empty()));
    let group = if scaled { "rope_scaling" } else { "rope_parameters" };
    let mut rope =
        settings.read(group, Value::Object(Default::default()), "one set of rotary settings", |value| {
            value.as_object().filter(|fields| !fields.values().any(Value::is_object)).cloned().map(Settings)
        })?;
    for field in ["rope_theta", "partial_rotary_factor", TRAINED] {
        if let (None, Some(outer)) = (rope.get(field), settings.get(field)) {
            rope.0.insert(field.to_owned(), outer.clone());
        }
    }
    rope.read("partial_rotary_factor", 1.0, "1", |value| value.as_f64().filter(|&share| share == 1.0))?;
    settings.read("rope_interleaved", false, "false", |value| (value == false).then_some(()))?;

    let base = number(&rope, "rope_theta", Some(DEFAULT_BASE), 1.0)?;
    let plain = (0..head_dim / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_dim as f64));
    let field =
        if rope.get("rope_type").is_none() && rope.get("type").is_some() { "type" } else { "rope_type" };
    let expected = "a supported rotary type: default, linear, dynamic, llama3 or yarn";
    let kind = rope.read(field, "default", expected, |value| {
        ["default", "linear", "dynamic", "llama3", "yarn"].into_iter().find(|kind| value == kind)
    })?;
    let angles = match kind {
        "linear" => {
            let factor = number(&rope, "factor", None, 1.0)?;
            plain.map(|angle| angle / factor).collect()
        }
        "yarn" => {
            // As in transformers, a length outside the rotary settings wins.
            let holder = if settings.get(TRAINED).is_some() { settings } else { &rope };
            let trained = number(holder, TRAINED, Some(positions as f64), 1.0)?;
            return yarn(&rope, plain.collect(), trained, positions);
        }
        // Slow pairs are slowed further, fast ones are kept, and those between are blended.
        "llama3" => {
            let factor = number(&rope, "factor", None, 1.0)?;
            let trained = number(&rope, TRAINED, Some(positions as f64), 1.0)?;
            let low = number(&rope, "low_freq_factor", None, 0.0)?;
            let high = number(&rope, "high_freq_factor", None, low)?;
            let kept = |turns: f64| if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
            plain
                .map(|angle| angle / factor + kept(trained * angle / TAU) * (angle - angle / factor))
                .collect()
        }
        // Dynamic scaling sets in only beyond `max_position_embeddings`, where no sequence goes.
        _ => plain.collect(),
    };
    Ok(Rotary { angles, attention_factor: 1.0 })
}

/// YaRN ([Peng et al.](https://arxiv.org/abs/2309.00071)), as transformers computes it. A pair that turns more than `beta_fast`
/// times in the `trained` positions is kept, one that turns less than `beta_slow` times is slowed by `factor`,
/// and those between are blended by their index.
fn yarn(rope: &Settings, plain: Vec<f64>, trained: f64, positions: usize) -> Result<Rotary, ModelError> {
    let factor =
        if rope.is_null("factor") { positions as f64 / trained } else { number(rope, "factor", None, 1.0)? };
    let truncate = !rope.is_null("truncate") && rope.flag("truncate", true)?;
    // For these settings, transformers reads zero as absence.
    let given = |field| number(rope, field, Some(0.0), 0.0).map(|value| (value > 0.0).then_some(value));
    let base =
        rope.read("rope_theta", DEFAULT_BASE, "above 1", |value| value.as_f64().filter(|&b| b > 1.0))?;

    let pairs = plain.len() as f64;
    let pair_that_turns = |turns: f64| pairs * (trained / (turns * TAU)).ln() / base.ln();
    let low = pair_that_turns(given("beta_fast")?.unwrap_or(32.0));
    let high = pair_that_turns(given("beta_slow")?.unwrap_or(1.0));
    let (low, high) = if truncate { (low.floor(), high.ceil()) } else { (low, high) };
    // The upper limit counts channels and not pairs, in transformers as in the authors' code.
    let (low, high) = (low.clamp(0.0, f32::MAX.into()), high.min(2.0 * pairs - 1.0));
    let span = if low == high { 0.001 } else { high - low };
    let slowed = |(pair, angle): (usize, f64)| {
        angle + ((pair as f64 - low) / span).clamp(0.0, 1.0) * (angle / factor - angle)
    };

    let magnitude = |mscale: f64| 1.0 + 0.1 * mscale * factor.ln().max(0.0);
    let suggested = match (given("mscale")?, given("mscale_all_dim")?) {
        (Some(mscale), Some(all)) => magnitude(mscale) / magnitude(all),
        _ => magnitude(1.0),
    };
    let expected = format!("above 0 and at most {MOST_ATTENTION_FACTOR}");
    let attention_factor = rope.read("attention_factor", suggested, &expected, |value| {
        value.as_f64().filter(|&factor| factor > 0.0 && factor <= MOST_ATTENTION_FACTOR)
    })?;
    let angles = plain.into_iter().enumerate().map(slowed).collect();
    Ok(Rotary { angles, attention_factor: attention_factor as f32 })
}

fn number(from: &Settings, field: &'static str, default: Option<f64>, least: f64) -> Result<f64, ModelError> {
    from.read(field, default, &format!("a number of at least {least}"), |value| {
        value.as_f64().filter(|&number| number >= least)
    })
}
