//! The client and the server in one.

use hushloop_ckks::{Ciphertext, Context, Evaluator, SecretKey};
use hushloop_params::Preset;
use hushloop_tfhe::TableEvaluator;

/// Fresh keys for both schemes, and their secret.
pub struct Party {
    pub(crate) preset: &'static Preset,
    secret: SecretKey,
    pub(crate) ckks: Evaluator,
    pub(crate) tables: TableEvaluator,
}

impl Party {
    /// Makes the keys.
    pub fn new(preset: &'static Preset) -> Self {
        let secret = SecretKey::generate(&Context::new(preset));
        Self { preset, tables: TableEvaluator::with_fresh_keys(&secret), ckks: secret.evaluator(), secret }
    }

    /// `values`, over and over in all slots.
    pub(crate) fn repeated<T: Copy>(&self, values: &[T]) -> Vec<T> {
        values.iter().copied().cycle().take(self.preset.slots()).collect()
    }

    /// The owners of a vector that repeats after `period` slots, of which the first `count` are looked up.
    pub(crate) fn owners(&self, period: usize, count: usize) -> Vec<Option<usize>> {
        self.repeated(&Vec::from_iter((0..period).map(|slot| (slot < count).then_some(slot))))
    }

    pub(crate) fn encrypt(&self, values: &[f64], level: usize) -> Ciphertext {
        self.secret.encrypt(&self.repeated(values), level).expand(self.secret.context())
    }

    /// The first `count` slots.
    pub(crate) fn decrypt(&self, ciphertext: &Ciphertext, count: usize) -> Vec<f64> {
        self.secret.decrypt(ciphertext)[..count].to_vec()
    }
}

/// Minus the binary logarithm of the root-mean-square error.
pub(crate) fn bits(results: &[f64], expected: &[f64]) -> f64 {
    let squares: f64 = results.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    -(squares / expected.len() as f64).log2() / 2.0
}
