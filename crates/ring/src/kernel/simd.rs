//! SIMD vectors of eight `f64`, and their portable form.

use std::array::from_fn;

/// The memory of one vector.
pub(crate) type Line = [f64; 8];

/// What [`Simd::widen`] multiplies the leading parts by.
pub(super) const HIGH_WEIGHT: f64 = 65536.0;

pub(crate) trait Simd: Copy {
    /// How many independent sums fit the registers: 1, 2 or 4.
    const UNROLL: usize;

    fn splat(value: f64) -> Self;
    fn load(line: &Line) -> Self;
    /// The integers that have these leading four bytes, and these last two.
    #[inline(always)]
    fn widen(high: &[i32; 8], low: &[u16; 8]) -> Self {
        Self::load(&high.map(f64::from)).mul_add(Self::splat(HIGH_WEIGHT), Self::load(&low.map(f64::from)))
    }
    fn store(self, line: &mut Line);
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self·b + c`, rounded once.
    fn mul_add(self, b: Self, c: Self) -> Self;
    /// `self·b - c`, rounded once.
    fn mul_sub(self, b: Self, c: Self) -> Self;
    /// `c - self·b`, rounded once.
    fn neg_mul_add(self, b: Self, c: Self) -> Self;
    /// Exchanges each even element with the next.
    fn swap_pairs(self) -> Self;
    /// Copies each even element over the next.
    fn evens(self) -> Self;
    /// Copies each odd element over the one before.
    fn odds(self) -> Self;
    fn transpose(rows: [Self; 8]) -> [Self; 8];
    /// Asks for the cache line at an address, which need not be valid.
    fn prefetch(_address: *const f64) {}
}

#[derive(Clone, Copy)]
pub(crate) struct Portable(Line);

macro_rules! elementwise {
    ($(fn $name:ident($this:ident $(, $other:ident)*) = |$element:ident| $value:expr;)*) => {$(
        #[inline(always)]
        fn $name($this $(, $other: Self)*) -> Self {
            Self(from_fn(|$element| $value))
        }
    )*};
}

impl Simd for Portable {
    const UNROLL: usize = 1;

    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self([value; 8])
    }

    #[inline(always)]
    fn load(line: &Line) -> Self {
        Self(*line)
    }

    #[inline(always)]
    fn store(self, line: &mut Line) {
        *line = self.0;
    }

    elementwise! {
        fn add(self, other) = |i| self.0[i] + other.0[i];
        fn sub(self, other) = |i| self.0[i] - other.0[i];
        fn mul(self, other) = |i| self.0[i] * other.0[i];
        fn mul_add(self, b, c) = |i| self.0[i].mul_add(b.0[i], c.0[i]);
        fn mul_sub(self, b, c) = |i| self.0[i].mul_add(b.0[i], -c.0[i]);
        fn neg_mul_add(self, b, c) = |i| (-self.0[i]).mul_add(b.0[i], c.0[i]);
        fn swap_pairs(self) = |i| self.0[i ^ 1];
        fn evens(self) = |i| self.0[i & !1];
        fn odds(self) = |i| self.0[i | 1];
    }

    #[inline(always)]
    fn transpose(rows: [Self; 8]) -> [Self; 8] {
        from_fn(|row| Self(from_fn(|column| rows[column].0[row])))
    }
}
