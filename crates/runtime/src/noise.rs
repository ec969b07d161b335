//! Fast, repeatable Gaussian noise for the simulator. It protects nothing and never meets a key.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// Drawing every sample afresh would take longer than all the arithmetic. Windows of one table, at random
/// offsets, are independent enough.
const WINDOWS: usize = 1 << 16;

pub(crate) struct NoiseSource {
    table: Vec<f64>,
    random: ChaCha8Rng,
}

impl NoiseSource {
    pub fn new(slots: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        Self { table: (0..slots + WINDOWS).map(|_| random.sample(StandardNormal)).collect(), random }
    }

    pub fn add(&mut self, slots: &mut [f64], deviation: f64) {
        let window = &self.table[self.random.random_range(0..WINDOWS)..];
        slots.iter_mut().zip(window).for_each(|(slot, sample)| *slot += deviation * sample);
    }
}
