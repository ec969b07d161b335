//! On ordinary text and default ranges, blends are rare and `ok` keeps its definition.

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use hushloop_model::{Forward, Model};
use hushloop_nn::Transformer;
use hushloop_params::Preset;
use hushloop_plan::{Plan, Schemes, Settings};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::judge::{Outcome, calibration};

/// What `ok` allows.
const MOST_SHORTFALL: f32 = 0.05;
const NEW_TOKENS: usize = 32;
const LONGEST_PROMPT: usize = 24;

/// Answers the openings of paragraphs of a text, until it has judged so many tokens.
fn campaign(name: Option<&str>, file: &str, tokens: usize) {
    let (model, preset) = (Arc::new(Model::load(name, &|_| {}).unwrap()), Preset::secure_default());
    let shared = env::var_os("HUSHLOOP_SHARED").expect("HUSHLOOP_SHARED names the folder that holds text/");
    let text = fs::read_to_string(Path::new(&shared).join("text").join(file)).unwrap();
    let paragraphs: Vec<&str> =
        text.split(" \n").flat_map(|part| part.split("\n\n")).filter(|part| part.len() > 200).collect();

    let tail = model.chat_tail();
    let mut prefix = if tail.is_empty() { Vec::new() } else { model.public_prefix().unwrap() };
    // As in a request, the white space that ends the template's opening is encrypted.
    let blank = prefix.pop_if(|&mut id| model.tokenizer().decode(&[id]).unwrap().trim().is_empty());
    let ranges = calibration(&model, &prefix, prefix.len() + 1 + LONGEST_PROMPT + tail.len() + NEW_TOKENS);
    let transformer = Arc::new(Transformer::new(&model, &ranges, preset.slots()).unwrap());
    let (forward, mut random, mut outcome) =
        (Forward::new(&model), ChaCha8Rng::seed_from_u64(0), Outcome::default());
    while outcome.tokens < tokens {
        let mut prompt = model.tokenizer().encode(paragraphs.choose(&mut random).unwrap().trim()).unwrap();
        prompt.truncate(random.random_range(1..=LONGEST_PROMPT));
        let prompt = [blank.as_slice(), &prompt, &tail].concat();
        let settings = Settings { probe: true, schemes: Schemes::Ckks, ..Settings::default() };
        let plan = Plan::with(transformer.clone(), preset, prompt.len(), NEW_TOKENS, settings).unwrap();
        outcome.judge(&transformer, &forward, &plan, &prefix, &prompt);
    }
    println!("{}: {outcome:?}", model.name());
    assert!(outcome.blends * 500 <= outcome.tokens && outcome.worst_shortfall <= MOST_SHORTFALL);
}

#[test]
#[ignore = "needs HUSHLOOP_SHARED"]
fn the_bundled_model() {
    campaign(None, "tinyshakespeare.txt", 5000);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn distilgpt2() {
    campaign(Some("distilbert/distilgpt2"), "wiki.test.raw", 5000);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn gpt2() {
    campaign(Some("openai-community/gpt2"), "wiki.test.raw", 5000);
}

#[test]
#[ignore = "needs a download and HUSHLOOP_SHARED"]
fn smollm2() {
    campaign(Some("HuggingFaceTB/SmolLM2-135M-Instruct"), "wiki.test.raw", 5000);
}
