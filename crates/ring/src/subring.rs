//! Subrings, and the small digits by which keys switch to and from them without a special prime.

use crate::{Coefficients, Factor, ModUp, Poly, Ring, SHORTEST_PERIOD, Scalar, Sum};

/// [`Ring::digits`] splits each residue at this bit.
pub const DIGIT_BITS: i32 = 25;

impl Ring {
    /// The polynomials in `X^(N/degree)`. They are periodic in this ring, so each is an operand of both.
    pub fn subring(&self, degree: usize) -> Self {
        assert!(degree.is_power_of_two() && (2 * SHORTEST_PERIOD..=self.degree()).contains(&degree));
        Self { degree, ..self.clone() }
    }

    /// The inverse of `count` modulo every prime.
    pub fn reciprocal(&self, count: usize) -> Scalar {
        Scalar(self.precomputed.moduli.iter().map(|modulus| modulus.invert(count as u64)).collect())
    }

    /// Keeps those coefficients of a polynomial of a larger ring that belong to this one.
    pub fn project(&self, poly: &Poly) -> Poly {
        let periods = (poly.limb_length() / self.degree()).max(1);
        let share = self.reciprocal(periods);
        let mean = (0..periods).fold(Sum::default(), |sum, k| {
            sum.plus(Factor::from(poly).rotated(k * self.degree() / 2), &share)
        });
        let [projected] = self.evaluate(poly.basis(), [mean]);
        projected
    }

    /// The [digits](Self::digits) modulo each prime of `poly` in turn, as factors.
    pub fn digit_factors(&self, poly: &Poly) -> Vec<ModUp> {
        match self.work() {
            Some(mut work) => work.digits(poly, DIGIT_BITS),
            None => poly.basis.iter().flat_map(|&prime| self.digits(poly, prime)).map(ModUp::from).collect(),
        }
    }

    /// The centred coefficients modulo one prime as `low + 2^DIGIT_BITS · high`, with both parts small.
    pub fn digits(&self, poly: &Poly, prime: usize) -> [Coefficients; 2] {
        let base = 2f64.powi(DIGIT_BITS);
        let mut low = self.interpolate(&self.fetch_or_zero(poly), prime, 1);
        let mut high = self.buffer(low.len());
        // Adding and subtracting this rounds to an integer on every instruction set.
        let rounder = (3u64 << 51) as f64;
        for (low, high) in low.iter_mut().zip(high.iter_mut()) {
            *high = *low / base + rounder - rounder;
            *low -= *high * base;
        }
        [Coefficients(low), Coefficients(high)]
    }
}
