//! A preset with its ring.

use std::sync::Arc;

use hushloop_params::{Chain, KeySpec, Preset};
use hushloop_ring::device::Device;
use hushloop_ring::{Complex, Kernel, ModUp, Ring};

use crate::rlwe::Sample;

/// A preset and the precomputed constants of its ring, which keys and ciphertexts share.
pub struct Context {
    preset: &'static Preset,
    pub(crate) ring: Ring,
}

impl Context {
    /// A context on the CPU.
    pub fn new(preset: &'static Preset) -> Arc<Context> {
        Self::on(preset, None)
    }

    /// A context whose keys and ciphertexts live on `device`, if there is one. Such a context takes no secret.
    pub fn on(preset: &'static Preset, device: Option<&Device>) -> Arc<Context> {
        let ring = Ring::new(preset.degree(), preset.chain().primes(), Kernel::selected());
        Arc::new(Self { preset, ring: device.map(|device| ring.on(device)).unwrap_or(ring) })
    }

    /// Where its arithmetic runs, unless on the CPU.
    pub fn device(&self) -> Option<&Device> {
        self.ring.device()
    }

    /// The preset.
    pub fn preset(&self) -> &'static Preset {
        self.preset
    }

    /// Its polynomials.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The bytes that [`SecretKey::write_evaluation_keys`](crate::SecretKey::write_evaluation_keys) writes.
    pub fn evaluation_key_bytes(&self) -> u64 {
        self.preset.key_set().iter().map(|spec| self.key_bytes(spec)).sum()
    }

    pub(crate) fn key_bytes(&self, spec: &KeySpec) -> u64 {
        spec.digits(self.chain()).len() as u64 * Sample::bytes(&self.ring, &spec.primes(self.chain()))
    }

    pub(crate) fn chain(&self) -> &'static Chain {
        self.preset.chain()
    }

    /// The primes of a ciphertext at `level`.
    pub(crate) fn basis(&self, level: usize) -> Vec<usize> {
        assert!(level <= self.preset.levels(), "{} has no level {level}", self.preset.name());
        (0..self.chain().length_at(level)).collect()
    }

    /// The level of a ciphertext with these primes, of which none is special.
    pub(crate) fn level_of(&self, basis: &[usize]) -> usize {
        basis.len() - self.chain().length_at(0)
    }

    /// Encodes at the scale of `level`. Slots beyond `values` are 0.
    pub(crate) fn encode(&self, ring: &Ring, values: &[f64], level: usize) -> ModUp {
        let slots = self.preset.slots();
        assert!(values.len() <= slots, "{} values do not fit {slots} slots", values.len());
        ring.plaintext(slots, values.iter().map(Complex::from), self.chain().scale(level))
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Context").field(&self.preset.name()).finish()
    }
}
