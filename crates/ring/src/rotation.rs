//! TFHE's blind rotation: multiplying a ring-LWE ciphertext by a power of `X` that a key hides (Chillotti, Gama,
//! Georgieva and Izabachène, <https://eprint.iacr.org/2018/421>).
//!
//! The hidden bits are taken two at a time, which halves the transforms (Bourse, Minelli, Minihold and Paillier,
//! <https://eprint.iacr.org/2017/1114>). For bits `s`, `t` with exponents `a`, `b`, and the external product `⊡`:
//!
//! ```text
//! acc += acc ⊡ [(X^a - 1)·RGSW(s(1 - t)) + (X^b - 1)·RGSW((1 - s)t) + (X^(a+b) - 1)·RGSW(st)]
//! ```
//!
//! The accumulator stays in evaluation form throughout. The evaluations of any power of `X` are a rotation of those
//! of some `X^(±2^v)`, so they are read in place.

use crate::buffer::Buffer;
use crate::kernel::{ExternalProduct, Forward, Inverse, TopDigit};
use crate::{Factor, Poly, ROTATION_DIGIT_BITS, Ring, Rotation, RotationKey, RotationStep, Sum};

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
            modulus.centre(modulus.multiply(ring.precomputed.inverses[prime][other], inverse_length))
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
                let (prime, twiddles) = (moduli[at].value, &moduli[at].twiddles);
                ring.kernel.run(Inverse { values, source: &part[at], factor: factors[at], prime, twiddles });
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
