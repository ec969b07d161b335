//! Pointwise kernels. Sums of products are all the arithmetic there is outside the transforms.

use super::Loop;
use super::field::{Field, ROUNDER, Residues};
use super::simd::{Line, Simd};

/// The values that [`Dot`] handles in one step.
pub(crate) const STRIP: usize = 32;

/// The most products of two values up to 2^49 that one [`Dot`] can sum.
pub(crate) const GROUP: usize = 8;

/// How far ahead operands are prefetched, in values. The hardware loses track of so many streams.
const LOOKAHEAD: usize = 64;

/// A sum that starts from this constant keeps its exponent, so it grows by exact multiples of 2^50.
const ANCHOR: f64 = ROUNDER * (1u64 << 50) as f64;

/// The most limbs that [`Convert`] takes.
pub(crate) const MOST_SHARES: usize = 9;

/// An endless periodic sequence, read from `offset`.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    /// One period, which is a power of two, and one strip more.
    pub values: &'a [f64],
    pub offset: usize,
}

impl<'a> Operand<'a> {
    /// Where `position` lies in `values`. A strip can be read from there.
    #[inline(always)]
    pub(super) fn start(self, position: usize) -> usize {
        (position + self.offset) & (self.values.len() - STRIP - 1)
    }

    /// `V::UNROLL` lines from `position`.
    #[inline(always)]
    fn strip<V: Simd>(self, position: usize) -> &'a [Line] {
        let start = self.start(position);
        let values = &self.values[start..start + 8 * V::UNROLL];
        prefetch_ahead::<V>(values);
        values.as_chunks().0
    }
}

#[inline(always)]
fn prefetch_ahead<V: Simd>(strip: &[f64]) {
    for line in 0..V::UNROLL {
        V::prefetch(strip.as_ptr().wrapping_add(LOOKAHEAD + 8 * line));
    }
}

/// A whole limb in six bytes for each residue, as [`Simd::widen`] takes them.
#[derive(Clone, Copy, Default)]
pub(crate) struct NarrowLimb<'a> {
    pub high: &'a [[i32; 8]],
    pub low: &'a [[u16; 8]],
}

/// An exact sum of products of reduced values, whose first factors sum to under 2^52 in magnitude.
///
/// Each product is split into a multiple of 2^50 and a rest of at most 2^49, and each kind is summed on its
/// own. That takes four operations a term, and one reduction for all.
#[derive(Clone, Copy)]
pub(super) struct Accumulator<V> {
    high: V,
    low: V,
}

impl<V: Simd> Accumulator<V> {
    /// `start` and the rests must sum to at most 14·2^49.
    #[inline(always)]
    pub fn new(start: V) -> Self {
        Self { high: V::splat(ANCHOR), low: start }
    }

    #[inline(always)]
    pub fn add_product(&mut self, a: V, b: V) {
        let high = a.mul_add(b, self.high);
        self.low = self.low.add(a.mul_sub(b, high.sub(self.high)));
        self.high = high;
    }

    #[inline(always)]
    pub fn reduced(self, field: Residues<V>) -> V {
        field.reduce(field.reduce(self.high.sub(V::splat(ANCHOR))).add(self.low))
    }
}

/// Sets `out` to the reduced sum of at most [`GROUP`] products, plus its old value if it `accumulates`.
pub(crate) struct Dot<'a> {
    pub out: &'a mut [f64],
    /// The position in the operands of the first value of `out`.
    pub start: usize,
    pub terms: &'a [[Operand<'a>; 2]],
    /// More products, whose second factors are whole limbs in fewer bytes.
    pub narrow: &'a [(Operand<'a>, NarrowLimb<'a>)],
    pub accumulates: bool,
    pub prime: u64,
}

