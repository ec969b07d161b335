//! When a value leaves its range, the client must not take a wrong token for a sound one. These campaigns run on ranges
//! that are too narrow.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hushloop_model::{Forward, Model};
use hushloop_nn::Transformer;
use hushloop_params::Preset;
use hushloop_plan::{Plan, Schemes, Settings};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::judge::{Outcome, calibration};

/// An `ok` token that lies this far under the plain model's best is a miss.
const CLEAR_LEAD: f32 = 0.1;
const NEW_TOKENS: usize = 3;

const PROSE: &str = "What news, my lord, from the north? The king is dead, and all his men are fled.\n\n\
    Rain fell on the 14th of May, 1962, and the match (the third of five) was put off until Monday. \
    let total = rows.iter().map(|row| row.price * 2).sum(); // TODO\n{\"city\": \"Oslo\", \"zip\": [4, 70]}";
const BLANKS: [&str; 7] = [" ", "  ", "\n", "\n\n", "\t", " \n", "\r\n"];
const WORDS: [&str; 12] = [" the", " a", "a", ".", ",", "0", "1", "-", "!", " I", " and", " hello"];

#[derive(Clone, Copy)]
enum Kind {
    Prose,
    Random,
    /// A word or two, over and over.
    Repeats,
    Whitespace,
}

const EVERY_KIND: &[Kind] = &[Kind::Prose, Kind::Random, Kind::Repeats, Kind::Prose, Kind::Whitespace];

struct Campaign {
    model: Option<&'static str>,
    preset: &'static str,
    start_token: bool,
    /// Of the prompts.
    lengths: RangeInclusive<usize>,
    /// Each margin, with its number of jobs.
    rounds: &'static [(f64, usize)],
    kinds: &'static [Kind],
}

impl Campaign {
    /// Returns the number of escapes.
    fn run(&self) -> usize {
        let (model, preset) =
            (Arc::new(Model::load(self.model, &|_| {}).unwrap()), Preset::by_name(self.preset).unwrap());
        let prefix = Vec::from_iter(self.start_token.then_some(model.config().start_token));
        let (shortest, longest) = (*self.lengths.start() as f64, *self.lengths.end());
        let calibration = calibration(&model, &prefix, prefix.len() + longest + NEW_TOKENS);
        let (forward, mut random) = (Forward::new(&model), ChaCha8Rng::seed_from_u64(0));
        let (mut escapes, mut worst) = (0, 0f32);
        for &(margin, jobs) in self.rounds {
            let ranges = calibration.clone().with_margin(margin);
            let transformer = Arc::new(Transformer::new(&model, &ranges, preset.slots()).unwrap());
            let mut outcome = Outcome::default();
            for (job, &kind) in self.kinds.iter().cycle().take(jobs).enumerate() {
                let length = (shortest * (longest as f64 / shortest).powf(random.random())) as usize;
                let prompt = kind.prompt(&model, length, &mut random);
                let schemes = [Schemes::Ckks, Schemes::Auto][job / self.kinds.len() % 2];
                let settings = Settings { probe: true, schemes, ..Settings::default() };
                let plan =
                    Plan::with(transformer.clone(), preset, prompt.len(), NEW_TOKENS, settings).unwrap();
                outcome.judge(&transformer, &forward, &plan, &prefix, &prompt);
            }
            outcome.causes.truncate(2);
            println!("{}, {}, margin {margin}, {jobs} jobs: {outcome:?}", model.name(), self.preset);
            (escapes, worst) = (escapes + outcome.escapes, worst.max(outcome.worst_shortfall));
        }
        assert!(worst < CLEAR_LEAD, "an ok token lay {worst} under the best");
        escapes
    }
}

impl Kind {
    fn prompt(self, model: &Model, length: usize, random: &mut ChaCha8Rng) -> Vec<u32> {
        let encode = |text: &str| model.tokenizer().encode(text).unwrap();
        let mut cycle = |texts: &[&str]| {
            let count = random.random_range(1..=2);
            texts.choose_multiple(random, count).flat_map(|text| encode(text)).collect::<Vec<_>>()
        };
        let tokens = match self {
            Self::Prose => encode(PROSE),
            Self::Repeats => cycle(&WORDS),
            Self::Whitespace => cycle(&BLANKS),
            Self::Random => {
                (0..length).map(|_| random.random_range(0..model.config().vocabulary as u32)).collect()
            }
        };
        tokens.iter().cycle().skip(random.random_range(0..tokens.len())).take(length).copied().collect()
    }
}

const BUNDLED: Campaign = Campaign {
    model: None,
    preset: "insecure-test",
    start_token: false,
    lengths: 1..=60,
    rounds: &[],
    kinds: EVERY_KIND,
};

#[test]
#[ignore = "slow"]
fn slow_a_few_escapes_of_the_bundled_model() {
    assert!(Campaign { rounds: &[(0.45, 10), (0.52, 20), (0.55, 25), (0.58, 15)], ..BUNDLED }.run() >= 30);
}

#[test]
fn a_few_escapes_in_prompts_that_fill_the_context() {
    assert!(Campaign { lengths: 250..=252, rounds: &[(0.52, 8), (0.56, 8)], ..BUNDLED }.run() >= 8);
}

#[test]
#[ignore = "takes a while"]
fn the_bundled_model_on_narrowed_ranges() {
    let rounds = &[(0.3, 30), (0.45, 100), (0.5, 200), (0.55, 250), (0.6, 250), (0.65, 250)];
    assert!(Campaign { lengths: 1..=252, rounds, ..BUNDLED }.run() >= 500);
}

#[test]
#[ignore = "needs a download"]
fn distilgpt2_on_narrowed_ranges() {
    let (model, rounds) = (Some("distilbert/distilgpt2"), &[(0.5, 30), (0.57, 40)]);
    assert!(Campaign { model, preset: "secure-128-v2", rounds, ..BUNDLED }.run() >= 30);
}

#[test]
#[ignore = "needs a download"]
fn distilgpt2_on_long_prompts() {
    let (model, rounds) = (Some("distilbert/distilgpt2"), &[(0.55, 5), (0.62, 10), (0.7, 5)]);
    assert!(Campaign { model, preset: "secure-128-v2", lengths: 900..=900, rounds, ..BUNDLED }.run() >= 8);
}

const SMOLLM2: Campaign = Campaign {
    start_token: true,
    model: Some("HuggingFaceTB/SmolLM2-135M"),
    preset: "secure-128-v2",
    kinds: &[Kind::Repeats, Kind::Whitespace],
    ..BUNDLED
};

#[test]
#[ignore = "needs a download"]
fn smollm2_on_repeats_and_whitespace() {
    assert!(Campaign { rounds: &[(1.0, 40), (0.7, 25), (0.55, 25)], ..SMOLLM2 }.run() >= 15);
}

#[test]
#[ignore = "needs a download"]
fn smollm2_on_narrowed_ranges() {
    assert!(Campaign { rounds: &[(0.52, 40)], ..SMOLLM2 }.run() >= 20);
}
