//! The two forms of a polynomial.

use std::sync::Arc;

use crate::buffer::{Buffer, Limb};
use crate::device::Block;

/// A polynomial as its evaluations modulo some primes: one *limb* for each, named by the prime's index.
///
/// Limbs are immutable and shared, so cloning a polynomial or dropping primes copies nothing.
#[derive(Clone)]
pub struct Poly {
    pub(crate) basis: Vec<usize>,
    pub(crate) limbs: Vec<Arc<Limb>>,
    /// In place of `limbs`, if it is on a device.
    pub(crate) blocks: Vec<Arc<Block>>,
}

impl Poly {
    pub(crate) fn new(basis: &[usize], limbs: Vec<Buffer>) -> Self {
        let limbs = limbs.into_iter().map(|limb| Arc::new(limb.into())).collect();
        Self { basis: basis.to_vec(), limbs, blocks: Vec::new() }
    }

    /// The indices of its primes.
    pub fn basis(&self) -> &[usize] {
        &self.basis
    }

    /// The same polynomial modulo some of its primes.
    pub fn restrict(&self, basis: &[usize]) -> Poly {
        if !self.blocks.is_empty() {
            return self.restrict_blocks(basis);
        }
        let limbs = basis.iter().map(|&prime| self.limb(prime).clone()).collect();
        Self { basis: basis.to_vec(), limbs, blocks: Vec::new() }
    }

    pub(crate) fn limb_length(&self) -> usize {
        self.limbs.first().map_or_else(|| self.blocks[0].len(), |limb| limb.len())
    }

    pub(crate) fn find(&self, prime: usize) -> Option<&Arc<Limb>> {
        self.basis.iter().position(|&own| own == prime).map(|position| &self.limbs[position])
    }

    pub(crate) fn limb(&self, prime: usize) -> &Arc<Limb> {
        self.find(prime).expect("an operand lacks a prime of the result")
    }
}

/// A polynomial as integer coefficients, in the order that the transforms use.
///
/// If there are fewer than the ring's degree, it lies in the subring of that degree.
pub struct Coefficients(pub(crate) Buffer);

impl Coefficients {
    /// The coefficients. [`Ring::exponent`](crate::Ring::exponent) gives the power of `X` of each.
    pub fn values(&self) -> &[f64] {
        &self.0
    }
}
