//! Random polynomials.

use rand::{CryptoRng, Rng, RngCore, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use crate::{Coefficients, Poly, Ring};

/// The public value from which a uniform polynomial is expanded.
pub type Seed = [u8; 32];

impl Ring {
    /// The uniform polynomial of a seed. Stored files depend on this expansion: the limb of prime `i` is
    /// drawn from ChaCha20 stream `i`, by Lemire's multiply-and-reject on 64-bit words.
    pub fn uniform(&self, seed: &Seed, basis: &[usize]) -> Poly {
        if let Some(mut work) = self.work() {
            return work.uniform(seed, basis);
        }
        let expand = |&prime: &usize| {
            let modulus = self.modulus(prime);
            let biased_below = modulus.value.wrapping_neg() % modulus.value;
            let mut stream = ChaCha20Rng::from_seed(*seed);
            stream.set_stream(prime as u64);
            let mut limb = self.buffer(self.degree());
            limb.fill_with(|| {
                loop {
                    let product = u128::from(stream.next_u64()) * u128::from(modulus.value);
                    if product as u64 >= biased_below {
                        break modulus.centre((product >> 64) as u64);
                    }
                }
            });
            limb
        };
        Poly::new(basis, basis.par_iter().map(expand).collect())
    }

    /// Coefficients that are -1, 0 or 1 with equal probability.
    pub fn ternary(&self, generator: &mut impl CryptoRng) -> Coefficients {
        self.coefficients(|_| f64::from(generator.random_range(-1..=1)))
    }

    /// Exactly `weight` coefficients that are -1 or 1, at uniform positions.
    pub fn sparse_ternary(&self, weight: usize, generator: &mut impl CryptoRng) -> Coefficients {
        let mut coefficients = self.coefficients(|_| 0.0);
        let mut placed = 0;
        while placed < weight {
            let coefficient = &mut coefficients.0[generator.random_range(0..self.degree())];
            if *coefficient == 0.0 {
                *coefficient = if generator.random() { 1.0 } else { -1.0 };
                placed += 1;
            }
        }
        coefficients
    }

    /// Coefficients from the discrete Gaussian, cut off where its tail falls under 2^-63.
    pub fn gaussian(&self, deviation: f64, generator: &mut impl CryptoRng) -> Coefficients {
        let density = |x: usize| (-0.5 * (x as f64 / deviation).powi(2)).exp();
        let reach = (10.0 * deviation) as usize;
        let mut tail = 0.0;
        let mut extend = |from: usize| {
            tail += 2.0 * density(from);
            tail
        };
        let tails: Vec<f64> = (1..=reach).rev().map(&mut extend).collect();
        let thresholds: Vec<u64> =
            tails.iter().map(|own| (own / (1.0 + tail) * 2f64.powi(63)) as u64).collect();
        self.coefficients(|_| {
            // Every threshold is read and nothing branches, so the time does not depend on the sample.
            let word = generator.next_u64();
            let magnitude: u64 = thresholds.iter().map(|&limit| (word >> 1).wrapping_sub(limit) >> 63).sum();
            (magnitude as i64 * (1 - 2 * (word & 1) as i64)) as f64
        })
    }
}
