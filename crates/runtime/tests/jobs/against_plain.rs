//! The simulated circuit against the plain model, on shapes that stretch the layout.

use std::convert::Infallible;
use std::sync::Arc;

use hushloop_model::{Forward, KvCache, Model};
use hushloop_nn::{Selection, Transformer, calibrate, calibrate_for};
use hushloop_plan::{Plan, PlanError, Prompting, Schemes, Settings};
use hushloop_runtime::{Event, RangeViolation, simulate, simulate_lane};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::models::{POSITIONS, gpt2, llama};
use crate::preset;

/// Each step's one-hot vector, unless a range check failed.
fn one_hots(
    transformer: &Arc<Transformer>,
    prompt: &[u32],
    tokens: usize,
) -> (Vec<Option<Vec<f64>>>, Vec<RangeViolation>) {
    let plan = Plan::new(transformer.clone(), preset(), prompt.len(), tokens).unwrap();
    one_hots_under(&plan, prompt, prompt.len())
}

/// The same for a prompt that ends after `length` of these tokens.
fn one_hots_under(
    plan: &Plan,
    tokens: &[u32],
    length: usize,
) -> (Vec<Option<Vec<f64>>>, Vec<RangeViolation>) {
    let (mut vectors, vocabulary) = (Vec::new(), plan.circuit().shape().vocabulary);
    let Ok(violations) = simulate_lane::<Infallible>(plan, 0, tokens, length, &[], &mut |event| {
        if let Event::Token { one_hot, health, .. } = event {
            let is_healthy = health.iter().all(|x| x.abs() < 1.1);
            vectors.push(is_healthy.then(|| one_hot.concat()[..vocabulary].to_vec()));
        }
        Ok(())
    });
    (vectors, violations)
}

fn assert_same_tokens(model: &Arc<Model>, prefix: &[u32]) {
    assert_same_tokens_by(Selection::default(), model, prefix);
}

/// Generates to the last position from prompts of several lengths, padded or not, up to the first near tie of each.
pub fn assert_same_tokens_by(selection: Selection, model: &Arc<Model>, prefix: &[u32]) {
    let calibration = calibrate_for(selection, model, prefix, POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(model, &calibration, preset().slots()).unwrap());
    let (forward, vocabulary) = (Forward::new(model), model.config().vocabulary);
    let mut random = ChaCha8Rng::seed_from_u64(7);
    let mut compared = 0;
    let (room, default) = (POSITIONS - prefix.len(), Settings::default());
    let (narrow, uncached) =
        (Settings { prefill_blocks: Some(1), ..default }, Settings { cache: false, ..default });
    for (length, padded, settings) in [
        (1, None, default),
        (9, None, default),
        (23, None, narrow),
        (room - 3, None, default),
        (1, Some(32), default),
        (2, Some(room - 8), narrow),
        (16, Some(16), default),
        (23, Some(room - 8), default),
        (5, Some(room - 2), uncached),
    ] {
        let count = padded.unwrap_or(length);
        let tokens: Vec<u32> = (0..count).map(|_| random.random_range(1..vocabulary as u32)).collect();
        let (prompt, prompting) =
            (&tokens[..length], Prompting::Ids { tokens: count, is_padded: padded.is_some() });
        let plan = Plan::of_request(
            transformer.clone(),
            preset(),
            &prompting,
            room + 1 - count,
            settings,
            &mut |_| {},
        );
        let (vectors, violations) = one_hots_under(&plan.unwrap(), &tokens, length);
        assert!(violations.is_empty(), "{length} padded to {padded:?}: {}", violations[0]);
        let (mut cache, mut unread) = (KvCache::new(model.config()), [prefix, prompt].concat());
        for vector in vectors {
            let vector = vector.expect("every range check holds");
            let logits = forward.extend(&mut [(&mut cache, &unread)], &mut ());
            let logits = logits.row(logits.rows - 1);
            let mut ranking: Vec<usize> = (0..vocabulary).collect();
            ranking.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let is_clean =
                vector.iter().enumerate().all(|(id, x)| (x - f64::from(id == ranking[0])).abs() < 1e-3);
            if !is_clean {
                assert!(
                    logits[ranking[0]] - logits[ranking[1]] < 0.05,
                    "wrong token at position {}, padded to {padded:?}",
                    cache.len()
                );
                break;
            }
            (unread, compared) = (vec![ranking[0] as u32], compared + 1);
        }
    }
    assert!(compared >= 30, "near ties left only {compared} tokens to compare");
}

#[test]
fn the_bundled_model() {
    assert_same_tokens(&Arc::new(Model::load(None, &|_| {}).unwrap()), &[0]);
}

#[test]
fn a_private_position_0_in_every_kind_of_layer() {
    assert_same_tokens(&gpt2(36, 3, 50, 1100, None).1, &[]);
    assert_same_tokens(&llama(json!({"model_type": "qwen2", "head_dim": 12})).1, &[]);
    assert_same_tokens(&llama(json!({"model_type": "qwen3", "head_dim": 16})).1, &[]);
}

