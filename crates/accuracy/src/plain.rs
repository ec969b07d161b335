//! Decoding with the exact model.

use std::time::Instant;

use hushloop_base::{Cause, Error, ErrorKind, Event};
use hushloop_client::{Prompt, Reading, Sampling, Transcript};
use hushloop_model::{Forward, KvCache, Matrix, Model};
use hushloop_protocol::NOISE_UNIT;

use hushloop_engine::{Cancellation, Step, weight_bytes};
use hushloop_memory as memory;

#[derive(Debug, thiserror::Error)]
#[error("the model's logits are infinite or undefined on this prompt. Check its weights")]
pub(crate) struct Overflow;

impl Cause for Overflow {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Model
    }
}

/// Continues `input`, which ends with `prompt`, into `transcript`, and returns one step for each token.
pub fn generate_plain(
    model: &Model,
    mut input: Vec<u32>,
    prompt: &Prompt,
    transcript: &mut Transcript,
    cancellation: &Cancellation,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let config = model.config();
    // The logits of every position of the prompt, and the cache.
    let cached = 2 * config.layers * config.kv_heads * config.head_dim;
    let values = input.len() * config.vocabulary + (input.len() + prompt.new_tokens()) * cached;
    memory::require(weight_bytes(config) + (size_of::<f32>() * values) as u64)?;

    let forward = Forward::new(model);
    let mut cache = KvCache::new(config);
    let mut steps = Vec::new();
    let mut noise = prompt.sampling().noise(prompt.new_tokens(), config.vocabulary);
    for index in 0..prompt.new_tokens() {
        cancellation.check()?;
        let start = Instant::now();
        let logits = forward.extend(&mut [(&mut cache, &input)], &mut ());
        let (id, gap) = draw(logits.row(input.len() - 1), prompt.sampling(), noise.next()).ok_or(Overflow)?;
        steps.push(Step::plain(index, cache.len(), start.elapsed().as_secs_f64()));
        transcript.push(Reading::Ok(id), Some(gap), on_event)?;
        input = vec![id];
    }
    Ok(steps)
}

/// The logits that follow `input`, which for a classifier are those of its labels, and the step that gave them.
pub fn score_plain(model: &Model, input: &[u32]) -> Result<(Vec<f64>, Step), Error> {
    let config = model.config();
    let cached = 2 * config.layers * config.kv_heads * config.head_dim;
    memory::require(weight_bytes(config) + (size_of::<f32>() * input.len() * cached) as u64)?;
    let (forward, head) = (Forward::new(model), model.classifier_head());
    let start = Instant::now();
    let states = forward.final_states(&mut [(&mut KvCache::new(config), input)], &mut ());
    let last = Matrix { rows: 1, columns: states.columns, data: states.row(states.rows - 1).to_vec() };
    let dot = |row: &[f32]| row.iter().zip(&last.data).map(|(a, b)| a * b).sum();
    let logits = head
        .map_or_else(|| forward.logits(&last).data, |head| head.data.chunks(head.columns).map(dot).collect());
    leader(&logits).ok_or(Overflow)?;
    Ok((
        logits.into_iter().map(f64::from).collect(),
        Step::plain(0, input.len(), start.elapsed().as_secs_f64()),
    ))
}

/// The [`leader`] once a step's noise, if there is any, has been added.
pub(crate) fn draw(logits: &[f32], sampling: &Sampling, noise: Option<Vec<f64>>) -> Option<(u32, f64)> {
    let Some(noise) = noise else { return leader(logits) };
    let factor = sampling.temperature() * NOISE_UNIT;
    leader(
        &logits.iter().zip(noise).map(|(logit, noise)| logit + (factor * noise) as f32).collect::<Vec<_>>(),
    )
}

/// The first of the largest logits and its lead over the runner-up, unless any logit is not finite.
pub(crate) fn leader(logits: &[f32]) -> Option<(u32, f64)> {
    let (mut id, mut top, mut second) = (0, f32::MIN, f32::MIN);
    for (index, &logit) in logits.iter().enumerate() {
        if !logit.is_finite() {
            return None;
        }
        second = second.max(logit.min(top));
        if logit > top {
            (id, top) = (index as u32, logit);
        }
    }
    Some((id, f64::from(top) - f64::from(second)))
}

#[cfg(test)]
mod tests {
    use super::leader;

    #[test]
    fn the_first_of_the_largest_logits_leads() {
        assert_eq!(leader(&[-3.0, 2.0, 1.5, -1.0]), Some((1, 0.5)));
        assert_eq!(leader(&[1.0, 4.0, 4.0]), Some((1, 0.0)));
        assert_eq!(leader(&[1.0, f32::NAN]), None);
    }
}
