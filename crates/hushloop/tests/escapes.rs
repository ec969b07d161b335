//! When a value leaves its range, the client must not take a wrong token for a sound one.
//!
//! A campaign simulates seeded jobs on ranges that are too narrow, and judges every `ok` token by the plain model.
//! It works on the internal crates, so that a model is loaded and calibrated once for all margins.

use std::convert::Infallible;
use std::env;
use std::path::PathBuf;

use hushloop_circuit::{Transformer, calibrate};
use hushloop_client::Reading;
use hushloop_model::{Cache, Forward, Matrix, Model};
use hushloop_params::Preset;
use hushloop_plan::{Plan, Settings};
use hushloop_runtime::{Event, simulate};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// From this lead in logits on, another token with status `ok` is a miss.
const CLEAR_LEAD: f32 = 0.5;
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
    context: usize,
    /// Each margin, with its number of jobs.
    rounds: &'static [(f64, usize)],
    kinds: &'static [Kind],
}

/// A job counts up to its first token that is not `ok`.
#[derive(Debug, Default)]
struct Outcome {
    escapes: usize,
    /// The escapes that ended in `out_of_range`.
    alarms: usize,
    /// The `ok` tokens that followed an escape.
    ok_after_escape: usize,
    /// The most by which an `ok` step changed the distance between two of the best logits.
    worst_error: f32,
    misses: Vec<String>,
}

impl Campaign {
    /// Returns the number of escapes.
    fn run(&self) -> usize {
        let (model, preset) =
            (Model::load(self.model, &|_| {}).unwrap(), Preset::by_name(self.preset).unwrap());
        let cache = env::var_os("HUSHLOOP_CACHE").map(PathBuf::from).filter(|_| self.model.is_some());
        let prefix = [model.config().start_token];
        let calibration = calibrate(&model, &prefix, self.context, cache.as_deref(), &mut |_| {}).unwrap();
        let (forward, mut random) = (Forward::new(&model), ChaCha8Rng::seed_from_u64(0));
        let (mut escapes, mut misses) = (0, Vec::new());
        for &(margin, jobs) in self.rounds {
            let ranges = calibration.clone().with_margin(margin);
            let transformer = Transformer::new(&model, &ranges, preset.slots()).unwrap();
            let mut outcome = Outcome::default();
            for &kind in self.kinds.iter().cycle().take(jobs) {
                let length = ((self.context - NEW_TOKENS) as f64).powf(random.random()) as usize;
                let prompt = kind.prompt(&model, length, &mut random);
                let settings = Settings { probe: true, ..Settings::default() };
                let plan = Plan::with(&transformer, preset, prompt.len(), NEW_TOKENS, settings).unwrap();
                outcome.judge(&plan, &forward, &prompt);
            }
            println!("{}, {}, margin {margin}, {jobs} jobs: {outcome:?}", model.name(), self.preset);
            escapes += outcome.escapes;
            misses.extend(outcome.misses);
        }
        assert!(misses.is_empty(), "{misses:#?}");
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

impl Outcome {
    fn judge(&mut self, plan: &Plan, forward: &Forward, prompt: &[u32]) {
        let (config, mut steps) = (plan.transformer().config(), Vec::new());
        let Ok(escapes) = simulate::<Infallible>(plan, prompt, &[], &mut |event| {
            if let Event::Token { one_hot, health, probe, .. } = event {
                let state = plan.transformer().hidden_state(&probe.unwrap());
                steps.push((Reading::checked(&one_hot, &health, config.vocabulary), state));
            }
            Ok(())
        });
        let escaped = |step: usize| escapes.first().is_some_and(|escape| escape.step <= step);
        let sound = steps.iter().take_while(|(reading, ..)| matches!(reading, Reading::Ok(_))).count();
        self.escapes += usize::from(escaped(sound));
        self.alarms +=
            usize::from(escaped(sound) && matches!(steps.get(sound), Some((Reading::OutOfRange, ..))));

        let (mut cache, mut unread) = (Cache::new(config), [&[config.start_token], prompt].concat());
        for (step, (reading, data)) in steps.into_iter().enumerate() {
            let Reading::Ok(id) = reading else { break };
            let plain = forward.extend(&mut [(&mut cache, &unread)], &mut ());
            let plain = plain.row(plain.rows - 1);
            let mut best: Vec<usize> = (0..plain.len()).collect();
            best.sort_unstable_by(|&a, &b| plain[b].total_cmp(&plain[a]));
            let simulated = forward.logits(&Matrix { rows: 1, columns: config.width, data }).data;
            let error =
                |&id: &usize| ((simulated[best[0]] - simulated[id]) - (plain[best[0]] - plain[id])).abs();
            self.worst_error = best[1..5].iter().map(error).fold(self.worst_error, f32::max);
            self.ok_after_escape += usize::from(escaped(step));
            let lead = plain[best[0]] - plain[best[1]];
            if id as usize != best[0] && lead >= CLEAR_LEAD {
                self.misses.push(format!("step {step} after {prompt:?}, at a gap of {lead}: {escapes:?}"));
            }
            unread = vec![id];
        }
    }
}

const BUNDLED: Campaign =
    Campaign { model: None, preset: "insecure-test", context: 64, rounds: &[], kinds: EVERY_KIND };

#[test]
fn a_few_escapes_of_the_bundled_model() {
    assert!(Campaign { rounds: &[(0.45, 10), (0.55, 25), (0.6, 25)], ..BUNDLED }.run() >= 30);
}

#[test]
#[ignore = "takes a while"]
fn the_bundled_model_on_narrowed_ranges() {
    let rounds = &[(0.3, 30), (0.45, 100), (0.5, 150), (0.55, 250), (0.6, 250), (0.65, 250)];
    assert!(Campaign { context: 256, rounds, ..BUNDLED }.run() >= 500);
}

#[test]
#[ignore = "needs a download"]
fn distilgpt2_on_narrowed_ranges() {
    let (model, rounds) = (Some("distilbert/distilgpt2"), &[(0.5, 30), (0.57, 40)]);
    assert!(Campaign { model, preset: "secure-128-v1", rounds, ..BUNDLED }.run() >= 30);
}

const SMOLLM2: Campaign = Campaign {
    model: Some("HuggingFaceTB/SmolLM2-135M"),
    preset: "secure-128-v1",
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
