//! The two pointwise loops of a blind rotation's step.

use super::Loop;
use super::dot::{Accumulator, Operand};
use super::field::{Field, ROUNDER, Residues};
use super::simd::{Line, Simd};

/// How far ahead the key is prefetched, in values. It comes from main memory, in twelve streams.
const LOOKAHEAD: usize = 64;

/// Sets `out` to the integer nearest to `base` times the centred fraction of `Σ share_i / q_i`.
pub(crate) struct TopDigit<'a> {
    pub out: &'a mut [f64],
    /// Reduced limbs, each with the reciprocal of its prime `q_i`.
    pub shares: [(&'a [f64], f64); 2],
    /// Under 2^51.
    pub base: f64,
}

impl Loop for TopDigit<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let [(first, over_first), (second, over_second)] = self.shares;
        let (rounder, base) = (V::splat(ROUNDER), V::splat(self.base));
        let lines = first.as_chunks().0.iter().zip(second.as_chunks().0);
        for (out, (first, second)) in self.out.as_chunks_mut().0.iter_mut().zip(lines) {
            let sum =
                V::load(first).mul_add(V::splat(over_first), V::load(second).mul(V::splat(over_second)));
            let fraction = sum.sub(sum.add(rounder).sub(rounder));
            fraction.mul_add(base, rounder).sub(rounder).store(out);
        }
    }
}

/// Adds `Σ_case factors[case] · Σ_row digits[row] · key[case][row][part]` to each part. All are reduced.
pub(crate) struct ExternalProduct<'a> {
    pub parts: [&'a mut [f64]; 2],
    pub digits: [&'a [f64]; 2],
    pub factors: [Operand<'a>; 3],
    pub key: [[[&'a [f64]; 2]; 2]; 3],
    pub prime: u64,
}

#[inline(always)]
fn line(values: &[f64], position: usize) -> &Line {
    &values[position..position + 8].as_chunks().0[0]
}

impl Loop for ExternalProduct<'_> {
    #[inline(always)]
    fn run<V: Simd>(self) {
        let field = Residues::<V>::new(self.prime);
        let [body, mask] = self.parts;
        let lines = body.as_chunks_mut().0.iter_mut().zip(mask.as_chunks_mut().0);
        for (index, (body, mask)) in lines.enumerate() {
            let position = 8 * index;
            let mut sums = [Accumulator::new(V::load(body)), Accumulator::new(V::load(mask))];
            for case in 0..3 {
                let factor = V::load(line(self.factors[case].values, self.factors[case].start(position)));
                for row in 0..2 {
                    let digit =
                        field.reduce(field.multiply(V::load(line(self.digits[row], position)), factor));
                    for (sum, key) in sums.iter_mut().zip(self.key[case][row]) {
                        V::prefetch(key.as_ptr().wrapping_add(position + LOOKAHEAD));
                        sum.add_product(digit, V::load(line(key, position)));
                    }
                }
            }
            sums[0].reduced(field).store(body);
            sums[1].reduced(field).store(mask);
        }
    }
}
