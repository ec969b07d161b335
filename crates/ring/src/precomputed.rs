//! The constants of a ring, which the CPU and a device share.

use std::f64::consts::TAU;

pub use num_complex::Complex64 as Complex;
use rayon::prelude::*;

use crate::buffer::Buffer;
use crate::modulus::Modulus;

/// Everything that depends only on a ring's degree and primes. Its subrings share it.
pub(crate) struct Precomputed {
    pub moduli: Vec<Modulus>,
    /// `inverses[i][j]` is the inverse of prime `j` modulo prime `i`.
    pub inverses: Vec<Vec<u64>>,
    pub slot_twiddles: Buffer,
}

impl Precomputed {
    pub fn new(degree: usize, primes: &[u64]) -> Self {
        let moduli: Vec<Modulus> = primes.par_iter().map(|&prime| Modulus::new(prime, degree)).collect();
        let inverses = (moduli.iter())
            .map(|modulus| primes.iter().map(|&prime| modulus.invert(prime)).collect())
            .collect();
        Self { moduli, inverses, slot_twiddles: twiddle_table(degree) }
    }

    /// `(Q/q)^-1` modulo `q`, for the product `Q` of `basis` and one of its primes `q`. A residue modulo `q` times
    /// this is that prime's *share* in a base conversion.
    pub fn share_factor(&self, basis: &[usize], prime: usize) -> u64 {
        let others = basis.iter().filter(|&&other| other != prime);
        self.moduli[prime].product(others.map(|&other| self.inverses[prime][other]))
    }

    /// The product of the primes of `basis` other than `skipped`, as a centred residue modulo `target`.
    pub fn product_without(&self, basis: &[usize], skipped: Option<usize>, target: usize) -> f64 {
        let (modulus, kept) = (&self.moduli[target], basis.iter().filter(|&&other| Some(other) != skipped));
        modulus.centre(modulus.product(kept.map(|&other| self.moduli[other].value)))
    }
}

/// The twiddles `w` of the stage of the embedding that maps slots `j` and `j + half` of each block,
/// `(x, y)`, to `(x + w[j]·y, x - w[j]·y)`. The stages run from `half = 1` up.
pub fn slot_twiddles(half: usize) -> Vec<Complex> {
    let order = 8 * half;
    let exponents = std::iter::successors(Some(1), |exponent| Some(exponent * 5 % order));
    exponents.take(half).map(|exponent| Complex::cis(TAU * exponent as f64 / order as f64)).collect()
}

/// The twiddles of all stages, each stage at the offset of its length.
fn twiddle_table(degree: usize) -> Buffer {
    let mut table = Buffer::new(degree, false);
    let stages = (0..degree.ilog2() - 1).flat_map(|bit| slot_twiddles(1 << bit));
    for (pair, twiddle) in table.as_chunks_mut().0.iter_mut().zip([Complex::ONE].into_iter().chain(stages)) {
        *pair = [twiddle.re, twiddle.im];
    }
    table
}
