//! Exact base conversion, and the rounded division that rests on it.

use rayon::prelude::*;

use crate::buffer::Buffer;
use crate::kernel::{Dot, Forward, Operand, Overflow, STRIP};
use crate::{Coefficients, Poly, Ring, Sum};

/// A polynomial over the integers, ready to be evaluated modulo any prime.
///
/// [`Ring::evaluate`] makes each limb just before using it, so that it never travels to main memory.
pub struct Lift(Source);

enum Source {
    Integers(Coefficients),
    /// With `Q` the product of the primes `q_i` of `poly`, the integer is `Σ shares_i·Q/q_i - overflow·Q`.
    Residues {
        poly: Poly,
        shares: Vec<Buffer>,
        overflow: Option<Buffer>,
    },
}

impl From<Coefficients> for Lift {
    fn from(coefficients: Coefficients) -> Self {
        Self(Source::Integers(coefficients))
    }
}

impl Lift {
    /// The limb at `prime`, if it exists already.
    pub(crate) fn known_limb(&self, prime: usize) -> Option<&[f64]> {
        match &self.0 {
            Source::Integers(_) => None,
            Source::Residues { poly, .. } => poly.find(prime).map(|limb| &limb[..]),
        }
    }
}

impl Ring {
    /// The integer polynomial of least magnitude that has these residues.
    ///
    /// There are at most twelve primes, and their sum is at most 2^53.
    pub fn lift(&self, poly: Poly) -> Lift {
        let sum: u64 = poly.basis.iter().map(|&prime| self.modulus(prime).value).sum();
        assert!(poly.basis.len() <= 12 && sum <= 1 << 53, "too many primes for one base conversion");
        let share = |&prime: &usize| {
            let others = poly.basis.iter().filter(|&&other| other != prime);
            let factor = self.modulus(prime).product(others.map(|&other| self.tables.inverses[prime][other]));
            self.interpolate(&poly, prime, factor)
        };
        let shares: Vec<Buffer> = poly.basis.par_iter().map(share).collect();
        let overflow = (shares.len() > 1).then(|| {
            let limbs: Vec<_> = (shares.iter().zip(&poly.basis))
                .map(|(share, &prime)| (&share[..], 1.0 / self.modulus(prime).value as f64))
                .collect();
            let mut overflow = self.buffer(shares[0].len());
            self.kernel.run(Overflow { out: &mut overflow, limbs: &limbs });
            overflow
        });
        Lift(Source::Residues { poly, shares, overflow })
    }

    /// Makes the limb of `lift` at `prime`.
    pub(crate) fn lifted_limb(&self, lift: &Lift, prime: usize) -> Buffer {
        let (basis, shares, overflow) = match &lift.0 {
            Source::Integers(coefficients) => return self.transform(&coefficients.0, prime),
            Source::Residues { shares, overflow: None, .. } => return self.transform(&shares[0], prime),
            Source::Residues { poly, shares, overflow: Some(overflow) } => (&poly.basis, shares, overflow),
        };
        let modulus = self.modulus(prime);
        let product_without = |skipped: Option<usize>| {
            let kept = basis.iter().filter(|&&other| Some(other) != skipped);
            modulus.centre(modulus.product(kept.map(|&other| self.modulus(other).value)))
        };
        let weights: Vec<[f64; STRIP]> = (basis.iter().map(|&own| product_without(Some(own))))
            .chain([-product_without(None)])
            .map(|weight| [weight; STRIP])
            .collect();
        let terms: Vec<_> = (shares.iter().chain([overflow]).zip(&weights))
            .map(|(share, weight)| [Operand::new(share), Operand::new(weight)])
            .collect();

        let mut limb = self.buffer(overflow.len());
        let (prime, twiddles) = (modulus.value, &modulus.twiddles);
        self.kernel.run(Dot { out: &mut limb, start: 0, terms: &terms, accumulates: false, prime });
        self.kernel.run(Forward { values: &mut limb, source: None, prime, twiddles });
        limb
    }

    /// Divides by the product of the primes that are not in `basis`, and rounds. The limits of
    /// [`Ring::lift`] apply to them.
    pub fn divide(&self, poly: &Poly, basis: &[usize]) -> Poly {
        let divisors: Vec<usize> =
            poly.basis.iter().copied().filter(|prime| !basis.contains(prime)).collect();
        if divisors.is_empty() {
            return poly.restrict(basis);
        }
        let remainder = self.lift(poly.restrict(&divisors));
        let [plus, minus] = [1.0, -1.0].map(|sign| self.over_primes(&self.integer(sign), &divisors));
        let [quotient] = self.evaluate(basis, [Sum::of(poly, &plus).plus(&remainder, &minus)]);
        quotient
    }
}
