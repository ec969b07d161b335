//! No temperature, scheme, placement or preset sets off an alarm by itself.

use std::convert::Infallible;
use std::sync::Arc;

use hushloop_client::{Reading, Sampling};
use hushloop_model::Model;
use hushloop_nn::Transformer;
use hushloop_params::Preset;
use hushloop_plan::{Placement, Plan, Schemes, Settings};
use hushloop_runtime::{Event, simulate};

use crate::judge::calibration;

const PRESETS: [&str; 2] = ["secure-128-v2", "insecure-test"];

const PROMPTS: [&str; 4] = ["ROMEO:", "O", "What news, my lord?\nThe king", "First Citizen:\nWe are"];
const NEW_TOKENS: usize = 3;

/// Runs `seeds` jobs of each combination, and returns the tokens that it read.
fn sweep(name: Option<&str>, presets: &[&str], temperatures: &[f64], seeds: u64) -> usize {
    let model = Arc::new(Model::load(name, &|_| {}).unwrap());
    let (config, ranges) = (model.config(), calibration(&model, &[], 64));
    let (mut seed, mut tokens, mut false_alarms) = (0, 0, Vec::new());
    let plans = [
        (Schemes::Auto, Placement::Search),
        (Schemes::Auto, Placement::Rule),
        (Schemes::Ckks, Placement::Search),
        (Schemes::Tfhe, Placement::Search),
    ];
    for (preset, &temperature) in presets.iter().flat_map(|name| temperatures.iter().map(move |t| (name, t)))
    {
        let preset = Preset::by_name(preset).unwrap();
        let transformer = Arc::new(
            Transformer::new(&model, &ranges.clone().for_sampling(temperature), preset.slots()).unwrap(),
        );
        for (schemes, placement) in plans.into_iter().flat_map(|plan| (0..seeds).map(move |_| plan)) {
            seed += 1;
            let prompt =
                model.tokenizer().encode(PROMPTS[(seed + seed / 4) as usize % PROMPTS.len()]).unwrap();
            let settings = Settings { schemes, placement, ..Settings::default() };
            let plan = Plan::with(transformer.clone(), preset, prompt.len(), NEW_TOKENS, settings).unwrap();
            let sampling = Sampling::new(temperature, Some(seed)).unwrap();
            let (noise, mut readings) =
                (Vec::from_iter(sampling.noise(NEW_TOKENS, config.vocabulary)), Vec::new());
            let Ok(escapes) = simulate::<Infallible>(&plan, &prompt, &noise, &mut |event| {
                if let Event::Token { sketch, health, .. } = event {
                    readings.push(Reading::sketched(plan.sketch().unwrap(), &sketch.unwrap(), &health));
                }
                Ok(())
            });
            let has_ended =
                |reading: &Reading| matches!(reading, Reading::Ok(id) if config.end_tokens.contains(id));
            readings.truncate(readings.iter().position(has_ended).unwrap_or(NEW_TOKENS));
            tokens += readings.len();
            if readings.contains(&Reading::OutOfRange) {
                let cause = escapes.first().map(ToString::to_string);
                false_alarms.push(format!(
                    "{}, T = {temperature}, {schemes:?}, {placement:?}, seed {seed}: {cause:?}",
                    preset.name()
                ));
            }
        }
    }
    println!("{}: {seed} jobs, {tokens} tokens", model.name());
    assert!(false_alarms.is_empty(), "{false_alarms:#?}");
    tokens
}

#[test]
#[ignore = "slow"]
fn slow_a_few_settings_of_the_bundled_model() {
    assert!(sweep(None, &PRESETS, &[0.0, 0.3, 0.5, 1.0, 2.0], 1) >= 100);
}

#[test]
#[ignore = "takes a while"]
fn the_bundled_model() {
    assert!(sweep(None, &PRESETS, &Vec::from_iter((0..=20).map(|step| f64::from(step) / 10.0)), 5) >= 2000);
}

#[test]
#[ignore = "needs a download"]
fn distilgpt2() {
    assert!(sweep(Some("distilbert/distilgpt2"), &PRESETS, &[0.0, 0.2, 0.5, 0.8, 1.0, 1.5, 2.0], 1) >= 100);
}
