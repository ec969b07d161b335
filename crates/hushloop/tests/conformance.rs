//! The checks against Hugging Face transformers that CI runs. The slower ones are in `extended.rs`.

mod reference;

use reference::{Extent, check, check_checkpoints, check_labelling, check_perplexity};

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn stock_gpt2() {
    check("stock/gpt2", "plain");
    check_labelling("stock/gpt2", "plain");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn stock_distilgpt2() {
    check("stock/distilgpt2", "plain");
    check("stock/distilgpt2", "simulate");
    check_labelling("stock/distilgpt2", "plain");
    check_labelling("stock/distilgpt2", "simulate");
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2_plain() {
    check("SmolLM2-135M-Instruct", "plain");
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_plain() {
    check_checkpoints("plain", Extent::Whole);
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_simulate() {
    check_checkpoints("simulate", Extent::Whole);
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn checkpoints_encrypted() {
    check_checkpoints("encrypted --no-padding", Extent::Opening(4));
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn distilgpt2_perplexity_127() {
    check_perplexity("distilgpt2", 127);
}
