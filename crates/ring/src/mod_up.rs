//! ModUp and ModDown: exact base conversion, and the rounded division that rests on it.
//!
//! With `Q = Π q_i` and the *shares* `y_i = x·(Q/q_i)^-1 mod q_i`, the integer of least magnitude with the residues
//! of `x` is `Σ y_i·Q/q_i - v·Q`, where `v = round(Σ y_i/q_i)` is found in floating point (Halevi, Polyakov and
//! Shoup, <https://eprint.iacr.org/2018/117>). ModDown and rescaling divide by a product `P` of primes as
//! `(x - [x]_P)·P^-1`, where the remainder `[x]_P` comes from such a conversion.

use rayon::prelude::*;

use crate::buffer::{Buffer, Limb};
use crate::kernel::{Conversion, Convert, Forward, MOST_SHARES};
use crate::modulus::Modulus;
use crate::poly::Form;
use crate::{ModUp, Poly, Ring, Sum};

impl Ring {
    /// ModUp: the integer polynomial of least magnitude that has these residues.
    ///
    /// There are at most nine primes, and their sum is at most 2^53.
    pub fn mod_up(&self, poly: Poly) -> ModUp {
        let sum: u64 = poly.basis.iter().map(|&prime| self.modulus(prime).value).sum();
        assert!(poly.basis.len() <= MOST_SHARES && sum <= 1 << 53, "too many primes for one base conversion");
        if let Some(mut work) = self.work() {
            return work.mod_up(&poly).into();
        }
        let share = |&prime: &usize| {
            self.interpolate(&poly, prime, self.precomputed.share_factor(&poly.basis, prime))
        };
        let shares = poly.basis.par_iter().map(share).collect();
        ModUp(Form::Residues { poly, shares })
    }

    /// Starts the limbs of `mod_up` at several primes. Each is finished by [`Ring::raised_limb`].
    pub(crate) fn convert(&self, mod_up: &ModUp, primes: &[usize]) -> Vec<Option<Buffer>> {
        let (basis, shares) = match &mod_up.0 {
            Form::Residues { poly, shares } if shares.len() > 1 && !primes.is_empty() => {
                (&poly.basis, shares)
            }
            _ => return primes.iter().map(|_| None).collect(),
        };
        let mut limbs: Vec<Buffer> = primes.iter().map(|_| self.buffer(shares[0].len())).collect();
        let targets = limbs.iter_mut().zip(primes).map(|(out, &prime)| {
            let product_without = |skipped| self.precomputed.product_without(basis, skipped, prime);
            let weights = basis.iter().map(|&own| product_without(Some(own))).collect();
            Conversion { out, prime: self.modulus(prime).value, weights, wrap: -product_without(None) }
        });
        let shares: Vec<_> = (shares.iter().zip(basis))
            .map(|(share, &prime)| (&share[..], 1.0 / self.modulus(prime).value as f64))
            .collect();
        self.kernel.run(Convert { shares: &shares, targets: &mut targets.collect::<Vec<_>>() });
        limbs.into_iter().map(Some).collect()
    }

    /// The limb of `mod_up` at `prime`, from what [`Ring::convert`] gave for it.
    pub(crate) fn raised_limb(&self, mod_up: &ModUp, prime: usize, converted: Option<Buffer>) -> Limb {
        let limb = match (converted, &mod_up.0) {
            (Some(mut values), _) => {
                let Modulus { value, twiddles } = self.modulus(prime);
                self.kernel.run(Forward { values: &mut values, source: None, prime: *value, twiddles });
                values
            }
            (None, Form::Integers(coefficients)) => self.transform(&coefficients.0, prime),
            (None, Form::Residues { shares, .. }) => self.transform(&shares[0], prime),
            (None, Form::Device(_)) => unreachable!("a polynomial on a device met a ring on the CPU"),
        };
        limb.into()
    }

    /// ModDown or rescaling: divides by the product of the primes that are not in `basis`, and rounds. The limits of
    /// [`Ring::mod_up`] apply to them.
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

    /// [`Self::divide`] for two polynomials with the same primes, in one evaluation. On a device that
    /// takes no more launches than one polynomial does.
    pub fn divide_together(&self, polys: &[Poly; 2], basis: &[usize]) -> [Poly; 2] {
        let divisors = Vec::from_iter(polys[0].basis.iter().copied().filter(|prime| !basis.contains(prime)));
        if divisors.is_empty() {
            return polys.each_ref().map(|poly| poly.restrict(basis));
        }
        let remainders = polys.each_ref().map(|poly| self.mod_up(poly.restrict(&divisors)));
        let [plus, minus] = [1.0, -1.0].map(|sign| self.over_primes(&self.integer(sign), &divisors));
        self.evaluate(basis, [0, 1].map(|part| Sum::of(&polys[part], &plus).plus(&remainders[part], &minus)))
    }
}