impl Loop for Dot<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let field = Residues::<V>::new(self.prime);
        for (step, out) in self.out.as_chunks_mut().0.chunks_exact_mut(V::UNROLL).enumerate() {
            let position = self.start + step * 8 * V::UNROLL;
            let mut sums = [Accumulator::new(V::splat(0.0)); 4];
            prefetch_ahead::<V>(out.as_flattened());
            if self.accumulates {
                for line in 0..V::UNROLL {
                    sums[line] = Accumulator::new(V::load(&out[line]));
                }
            }
            for [a, b] in self.terms {
                let (a, b) = (a.strip::<V>(position), b.strip::<V>(position));
                for line in 0..V::UNROLL {
                    sums[line].add_product(V::load(&a[line]), V::load(&b[line]));
                }
            }
            for (a, b) in self.narrow {
                let (a, lines) = (a.strip::<V>(position), position / 8..position / 8 + V::UNROLL);
                let (high, low) = (&b.high[lines.clone()], &b.low[lines]);
                V::prefetch(low.as_ptr().cast::<f64>().wrapping_add(LOOKAHEAD / 2));
                for line in (0..V::UNROLL).step_by(2) {
                    V::prefetch(high[line].as_ptr().cast::<f64>().wrapping_add(LOOKAHEAD));
                }
                for line in 0..V::UNROLL {
                    sums[line].add_product(V::load(&a[line]), V::widen(&high[line], &low[line]));
                }
            }
            for line in 0..V::UNROLL {
                sums[line].reduced(field).store(&mut out[line]);
            }
        }
    }
}

/// One target of a [`Convert`].
pub(crate) struct Conversion<'a> {
    pub out: &'a mut [f64],
    pub prime: u64,
    /// `Q/q_i` for each share, reduced.
    pub weights: Vec<f64>,
    /// `-Q`, reduced.
    pub wrap: f64,
}

/// Computes `Σ share_i·Q/q_i - v·Q` modulo each target, for the integer `v` that makes it least.
///
/// Reading the shares costs more than the arithmetic, so several targets are served in one pass.
pub(crate) struct Convert<'a, 'b> {
    /// Reduced limbs, each with the reciprocal of its prime `q_i`. Those primes sum to at most 2^53.
    pub shares: &'a [(&'a [f64], f64)],
    pub targets: &'a mut [Conversion<'b>],
}

impl Loop for Convert<'_, '_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let (rounder, width) = (V::splat(ROUNDER), 8 * V::UNROLL);
        let mut fields = Vec::new();
        for target in self.targets.iter() {
            fields.push(Residues::<V>::new(target.prime));
        }
        let mut strips = [[rounder; 4]; MOST_SHARES];
        for start in (0..self.shares[0].0.len()).step_by(width) {
            let mut wraps = [V::splat(0.0); 4];
            for (&(share, reciprocal), strip) in self.shares.iter().zip(&mut strips) {
                let values = &share[start..start + width];
                prefetch_ahead::<V>(values);
                for line in 0..V::UNROLL {
                    strip[line] = V::load(&values.as_chunks().0[line]);
                    wraps[line] = strip[line].mul_add(V::splat(reciprocal), wraps[line]);
                }
            }
            for wrap in &mut wraps {
                *wrap = wrap.add(rounder).sub(rounder);
            }

            for (target, &field) in self.targets.iter_mut().zip(&fields) {
                let mut sums = [Accumulator::new(rounder); 4];
                for line in 0..V::UNROLL {
                    sums[line] = Accumulator::new(wraps[line].mul(V::splat(target.wrap)));
                }
                for (&weight, strip) in target.weights.iter().zip(&strips) {
                    for line in 0..V::UNROLL {
                        sums[line].add_product(strip[line], V::splat(weight));
                    }
                }
                let out = &mut target.out[start..start + width];
                prefetch_ahead::<V>(out);
                for (sum, line) in sums.iter().zip(out.as_chunks_mut().0) {
                    sum.reduced(field).store(line);
                }
            }
        }
    }
}

/// Copies `source`, exchanging each even entry with the next.
pub(crate) struct SwapPairs<'a> {
    pub out: &'a mut [f64],
    pub source: &'a [f64],
}

impl Loop for SwapPairs<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        for (out, source) in self.out.as_chunks_mut().0.iter_mut().zip(self.source.as_chunks().0) {
            V::load(source).swap_pairs().store(out);
        }
    }
}
