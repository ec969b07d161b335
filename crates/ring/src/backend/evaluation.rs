//! Sums of products on a device: one launch for all sums and all primes.

use std::ptr;
use std::sync::Arc;

use hushloop_gpu::{Operand, SumsOfProducts};

use super::Work;
use crate::sum::Source;
use crate::{Factor, ModUp, Poly, Scalar, Sum};

/// A factor whose limbs are all on the device.
#[derive(Clone, Copy)]
enum Placed<'a> {
    One,
    Scalar(&'a Scalar),
    Poly(&'a Poly, usize),
}

/// What stands in for the factors that the kernel cannot read as they are.
struct Substitutes<'a> {
    mod_ups: Vec<(&'a ModUp, Poly)>,
    copies: Vec<(&'a Poly, Poly)>,
    inner: Vec<Poly>,
}

impl Substitutes<'_> {
    fn operand<'a>(&'a self, factor: Factor<'a>) -> Placed<'a> {
        let poly = match factor.source {
            Source::One => return Placed::One,
            Source::Scalar(scalar) => return Placed::Scalar(scalar),
            Source::Poly(poly) => find(&self.copies, poly).unwrap_or(poly),
            Source::ModUp(mod_up) => find(&self.mod_ups, mod_up).expect("every ModUp was evaluated"),
            Source::CompactPoly(poly) => &poly.wide,
            Source::Inner(index) => &self.inner[index],
        };
        Placed::Poly(poly, factor.rotation)
    }
}

fn find<'a, T>(substitutes: &'a [(&T, Poly)], original: &T) -> Option<&'a Poly> {
    substitutes.iter().find(|(known, _)| ptr::eq(*known, original)).map(|(_, poly)| poly)
}

impl Work<'_> {
    /// Computes the `outer` sums, whose factors may name the `inner` ones.
    pub fn evaluate(&mut self, basis: &[usize], inner: &[Sum], outer: &[Sum]) -> Vec<Poly> {
        let (mut mod_ups, mut copies) = (Vec::<&ModUp>::new(), Vec::new());
        for factor in inner.iter().chain(outer).flat_map(|sum| sum.0.as_flattened()) {
            match factor.source {
                Source::ModUp(mod_up) if !mod_ups.iter().any(|&known| ptr::eq(known, mod_up)) => {
                    mod_ups.push(mod_up)
                }
                Source::Poly(poly) if !poly.host_limbs().is_empty() && find(&copies, poly).is_none() => {
                    copies.push((poly, self.place(poly)));
                }
                _ => (),
            }
        }
        let mod_ups = mod_ups.iter().copied().zip(self.raise(&mod_ups, basis)).collect();
        let mut substitutes = Substitutes { mod_ups, copies, inner: Vec::new() };
        substitutes.inner = self.sum_products(basis, inner, &substitutes);
        self.sum_products(basis, outer, &substitutes)
    }

    fn sum_products(&mut self, basis: &[usize], sums: &[Sum], substitutes: &Substitutes) -> Vec<Poly> {
        if sums.is_empty() {
            return Vec::new();
        }
        let degree = self.degree;
        let results: Vec<Poly> = sums
            .iter()
            .map(|_| Poly::of_blocks(basis, basis.iter().map(|_| self.turn.block(degree))))
            .collect();
        let terms: Vec<[Placed; 2]> = sums
            .iter()
            .flat_map(|sum| &sum.0)
            .map(|term| term.map(|factor| substitutes.operand(factor)))
            .collect();

        let mut launch =
            SumsOfProducts::new(degree, sums.iter().map(|sum| sum.0.len()), distinct_values(&terms));
        for (position, &prime) in basis.iter().enumerate() {
            let modulus = &self.backend.precomputed.moduli[prime];
            let vanishes = |factor: &Placed| matches!(factor, Placed::Scalar(scalar) if scalar.0[prime] == 0);
            // Where a scalar is 0, the other factor need not have a limb.
            let operands = terms.iter().map(|term| match term.iter().any(vanishes) {
                true => [Operand::Constant(0.0); 2],
                false => term.map(|factor| match factor {
                    Placed::One => Operand::Constant(1.0),
                    Placed::Scalar(scalar) => Operand::Constant(modulus.centre(scalar.0[prime])),
                    Placed::Poly(poly, rotation) => Operand::Limb(poly.block(prime), rotation),
                }),
            });
            let targets = results.iter().map(|result| &*result.blocks()[position]);
            launch.add(&self.backend.primes[prime], targets, operands);
        }
        self.turn.sum_products(launch);
        results
    }
}

/// The values in one limb of each polynomial among the terms.
fn distinct_values(terms: &[[Placed; 2]]) -> usize {
    let first_limb = |operand: &Placed| match operand {
        Placed::Poly(poly, _) => poly.blocks().first().map(|block| (Arc::as_ptr(block), block.length())),
        _ => None,
    };
    let mut limbs: Vec<_> = terms.as_flattened().iter().filter_map(first_limb).collect();
    limbs.sort_unstable();
    limbs.dedup();
    limbs.iter().map(|(_, length)| length).sum()
}
