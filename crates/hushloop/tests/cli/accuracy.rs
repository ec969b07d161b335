//! Sampling, alarms, `eval` and `calibrate`.

use serde_json::json;

use crate::sandbox::{INSECURE, Sandbox, column};

const TEXT: &str = "What news, my lord, from the north?\nThe king is dead, and all his men are fled.\n";

#[test]
#[ignore = "slow"]
fn slow_one_seed_draws_the_same_tokens_in_every_mode_and_across_processes() {
    let sandbox = Sandbox::with_request();
    let request = "My -n 2 --temperature 1.2 --pad-to 4";
    let tokens = |more: &str| {
        column(
            &sandbox.run(&format!("generate {request} {INSECURE} --json {more}")).done().json()["tokens"],
            "id",
        )
    };
    let plain = tokens("--mode plain --seed 3");
    assert_ne!(plain, tokens("--mode plain --seed 4"));
    assert_eq!(plain, tokens("--mode simulate --seed 3"));

    sandbox.run(&format!("encrypt --keys keys {request} --seed 3 -o sampled")).done();
    assert_eq!(sandbox.run("inspect sampled --json").done().json()["temperature"], 1.2);
    sandbox.run(&format!("run {INSECURE} --eval-keys keys/eval.keys sampled -o response")).done();
    assert_eq!(
        plain,
        column(&sandbox.run("decrypt --keys keys response --json").done().json()["tokens"], "id")
    );
}

#[test]
fn without_a_seed_the_draws_differ() {
    let sandbox = Sandbox::new();
    let text = || sandbox.run("generate My -n 40 --temperature 2 --mode plain --ignore-eos").done().stdout;
    assert_ne!(text(), text());
}

#[test]
fn a_temperature_that_is_not_offered_is_refused() {
    for temperature in ["-1", "2.5", "nan"] {
        Sandbox::new().refuses(&format!("generate My --temperature {temperature}"), &["temperature", "to 2"]);
    }
}

#[test]
#[ignore = "slow"]
fn slow_narrowed_ranges_set_off_the_alarm_under_encryption_and_the_simulator_names_the_place() {
    let sandbox = Sandbox::new().with_own_cache();
    sandbox.run("calibrate --context 64 --margin 0.2").done();
    for mode in ["encrypted", "simulate"] {
        let run = sandbox.run(&format!("generate ROMEO: {INSECURE} -n 1 --no-padding --json --mode {mode}"));
        assert_eq!(
            (run.code, &run.json()["tokens"]),
            (Some(3), &json!([{"id": null, "status": "out_of_range"}])),
            "{run:?}"
        );
        assert_eq!(run.stderr.contains("outside its range"), mode == "simulate", "{run:?}");
    }
    sandbox.write("text", TEXT);
    let eval =
        || sandbox.run(&format!("eval {INSECURE} --text text --window 8 --windows 2 --json")).done().json();
    assert_eq!(eval()["out_of_range_windows"], 2);
    sandbox.run("calibrate --context 64 --margin 1.2 --text text").done();
    assert_eq!(eval()["out_of_range_windows"], 0);

    for tuned in std::fs::read_dir(sandbox.path("cache")).unwrap() {
        std::fs::write(tuned.unwrap().path(), "damaged").unwrap();
    }
    sandbox.refuses("generate ROMEO: --mode simulate", &["`calibrate` left", "damaged"]);
}

#[test]
fn a_projection_counts_what_sampling_costs() {
    let sandbox = Sandbox::new();
    let line = "plan -m nanogpt --prompt-tokens 2 --no-padding -n 1 --json";
    let bootstraps =
        |more: &str| sandbox.run(&format!("{line} {more}")).done().json()["steps"][0]["bootstraps"].as_u64();
    assert!(bootstraps("--temperature 1") > bootstraps(""));
    sandbox.refuses(&format!("{line} --temperature 1 --selection cutmax"), &["CutMax", "temperature"]);
}

#[test]
fn the_circuit_scores_a_text_as_the_plain_model_does() {
    let sandbox = Sandbox::new();
    sandbox.write("text", TEXT.repeat(8));
    let line = format!("eval {INSECURE} --text text --window 40 --windows 3 --json --threads");
    let [alone, result] = [1, 2].map(|threads| sandbox.run(&format!("{line} {threads}")).done().json());
    assert_eq!(alone, result);
    let [plain, simulated] =
        ["plain_perplexity", "simulated_perplexity"].map(|field| result[field].as_f64().unwrap());
    assert!(
        (2.0..200.0).contains(&plain) && plain != simulated && (simulated / plain - 1.0).abs() < 1e-3,
        "{result}"
    );
    assert_eq!((&result["agreement"], &result["out_of_range_windows"]), (&json!(1.0), &json!(0)));
}

#[test]
fn what_cannot_be_scored_or_calibrated_is_refused() {
    let sandbox = Sandbox::new().with_own_cache();
    sandbox.write("text", TEXT);
    sandbox.refuses("eval --text missing", &["missing"]);
    sandbox.refuses("eval --text text", &["too few for 4 windows of 127"]);
    sandbox.refuses("eval --text text --window 256", &["2 to 255"]);
    sandbox.refuses("eval --text text --window 8 --windows 0", &["at least one window"]);
    sandbox.write("binary", "a\0b");
    sandbox.refuses("eval --text binary", &["the text holds a zero byte"]);
    sandbox.write("empty", "");
    sandbox.refuses("calibrate --text empty", &["empty is empty"]);
    sandbox.refuses("calibrate --margin 0", &["margin"]);
    sandbox.refuses("calibrate --context 999", &["256"]);
}
