//! Making a [`CompactPoly`].

use rayon::prelude::*;

use crate::{CompactPoly, Poly, Ring};

/// The residues of a prime with at most so many bits are kept in six bytes. Unpacking five or seven costs more than it saves.
const NARROW_BITS: usize = 47;

impl Ring {
    /// The same polynomial, in fewer bytes where its primes allow. It must have this ring's degree.
    pub fn compact(&self, poly: &Poly) -> CompactPoly {
        assert_eq!(poly.limb_length(), self.degree());
        let is_narrow = |&prime: &usize| self.backend.is_none() && self.modulus(prime).bits() <= NARROW_BITS;
        let (narrow, wide): (Vec<usize>, Vec<usize>) = poly.basis.iter().partition(|prime| is_narrow(prime));
        let split = |prime: usize| {
            let [mut high, mut low] = [2, 4].map(|share| self.buffer(self.degree() / share));
            let parts =
                bytemuck::cast_slice_mut(&mut high).iter_mut().zip(bytemuck::cast_slice_mut(&mut low));
            for ((high, low), &residue) in parts.zip(poly.limb(prime).iter()) {
                (*high, *low) = ((residue as i64 >> 16) as i32, residue as i64 as u16);
            }
            (prime, [high, low])
        };
        let narrow = narrow.into_par_iter().map(split).collect();
        CompactPoly { basis: poly.basis.clone(), wide: self.place(&poly.restrict(&wide)), narrow }
    }
}
