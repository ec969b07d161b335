//! The simulated circuit against the plain model, on shapes that stretch the layout.

use std::convert::Infallible;
use std::fs;

use hushloop_circuit::{Transformer, calibrate};
use hushloop_model::{Cache, Forward, Model};
use hushloop_params::Preset;
use hushloop_plan::{Plan, PlanError};
use hushloop_runtime::{Escape, Event, simulate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;

const POSITIONS: usize = 64;

fn preset() -> &'static Preset {
    Preset::by_name("insecure-test").unwrap()
}

/// A checkpoint of two layers with seeded random weights, large enough for attention to matter.
fn random_model(
    width: usize,
    heads: usize,
    hidden: usize,
    vocabulary: usize,
    loud: Option<usize>,
) -> (TempDir, Model) {
    let mut random = ChaCha8Rng::seed_from_u64(width as u64);
    let mut tensors = Vec::new();
    let mut add = |name: String, shape: &[usize], mean: f32, deviation: f32| {
        let draw = |_| mean + deviation * random.sample::<f32, _>(StandardNormal);
        tensors.push((name, shape.to_vec(), (0..shape.iter().product()).map(draw).collect::<Vec<f32>>()));
    };
    add("wte.weight".into(), &[vocabulary, width], 0.0, 1.0);
    add("wpe.weight".into(), &[POSITIONS, width], 0.0, 1.0);
    add("lm_head.weight".into(), &[vocabulary, width], 0.0, 4.0 / (width as f32).sqrt());
    let matrices = [
        ("attn.c_attn", width, 3 * width),
        ("attn.c_proj", width, width),
        ("mlp.c_fc", width, hidden),
        ("mlp.c_proj", hidden, width),
    ];
    for (layer, (name, inputs, outputs)) in (0..2).flat_map(|layer| matrices.map(|matrix| (layer, matrix))) {
        add(format!("h.{layer}.{name}.weight"), &[inputs, outputs], 0.0, 1.3 / (inputs as f32).sqrt());
        add(format!("h.{layer}.{name}.bias"), &[outputs], 0.0, 0.2);
    }
    for norm in ["h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2", "ln_f"] {
        add(format!("{norm}.weight"), &[width], 1.0, 0.2);
        add(format!("{norm}.bias"), &[width], 0.0, 0.2);
    }
    if let Some(token) = loud {
        tensors[0].2[token * width..][..width].iter_mut().for_each(|x| *x *= 100.0);
    }

    let bytes: Vec<Vec<u8>> =
        tensors.iter().map(|(.., data)| data.iter().flat_map(|x| x.to_le_bytes()).collect()).collect();
    let views = tensors
        .iter()
        .zip(&bytes)
        .map(|((name, shape, _), bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
    let config = serde_json::json!({
        "model_type": "gpt2", "vocab_size": vocabulary, "n_positions": POSITIONS, "n_embd": width, "n_layer": 2,
        "n_head": heads, "n_inner": hidden, "bos_token_id": 0, "eos_token_id": 0, "tie_word_embeddings": false,
    });
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), Model::load(None, &|_| {}).unwrap().tokenizer_json())
        .unwrap();
    let model = Model::load(folder.path().to_str(), &|_| {}).unwrap();
    (folder, model)
}

fn one_hots(transformer: &Transformer, prompt: &[u32], tokens: usize) -> (Vec<Vec<f64>>, Vec<Escape>) {
    let plan = Plan::new(transformer, preset(), prompt.len(), tokens).unwrap();
    let mut vectors = Vec::new();
    let Ok(escapes) = simulate::<Infallible>(&plan, prompt, &mut |event| {
        if let Event::Token { one_hot, .. } = event {
            vectors.push(one_hot.concat()[..transformer.config().vocabulary].to_vec());
        }
        Ok(())
    });
    (vectors, escapes)
}

/// Generates to the last position from prompts of several lengths, up to the first near tie of each.
fn assert_same_tokens(model: &Model, prefix: &[u32]) {
    let calibration = calibrate(model, prefix, POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Transformer::new(model, &calibration, preset().slots()).unwrap();
    let (forward, vocabulary) = (Forward::new(model), model.config().vocabulary);
    let mut random = ChaCha8Rng::seed_from_u64(7);
    let mut compared = 0;
    for length in [1, 2, 9, 16, 23, POSITIONS - prefix.len() - 3] {
        let prompt: Vec<u32> = (0..length).map(|_| random.random_range(1..vocabulary as u32)).collect();
        let (vectors, escapes) = one_hots(&transformer, &prompt, POSITIONS + 1 - prefix.len() - length);
        assert!(escapes.is_empty(), "{}", escapes[0]);
        let (mut cache, mut unread) = (Cache::new(model.config()), [prefix, &prompt].concat());
        for vector in vectors {
            let logits = forward.extend(&mut [(&mut cache, &unread)], &mut ());
            let logits = logits.row(logits.rows - 1);
            let mut ranking: Vec<usize> = (0..vocabulary).collect();
            ranking.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let is_clean =
                vector.iter().enumerate().all(|(id, x)| (x - f64::from(id == ranking[0])).abs() < 1e-3);
            if !is_clean {
                assert!(
                    logits[ranking[0]] - logits[ranking[1]] < 0.05,
                    "wrong token at position {}",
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
    assert_same_tokens(&Model::load(None, &|_| {}).unwrap(), &[0]);
}

#[test]
fn padded_heads_channels_and_vocabulary() {
    assert_same_tokens(&random_model(36, 3, 50, 1100, None).1, &[0, 5, 6]);
}

#[test]
fn vectors_longer_than_a_ciphertext() {
    let slots = preset().slots();
    assert_same_tokens(&random_model(32, 1, slots + 100, slots + 500, None).1, &[0]);
}

#[test]
fn scores_in_several_vectors_after_a_prefix_of_whole_blocks() {
    // Heads of two channels pack only two blocks of 16 positions into a vector.
    assert_same_tokens(&random_model(120, 60, 64, 1024, None).1, &(0..18).collect::<Vec<_>>());
}

#[test]
fn a_token_that_blows_up_is_an_escape_and_no_answer() {
    let (_folder, model) = random_model(32, 2, 64, 1024, Some(700));
    let calibration = calibrate(&model, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Transformer::new(&model, &calibration, preset().slots()).unwrap();
    assert!(one_hots(&transformer, &[3, 4, 5], 2).1.is_empty());
    let (vectors, escapes) = one_hots(&transformer, &[3, 700, 5], 2);
    assert_eq!((escapes[0].step, escapes[0].position), (0, 2));
    assert!(escapes[0].to_string().contains("layer 0's attention norm"), "{}", escapes[0]);
    assert!(vectors.concat().iter().all(|x| x.is_nan()));
}

#[test]
fn a_job_must_fit_the_calibrated_context() {
    let (_folder, model) = random_model(8, 1, 8, 1024, None);
    let calibration = calibrate(&model, &[0], POSITIONS, None, &mut |_| {}).unwrap();
    let transformer = Transformer::new(&model, &calibration, preset().slots()).unwrap();
    let plan =
        |prompt, tokens| Plan::new(&transformer, preset(), prompt, tokens).map(|plan| plan.steps().len());
    assert_eq!(plan(60, 4).unwrap(), 4);
    assert!(matches!(plan(60, 5), Err(PlanError::Context { needed: 65, context: POSITIONS })));
    assert!(matches!(plan(2, usize::MAX), Err(PlanError::Context { .. })));
    assert!(matches!(plan(0, 1), Err(PlanError::Empty)) && matches!(plan(1, 0), Err(PlanError::Empty)));
}
