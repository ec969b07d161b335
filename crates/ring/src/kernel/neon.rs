//! A vector of eight `f64` as four NEON registers. Every 64-bit Arm processor that runs an operating system has them.
#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::aarch64::*;
use std::array::from_fn;

use super::simd::{Line, Simd};

#[derive(Clone, Copy)]
pub(super) struct Neon([float64x2_t; 4]);

macro_rules! registers {
    ($(fn $name:ident($($parameter:tt)*) = |$register:ident| $value:expr;)*) => {$(
        #[inline(always)]
        fn $name($($parameter)*) -> Self {
            // SAFETY: the target has NEON, and a load stays within its `Line`.
            Self(from_fn(|$register| unsafe { $value }))
        }
    )*};
}

impl Simd for Neon {
    const UNROLL: usize = 2;

    registers! {
        fn splat(value: f64) = |_i| vdupq_n_f64(value);
        fn load(line: &Line) = |i| vld1q_f64(line[2 * i..].as_ptr());
        fn add(self, other: Self) = |i| vaddq_f64(self.0[i], other.0[i]);
        fn sub(self, other: Self) = |i| vsubq_f64(self.0[i], other.0[i]);
        fn mul(self, other: Self) = |i| vmulq_f64(self.0[i], other.0[i]);
        fn mul_add(self, b: Self, c: Self) = |i| vfmaq_f64(c.0[i], self.0[i], b.0[i]);
        fn mul_sub(self, b: Self, c: Self) = |i| vfmaq_f64(vnegq_f64(c.0[i]), self.0[i], b.0[i]);
        fn neg_mul_add(self, b: Self, c: Self) = |i| vfmsq_f64(c.0[i], self.0[i], b.0[i]);
        fn swap_pairs(self) = |i| vextq_f64::<1>(self.0[i], self.0[i]);
        fn evens(self) = |i| vtrn1q_f64(self.0[i], self.0[i]);
        fn odds(self) = |i| vtrn2q_f64(self.0[i], self.0[i]);
    }

    #[inline(always)]
    fn store(self, line: &mut Line) {
        for (register, pair) in self.0.into_iter().zip(line.as_chunks_mut::<2>().0) {
            // SAFETY: the target has NEON, and `pair` has room for one register.
            unsafe { vst1q_f64(pair.as_mut_ptr(), register) }
        }
    }

    #[inline(always)]
    fn transpose(rows: [Self; 8]) -> [Self; 8] {
        from_fn(|row| {
            Self(from_fn(|pair| {
                let (a, b) = (rows[2 * pair].0[row / 2], rows[2 * pair + 1].0[row / 2]);
                // SAFETY: the target has NEON.
                unsafe { if row % 2 == 0 { vtrn1q_f64(a, b) } else { vtrn2q_f64(a, b) } }
            }))
        })
    }
}
