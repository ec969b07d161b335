//! Keys, data and measures that the tests share.
#![allow(dead_code, reason = "each test program uses a part")]

use std::sync::LazyLock;

use hushloop_ckks::{Ciphertext, Context, Evaluator, SecretKey};
use hushloop_params::Preset;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

pub struct Party {
    pub preset: &'static Preset,
    pub secret: SecretKey,
    pub evaluator: Evaluator,
}

pub static SMALL: LazyLock<Party> = LazyLock::new(|| Party::new(Preset::by_name("insecure-test").unwrap()));

impl Party {
    pub fn new(preset: &'static Preset) -> Self {
        let secret = SecretKey::generate(&Context::new(preset));
        Self { preset, evaluator: secret.evaluator(), secret }
    }

    pub fn encrypt(&self, values: &[f64], level: usize) -> Ciphertext {
        self.secret.encrypt(values, level).expand(self.secret.context())
    }

    /// A value in [-1, 1] for each slot.
    pub fn random(&self, seed: usize) -> Vec<f64> {
        let mut generator = ChaCha20Rng::seed_from_u64(seed as u64);
        self.slots(|_| generator.random_range(-1.0..=1.0))
    }

    pub fn slots(&self, value: impl FnMut(usize) -> f64) -> Vec<f64> {
        (0..self.preset.slots()).map(value).collect()
    }

    pub fn precision(&self, ciphertext: &Ciphertext, expected: &[f64]) -> Precision {
        Precision::of(&self.secret.decrypt(ciphertext), expected)
    }

    #[track_caller]
    pub fn expect(&self, ciphertext: &Ciphertext, level: usize, expected: &[f64], bits: f64) {
        assert_eq!(ciphertext.level(), level);
        let worst_bits = self.precision(ciphertext, expected).worst_bits;
        assert!(worst_bits >= bits, "{worst_bits:.1} bits in the worst slot, not {bits}");
    }
}

#[derive(Debug)]
pub struct Precision {
    pub rms: f64,
    pub mean: f64,
    pub worst_bits: f64,
}

impl Precision {
    pub fn of(got: &[f64], expected: &[f64]) -> Self {
        assert_eq!(got.len(), expected.len());
        let errors = || got.iter().zip(expected).map(|(got, expected)| got - expected);
        let moment = |power| errors().map(|error| error.powi(power)).sum::<f64>() / got.len() as f64;
        let worst = errors().map(f64::abs).max_by(f64::total_cmp).unwrap();
        Self { rms: moment(2).sqrt(), mean: moment(1), worst_bits: -worst.log2() }
    }

    /// Too little noise fails, as does too much.
    #[track_caller]
    pub fn expect_rms(&self, expected: f64, tolerance: f64) {
        assert!((self.rms / expected - 1.0).abs() < tolerance, "{self:?} is not near {expected:e}");
    }
}

pub fn rotated(values: &[f64], steps: isize) -> Vec<f64> {
    let mut values = values.to_vec();
    let steps = steps.rem_euclid(values.len() as isize);
    values.rotate_left(steps as usize);
    values
}

pub fn rotated_and_summed(values: &[f64], steps: &[isize]) -> Vec<f64> {
    let step = |sum: Vec<f64>, &steps| rotated(&sum, steps).iter().zip(&sum).map(|(a, b)| a + b).collect();
    steps.iter().fold(values.to_vec(), step)
}

/// What a bootstrap returns, noise aside.
pub fn bent(preset: &Preset, values: &[f64], prescale: u32) -> Vec<f64> {
    let frequency = std::f64::consts::TAU * f64::from(prescale) / preset.noise().message_ratio;
    values.iter().map(|x| (frequency * x).sin() / frequency).collect()
}

/// The kinds of vector that a transformer feeds to a bootstrap.
pub fn structured(party: &Party) -> [Vec<f64>; 6] {
    let random = party.random(9);
    [
        party.slots(|_| 1.0),
        party.slots(|slot| f64::from(slot == 77)),
        party.slots(|slot| if slot % 2 == 0 { 1.0 } else { -1.0 }),
        party.slots(|slot| random[slot % 32]),
        party.slots(|slot| random[slot / 32]),
        party.slots(|slot| if slot % 32 == 0 { random[slot] } else { 0.0 }),
    ]
}
