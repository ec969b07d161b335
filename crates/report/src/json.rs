//! A forecast as JSON. Scripts rely on these names.

use hushloop_params::{KeySecurity, SecretKind};
use hushloop_plan::Choice;
use serde_json::{Value, json};

use crate::Forecast;
use hushloop_engine::Room;

impl Forecast {
    /// Everything, as the object that `hushloop plan --json` prints.
    pub fn to_json(&self) -> String {
        of(self).to_string()
    }
}

fn of(forecast: &Forecast) -> Value {
    let Forecast { preset, footprint, sizes, .. } = forecast;
    let (saved, seconds) = (forecast.saved_by_client(), forecast.estimated_seconds());
    let longest = match forecast.room {
        Some(Room::Longest { prompt, new, .. }) => json!({ "prompt_tokens": prompt, "new_tokens": new }),
        Some(Room::Batch { prompts }) => {
            json!({ "prompts": prompts, "prompt_tokens": forecast.length.prompt, "new_tokens": forecast.length.new })
        }
        _ => Value::Null,
    };
    json!({
        "model": forecast.model,
        "projection": forecast.is_projection(),
        "params": preset.name(),
        "secure": preset.is_secure(),
        "without": forecast.without(),
        "group_width": forecast.settings.group_width,
        "placement": forecast.placement_and_schemes()[0],
        "schemes": forecast.placement_and_schemes()[1],
        "prompts": forecast.prompts,
        "lanes": forecast.lanes,
        "parts": forecast.prompts.div_ceil(forecast.lanes),
        "score": forecast.is_scoring,
        "earlier_tokens": forecast.earlier,
        "prefix_tokens": forecast.prefix,
        "prompt_tokens": forecast.length.prompt,
        "padded": forecast.is_padded,
        "new_tokens": forecast.length.new,
        "threads": forecast.threads,
        "time_scale": forecast.speed_factor,
        "busy_slowdown": forecast.slowdown,
        "steps": Vec::from_iter((0..forecast.steps.len()).map(|index| step(forecast, index))),
        "bootstraps": forecast.bootstraps(),
        "lookups": forecast.lookups(),
        "estimated_seconds": seconds,
        "choices": Vec::from_iter(forecast.choices.iter().map(|own| choice(forecast, own))),
        "closed_form": { "formula": forecast.law.0, "max_context": forecast.law.1 },
        "peak_memory_bytes": footprint.peak(),
        "device": forecast.device.as_ref().map_or("cpu", |device| &device.name),
        "device_memory_bytes": forecast.device_memory_bytes(),
        "device_obstacle": forecast.device.as_ref().and_then(|device| device.obstacle.as_ref()),
        "memory": {
            "key_bytes": footprint.keys,
            "weight_bytes": footprint.weights,
            "ciphertext_bytes": footprint.ciphertexts,
            "calibration_bytes": footprint.calibration,
            "available_bytes": forecast.available,
            "fits": forecast.room.is_none(),
            "longest_job": longest,
        },
        "ranks": forecast.ranks.as_ref().map(|ranks| ranks.json(seconds)),
        "eval_key_bytes": sizes.eval_keys,
        "request_bytes": sizes.request,
        "response_bytes": sizes.response,
        "cache_bytes": sizes.cache,
        "keys": Vec::from_iter(forecast.keys().iter().map(key)),
        "failure_probability": forecast.failure_probability(),
        "client_in_the_loop": {
            "saved_bootstraps": saved.bootstraps,
            "saved_seconds": saved.seconds,
            "online_hours": (seconds - saved.seconds) / 3600.0,
        },
    })
}

fn step(forecast: &Forecast, index: usize) -> Value {
    let step = &forecast.steps[index];
    let stages = step.stages.iter().map(|stage| {
        json!({ "name": stage.kind.name(), "bootstraps": stage.bootstraps, "lookups": stage.lookups, "estimated_seconds": forecast.speed_factor * stage.seconds })
    });
    let barriers = step.barriers.iter().map(|(width, count)| json!({ "width": width, "count": count }));
    json!({
        "kind": step.kind.name(),
        "context": step.context,
        "bootstraps": step.bootstraps,
        "lookups": step.lookups,
        "estimated_seconds": forecast.speed_factor * step.estimated_seconds,
        "baseline_bootstraps": forecast.baseline(index),
        "stages": Vec::from_iter(stages),
        "barriers": Vec::from_iter(barriers),
    })
}

fn choice(forecast: &Forecast, choice: &Choice) -> Value {
    let [ckks, tfhe] = choice.seconds.map(|seconds| Some(forecast.speed_factor * seconds?));
    json!({
        "layer": choice.stage.layer,
        "stage": choice.stage.kind.name(),
        "function": choice.function,
        "values": choice.values,
        "blind_rotations_per_value": choice.rotations,
        "scheme": if choice.by_table { "tfhe" } else { "ckks" },
        "ckks_seconds": ckks,
        "tfhe_seconds": tfhe,
    })
}

fn key(key: &KeySecurity) -> Value {
    let mut fields = json!({
        "dimension": key.dimension,
        "log_modulus": key.log_modulus,
        "secret": secret_name(key),
        "noise_stddev": key.noise,
        "log_modulus_limit": key.limit(),
        "secure": key.is_secure(),
    });
    if let Some(weight) = key.weight {
        fields["weight"] = weight.into();
    }
    fields
}

pub(crate) fn secret_name(key: &KeySecurity) -> &'static str {
    match key.kind {
        SecretKind::UniformTernary => "ternary",
        SecretKind::SparseTernary => "sparse",
        SecretKind::Binary => "binary",
    }
}
