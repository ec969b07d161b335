//! ModRaise with sparse-secret encapsulation, merged with the first stages of coefficients-to-slots.
//!
//! The ciphertext switches to a sparse secret at the bottom prime, is raised, and switches back (Bossuat,
//! Troncoso-Pastoriza and Hubaux, <https://eprint.iacr.org/2022/024>). The multiple of the prime that raising adds
//! grows with the secret's Hamming weight, and only one key, at a small modulus, is encrypted under that secret.
//!
//! A freshly raised ciphertext is no larger than the bottom prime, so it is its own single digit, and one special prime is
//! enough to switch it. That makes a rotation so cheap that a coarse stage takes one for each diagonal, straight from the
//! sparse secret. If that secret lies in a subring, the coarsest rotations leave it as it is, so their stage needs no key
//! at all. The special primes are otherwise idle here, so these stages rescale by them and spend no prime of the chain.

use hushloop_params::{FourierStage, KeyPurpose};
use hushloop_ring::{Factor, ModUp, Poly, Sum};

use super::fourier::{Direction, Stage};
use crate::Context;
use crate::pair::Pair;
use crate::switching::KeySwitcher;

/// The diagonals of a stage, each with the rotation of the input that it multiplies.
type Rotated = Vec<(usize, Poly)>;

pub(super) struct Raising {
    /// Empty unless the sparse secret lies in a subring.
    keyless: Rotated,
    keyed: Rotated,
}

impl Raising {
    /// With its rescale, the entries of its stages' product have magnitude `gain`.
    pub fn new(context: &Context, gain: f64) -> Self {
        let (preset, chain) = (context.preset(), context.chain());
        let (basis, (keyless, keyed)) = (Vec::from_iter(0..chain.raising().end), preset.raising_stages());
        let encode = |shape: FourierStage, scale: f64| {
            // The coarsest stage makes up for the rotations that all others leave.
            let first = usize::from(shape.stride * shape.radix == preset.slots());
            let diagonals = Stage::new(context, Direction::ToSlots, shape, scale, &basis).diagonals;
            Vec::from_iter((first..).step_by(shape.stride).zip(diagonals))
        };
        Self {
            keyless: keyless
                .map_or_else(Vec::new, |shape| encode(shape, chain.product(chain.raising().skip(1)))),
            keyed: encode(keyed, gain * chain.product(chain.raising().take(1))),
        }
    }

    /// Takes a ciphertext at the bottom prime to `basis`.
    pub fn apply(&self, switcher: &KeySwitcher, pair: &Pair, basis: &[usize]) -> Pair {
        let (ring, chain) = (switcher.ring(), switcher.chain());
        let extended = Vec::from_iter(basis.iter().copied().chain(chain.length()..chain.raising().end));
        let raised = to_sparse(switcher, pair).map(|part| ring.mod_up(part));
        let mixed = (!self.keyless.is_empty()).then(|| {
            ring.evaluate(&extended, raised.each_ref().map(|part| product(part.into(), &self.keyless)))
        });
        let [body, mask] = match &mixed {
            Some(mixed) => mixed.each_ref().map(Factor::from),
            None => raised.each_ref().map(Factor::from),
        };

        // Diagonals that lie a period of the secret apart share their key.
        let keys = Vec::from_iter(switcher.preset().raising_rotations().map(KeyPurpose::FromSparse));
        let of_key = |index: usize| product(mask, self.keyed[index..].iter().step_by(keys.len()));
        let inner = Vec::from_iter((0..keys.len()).map(of_key).chain([product(body, &self.keyed)]));
        let extension = ring.times_primes(&ring.integer(1.0), &[chain.special().start]);
        let mut sums = [Sum::of(Factor::inner(keys.len()), &extension), Sum::default()];
        for (index, &purpose) in keys.iter().enumerate() {
            for (sum, part) in sums.iter_mut().zip(&switcher.keys.get(purpose)[0]) {
                sum.push(Factor::inner(index), part);
            }
        }
        let parts = ring.evaluate_nested(&extended, &inner, &sums);
        switcher.divide(&parts.as_chunks().0[0], basis)
    }
}

/// The sum of `input`'s rotations times their diagonals.
fn product<'a>(input: Factor<'a>, diagonals: impl IntoIterator<Item = &'a (usize, Poly)>) -> Sum<'a> {
    diagonals
        .into_iter()
        .fold(Sum::default(), |sum, (steps, diagonal)| sum.plus(input.rotated(*steps), diagonal))
}

/// The same ciphertext under the sparse secret.
fn to_sparse(switcher: &KeySwitcher, [body, mask]: &Pair) -> Pair {
    let (ring, purpose) = (switcher.ring(), switcher.preset().to_sparse());
    let digits: Vec<ModUp> = match purpose {
        KeyPurpose::ToSubring => ring.digit_factors(mask),
        _ => vec![ring.mod_up(mask.clone())],
    };
    let key = switcher.keys.get(purpose);
    let basis = key[0][0].basis();
    let extension = ring.times_primes(&ring.integer(1.0), &basis[1..]);
    let mut sums = [Sum::of(body, &extension), Sum::default()];
    for (digit, sample) in digits.iter().zip(key) {
        sums.iter_mut().zip(sample).for_each(|(sum, part)| sum.push(digit, part));
    }
    switcher.divide(&ring.evaluate(basis, sums), body.basis())
}
