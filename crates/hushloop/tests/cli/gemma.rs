//! Gemma, against the tokens that transformers chose with the same checkpoint.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, column};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/gemma");

#[test]
fn all_three_modes_give_the_tokens_of_transformers() {
    let expected: Value =
        serde_json::from_slice(&fs::read(format!("{FOLDER}/expected.json")).unwrap()).unwrap();
    let case = &expected["cases"][0];
    let gaps = case["gaps"].as_array().unwrap();
    assert!(gaps.iter().all(|gap| gap.as_f64().unwrap() > 0.5), "every step needs a clear lead: {case}");

    let sandbox = Sandbox::new();
    for mode in ["plain", "simulate", "encrypted"] {
        let line = format!("generate -n {} --no-padding {INSECURE} --json --mode {mode}", gaps.len());
        let answer =
            sandbox.run_with(&line, &["-m", FOLDER, case["prompt"].as_str().unwrap()], b"").done().json();
        assert_eq!(answer["prompt_ids"], case["prompt_ids"], "{mode}");
        assert_eq!(column(&answer["tokens"], "id"), case["greedy_ids"], "{mode}");
        assert_eq!(column(&answer["tokens"], "status"), json!(vec!["ok"; gaps.len()]), "{mode}");
    }
}
