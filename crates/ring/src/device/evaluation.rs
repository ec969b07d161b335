//! Sums of products on a device: one launch for all sums and all primes.

use std::ptr;

use super::driver::{Entry, TILE};
use super::queue::Launch;
use super::residence::Work;
use crate::sum::Source;
use crate::{Factor, ModUp, Poly, Scalar, Sum};

/// A factor whose limbs are all on the device.
#[derive(Clone, Copy)]
enum Operand<'a> {
    One,
    Scalar(&'a Scalar),
    Poly(&'a Poly, usize),
}

/// What stands in for the factors that the kernel cannot read as they are.
struct Substitutes<'a> {
    lifts: Vec<(&'a ModUp, Poly)>,
    copies: Vec<(&'a Poly, Poly)>,
    inner: Vec<Poly>,
}

impl Substitutes<'_> {
    fn operand<'a>(&'a self, factor: Factor<'a>) -> Operand<'a> {
        let poly = match factor.source {
            Source::One => return Operand::One,
            Source::Scalar(scalar) => return Operand::Scalar(scalar),
            Source::Poly(poly) => find(&self.copies, poly).unwrap_or(poly),
            Source::ModUp(lift) => find(&self.lifts, lift).expect("every lift was evaluated"),
            Source::Inner(index) => &self.inner[index],
        };
        Operand::Poly(poly, factor.rotation)
    }
}

fn find<'a, T>(substitutes: &'a [(&T, Poly)], original: &T) -> Option<&'a Poly> {
    substitutes.iter().find(|(known, _)| ptr::eq(*known, original)).map(|(_, poly)| poly)
}

impl Work<'_> {
    /// [`Ring::evaluate_nested`](crate::Ring::evaluate_nested).
    pub fn evaluate(&mut self, basis: &[usize], inner: &[Sum], outer: &[Sum]) -> Vec<Poly> {
        let (mut lifts, mut copies) = (Vec::<&ModUp>::new(), Vec::new());
        for factor in inner.iter().chain(outer).flat_map(|sum| sum.0.as_flattened()) {
            match factor.source {
                Source::ModUp(lift) if !lifts.iter().any(|&known| ptr::eq(known, lift)) => lifts.push(lift),
                Source::Poly(poly) if !poly.limbs.is_empty() && find(&copies, poly).is_none() => {
                    copies.push((poly, self.place(poly)));
                }
                _ => (),
            }
        }
        let lifts = lifts.iter().copied().zip(self.lifted(&lifts, basis)).collect();
        let mut substitutes = Substitutes { lifts, copies, inner: Vec::new() };
        substitutes.inner = self.sum_products(basis, inner, &substitutes);
        self.sum_products(basis, outer, &substitutes)
    }

    fn sum_products(&mut self, basis: &[usize], sums: &[Sum], substitutes: &Substitutes) -> Vec<Poly> {
        if sums.is_empty() {
            return Vec::new();
        }
        let degree = self.ring.degree();
        let results: Vec<Poly> = sums
            .iter()
            .map(|_| Poly::of_blocks(basis, basis.iter().map(|_| self.turn.block(degree))))
            .collect();
        let terms: Vec<[Operand; 2]> = sums
            .iter()
            .flat_map(|sum| &sum.0)
            .map(|term| term.map(|factor| substitutes.operand(factor)))
            .collect();

        let mut header = vec![degree as u64 / 2, sums.len() as u64, 0];
        sums.iter().for_each(|sum| header.push(header[header.len() - 1] + sum.0.len() as u64));
        let mut launch = Launch::new(Entry::SumProducts, degree.div_ceil(TILE) * sums.len(), header);
        for (position, &prime) in basis.iter().enumerate() {
            launch.record(self.field(prime));
            launch.extend(results.iter().map(|result| result.blocks[position].address()));
            let vanishes =
                |operand: &Operand| matches!(operand, Operand::Scalar(scalar) if scalar.0[prime] == 0);
            for term in &terms {
                // Zeros are the constant 0, twice.
                let words = if term.iter().any(vanishes) {
                    [[0; 2]; 2]
                } else {
                    term.map(|it| self.words(it, prime))
                };
                launch.extend(words.into_iter().flatten());
            }
        }
        launch.values = basis.len() * (sums.len() * degree + distinct_values(&terms));
        self.turn.launch(launch);
        results
    }

    fn words(&self, operand: Operand, prime: usize) -> [u64; 2] {
        match operand {
            Operand::One => [1f64.to_bits(), 0],
            Operand::Scalar(scalar) => [self.ring.modulus(prime).centre(scalar.0[prime]).to_bits(), 0],
            Operand::Poly(poly, rotation) => {
                let block = poly.block(prime);
                let mask = block.len() as u64 / 2 - 1;
                [block.address(), mask << 32 | rotation as u64 & mask]
            }
        }
    }
}

/// The values in one limb of each polynomial among the terms.
fn distinct_values(terms: &[[Operand; 2]]) -> usize {
    let first_limb = |operand: &Operand| match operand {
        Operand::Poly(poly, _) => poly.blocks.first().map(|block| (block.address(), block.len())),
        _ => None,
    };
    let mut limbs: Vec<_> = terms.as_flattened().iter().filter_map(first_limb).collect();
    limbs.sort_unstable();
    limbs.dedup();
    limbs.iter().map(|(_, length)| length).sum()
}
