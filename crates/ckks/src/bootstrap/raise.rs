//! ModRaise with sparse-secret encapsulation, merged with the first stage of coefficients-to-slots.
//!
//! The ciphertext switches to a sparse secret at the bottom prime, is raised, and switches back (Bossuat,
//! Troncoso-Pastoriza and Hubaux, <https://eprint.iacr.org/2022/024>). The multiple of the prime that raising adds
//! grows with the secret's Hamming weight, and only one key, at a small modulus, is encrypted under that secret.
//!
//! A freshly raised ciphertext is no larger than the bottom prime, so it is its own single digit, and one
//! special prime is enough to switch it. That makes a rotation so cheap that the coarse stage takes one
//! for each diagonal, straight from the sparse secret, with the diagonal already multiplied into the key.
//! The special primes are otherwise idle here, so the stage rescales by one of them and spends no prime
//! of the chain.

use hushloop_params::KeyPurpose;
use hushloop_ring::{Factor, Poly, Sum};

use super::fourier::{Direction, Stage};
use crate::Context;
use crate::keys::Keys;
use crate::pair::Pair;
use crate::switching::KeySwitcher;

pub(super) struct RaisingStage {
    /// The special prime of the keys, and the one that the stage spends.
    special: [usize; 2],
    /// For each rotation: its diagonal times the special prime, and times each half of its key.
    terms: Vec<(usize, [Poly; 3])>,
}

impl RaisingStage {
    /// With its rescale, the stage's entries have magnitude `gain`.
    pub fn new(context: &Context, keys: &mut Keys, gain: f64) -> Self {
        let (ring, chain) = (&context.ring, context.chain());
        let special = [chain.special().start, chain.special().start + 1];
        let basis: Vec<usize> = (0..chain.length()).chain(special).collect();
        let extension = ring.times_primes(&ring.integer(1.0), &special[..1]);
        let (shape, scale) = (context.preset().raising_stage(), gain * chain.product([special[1]]));

        let diagonals = Stage::new(context, Direction::ToSlots, shape, scale, &basis).diagonals;
        let terms = context.preset().raising_rotations().zip(diagonals).map(|(steps, diagonal)| {
            let [body, mask] = &keys.take(KeyPurpose::FromSparse(steps))[0];
            let sums = [Sum::of(&diagonal, &extension), Sum::of(&diagonal, body), Sum::of(&diagonal, mask)];
            (steps, ring.evaluate(&basis, sums))
        });
        Self { special, terms: terms.collect() }
    }

    /// Takes a ciphertext at the bottom prime to `basis`.
    pub fn apply(&self, switcher: &KeySwitcher, [body, mask]: &Pair, basis: &[usize]) -> Pair {
        let ring = switcher.ring();
        let (digit, key) = (ring.mod_up(mask.clone()), &switcher.keys.get(KeyPurpose::ToSparse)[0]);
        let extension = ring.times_primes(&ring.integer(1.0), &self.special[..1]);
        let sums = [Sum::of(&digit, &key[0]).plus(body, &extension), Sum::of(&digit, &key[1])];
        let sparse = switcher.divide(&ring.evaluate(key[0].basis(), sums), body.basis());

        let raised = sparse.map(|part| ring.mod_up(part));
        let mut sums = [Sum::default(), Sum::default()];
        for (steps, [diagonal, key_body, key_mask]) in &self.terms {
            let [body, mask] = raised.each_ref().map(|part| Factor::from(part).rotated(*steps));
            sums[0].push(body, diagonal);
            sums[0].push(mask, key_body);
            sums[1].push(mask, key_mask);
        }
        switcher.divide(&ring.evaluate(&[basis, &self.special].concat(), sums), basis)
    }
}
