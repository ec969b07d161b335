//! The key and the input of a blind rotation.

use crate::Poly;

/// A step sees this many leading bits of each coefficient, as its only digit.
pub const ROTATION_DIGIT_BITS: i32 = 46;

/// One step of a rotation key, for two hidden bits, indexed by `[case][row][part]`.
///
/// The cases are: the first bit alone is set, the second alone, or both. With `μ` 1 in the case that holds and
/// otherwise 0, and `g` the modulus over `2^ROTATION_DIGIT_BITS`, row 0 hides `g·μ`, and row 1 that times the secret.
pub type RotationStep = [[[Poly; 2]; 2]; 3];

/// All that rotating by one hidden vector of bits takes, modulo two primes.
pub struct RotationKey {
    pub(crate) basis: [usize; 2],
    pub(crate) steps: Vec<RotationStep>,
    /// `X^(2^v) - 1` and `X^(-2^v) - 1` for each `v` in turn, up to the one that gives 0.
    pub(crate) powers: Vec<Poly>,
    /// For each exponent `e`, the one of `powers` and the rotation of it that give `X^e - 1`.
    pub(crate) routes: Vec<(usize, usize)>,
}

/// A pair that is to be multiplied by `X^(shift + Σ exponents[i]·bit[i])`. Exponents are under `2N`.
pub struct Rotation {
    /// The accumulator.
    pub pair: [Poly; 2],
    /// The public part of the exponent.
    pub shift: usize,
    /// One for each hidden bit.
    pub exponents: Vec<usize>,
}
