//! `plain` and `simulate` against the tokens that Hugging Face transformers chose.
//!
//! These tests download the models, and read `reference/*.json` in the folder that `HUSHLOOP_SHARED` names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

/// Under this gap in logits, either of the two best tokens is right for the exact model.
const PLAIN_TIE: f64 = 0.001;
/// The same for the circuit.
const CIRCUIT_TIE: f64 = 0.1;
/// From this gap on, reporting a near tie is a fault.
const CLEAR_LEAD: f64 = 0.2;

/// The number of tokens that agree before the rule for "the same tokens" ends the comparison.
fn same_tokens(tokens: &[Value], case: &Value, end_token: &Value, exact: bool) -> Result<usize, String> {
    let expected = case["greedy_ids"].as_array().unwrap();
    for (step, id) in expected.iter().enumerate() {
        let token = tokens.get(step).ok_or(format!("step {step} is missing"))?;
        let gap = case["gaps"][step].as_f64().unwrap();
        let agrees = token["id"] == *id;
        let fault = || Err(format!("step {step} gave {token}, not {id} with a gap of {gap}"));
        match token["status"].as_str().unwrap() {
            "ok" if agrees && !exact && id == end_token => return Ok(step + 1),
            "ok" if agrees => {}
            "ok" if gap < if exact { PLAIN_TIE } else { CIRCUIT_TIE } => return Ok(step),
            "near_tie" if !exact && gap < CLEAR_LEAD => return Ok(step),
            _ => return fault(),
        }
    }
    Ok(expected.len())
}

fn reference_folder() -> PathBuf {
    let shared =
        env::var_os("HUSHLOOP_SHARED").expect("HUSHLOOP_SHARED names the folder that holds reference/");
    Path::new(&shared).join("reference")
}

/// Checks each of the small saved checkpoints.
fn check_checkpoints(mode: &str) {
    let folders: Vec<_> = fs::read_dir(reference_folder().join("checkpoints")).unwrap().collect();
    assert!(folders.len() >= 7);
    for folder in folders {
        check(&format!("checkpoints/{}/expected", folder.unwrap().file_name().display()), mode);
    }
}

/// A reference that names no model is for the checkpoint beside it.
fn check(name: &str, mode: &str) {
    let path = reference_folder().join(format!("{name}.json"));
    let file = fs::read(&path).unwrap();
    let reference: Value = serde_json::from_slice(&file).unwrap();
    let cases = reference["cases"].as_array().unwrap();
    assert!(!cases.is_empty());
    let (cache, mut faults) = (tempfile::tempdir().unwrap(), Vec::new());
    for case in cases {
        let (prompt, count) =
            (case["prompt"].as_str().unwrap(), case["greedy_ids"].as_array().unwrap().len());
        let output = Command::new(env!("CARGO_BIN_EXE_hushloop"))
            .args([
                "generate",
                "-m",
                reference["model"].as_str().or(path.parent().and_then(Path::to_str)).unwrap(),
                "--mode",
                mode,
                "--ignore-eos",
                "--json",
            ])
            .args(["-n", &count.to_string(), "--", prompt])
            .env("HUSHLOOP_CACHE", cache.path())
            .output()
            .unwrap();
        // A value may leave its range after the comparison has ended.
        assert!(matches!(output.status.code(), Some(0 | 3)), "{}", String::from_utf8_lossy(&output.stderr));
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(result["prompt_ids"], case["prompt_ids"], "{prompt:?}");
        match same_tokens(
            result["tokens"].as_array().unwrap(),
            case,
            &reference["end_token_id"],
            mode == "plain",
        ) {
            Ok(agreed) => {
                println!("{name}, {mode}: {agreed} of {count} tokens compared and equal for {prompt:?}")
            }
            Err(fault) => {
                faults.push(format!("{prompt:?}: {fault}\n{}", String::from_utf8_lossy(&output.stderr)))
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2_plain() {
    check("gpt2", "plain");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2_simulate() {
    check("gpt2", "simulate");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn distilgpt2_plain() {
    check("distilgpt2", "plain");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn distilgpt2_simulate() {
    check("distilgpt2", "simulate");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2_plain() {
    check("SmolLM2-135M-Instruct", "plain");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_plain() {
    check_checkpoints("plain");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_simulate() {
    check_checkpoints("simulate");
}
