//! Which evaluation keys a preset has, and how large each is.

use std::collections::BTreeMap;

use crate::{Chain, Preset};

/// What a switching key does. Rotations are to the left, by less than the number of slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyPurpose {
    /// Turns the three parts of a product back into two.
    Relinearisation,
    /// Conjugates every slot.
    Conjugation,
    /// Rotates the slots.
    Rotation(usize),
    /// Switches to the sparse secret, at the bottom prime. The only key encrypted under that secret.
    ToSparse,
    /// Switches a freshly raised ciphertext back from the sparse secret, and rotates it.
    FromSparse(usize),
}

/// One evaluation key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeySpec {
    /// What it does.
    pub purpose: KeyPurpose,
    /// It serves ciphertexts whose primes are among the first `length` of the chain.
    pub length: usize,
}

impl KeySpec {
    /// The special primes by which a switch with this key divides.
    pub fn special(&self, chain: &Chain) -> Vec<usize> {
        match self.purpose {
            // Their input is no larger than the bottom prime.
            KeyPurpose::ToSparse | KeyPurpose::FromSparse(_) => vec![chain.special().start],
            _ => chain.special().collect(),
        }
    }

    /// The primes of each digit. The key has one ring-LWE sample for each.
    pub fn digits(&self, chain: &Chain) -> Vec<Vec<usize>> {
        match self.purpose {
            // A raised ciphertext is small, so it is its own single digit. It also carries the second
            // special prime, which the first stage of coefficients-to-slots spends.
            KeyPurpose::FromSparse(_) => vec![(0..self.length).chain([chain.special().start + 1]).collect()],
            _ => (chain.digits().iter())
                .filter(|digit| digit.start < self.length)
                .map(|digit| (digit.start..digit.end.min(self.length)).collect())
                .collect(),
        }
    }

    /// Every prime of the key's modulus.
    pub fn primes(&self, chain: &Chain) -> Vec<usize> {
        [self.digits(chain).concat(), self.special(chain)].concat()
    }
}

/// One of the three factors of the bootstrap's Fourier transforms: it mixes `radix` slots that lie
/// `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct FourierStage {
    /// The distance between the slots that it mixes.
    pub stride: usize,
    /// How many it mixes.
    pub radix: usize,
    /// Its baby steps: it rotates by `stride` times each of `1..=babies`, the last being the giant step.
    pub babies: usize,
}

impl Preset {
    /// The stages in the order of slots-to-coefficients. Coefficients-to-slots runs them backwards.
    pub fn fourier_stages(&self) -> [FourierStage; 3] {
        let bits = self.slots().ilog2();
        let mut stride = 1;
        [2, 1, 0].map(|extra| {
            let log_radix = (bits + extra) / 3;
            let stage = FourierStage { stride, radix: 1 << log_radix, babies: 2 << (log_radix / 2) };
            stride <<= log_radix;
            stage
        })
    }

    /// The evaluation keys, in the order in which they are stored.
    pub fn key_set(&self) -> Vec<KeySpec> {
        let top = self.chain().length();
        let mut lengths = BTreeMap::new();
        let mut need = |purpose: KeyPurpose, length: usize| {
            let known = lengths.entry(purpose).or_insert(length);
            *known = length.max(*known);
        };

        need(KeyPurpose::Relinearisation, self.chain().modular_reduction().end);
        need(KeyPurpose::Conjugation, top - 1);
        for step in (0..self.slots().ilog2()).map(|bit| 1 << bit) {
            need(KeyPurpose::Rotation(step), Chain::BASE + self.levels());
            need(KeyPurpose::Rotation(self.slots() - step), Chain::BASE + self.right_rotation_level());
        }

        let [fine, middle, coarse] = self.fourier_stages();
        for (stage, length) in [(fine, top - 1), (middle, top), (coarse, Chain::BASE)] {
            (1..=stage.babies).for_each(|step| need(KeyPurpose::Rotation(step * stage.stride), length));
        }
        need(KeyPurpose::ToSparse, 1);
        (0..coarse.radix).for_each(|step| need(KeyPurpose::FromSparse(step * coarse.stride), top));

        lengths.into_iter().map(|(purpose, length)| KeySpec { purpose, length }).collect()
    }
}
