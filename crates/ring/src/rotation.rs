//! Blind rotation: multiplying a pair of polynomials by a power of `X` that a key hides.
//!
//! The hidden bits are taken two at a time (Bourse et al., *Fast Homomorphic Evaluation of Deep Discretized
//! Neural Networks*), which halves the transforms. The pair stays in evaluation form throughout: the
//! evaluations of any power of `X` are a rotation of those of `X^(±2^v)`, so they are read in place.

use crate::buffer::Buffer;
use crate::kernel::{ExternalProduct, Forward, Inverse, TopDigit};
use crate::{Factor, Poly, Ring, Sum};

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

impl Ring {
    /// Prepares the steps of a key modulo `basis`. They must be on this ring's device, if it has one.
    pub fn rotation_key(&self, basis: [usize; 2], steps: Vec<RotationStep>) -> RotationKey {
        let order = 2 * self.degree();
        let (mut powers, mut routes) = (Vec::new(), vec![(0, 0); order]);
        for exponent in (0..=order.ilog2()).flat_map(|v| [1 << v, order - (1 << v)]).map(|e| e % order) {
            let (at, sign) = (exponent % self.degree(), if exponent < self.degree() { 1.0 } else { -1.0 });
            let coefficients = self.coefficients(|position| {
                sign * f64::from(self.exponent(position) == at) - f64::from(self.exponent(position) == 0)
            });
            let rotated = std::iter::successors(Some(exponent), |e| Some(e * 5 % order));
            rotated.take(self.degree() / 2).enumerate().for_each(|(k, e)| routes[e] = (powers.len(), k));
            powers.push(self.to_poly(&coefficients, &basis));
        }
        RotationKey { basis, steps, powers, routes }
    }

    /// Carries out the rotations on this thread. They share each pass over the key.
    pub fn blind_rotate(&self, key: &RotationKey, rotations: &[Rotation]) -> Vec<[Poly; 2]> {
        if let Some(mut work) = self.work() {
            return work.blind_rotate(key, rotations);
        }
        let start = |rotation: &Rotation| {
            assert_eq!(rotation.exponents.len(), 2 * key.steps.len());
            let (power, steps) = key.routes[rotation.shift];
            let factor = Factor::from(&key.powers[power]).rotated(steps);
            let sums = rotation.pair.each_ref().map(|part| Sum::of(part, factor).plus(part, Factor::ONE));
            self.evaluate(&key.basis, sums).map(|part| {
                key.basis.map(|prime| {
                    let mut limb = self.buffer(self.degree());
                    limb.copy_from_slice(part.limb(prime));
                    limb
                })
            })
        };
        let mut pairs: Vec<[[Buffer; 2]; 2]> = rotations.iter().map(start).collect();
        let mut stepper = Stepper::new(self, key);
        for (index, step) in key.steps.iter().enumerate() {
            for (pair, rotation) in pairs.iter_mut().zip(rotations) {
                let [first, second] = [0, 1].map(|bit| rotation.exponents[2 * index + bit]);
                stepper.apply(pair, step, [first, second, (first + second) % key.routes.len()]);
            }
        }
        pairs.into_iter().map(|pair| pair.map(|limbs| Poly::new(&key.basis, limbs.into()))).collect()
    }
}

/// The constants and the working space of a step.
struct Stepper<'a> {
    ring: &'a Ring,
    key: &'a RotationKey,
    /// What turns a limb's inverse transform into its share of the coefficient.
    factors: [f64; 2],
    /// One for each prime while a digit is made, and then one for each digit.
    scratch: [Buffer; 2],
    digits: [Buffer; 2],
}

impl<'a> Stepper<'a> {
    fn new(ring: &'a Ring, key: &'a RotationKey) -> Self {
        let factors = [0, 1].map(|at| {
            let (prime, other) = (key.basis[at], key.basis[1 - at]);
            let modulus = ring.modulus(prime);
            let inverse_length = modulus.invert(ring.degree() as u64);
            modulus.centre(modulus.multiply(ring.tables.inverses[prime][other], inverse_length))
        });
        let buffers = || [(); 2].map(|()| ring.buffer(ring.degree()));
        Self { ring, key, factors, scratch: buffers(), digits: buffers() }
    }

    /// `pair` is indexed by part and then by prime.
    fn apply(&mut self, pair: &mut [[Buffer; 2]; 2], step: &RotationStep, exponents: [usize; 3]) {
        let Self { ring, key, factors, scratch, digits } = self;
        let moduli = key.basis.map(|prime| ring.modulus(prime));
        for (part, out) in pair.iter().zip(digits.iter_mut()) {
            for (at, values) in scratch.iter_mut().enumerate() {
                values.copy_from_slice(&part[at]);
                let (prime, twiddles) = (moduli[at].value, &moduli[at].twiddles);
                ring.kernel.run(Inverse { values, factor: factors[at], prime, twiddles });
            }
            let shares = [0, 1].map(|at| (&scratch[at][..], 1.0 / moduli[at].value as f64));
            ring.kernel.run(TopDigit { out, shares, base: 2f64.powi(ROTATION_DIGIT_BITS) });
        }
        let [body, mask] = pair;
        for (at, &index) in key.basis.iter().enumerate() {
            let (prime, twiddles) = (moduli[at].value, &moduli[at].twiddles);
            for (values, digit) in scratch.iter_mut().zip(digits.iter()) {
                ring.kernel.run(Forward { values, source: Some(digit), prime, twiddles });
            }
            let factor = |exponent: usize| {
                let (power, steps) = key.routes[exponent];
                key.powers[power].limb(index).operand(2 * steps)
            };
            ring.kernel.run(ExternalProduct {
                parts: [&mut body[at], &mut mask[at]],
                digits: [&scratch[0], &scratch[1]],
                factors: exponents.map(factor),
                key: step
                    .each_ref()
                    .map(|case| case.each_ref().map(|row| row.each_ref().map(|part| &part.limb(index)[..]))),
                prime,
            });
        }
    }
}
