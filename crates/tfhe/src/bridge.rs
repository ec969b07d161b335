//! Extraction and repacking: between the slots of a CKKS ciphertext and constant polynomials of the small ring.
//!
//! Both change rings by a key switch between the CKKS secret and one that lies in the subring (Gentry, Halevi, Peikert
//! and Smart call this ring switching).

use hushloop_ckks::Ciphertext;
use hushloop_ring::{Complex, Factor, ModUp, Sum};

use crate::keys::Keys;
use crate::rings::{Pair, Rings};

/// How many results are repacked at a time. Each takes a polynomial of the large ring meanwhile.
const REPACKED_AT_ONCE: usize = 8;

pub(crate) struct Bridge<'a> {
    pub rings: &'a Rings,
    pub keys: &'a Keys,
    /// For each slot, the value that it is a copy of.
    pub owners: &'a [Option<usize>],
}

impl Bridge<'_> {
    /// Value number `value` of `input`, less `origin`, with `input_scale` as the share of the modulus that 1 takes.
    ///
    /// This is the one row of slots-to-coefficients that the value needs. A polynomial's constant coefficient is
    /// the mean of its slots, so a product with a mask brings it there, and averages the noise of its copies.
    pub fn extract(&self, input: &Ciphertext, value: usize, origin: f64, input_scale: f64) -> Pair {
        let Rings { preset, basis, large, small, .. } = self.rings;
        let copies = self.owners.iter().filter(|&&owner| owner == Some(value)).count();
        assert!(copies > 0, "a value has no slot");
        let gain = input_scale * self.rings.modulus() / preset.chain().scale(input.level());
        let mask = self.owners.iter().map(|&owner| Complex::from(f64::from(owner == Some(value))));
        let mask = large.plaintext(preset.slots(), mask, gain * preset.slots() as f64 / copies as f64);

        let ([body, rest], shift) = (input.parts(), large.integer(self.rings.turns(-origin * input_scale)));
        let pair =
            large.evaluate(basis, [Sum::of(body, &mask).plus(&shift, Factor::ONE), Sum::of(rest, &mask)]);
        let switched = self.keys.to_small.apply(large, &pair).map(|part| small.project(&part));
        self.keys.trace.isolate(small, basis, &switched)
    }

    /// A ciphertext at the bottom prime, under the secret of CKKS, with each result in the coefficients that a
    /// bootstrap moves to its slots.
    pub fn repack(&self, results: &[Pair]) -> Pair {
        let Rings { preset, basis, large, .. } = self.rings;
        let owner = |position: usize| {
            let exponent = large.exponent(position);
            let slot = exponent.reverse_bits() >> (usize::BITS - preset.slots().ilog2());
            self.owners[slot].filter(|_| exponent < preset.slots())
        };
        let owners: Vec<Option<usize>> = (0..large.degree()).map(owner).collect();

        let mut total = large.evaluate(basis, [Sum::default(), Sum::default()]);
        for (batch, results) in results.chunks(REPACKED_AT_ONCE).enumerate() {
            let indicator =
                |value: usize| ModUp::from(large.coefficients(|at| f64::from(owners[at] == Some(value))));
            let indicators: Vec<ModUp> =
                (batch * REPACKED_AT_ONCE..).take(results.len()).map(indicator).collect();
            let sum = |part: usize| {
                let start = Sum::of(&total[part], Factor::ONE);
                results
                    .iter()
                    .zip(&indicators)
                    .fold(start, |sum, (result, indicator)| sum.plus(&result[part], indicator))
            };
            total = large.evaluate(basis, [0, 1].map(sum));
        }

        let switched = self.keys.to_large.apply(large, &total);
        let bottom = large.times_primes(&large.integer(1.0), &[0]);
        let widened =
            large.evaluate(&[0, basis[0], basis[1]], switched.each_ref().map(|part| Sum::of(part, &bottom)));
        widened.map(|part| large.divide(&part, &[0]))
    }
}
