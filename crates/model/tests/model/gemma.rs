//! Gemma, against what transformers computed with the same checkpoint. `scripts/record_gemma.py` makes both.

use std::fs;

use hushloop_model::{Activation, Config, Forward, KvCache, Model, ModelError};
use hushloop_text::Tokenizer;
use serde_json::{Value, json};

use crate::checkpoint::{Files, assert_refused, load_files, write};
use crate::expected::assert_matches;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/gemma");
const EXPECTED: &str = include_str!("../fixtures/gemma/expected.json");
/// Well under what exact GELU in place of its tanh form would change.
const TOLERANCE: f32 = 1e-4;

/// The checkpoint, with these changes to its `config.json`.
fn load(changes: &Value) -> Result<Model, ModelError> {
    let entries = fs::read_dir(FOLDER).unwrap().map(Result::unwrap);
    let mut files: Files = entries
        .map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()))
        .collect();
    let mut config: Value = serde_json::from_slice(&files["config.json"]).unwrap();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    files.insert("config.json".into(), config.to_string().into());
    load_files(&files)
}

fn recorded(list: &str) -> Vec<Value> {
    serde_json::from_value(serde_json::from_str::<Value>(EXPECTED).unwrap()[list].take()).unwrap()
}

#[test]
fn it_gives_the_ids_and_tokens_of_transformers() {
    assert_matches(&load(&json!({})).unwrap(), EXPECTED);
}

#[test]
fn it_gives_the_logits_of_transformers_however_the_activation_is_spelled() {
    for variant in recorded("variants") {
        let model = load(&variant["config"]).unwrap();
        let ids: Vec<u32> = serde_json::from_value(variant["ids"].clone()).unwrap();
        let expected: Vec<f32> = serde_json::from_value(variant["logits"].clone()).unwrap();
        let logits = Forward::new(&model).extend(&mut [(&mut KvCache::new(model.config()), &ids)], &mut ());
        assert_eq!(logits.columns, expected.len());
        for (found, expected) in logits.row(ids.len() - 1).iter().zip(expected) {
            assert!((found - expected).abs() < TOLERANCE, "{}: {found} for {expected}", variant["config"]);
        }
    }
}

#[test]
fn a_client_accepts_its_tokenizer() {
    let tokenizer = Tokenizer::from_manifest(load(&json!({})).unwrap().tokenizer_json()).unwrap();
    for case in recorded("cases") {
        let prompt = case["prompt"].as_str().unwrap();
        let ids = tokenizer.encode(prompt).unwrap();
        assert_eq!(json!([tokenizer.added_before(), &ids].concat()), case["prompt_ids"]);
        assert_eq!(tokenizer.decode(&ids).unwrap(), prompt);
    }
}

#[test]
fn absent_settings_are_those_of_gemma_7b() {
    let folder = write(&Files::from([("config.json".into(), br#"{"model_type": "gemma"}"#.to_vec())]));
    let config = Config::from_file(folder.path()).unwrap();
    assert_eq!((config.hidden_size, config.heads, config.head_dim, config.layers), (3072, 16, 256, 28));
    assert_eq!((config.activation, config.vocabulary), (Activation::GeluTanh, 256_000));
}

#[test]
fn the_same_files_read_as_a_llama_have_another_digest() {
    let (gemma, llama) = (load(&json!({})).unwrap(), load(&json!({"model_type": "llama"})).unwrap());
    assert_eq!(gemma.config(), llama.config());
    assert_ne!(gemma.digest(), llama.digest());
}

#[test]
fn later_generations_are_refused_by_name() {
    for (changes, name) in [
        (json!({"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}), "gemma2"),
        (json!({"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}), "gemma3_text"),
        (json!({"model_type": null, "architectures": ["Gemma2ForCausalLM"]}), "Gemma2ForCausalLM"),
        (json!({"architectures": ["Gemma2ForCausalLM"]}), "Gemma2ForCausalLM"),
    ] {
        assert_refused(load(&changes), &["unsupported architecture", name, "first-generation Gemma"]);
    }
}

#[test]
fn attention_that_is_not_plainly_causal_is_refused() {
    for (field, value) in [("use_bidirectional_attention", json!(true)), ("sliding_window", json!(8))] {
        assert_refused(load(&json!({ field: value })), &[field]);
    }
}
