//! The plain model against output recorded from Hugging Face transformers.
//!
//! `HUSHLOOP_SHARED` names the folder of reference data. The pretrained models are downloaded unless cached.

#[path = "model/expected.rs"]
mod expected;

use std::path::PathBuf;
use std::{env, fs};

use hushloop_model::{Forward, KvCache, Model};
use serde_json::Value;

fn shared(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("HUSHLOOP_SHARED").expect("HUSHLOOP_SHARED names the reference data"))
        .join(path)
}

/// The mean loss over whole windows of `ids`, each of which follows the public prefix.
fn mean_loss(model: &Model, ids: &[u32], window: usize) -> f64 {
    let (forward, mut total) = (Forward::new(model), 0.0);
    let prefix = model.public_prefix().unwrap();
    for targets in ids.chunks_exact(window) {
        let inputs = [&prefix, &targets[..window - 1]].concat();
        let logits = forward.extend(&mut [(&mut KvCache::new(model.config()), &inputs)], &mut ());
        for (row, &target) in logits.data.chunks(logits.columns).skip(prefix.len() - 1).zip(targets) {
            total += row.iter().map(|logit| f64::from(logit - row[target as usize]).exp()).sum::<f64>().ln();
        }
    }
    total / (ids.len() / window * window) as f64
}

fn assert_pretrained_matches(reference: &str) {
    let json = fs::read_to_string(shared(reference)).unwrap();
    let reference: Value = serde_json::from_str(&json).unwrap();
    let model = Model::load(Some(reference["model"].as_str().unwrap()), &|_| {}).unwrap();
    expected::assert_matches(&model, &json);

    let text = fs::read_to_string(shared("text/wiki.test.raw")).unwrap();
    let ids = model.tokenizer().encode(&text.chars().take(50_000).collect::<String>()).unwrap();
    for case in reference["perplexity"].as_array().unwrap() {
        let [window, windows] = ["window", "windows"].map(|field| case[field].as_u64().unwrap() as usize);
        let found = mean_loss(&model, &ids[..window * windows], window).exp();
        assert!((found / case["perplexity"].as_f64().unwrap() - 1.0).abs() < 1e-4, "{found} for {case}");
    }
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED and a download"]
fn gpt2_gives_the_reference_tokens_and_perplexities() {
    assert_pretrained_matches("reference/gpt2.json");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED and a download"]
fn distilgpt2_gives_the_reference_tokens_and_perplexities() {
    assert_pretrained_matches("reference/distilgpt2.json");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED and a download"]
fn smollm2_gives_the_reference_tokens_and_perplexities() {
    assert_pretrained_matches("reference/SmolLM2-135M-Instruct.json");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn saved_checkpoints_of_every_family_match() {
    let mut matched = 0;
    for entry in fs::read_dir(shared("reference/checkpoints")).unwrap() {
        let folder = entry.unwrap().path();
        let json = fs::read_to_string(folder.join("expected.json")).unwrap();
        expected::assert_matches(&Model::load(folder.to_str(), &|_| {}).unwrap(), &json);
        matched += 1;
    }
    assert!(matched >= 7);
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn the_bundled_model_has_its_recorded_held_out_loss() {
    let recorded: Value = serde_json::from_str(include_str!("../bundled/expected.json")).unwrap();
    let text = fs::read_to_string(shared("text/tinyshakespeare.txt")).unwrap();
    let model = Model::load(None, &|_| {}).unwrap();
    // As in the training script: the last tenth, from the next speech on.
    let (_, held_out) = text[text.len() * 9 / 10..].split_once("\n\n").unwrap();
    let loss = mean_loss(&model, &model.tokenizer().encode(held_out).unwrap(), model.config().positions);
    assert!((loss - recorded["held_out_loss"].as_f64().unwrap()).abs() < 1e-3, "{loss}");
}
