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
    /// The special primes whose product multiplies the secret that it hides.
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

/// One factor of the bootstrap's Fourier transforms: it mixes `radix` slots that lie `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct FourierStage {
    /// The distance between the slots that it mixes.
    pub stride: usize,
    /// How many it mixes.
    pub radix: usize,
    /// The baby steps of its baby-step giant-step (BSGS) product. It rotates by `stride` times each of
    /// `1..=babies`, and the last of those rotations is the giant step.
    pub babies: usize,
}

impl FourierStage {
    /// Splits a transform of `2^bits` slots into `count` stages as evenly as can be, from the finest stage to the coarsest.
    fn split(bits: u32, count: usize) -> impl Iterator<Item = Self> {
        let mut stride = 1;
        (0..count).map(move |index| {
            let radix = 1 << ((bits as usize + index) / count);
            // There are `2·radix - 1` diagonals. More baby steps would be a little faster, but each is a key.
            let stage = Self { stride, radix, babies: if radix <= 8 { 5.min(radix) } else { 8 } };
            stride *= radix;
            stage
        })
    }

    fn rotations(self) -> impl Iterator<Item = usize> {
        (1..=self.babies).map(move |step| step * self.stride)
    }
}

impl Preset {
    /// The three stages of slots-to-coefficients, from the finest, which runs first.
    pub fn to_coefficients_stages(&self) -> Vec<FourierStage> {
        FourierStage::split(self.slots().ilog2(), 3).collect()
    }

    /// The first and coarsest stage of coefficients-to-slots, which is merged with raising the modulus.
    pub fn raising_stage(&self) -> FourierStage {
        let radix = 1 << (self.slots().ilog2() / 3);
        FourierStage { stride: self.slots() / radix, radix, babies: radix }
    }

    /// The rotation that each diagonal of the raising stage multiplies. The later stages together rotate
    /// by one less than its stride, and the 1 here makes up for that.
    pub fn raising_rotations(&self) -> impl Iterator<Item = usize> + use<> {
        (1..self.slots()).step_by(self.raising_stage().stride)
    }

    /// The other stages of coefficients-to-slots, each with the index of the prime that it spends. They run
    /// from the last, which is the coarsest, to the first.
    pub fn to_slots_stages(&self) -> Vec<(FourierStage, usize)> {
        let primes = self.chain().coefficients_to_slots();
        FourierStage::split(self.raising_stage().stride.ilog2(), primes.len()).zip(primes).collect()
    }

    /// Whether a bootstrap or a polynomial needs this key. All others only rotate.
    pub fn bootstrap_needs(&self, purpose: KeyPurpose) -> bool {
        let KeyPurpose::Rotation(steps) = purpose else { return true };
        let stages = self
            .to_coefficients_stages()
            .into_iter()
            .chain(self.to_slots_stages().into_iter().map(|stage| stage.0));
        stages.flat_map(FourierStage::rotations).any(|needed| needed == steps)
    }

    /// The evaluation keys, in the order in which they are stored.
    pub fn key_set(&self) -> Vec<KeySpec> {
        let (below_transform, top) = (self.chain().coefficients_to_slots().start, self.chain().length());
        let mut lengths = BTreeMap::new();
        let mut need = |purpose: KeyPurpose, length: usize| {
            let known = lengths.entry(purpose).or_insert(length);
            *known = length.max(*known);
        };

        need(KeyPurpose::Relinearisation, below_transform);
        need(KeyPurpose::Conjugation, below_transform + 1);
        for step in (0..self.slots().ilog2()).map(|bit| 1 << bit) {
            need(KeyPurpose::Rotation(step), self.chain().length_at(self.levels()));
            need(
                KeyPurpose::Rotation(self.slots() - step),
                self.chain().length_at(self.right_rotation_level()),
            );
        }

        let last_of_level_0 = self.chain().length_at(0) - 1;
        let to_coefficients = self.to_coefficients_stages().into_iter().map(|stage| (stage, last_of_level_0));
        for (stage, last_prime) in to_coefficients.chain(self.to_slots_stages()) {
            stage.rotations().for_each(|steps| need(KeyPurpose::Rotation(steps), last_prime + 1));
        }
        need(KeyPurpose::ToSparse, 1);
        self.raising_rotations().for_each(|steps| need(KeyPurpose::FromSparse(steps), top));

        lengths.into_iter().map(|(purpose, length)| KeySpec { purpose, length }).collect()
    }
}
