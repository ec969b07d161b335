//! Ring-LWE key switching by small digits, and the trace that is made of it.
//!
//! The small secrets leave no room for a special prime. Half of a prime's bits make a digit instead, which
//! keeps the noise some 60 bits under the modulus.

use std::io::{self, Read, Write};

use hushloop_ckks::rlwe::{Sample, Secret};
use hushloop_ring::{DIGIT_BITS, Factor, Poly, Ring, Sum};

use crate::rings::Pair;

/// Two samples for each prime: the old secret times the weight of its low digit, and of its high one.
pub(crate) struct SwitchingKey(Vec<Pair>);

impl SwitchingKey {
    pub fn bytes(ring: &Ring, basis: &[usize]) -> u64 {
        2 * basis.len() as u64 * Sample::bytes(ring, basis)
    }

    pub fn write(
        ring: &Ring,
        basis: &[usize],
        old: Factor,
        new: &Secret,
        sink: &mut dyn Write,
    ) -> io::Result<()> {
        for &prime in basis {
            for weight in [1.0, 2f64.powi(DIGIT_BITS)] {
                let gadget = ring.only_at(&ring.integer(weight), &[prime]);
                new.encrypt(ring, Sum::of(old, &gadget), basis).write_to(ring, sink)?;
            }
        }
        Ok(())
    }

    pub fn read(ring: &Ring, basis: &[usize], source: &mut dyn Read) -> io::Result<Self> {
        let sample = |_| Ok(Sample::read_from(ring, basis, source)?.expand(ring));
        (0..2 * basis.len()).map(sample).collect::<io::Result<_>>().map(Self)
    }

    /// `pair` under the new secret.
    pub fn apply(&self, ring: &Ring, pair: &Pair) -> Pair {
        self.rotate_and_add(ring, pair, 0, None)
    }

    /// `pair` rotated by `steps`, which the key must undo, plus `addend`.
    fn rotate_and_add(&self, ring: &Ring, [body, mask]: &Pair, steps: usize, addend: Option<&Pair>) -> Pair {
        let digits = ring.digit_factors(mask);
        let mut sums = [Sum::of(Factor::from(body).rotated(steps), Factor::ONE), Sum::default()];
        for (part, sum) in sums.iter_mut().enumerate() {
            for (digit, sample) in digits.iter().zip(&self.0) {
                sum.push(Factor::from(digit).rotated(steps), &sample[part]);
            }
            addend.into_iter().for_each(|addend| sum.push(&addend[part], Factor::ONE));
        }
        ring.evaluate(body.basis(), sums)
    }
}

/// A key for each rotation by a power of two, and then that of conjugation.
pub(crate) struct TraceKeys(Vec<SwitchingKey>);

impl TraceKeys {
    pub fn bytes(ring: &Ring, basis: &[usize]) -> u64 {
        u64::from(ring.degree().ilog2()) * SwitchingKey::bytes(ring, basis)
    }

    pub fn write(ring: &Ring, basis: &[usize], secret: &Secret, sink: &mut dyn Write) -> io::Result<()> {
        let conjugate: Poly = ring.for_secrets().conjugate(secret.poly());
        let rotated = (0..ring.degree().ilog2() - 1).map(|bit| Factor::from(secret.poly()).rotated(1 << bit));
        (rotated.chain([Factor::from(&conjugate)]))
            .try_for_each(|old| SwitchingKey::write(ring, basis, old, secret, sink))
    }

    pub fn read(ring: &Ring, basis: &[usize], source: &mut dyn Read) -> io::Result<Self> {
        let keys = (0..ring.degree().ilog2()).map(|_| SwitchingKey::read(ring, basis, source));
        keys.collect::<io::Result<_>>().map(Self)
    }

    /// The constant coefficient of `pair`'s message, as a constant polynomial. The other coefficients vanish
    /// with their noise, since the trace is exact: the sum of `m(X^k)` over all odd `k < 2N` is `N·m_0`. It takes
    /// `log N` key switches (Chen, Dai, Kim and Song, <https://eprint.iacr.org/2020/015>).
    pub fn isolate(&self, ring: &Ring, basis: &[usize], pair: &Pair) -> Pair {
        let (conjugation, rotations) = self.0.split_last().expect("there is a key for conjugation");
        let share = ring.reciprocal(ring.degree());
        let mut sum = ring.evaluate(basis, pair.each_ref().map(|part| Sum::of(part, &share)));
        for (bit, key) in rotations.iter().enumerate() {
            sum = key.rotate_and_add(ring, &sum, 1 << bit, Some(&sum));
        }
        conjugation.rotate_and_add(ring, &sum.each_ref().map(|part| ring.conjugate(part)), 0, Some(&sum))
    }
}
