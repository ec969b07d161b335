//! The plaintext vectors that a graph adds to ciphertexts or multiplies them by.

use std::sync::Arc;

/// A plaintext vector, given as the code that writes it, so that a graph stays small.
#[derive(Clone)]
pub struct Plaintext(Arc<Writer>);

type Writer = dyn Fn(&mut [f64]) + Send + Sync;

impl Plaintext {
    /// The vector that `write` makes of all zeros.
    pub fn written_by(write: impl Fn(&mut [f64]) + Send + Sync + 'static) -> Self {
        Self(Arc::new(write))
    }

    /// The vector with `at(s)` in slot `s`.
    pub fn new(at: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self::written_by(move |slots| slots.iter_mut().enumerate().for_each(|(slot, x)| *x = at(slot)))
    }

    /// The vector with `value` in the slots that `keeps` accepts, and zero elsewhere.
    pub fn mask(value: f64, keeps: impl Fn(usize) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |slot| if keeps(slot) { value } else { 0.0 })
    }

    /// The first `slots` entries.
    pub fn values(&self, slots: usize) -> Vec<f64> {
        let mut values = vec![0.0; slots];
        self.0(&mut values);
        values
    }
}
