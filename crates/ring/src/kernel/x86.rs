//! A vector of eight `f64` as one AVX-512 register, or as two AVX2 registers.
//!
//! The vector types are private, and reach a [`Loop`] only through `run` on a proof that the CPU has
//! their instructions. Every use of an intrinsic here rests on that.
#![allow(unsafe_code, reason = "SIMD intrinsics")]

use std::arch::x86_64::*;

use super::Loop;
use super::simd::{HIGH_WEIGHT, Line, Simd};

macro_rules! proof {
    ($name:ident, $vector:ty, $($feature:tt),+) => {
        /// Exists only if the CPU has these instructions.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) struct $name(());

        impl $name {
            pub fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }

            pub fn run(self, call: impl Loop) {
                $(#[target_feature(enable = $feature)])+
                fn enabled(call: impl Loop) {
                    call.run::<$vector>();
                }
                // SAFETY: `self` came from `detect`.
                unsafe { enabled(call) }
            }
        }
    };
}

proof!(HasAvx512, Avx512, "avx512f");
proof!(HasAvx2, Avx2, "avx2", "fma");

macro_rules! intrinsics {
    ($(fn $name:ident($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameter)*) $(-> $result)? {
            // SAFETY: the CPU has the instructions (see the module's note). Loads and stores are
            // unaligned and stay within their line, and a prefetch accesses nothing.
            unsafe { $body }
        }
    )*};
}

#[derive(Clone, Copy)]
struct Avx512(__m512d);

impl Simd for Avx512 {
    const UNROLL: usize = 4;

