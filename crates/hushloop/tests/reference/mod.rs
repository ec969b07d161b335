//! The program against the tokens and perplexities that Hugging Face transformers gave.
//!
//! These checks download the models, and read `reference/*.json` in the folder that `HUSHLOOP_SHARED` names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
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

fn folder() -> PathBuf {
    let shared =
        env::var_os("HUSHLOOP_SHARED").expect("HUSHLOOP_SHARED names the folder that holds reference/");
    Path::new(&shared).join("reference")
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The tests of one run share their calibrations. Only `HUSHLOOP_CACHE` keeps them for the next.
static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join(env!("CARGO_CRATE_NAME"));
    fs::remove_dir_all(&fresh).ok();
    env::var_os("HUSHLOOP_CACHE").map_or(fresh, PathBuf::from)
});

pub fn hushloop(subcommand: &str, model: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hushloop"));
    command.args([subcommand, "-m", model, "--json"]).env("HUSHLOOP_CACHE", &*CACHE);
    command
}

/// The result and the messages of a command that either succeeds or ends on an alarm.
pub fn run(command: &mut Command) -> (Value, String) {
    let output = command.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(0 | 3)), "{messages}");
    (serde_json::from_slice(&output.stdout).unwrap(), messages)
}

/// How much of a reference to check.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    /// This many tokens of the last case, which has the longest prompt.
    #[allow(dead_code, reason = "only CI's tests are cut short")]
    Opening(usize),
}

/// Checks each of the small saved checkpoints.
pub fn check_checkpoints(mode: &str, extent: Extent) {
    let folders: Vec<_> = fs::read_dir(folder().join("checkpoints")).unwrap().collect();
    assert!(folders.len() >= 7);
    for folder in folders {
        check_part(&format!("checkpoints/{}/expected", folder.unwrap().file_name().display()), mode, extent);
    }
}

/// Checks the tokens of every case, and that none sets off the alarm. Further options may follow the name of the `mode`.
pub fn check(name: &str, mode: &str) {
    check_part(name, mode, Extent::Whole);
}

/// A reference that names no model is for the checkpoint beside it. Only those in `stock` were made without the start
/// token, and so need no option.
fn check_part(name: &str, mode: &str, extent: Extent) {
    let path = folder().join(format!("{name}.json"));
    let reference = read(&path);
    let model = reference["model"].as_str().or(path.parent().and_then(Path::to_str)).unwrap();
    let (mut cases, mut faults) = (reference["cases"].as_array().unwrap().clone(), Vec::new());
    // A record tokenised a chat template's opening by itself, where transformers and we merge white space across the
    // seam. No option gives those ids, so only the model crate's suite, which feeds them in, can check such a case.
    if reference["public_prefix_ids"].as_array().is_some_and(|prefix| prefix.len() > 1) {
        cases.retain(|case| !case["prompt"].as_str().unwrap().starts_with(char::is_whitespace));
    }
    if let Extent::Opening(tokens) = extent {
        cases.drain(..cases.len() - 1);
        cases[0]["greedy_ids"].as_array_mut().unwrap().truncate(tokens);
    }
    let (mut compared, mut asked) = (0, 0);
    for case in &cases {
        let (prompt, count) =
            (case["prompt"].as_str().unwrap(), case["greedy_ids"].as_array().unwrap().len());
        let (result, messages) = run(hushloop("generate", model)
            .args(if mode.starts_with("encrypted") { &["--params", "insecure-test"][..] } else { &[] })
            .args((!name.starts_with("stock/")).then_some("--start-token"))
            .arg("--mode")
            .args(mode.split(' '))
            .args(["--ignore-eos", "-n", &count.to_string(), "--", prompt]));
        assert_eq!(result["prompt_ids"], case["prompt_ids"], "{prompt:?}");
        let tokens = result["tokens"].as_array().unwrap();
        if tokens.iter().any(|token| token["status"] == "out_of_range") {
            faults.push(format!("{prompt:?}: the alarm fired at step {}\n{messages}", tokens.len() - 1));
        }
        match same_tokens(tokens, case, &reference["end_token_id"], mode == "plain") {
            Ok(agreed) => {
                (compared, asked) = (compared + agreed, asked + count);
                println!("{name}, {mode}: {agreed} of {count} tokens compared and equal for {prompt:?}")
            }
            Err(fault) => faults.push(format!("{prompt:?}: {fault}\n{messages}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    // A tie or an end token stops a case early, which must not pass for agreement.
    assert!(2 * compared > asked, "{name}, {mode}: only {compared} of {asked} tokens were compared");
}

/// Checks the probabilities of each `labelling` case. Further options may follow the name of the `mode`.
pub fn check_labelling(name: &str, mode: &str) {
    let reference = read(&folder().join(format!("{name}.json")));
    for case in reference["labelling"].as_array().unwrap() {
        let mut command = hushloop("generate", reference["model"].as_str().unwrap());
        for choice in case["choices"].as_array().unwrap() {
            command.args(["--choice", choice.as_str().unwrap()]);
        }
        let (result, _) =
            run(command.arg("--mode").args(mode.split(' ')).args(["--", case["prompt"].as_str().unwrap()]));
        let error = |(index, expected): (usize, &Value)| {
            (result["choices"][index]["probability"].as_f64().unwrap() - expected.as_f64().unwrap()).abs()
        };
        let worst =
            case["probabilities"].as_array().unwrap().iter().enumerate().map(error).fold(0.0, f64::max);
        println!("{name}, {mode}: probabilities within {worst:.5} for {}", case["prompt"]);
        assert!(worst < 0.01 && result["status"] == "ok", "{result}");
    }
}

/// Checks `eval` at one of the windows for which transformers' perplexity is recorded.
pub fn check_perplexity(name: &str, window: u64) {
    let reference = read(&folder().join(format!("{name}.json")));
    let recorded =
        reference["perplexity"].as_array().unwrap().iter().find(|entry| entry["window"] == window).unwrap();
    let (result, _) = run(hushloop("eval", reference["model"].as_str().unwrap())
        .args(["--window", &window.to_string(), "--windows", &recorded["windows"].to_string(), "--text"])
        .arg(folder().join("../text/wiki.test.raw")));
    println!("{name}, window {window}: {result}");
    let [expected, plain, simulated, agreement] = [
        &recorded["perplexity"],
        &result["plain_perplexity"],
        &result["simulated_perplexity"],
        &result["agreement"],
    ]
    .map(|number| number.as_f64().unwrap_or(f64::NAN));
    assert!((plain / expected - 1.0).abs() < 0.001, "transformers has {expected}");
    assert!((simulated / plain - 1.0).abs() < 0.001 && agreement >= 0.999);
    assert_eq!(result["out_of_range_windows"], 0);
}
