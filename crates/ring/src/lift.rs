//! Exact base conversion, and the rounded division that rests on it.

use rayon::prelude::*;

use crate::buffer::{Buffer, Limb};
use crate::device::DeviceModUp;
use crate::kernel::{Conversion, Convert, Forward, MOST_SHARES};
use crate::modulus::Modulus;
use crate::{Coefficients, Poly, Ring, Sum};

/// A polynomial over the integers, ready to be evaluated modulo any prime.
///
/// [`Ring::evaluate`] makes each limb just before using it, so that it never travels to main memory.
pub struct ModUp(pub(crate) Source);

pub(crate) enum Source {
    Integers(Coefficients),
    /// With `Q` the product of the primes `q_i` of `poly`, the integer is `Σ shares_i·Q/q_i` modulo `Q`.
    Residues {
        poly: Poly,
        shares: Vec<Buffer>,
    },
    Device(DeviceModUp),
}

impl From<Coefficients> for ModUp {
    fn from(coefficients: Coefficients) -> Self {
        Self(Source::Integers(coefficients))
    }
}

impl ModUp {
    /// The limb at `prime`, if it exists already.
    pub(crate) fn known_limb(&self, prime: usize) -> Option<&Limb> {
        match &self.0 {
            Source::Integers(_) | Source::Device(_) => None,
            Source::Residues { poly, .. } => poly.find(prime).map(|limb| &**limb),
        }
    }
}

impl Ring {
    /// The integer polynomial of least magnitude that has these residues.
    ///
    /// There are at most nine primes, and their sum is at most 2^53.
    pub fn mod_up(&self, poly: Poly) -> ModUp {
        let sum: u64 = poly.basis.iter().map(|&prime| self.modulus(prime).value).sum();
        assert!(poly.basis.len() <= MOST_SHARES && sum <= 1 << 53, "too many primes for one base conversion");
        if let Some(mut work) = self.work() {
            return work.mod_up(&poly).into();
        }
        let share = |&prime: &usize| {
            let others = poly.basis.iter().filter(|&&other| other != prime);
            let factor = self.modulus(prime).product(others.map(|&other| self.tables.inverses[prime][other]));
            self.interpolate(&poly, prime, factor)
        };
        let shares = poly.basis.par_iter().map(share).collect();
        ModUp(Source::Residues { poly, shares })
    }

    /// Starts the limbs of `lift` at several primes. Each is finished by [`Ring::lifted_limb`].
    pub(crate) fn convert(&self, lift: &ModUp, primes: &[usize]) -> Vec<Option<Buffer>> {
        let (basis, shares) = match &lift.0 {
            Source::Residues { poly, shares } if shares.len() > 1 && !primes.is_empty() => {
                (&poly.basis, shares)
            }
            _ => return primes.iter().map(|_| None).collect(),
        };
        let mut limbs: Vec<Buffer> = primes.iter().map(|_| self.buffer(shares[0].len())).collect();
        let targets = limbs.iter_mut().zip(primes).map(|(out, &prime)| {
            let modulus = self.modulus(prime);
            let product_without = |skipped: Option<usize>| {
                let kept = basis.iter().filter(|&&other| Some(other) != skipped);
                modulus.centre(modulus.product(kept.map(|&other| self.modulus(other).value)))
            };
            let weights = basis.iter().map(|&own| product_without(Some(own))).collect();
            Conversion { out, prime: modulus.value, weights, wrap: -product_without(None) }
        });
        let shares: Vec<_> = (shares.iter().zip(basis))
            .map(|(share, &prime)| (&share[..], 1.0 / self.modulus(prime).value as f64))
            .collect();
        self.kernel.run(Convert { shares: &shares, targets: &mut targets.collect::<Vec<_>>() });
        limbs.into_iter().map(Some).collect()
    }

    /// The limb of `lift` at `prime`, from what [`Ring::convert`] gave for it.
    pub(crate) fn lifted_limb(&self, lift: &ModUp, prime: usize, converted: Option<Buffer>) -> Limb {
        let limb = match (converted, &lift.0) {
            (Some(mut values), _) => {
                let Modulus { value, twiddles } = self.modulus(prime);
                self.kernel.run(Forward { values: &mut values, source: None, prime: *value, twiddles });
                values
            }
            (None, Source::Integers(coefficients)) => self.transform(&coefficients.0, prime),
            (None, Source::Residues { shares, .. }) => self.transform(&shares[0], prime),
            (None, Source::Device(_)) => unreachable!("a lift on a device met a ring on the CPU"),
        };
        limb.into()
    }

    /// Divides by the product of the primes that are not in `basis`, and rounds. The limits of
    /// [`Ring::lift`] apply to them.
    pub fn divide(&self, poly: &Poly, basis: &[usize]) -> Poly {
        let divisors: Vec<usize> =
            poly.basis.iter().copied().filter(|prime| !basis.contains(prime)).collect();
        if divisors.is_empty() {
            return poly.restrict(basis);
        }
        let remainder = self.mod_up(poly.restrict(&divisors));
        let [plus, minus] = [1.0, -1.0].map(|sign| self.over_primes(&self.integer(sign), &divisors));
        let [quotient] = self.evaluate(basis, [Sum::of(poly, &plus).plus(&remainder, &minus)]);
        quotient
    }
}
