//! The elementwise functions: exact ones to approximate against, and quick ones for whole rows.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use hushloop_dense::vectorized;

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// The function between an MLP's two matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x·Φ(x)`, called `gelu` in a checkpoint.
    Gelu,
    /// GELU's tanh form, called `gelu_new` or `gelu_pytorch_tanh`.
    GeluTanh,
    /// `x / (1 + e^-x)`.
    Silu,
}

impl Activation {
    /// The function's value, to double precision.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => x / (1.0 + (-2.0 * SQRT_2_OVER_PI * (x + GELU_CUBIC * x * x * x)).exp()),
            Self::Silu => x / (1.0 + (-x).exp()),
        }
    }

    /// Applies the function in place, within `1e-6·max(1, |x|)`, by loops that the compiler vectorises.
    pub fn apply_all(self, values: &mut [f32]) {
        match self {
            Self::Gelu => map(values, gelu),
            Self::GeluTanh => map(values, gelu_tanh),
            Self::Silu => map(values, |x| x / (1.0 + exp(-x))),
        }
    }
}

fn map(values: &mut [f32], function: impl Fn(f32) -> f32) {
    vectorized(
        #[inline(always)]
        || {
            for x in values {
                *x = function(*x);
            }
        },
    );
}

#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    x / (1.0 + exp(-2.0 * SQRT_2_OVER_PI as f32 * (x + GELU_CUBIC as f32 * x * x * x)))
}

/// Uses the five-term rational form of erfc, whose absolute error is under 1.5e-7.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    let z = x.abs() * FRAC_1_SQRT_2 as f32;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let series =
        t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    let tail = 0.5 * series * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// `e^x` within 3e-7 relative on [-60, 60], and constant beyond, which keeps later products from being
/// subnormal and slow.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding 1.5·2^23 rounds to an integer n and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 in two parts, the first short enough that its product with n is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let x = x.clamp(-60.0, 60.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * LN_2_HIGH - n * LN_2_LOW;
    let taylor =
        [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0].iter().fold(1.0 / 720.0, |sum, c| sum * r + c);
    taylor * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// Turns scores into probabilities, in place.
pub(crate) fn softmax(scores: &mut [f32]) {
    let largest = reduce(scores, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
    map(scores, |score| exp(score - largest));
    let scale = 1.0 / reduce(scores, 0.0, |a, b| a + b);
    scores.iter_mut().for_each(|score| *score *= scale);
}

/// Combines values in eight independent running totals, since a single one could not be vectorised.
#[inline(always)]
fn reduce(values: &[f32], identity: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<8>();
    let totals = groups
        .iter()
        .fold([identity; 8], |totals, group| std::array::from_fn(|i| combine(totals[i], group[i])));
    totals.iter().chain(rest).fold(identity, |total, &value| combine(total, value))
}
