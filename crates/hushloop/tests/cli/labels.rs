//! The probabilities of choices, and the labels of classifiers.

use std::fs;

use hushloop_model::{Forward, KvCache, Model};
use serde_json::{Value, json};

use crate::models;
use crate::sandbox::{INSECURE, Sandbox, assert_probabilities, column};

const CLASSIFIERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/classifiers");

/// The softmax over the logits of the choices' first tokens, straight from the forward pass.
fn expected(model: &Model, prompt: &str, choices: &[&str]) -> Value {
    let ids = |text: &str| model.tokenizer().encode(text).unwrap();
    let logits =
        Forward::new(model).extend(&mut [(&mut KvCache::new(model.config()), &ids(prompt)[..])], &mut ());
    let weights =
        Vec::from_iter(choices.iter().map(|own| logits.row(logits.rows - 1)[ids(own)[0] as usize].exp()));
    weights.iter().map(|weight| weight / weights.iter().sum::<f32>()).collect()
}

#[test]
fn one_response_is_read_with_any_choices_and_each_row_has_its_id() {
    let (sandbox, (folder, model)) = (Sandbox::new(), models::gpt2(32, 2, 64, 1024, None));
    let model_option = format!("-m {}", folder.path().display());
    sandbox.make_keys(&model_option);
    let prompts = ["Good morrow", "O", "What news"];
    let rows =
        json!([{"id": "ticket-7", "prompt": prompts[0]}, prompts[1], {"id": 12, "prompt": prompts[2]}]);
    sandbox.write("tickets.json", format!("{rows:#}"));
    sandbox.json("encrypt --keys keys --prompts tickets.json --score --pad-to 6 -o request");
    assert!(!sandbox.read("request").windows(8).any(|bytes| bytes == b"ticket-7"));
    let run = sandbox
        .json(&format!("run {INSECURE} {model_option} --eval-keys keys/eval.keys request -o response"));

    for choices in [&["A", "B"][..], &["yes", "-no", "A"]] {
        let options = String::from_iter(choices.iter().map(|choice| format!(" --choice {choice}")));
        let simulated = format!("generate {INSECURE} {model_option} --prompts tickets.json --mode simulate");
        for line in ["decrypt --keys keys response", &simulated] {
            let results = sandbox.json(&format!("{line}{options}"))["results"].take();
            assert_eq!(column(&results, "id"), json!(["ticket-7", null, 12]));
            for (result, prompt) in results.as_array().unwrap().iter().zip(prompts) {
                assert_eq!(column(&result["choices"], "text"), json!(choices));
                assert_probabilities(result, &expected(&model, prompt, choices));
            }
        }
    }
    let table = sandbox.run("decrypt --keys keys response --choice A --choice B").done().stdout;
    let cells = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split('\t'))));
    assert!(cells.len() == 3 && cells[0][..2] == ["\"ticket-7\"", "\"A\""] && cells[2].len() == 5, "{table}");

    let plan = |job: &str| {
        sandbox.json(&format!("plan {INSECURE} {model_option} --prompts tickets.json --pad-to 6 {job}"))
    };
    let (scored, one_token) = (plan("--score"), plan("-n 1"));
    assert_eq!(column(&scored["steps"], "bootstraps"), column(&run["steps"], "bootstraps"));
    assert_eq!(
        [&scored["request_bytes"], &scored["response_bytes"]],
        [&json!(sandbox.read("request").len()), &run["bytes"]]
    );
    assert!(scored["bootstraps"].as_u64() < one_token["bootstraps"].as_u64(), "{scored} and {one_token}");
    sandbox.refuses("decrypt --keys keys response", &["at least two choices", "--choice"]);
}

#[test]
fn choices_that_cannot_be_scored_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    for (options, causes) in [
        ("--choice ZZ --choice A --choice ZQ", ["\"ZZ\" and \"ZQ\"", "same token"]),
        ("--choice A --choice A", ["\"A\" and \"A\"", "same token"]),
        ("--choice A --choice ''", ["\"\"", "empty"]),
        ("--choice A", ["two choices", "--choice"]),
        ("--choice A --choice B -n 3", ["-n", "--choice"]),
        ("--choice A --choice B --temperature 1", ["probabilities", "--temperature"]),
    ] {
        sandbox.refuses(&format!("generate O {options}"), &causes);
    }
}

#[test]
fn a_value_out_of_range_gives_no_probabilities() {
    let (sandbox, (folder, model)) = (Sandbox::new(), models::gpt2(32, 2, 64, 1024, Some((700, 100.0))));
    let loud = model.tokenizer().decode(&[700]).unwrap();
    let line = format!(
        "generate -m {} {INSECURE} --start-token --choice A --choice B --json",
        folder.path().display()
    );
    for mode in ["simulate", "encrypted"] {
        let run = sandbox.run_with(&line, &["--no-padding", "--mode", mode, &loud], b"");
        assert_eq!(
            (run.code, &run.json()["status"], &run.json()["choices"]),
            (Some(3), &json!("out_of_range"), &json!([]))
        );
    }
}

/// Runs a case of each family's checkpoint in each of `modes`, against what transformers' pipeline gave.
fn assert_classifiers(modes: &[&str]) {
    let folders = fs::read_dir(CLASSIFIERS).unwrap().map(|entry| entry.unwrap().path());
    let (sandbox, folders) = (Sandbox::new(), Vec::from_iter(folders.filter(|folder| folder.is_dir())));
    assert!(folders.len() >= 6, "{folders:?}");
    for folder in folders {
        let expected: Value =
            serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let case = &expected["cases"][0];
        for mode in modes {
            let line = format!("generate -m {} {INSECURE} --json --mode {mode}", folder.display());
            let result = sandbox.run_with(&line, &[case["prompt"].as_str().unwrap()], b"").done().json();
            assert_eq!(column(&result["choices"], "text"), expected["labels"], "{folder:?}");
            assert_probabilities(&result, &case["probabilities"]);
        }
    }
}

#[test]
fn each_familys_classifier_gives_the_probabilities_of_transformers() {
    assert_classifiers(&["plain", "simulate"]);
}

#[test]
#[ignore = "slow"]
fn slow_each_familys_classifier_does_so_under_encryption() {
    assert_classifiers(&["encrypted --no-padding"]);
}

#[test]
fn a_classifier_needs_no_option_and_gives_no_text() {
    let (sandbox, model) = (Sandbox::new(), format!("-m {CLASSIFIERS}/gpt2"));
    sandbox.make_keys(&model);
    sandbox.json("encrypt --keys keys king --no-padding -o request");
    sandbox.json(&format!("run {INSECURE} {model} --eval-keys keys/eval.keys request -o response"));
    let plain = sandbox.json(&format!("generate {model} king --mode plain"));
    assert_probabilities(
        &sandbox.json("decrypt --keys keys response"),
        &column(&plain["choices"], "probability"),
    );
    sandbox.refuses("decrypt --keys keys response --choice a --choice b", &["classifier", "--choice"]);
    sandbox.write("text", "the king ".repeat(50));
    sandbox.refuses(&format!("eval {model} --text text --window 4"), &["classifier"]);
}
