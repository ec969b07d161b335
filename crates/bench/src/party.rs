//! The client and the server in one.

use std::time::Instant;

use hushloop_ckks::device::{Device, DeviceError};
use hushloop_ckks::{Ciphertext, Context, Evaluator, SecretKey};
use hushloop_params::Preset;
use hushloop_tfhe::LutEvaluator;

/// Fresh keys for both schemes, and their secret.
pub struct Party {
    pub(crate) preset: &'static Preset,
    secret: SecretKey,
    pub(crate) ckks: Evaluator,
    pub(crate) tables: LutEvaluator,
}

impl Party {
    /// Makes the keys.
    pub fn new(preset: &'static Preset) -> Self {
        Self::on(preset, None)
    }

    /// Makes the keys, with both evaluators on `device` if there is one.
    pub fn on(preset: &'static Preset, device: Option<&Device>) -> Self {
        let secret = SecretKey::generate(&Context::new(preset));
        let context = device.map_or_else(|| secret.context().clone(), |_| Context::on(preset, device));
        let tables = LutEvaluator::with_fresh_keys_in(&secret, &context);
        Self { preset, tables, ckks: secret.evaluator_in(&context), secret }
    }

    /// Waits for its device, if it has one. After a failure, all that was measured is void.
    pub fn finish(&self) -> Result<(), DeviceError> {
        self.ckks.context().device().map_or(Ok(()), Device::finish)
    }

    /// The time, once all work so far is done.
    pub(crate) fn now(&self) -> Instant {
        // The device keeps a failure for whoever reports the figures.
        let _ = self.finish();
        Instant::now()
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
        self.secret.encrypt(&self.repeated(values), level).expand(self.ckks.context())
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
