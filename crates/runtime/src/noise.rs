//! Fast, repeatable Gaussian noise for the simulator. It protects nothing and never meets a key.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// Drawing every sample afresh would take longer than all the arithmetic. Slices of one buffer, at random
/// offsets, are independent enough.
const OFFSETS: usize = 1 << 16;

pub(crate) struct NoiseSource {
    samples: Vec<f64>,
    random: ChaCha8Rng,
}

impl NoiseSource {
    pub fn new(slots: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        Self { samples: (0..slots + OFFSETS).map(|_| random.sample(StandardNormal)).collect(), random }
    }

    /// One sample of unit noise, drawn afresh.
    pub fn sample(&mut self) -> f64 {
        self.random.sample(StandardNormal)
    }

    /// Unit noise for `count` vectors.
    pub fn unit_noise(&mut self, count: usize) -> Vec<&[f64]> {
        (0..count).map(|_| &self.samples[self.random.random_range(0..OFFSETS)..]).collect()
    }

    pub fn add(&mut self, slots: &mut [f64], deviation: f64) {
        if deviation != 0.0 {
            slots
                .iter_mut()
                .zip(self.unit_noise(1)[0])
                .for_each(|(slot, sample)| *slot += deviation * sample);
        }
    }

    /// Collects `slots` with their noise, in one sweep through memory.
    pub fn onto(&mut self, slots: impl Iterator<Item = f64>, deviation: f64) -> Vec<f64> {
        slots.zip(self.unit_noise(1)[0]).map(move |(slot, sample)| slot + deviation * sample).collect()
    }
}