    intrinsics! {
        fn splat(value: f64) -> Self { Self(_mm512_set1_pd(value)) }
        fn load(line: &Line) -> Self { Self(_mm512_loadu_pd(line.as_ptr())) }
        fn store(self, line: &mut Line) { _mm512_storeu_pd(line.as_mut_ptr(), self.0) }
        fn add(self, other: Self) -> Self { Self(_mm512_add_pd(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(_mm512_sub_pd(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_pd(self.0, other.0)) }
        fn mul_add(self, b: Self, c: Self) -> Self { Self(_mm512_fmadd_pd(self.0, b.0, c.0)) }
        fn mul_sub(self, b: Self, c: Self) -> Self { Self(_mm512_fmsub_pd(self.0, b.0, c.0)) }
        fn neg_mul_add(self, b: Self, c: Self) -> Self { Self(_mm512_fnmadd_pd(self.0, b.0, c.0)) }
        fn swap_pairs(self) -> Self { Self(_mm512_permute_pd::<0x55>(self.0)) }
        fn evens(self) -> Self { Self(_mm512_permute_pd::<0x00>(self.0)) }
        fn odds(self) -> Self { Self(_mm512_permute_pd::<0xff>(self.0)) }
        fn prefetch(address: *const f64) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn widen(high: &[i32; 8], low: &[u16; 8]) -> Self {
            let high = _mm512_cvtepi32_pd(_mm256_loadu_si256(high.as_ptr().cast()));
            let low = _mm512_cvtepi32_pd(_mm256_cvtepu16_epi32(_mm_loadu_si128(low.as_ptr().cast())));
            Self(high).mul_add(Self::splat(HIGH_WEIGHT), Self(low))
        }

        fn transpose(rows: [Self; 8]) -> [Self; 8] {
            let (mut pairs, mut quads, mut columns) = (rows, rows, rows);
            for i in [0, 2, 4, 6] {
                pairs[i].0 = _mm512_unpacklo_pd(rows[i].0, rows[i + 1].0);
                pairs[i + 1].0 = _mm512_unpackhi_pd(rows[i].0, rows[i + 1].0);
            }
            for i in [0, 1, 4, 5] {
                quads[i].0 = _mm512_shuffle_f64x2::<0x88>(pairs[i].0, pairs[i + 2].0);
                quads[i + 2].0 = _mm512_shuffle_f64x2::<0xdd>(pairs[i].0, pairs[i + 2].0);
            }
            for i in 0..4 {
                columns[i].0 = _mm512_shuffle_f64x2::<0x88>(quads[i].0, quads[i + 4].0);
                columns[i + 4].0 = _mm512_shuffle_f64x2::<0xdd>(quads[i].0, quads[i + 4].0);
            }
            columns
        }
    }
}

#[derive(Clone, Copy)]
struct Avx2([__m256d; 2]);

macro_rules! halves {
    ($intrinsic:expr, $($vector:expr),+) => {
        Self([$intrinsic($($vector.0[0]),+), $intrinsic($($vector.0[1]),+)])
    };
}

impl Simd for Avx2 {
    const UNROLL: usize = 2;

    intrinsics! {
        fn splat(value: f64) -> Self { Self([_mm256_set1_pd(value); 2]) }
        fn add(self, other: Self) -> Self { halves!(_mm256_add_pd, self, other) }
        fn sub(self, other: Self) -> Self { halves!(_mm256_sub_pd, self, other) }
        fn mul(self, other: Self) -> Self { halves!(_mm256_mul_pd, self, other) }
        fn mul_add(self, b: Self, c: Self) -> Self { halves!(_mm256_fmadd_pd, self, b, c) }
        fn mul_sub(self, b: Self, c: Self) -> Self { halves!(_mm256_fmsub_pd, self, b, c) }
        fn neg_mul_add(self, b: Self, c: Self) -> Self { halves!(_mm256_fnmadd_pd, self, b, c) }
        fn swap_pairs(self) -> Self { halves!(_mm256_permute_pd::<0x5>, self) }
        fn evens(self) -> Self { halves!(_mm256_permute_pd::<0x0>, self) }
        fn odds(self) -> Self { halves!(_mm256_permute_pd::<0xf>, self) }
        fn prefetch(address: *const f64) { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }

        fn load(line: &Line) -> Self {
            Self([_mm256_loadu_pd(line.as_ptr()), _mm256_loadu_pd(line.as_ptr().add(4))])
        }

        fn widen(high: &[i32; 8], low: &[u16; 8]) -> Self {
            let (mut leading, mut rest) = (Self::splat(0.0), Self::splat(0.0));
            for half in 0..2 {
                leading.0[half] = _mm256_cvtepi32_pd(_mm_loadu_si128(high[4 * half..].as_ptr().cast()));
                let words = _mm_loadl_epi64(low[4 * half..].as_ptr().cast());
                rest.0[half] = _mm256_cvtepi32_pd(_mm_cvtepu16_epi32(words));
            }
            leading.mul_add(Self::splat(HIGH_WEIGHT), rest)
        }

        fn store(self, line: &mut Line) {
            _mm256_storeu_pd(line.as_mut_ptr(), self.0[0]);
            _mm256_storeu_pd(line.as_mut_ptr().add(4), self.0[1]);
        }

        fn transpose(rows: [Self; 8]) -> [Self; 8] {
            let mut columns = rows;
            for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let (a, b) = (rows[4 * down].0[across], rows[4 * down + 1].0[across]);
                let (c, d) = (rows[4 * down + 2].0[across], rows[4 * down + 3].0[across]);
                let even = (_mm256_unpacklo_pd(a, b), _mm256_unpacklo_pd(c, d));
                let odd = (_mm256_unpackhi_pd(a, b), _mm256_unpackhi_pd(c, d));
                columns[4 * across].0[down] = _mm256_permute2f128_pd::<0x20>(even.0, even.1);
                columns[4 * across + 1].0[down] = _mm256_permute2f128_pd::<0x20>(odd.0, odd.1);
                columns[4 * across + 2].0[down] = _mm256_permute2f128_pd::<0x31>(even.0, even.1);
                columns[4 * across + 3].0[down] = _mm256_permute2f128_pd::<0x31>(odd.0, odd.1);
            }
            columns
        }
    }
}
