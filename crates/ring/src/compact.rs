//! Polynomials in fewer bytes, for keys. A key comes from main memory each time that it is used, so its size is its cost.

use crate::Poly;
use crate::buffer::Buffer;
use crate::kernel::NarrowLimb;

/// A polynomial that serves only as the second factor of a product, and is never rotated.
pub struct CompactPoly {
    pub(crate) basis: Vec<usize>,
    /// The limbs that are as usual. On a device, all are.
    pub(crate) wide: Poly,
    /// Each other prime, with the memory of its limb's two parts.
    pub(crate) narrow: Vec<(usize, [Buffer; 2])>,
}

impl CompactPoly {
    /// The indices of its primes.
    pub fn basis(&self) -> &[usize] {
        &self.basis
    }

    pub(crate) fn narrow_limb(&self, prime: usize) -> Option<NarrowLimb<'_>> {
        let (_, [high, low]) = self.narrow.iter().find(|(own, _)| *own == prime)?;
        Some(NarrowLimb { high: bytemuck::cast_slice(high), low: bytemuck::cast_slice(low) })
    }
}
