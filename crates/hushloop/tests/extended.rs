//! The checks against Hugging Face transformers that take too long for CI.

mod reference;

use reference::{Extent, check, check_checkpoints, check_labelling, check_perplexity, hushloop, run};

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_encrypted() {
    check_checkpoints("encrypted", Extent::Whole);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn stock_gpt2_simulate() {
    check("stock/gpt2", "simulate");
    check("stock/gpt2", "simulate --no-padding");
    check_labelling("stock/gpt2", "simulate");
}

#[test]
#[ignore = "needs a download"]
fn smollm2_chat() {
    let turns = |mode: &str| {
        let questions = [
            "What is the capital of France?",
            "--then",
            "And of Italy?",
            "--then",
            "Which of the two is larger?",
        ];
        let (mut result, _) = run(hushloop("generate", "HuggingFaceTB/SmolLM2-135M-Instruct")
            .args(questions)
            .args(["-n", "10", "--mode", mode]));
        result["turns"].take().as_array().unwrap().clone()
    };
    let (plain, simulated) = (turns("plain"), turns("simulate"));
    assert!(simulated.len() == 3 && simulated[0]["finish_reason"] == "stop", "{simulated:?}");
    for (plain, simulated) in plain.iter().zip(&simulated) {
        println!("{}", simulated["text"]);
        assert_eq!([&plain["prompt_ids"], &plain["text"]], [&simulated["prompt_ids"], &simulated["text"]]);
    }
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2_plain() {
    check("gpt2", "plain");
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
fn gpt2_simulate() {
    check("gpt2", "simulate");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2_simulate() {
    check("SmolLM2-135M-Instruct", "simulate");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn distilgpt2_perplexity_992() {
    check_perplexity("distilgpt2", 992);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2_perplexity_127() {
    check_perplexity("gpt2", 127);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2_perplexity_992() {
    check_perplexity("gpt2", 992);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2_perplexity_127() {
    check_perplexity("SmolLM2-135M-Instruct", 127);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2_perplexity_992() {
    check_perplexity("SmolLM2-135M-Instruct", 992);
}