#[test]
fn padded_heads_channels_and_vocabulary() {
    assert_same_tokens(&gpt2(36, 3, 50, 1100, None).1, &[0, 5, 6]);
}

#[test]
fn vectors_longer_than_a_ciphertext() {
    let slots = preset().slots();
    assert_same_tokens(&gpt2(32, 1, slots + 100, slots + 500, None).1, &[0]);
}

#[test]
#[ignore = "slow"]
fn slow_scores_in_several_vectors_after_a_prefix_of_whole_blocks() {
    // Heads of two channels pack only two blocks of 16 positions into a vector.
    assert_same_tokens(&gpt2(120, 60, 64, 1024, None).1, &(0..18).collect::<Vec<_>>());
}

#[test]
fn a_token_that_blows_up_is_a_range_violation_and_no_answer() {
    let (_folder, model) = gpt2(32, 2, 64, 1024, Some((700, 100.0)));
    let calibration = calibrate(&model, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
    assert!(one_hots(&transformer, &[3, 4, 5], 2).1.is_empty());
    let (vectors, violations) = one_hots(&transformer, &[3, 700, 5], 2);
    assert_eq!((violations[0].step, violations[0].position), (0, 2));
    assert!(violations[0].to_string().contains("layer 0's attention norm"), "{}", violations[0]);
    assert!(vectors.iter().all(Option::is_none));
    let in_prefill: Vec<u32> = (1..=50).map(|at| if at == 37 { 700 } else { at }).collect();
    assert_eq!(one_hots(&transformer, &in_prefill, 1).1[0].position, 37);
}

#[test]
fn a_long_prompt_does_not_dilute_a_range_check() {
    let calibration = calibrate(&gpt2(32, 2, 64, 1024, None).1, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let loudest = |factor: f32, length: u32| {
        let (_folder, model) = gpt2(32, 2, 64, 1024, Some((700, factor)));
        let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
        let (prompt, mut loudest) = (Vec::from_iter(700..700 + length), 0.0);
        // Without packing, every pair of blocks has range checks of its own.
        let settings = Settings { packing: false, schemes: Schemes::Ckks, ..Settings::default() };
        let plan = Plan::with(transformer.clone(), preset(), prompt.len(), 1, settings).unwrap();
        let Ok(_) = simulate::<Infallible>(&plan, &prompt, &[], &mut |event| {
            if let Event::Token { health, .. } = event {
                loudest = health.into_iter().fold(0.0, f64::max);
            }
            Ok(())
        });
        loudest
    };
    // The least factor, within 2%, that a prompt of one token gives away.
    let factor =
        (0..40).map(|step| 2.0 * 1.02f32.powi(step)).find(|&factor| loudest(factor, 1) > 2.0).unwrap();
    assert!(factor > 2.0 && loudest(factor, 60) > 2.0 && loudest(1.0, 60) <= 1.0, "{factor}");
}

#[test]
fn a_large_constant_in_the_scores_costs_no_range() {
    let config = json!({"model_type": "qwen2", "head_dim": 16, "rope_theta": 1e6, "offset": 260.0});
    assert_same_tokens(&llama(config).1, &[0]);
}

#[test]
fn a_job_must_fit_the_calibrated_context() {
    let (_folder, model) = gpt2(8, 1, 8, 1024, None);
    let calibration = calibrate(&model, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Arc::new(Transformer::new(&model, &calibration, preset().slots()).unwrap());
    let plan = |prompt, tokens| {
        Plan::new(transformer.clone(), preset(), prompt, tokens).map(|plan| plan.steps().len())
    };
    assert_eq!(plan(60, 4).unwrap(), 4);
    assert!(matches!(plan(60, 5), Err(PlanError::Context { needed: 65, context: POSITIONS })));
    assert!(matches!(plan(2, usize::MAX), Err(PlanError::Context { .. })));
    assert!(matches!(plan(0, 1), Err(PlanError::Empty)) && matches!(plan(1, 0), Err(PlanError::Empty)));
}

#[test]
fn rotary_gated_layers_with_shared_keys_and_biases() {
    assert_same_tokens(&llama(json!({"model_type": "qwen2", "head_dim": 12})).1, &[0, 7]);
}

#[test]
fn head_norms() {
    assert_same_tokens(&llama(json!({"model_type": "qwen3", "head_dim": 16})).1, &[0]);
}

#[test]
fn a_sliding_window_shorter_than_a_block() {
    assert_same_tokens(
        &llama(json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 5})).1,
        &[0, 1, 2],
    );
}

#[test]
fn skewed_products_and_pooled_softmaxes() {
    // A block has 16 positions, and a group of scores one block or two. The prefix fills a block or takes one of its own.
    assert_same_tokens(&gpt2(96, 3, 64, 1024, None).1, &[]);
    let windowed = json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 20});
    assert_same_tokens(&llama(windowed).1, &(0..19).collect::<Vec<_>>());
}
