//! Simulated conversations against the plain model, which reads only the positions that count.

use std::convert::Infallible;
use std::sync::Arc;

use hushloop_model::{Forward, KvCache, Model};
use hushloop_nn::{Transformer, calibrate};
use hushloop_plan::{JobShape, Plan, Prompting, Settings};
use hushloop_runtime::{ClearRequest, Event, SimulatedCache, simulate_turn};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::models::{POSITIONS, gpt2, llama};
use crate::preset;

/// A turn's true and padded length, its steps, and the tokens of its answer that the next turn counts.
type Turn = [usize; 4];

/// Short turns that share blocks, and turns of several blocks that begin a new one or not. The last of each is scored.
const CONVERSATIONS: [&[Turn]; 3] = [
    &[[5, 12, 3, 1], [2, 3, 3, 2], [9, 16, 3, 0], [4, 18, 1, 0]],
    &[[1, 1, 1, 0], [20, 35, 4, 3], [7, 8, 1, 0]],
    &[[17, 19, 2, 1], [30, 32, 1, 0]],
];

/// As `docs/formats.md` describes it.
fn history_vector(counts: &[bool], own: usize) -> Vec<f64> {
    let (all, mut vector) = (counts.iter().filter(|&&counts| counts).count(), vec![0.0; 32 * counts.len()]);
    counts.iter().enumerate().for_each(|(position, &counts)| vector[32 * position + 29] = f64::from(counts));
    (vector[32 * (all - own - 1) + 30], vector[32 * (all - 1) + 31]) = (1.0, 1.0);
    vector
}

fn assert_as_plain(model: &Arc<Model>, prefix: &[u32]) {
    let calibration = calibrate(model, prefix, POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(model, &calibration, preset().slots()).unwrap());
    let (forward, vocabulary) = (Forward::new(model), model.config().vocabulary);
    let logits_after = |text: &[u32]| {
        let logits = forward.extend(&mut [(&mut KvCache::new(model.config()), text)], &mut ());
        Vec::from_iter(logits.row(logits.rows - 1).iter().map(|&logit| f64::from(logit)))
    };
    let leader = |x: &[f64]| (0..vocabulary).max_by(|&a, &b| x[a].total_cmp(&x[b])).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(3);
    for turns in CONVERSATIONS {
        let (mut cache, mut earlier, mut counts, mut text) =
            (SimulatedCache::default(), Vec::new(), Vec::new(), prefix.to_vec());
        for (number, &[length, padded, steps, kept]) in turns.iter().enumerate() {
            let tokens: Vec<u32> = (0..padded).map(|_| random.random_range(1..vocabulary as u32)).collect();
            text.extend(&tokens[..length]);
            counts.extend((0..padded).map(|at| at < length));
            let (is_scoring, prompting) =
                (number + 1 == turns.len(), Prompting::Ids { tokens: padded, is_padded: true });
            let job = JobShape { is_scoring, earlier: earlier.clone(), ..JobShape::new(prompting, steps) };
            let plan =
                Plan::of_job(transformer.clone(), preset(), job, Settings::default(), &mut |_| {}).unwrap();
            let history = if number == 0 { Vec::new() } else { history_vector(&counts, length) };
            let (request, mut results) = (
                ClearRequest { lane: 0, prompt: &tokens, length, noise: &[], history: &history },
                Vec::new(),
            );
            let Ok(violations) = simulate_turn::<Infallible>(&plan, request, &mut cache, &mut |event| {
                if let Event::Token { one_hot, bootstraps, .. } = event {
                    assert_eq!(bootstraps, plan.steps()[results.len()].bootstraps);
                    results.push(one_hot.concat());
                }
                Ok(())
            });
            assert!(violations.is_empty(), "turn {number} of {turns:?}: {}", violations[0]);

            let end = text.len();
            for result in results {
                let logits = logits_after(&text);
                let best = leader(&logits);
                if is_scoring {
                    let error = |id: usize| (result[id] - result[best] - logits[id] + logits[best]).abs();
                    let worst = (0..vocabulary).map(error).fold(0.0, f64::max);
                    assert!(worst < 0.03, "the logits of {turns:?} are off by {worst}");
                } else {
                    assert!(
                        (result[best] - 1.0).abs() < 1e-3,
                        "turn {number} of {turns:?} at {}",
                        text.len()
                    );
                }
                text.push(best as u32);
            }
            text.truncate(end + kept);
            counts.extend((1..steps).map(|fed_back| fed_back <= kept));
            earlier.push((padded, padded + steps - 1));
        }
    }
}

#[test]
fn learnt_positions_with_and_without_skewed_products() {
    assert_as_plain(&gpt2(36, 3, 50, 1100, None).1, &[0, 5, 6]);
    assert_as_plain(&gpt2(96, 3, 64, 1024, None).1, &[]);
}

#[test]
fn rotary_positions_with_biases_and_with_head_norms() {
    assert_as_plain(&llama(json!({"model_type": "qwen2", "head_dim": 12})).1, &[]);
    assert_as_plain(&llama(json!({"model_type": "qwen3", "head_dim": 16})).1, &[0, 7]);
}
