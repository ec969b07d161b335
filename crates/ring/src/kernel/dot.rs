//! Pointwise kernels. The sum of products serves for all arithmetic outside the transforms.

use super::Job;
use super::field::{Field, ROUNDER, Residues};
use super::lanes::{Lanes, Line};

/// The values that [`Dot`] handles in one step, and so the shortest operand.
pub(crate) const STRIP: usize = 32;

/// The most products of two values up to 2^49 that one [`Dot`] can sum.
pub(crate) const GROUP: usize = 8;

/// How far ahead operands are prefetched, in values. The hardware loses track of so many streams.
const LOOKAHEAD: usize = 128;

/// A sum that starts from this constant keeps its exponent, so it grows by exact multiples of 2^50.
const ANCHOR: f64 = ROUNDER * (1u64 << 50) as f64;

/// An endless sequence: `values`, whose length is a power of two, repeated and read from `offset`.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub values: &'a [f64],
    pub offset: usize,
}

impl<'a> Operand<'a> {
    pub fn new(values: &'a [f64]) -> Self {
        Self { values, offset: 0 }
    }

    /// `V::UNROLL` lines from `position`. They are gathered in `spare` if they wrap around.
    #[inline(always)]
    fn strip<V: Lanes>(self, position: usize, spare: &'a mut [f64; STRIP]) -> &'a [Line] {
        let start = (position + self.offset) & (self.values.len() - 1);
        let values = match self.values.get(start..start + 8 * V::UNROLL) {
            Some(values) => values,
            None => &gather(self.values, start, spare)[..8 * V::UNROLL],
        };
        if self.values.len() > LOOKAHEAD {
            for line in 0..V::UNROLL {
                V::prefetch(values.as_ptr().wrapping_add(LOOKAHEAD + 8 * line));
            }
        }
        values.as_chunks().0
    }
}

#[cold]
fn gather<'a>(values: &[f64], start: usize, spare: &'a mut [f64; STRIP]) -> &'a [f64; STRIP] {
    *spare = std::array::from_fn(|index| values[(start + index) % values.len()]);
    spare
}

/// Sets `out` to the reduced sum of products, plus its old value if it `accumulates`.
///
/// There are at most 13 products. Each second factor is reduced, and the magnitudes of the first ones sum
/// to under 2^52.
///
/// Each product is split exactly into a multiple of 2^50 and a rest, and both are summed exactly, which
/// takes four operations a term and one reduction for all.
pub(crate) struct Dot<'a> {
    pub out: &'a mut [f64],
    /// The position in the operands of the first value of `out`.
    pub start: usize,
    pub terms: &'a [[Operand<'a>; 2]],
    pub accumulates: bool,
    pub prime: u64,
}

impl Job for Dot<'_> {
    #[inline(always)]
    fn run<V: Lanes>(self) {
        let field = Residues::<V>::new(self.prime);
        let anchor = V::splat(ANCHOR);
        let (mut spare_a, mut spare_b) = ([0.0; STRIP], [0.0; STRIP]);
        for (step, out) in self.out.as_chunks_mut().0.chunks_exact_mut(V::UNROLL).enumerate() {
            let position = self.start + step * 8 * V::UNROLL;
            let (mut high, mut low) = ([anchor; 4], [V::splat(0.0); 4]);
            if self.accumulates {
                for line in 0..V::UNROLL {
                    low[line] = V::load(&out[line]);
                }
            }
            for [a, b] in self.terms {
                let (a, b) = (a.strip::<V>(position, &mut spare_a), b.strip::<V>(position, &mut spare_b));
                for line in 0..V::UNROLL {
                    let (a, b) = (V::load(&a[line]), V::load(&b[line]));
                    let grown = a.mul_add(b, high[line]);
                    low[line] = low[line].add(a.mul_sub(b, grown.sub(high[line])));
                    high[line] = grown;
                }
            }
            for line in 0..V::UNROLL {
                field.reduce(field.reduce(high[line].sub(anchor)).add(low[line])).store(&mut out[line]);
            }
        }
    }
}

/// Sets `out` to the nearest integer to the sum of each limb over its prime.
pub(crate) struct Overflow<'a> {
    pub out: &'a mut [f64],
    /// Each limb, with the reciprocal of its prime.
    pub limbs: &'a [(&'a [f64], f64)],
}

impl Job for Overflow<'_> {
    #[inline(always)]
    fn run<V: Lanes>(self) {
        let rounder = V::splat(ROUNDER);
        for (index, out) in self.out.as_chunks_mut().0.iter_mut().enumerate() {
            let mut sum = V::splat(0.0);
            for &(limb, reciprocal) in self.limbs {
                sum = V::load(&limb.as_chunks().0[index]).mul_add(V::splat(reciprocal), sum);
            }
            sum.add(rounder).sub(rounder).store(out);
        }
    }
}

/// Copies `source`, exchanging each even entry with the next.
pub(crate) struct SwapPairs<'a> {
    pub out: &'a mut [f64],
    pub source: &'a [f64],
}

impl Job for SwapPairs<'_> {
    #[inline(always)]
    fn run<V: Lanes>(self) {
        for (out, source) in self.out.as_chunks_mut().0.iter_mut().zip(self.source.as_chunks().0) {
            V::load(source).swap_pairs().store(out);
        }
    }
}
