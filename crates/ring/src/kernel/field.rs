//! The two number systems of the transforms: residues held in `f64`, and complex numbers.

use super::simd::Simd;

/// Adding and then subtracting this rounds a value under 2^51 in magnitude to an integer.
pub(super) const ROUNDER: f64 = (3u64 << 51) as f64;

/// What the passes of an inverse transform need of their numbers.
pub(super) trait Field<V: Simd>: Copy {
    /// `value / twiddle`, for a vector of the twiddle table.
    fn divide(self, value: V, twiddle: V) -> V;
    /// Stops a sum from growing.
    fn reduce(self, value: V) -> V;
}

/// Integers modulo a prime `q < 2^50`. A residue is *reduced* if its magnitude is at most `q/2 + 1`.
#[derive(Clone, Copy)]
pub(super) struct Residues<V> {
    prime: V,
    reciprocal: V,
    rounder: V,
}

impl<V: Simd> Residues<V> {
    #[inline(always)]
    pub fn new(prime: u64) -> Self {
        let prime = prime as f64;
        Self { prime: V::splat(prime), reciprocal: V::splat(1.0 / prime), rounder: V::splat(ROUNDER) }
    }

    /// For `|a| <= B·q` with `B <= 4` and a reduced `w`: exact, and at most `(1/2 + B/8)·q`.
    #[inline(always)]
    pub fn multiply(self, a: V, w: V) -> V {
        let high = a.mul(w);
        self.reduce(high).add(a.mul_sub(w, high))
    }
}

impl<V: Simd> Field<V> for Residues<V> {
    /// Each twiddle lies beside its inverse.
    #[inline(always)]
    fn divide(self, value: V, twiddle: V) -> V {
        self.multiply(value, twiddle.swap_pairs())
    }

    /// For an integer under `2^51·q`: exact, and at most `q/2 + |value|/2^53`.
    #[inline(always)]
    fn reduce(self, value: V) -> V {
        value.mul_add(self.reciprocal, self.rounder).sub(self.rounder).neg_mul_add(self.prime, value)
    }
}

/// Four complex numbers to a vector, each real part before its imaginary part.
#[derive(Clone, Copy)]
pub(super) struct Complexes;

impl<V: Simd> Field<V> for Complexes {
    /// Twiddles have magnitude 1, so this multiplies by the conjugate.
    #[inline(always)]
    fn divide(self, value: V, twiddle: V) -> V {
        let signs = V::load(&[1.0, -1.0, 1.0, -1.0, 1.0, -1.0, 1.0, -1.0]);
        value.swap_pairs().mul_add(twiddle.odds().mul(signs), value.mul(twiddle.evens()))
    }

    #[inline(always)]
    fn reduce(self, value: V) -> V {
        value
    }
}
