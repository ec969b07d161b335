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
    /// Takes that key's place if the sparse secret lies in a subring. The modulus must then be so small that the residues
    /// are split into two digits.
    ToSubring,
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
            KeyPurpose::ToSubring => vec![chain.small_prime()],
            _ => chain.special().collect(),
        }
    }

    /// The primes of each digit. The key has one ring-LWE sample for each.
    pub fn digits(&self, chain: &Chain) -> Vec<Vec<usize>> {
        match self.purpose {
            // A raised ciphertext is small, so it is its own single digit. It also carries the special primes that
            // the first stages of coefficients-to-slots spend.
            KeyPurpose::FromSparse(_) => vec![(0..self.length).chain(chain.raising()).collect()],
            KeyPurpose::ToSubring => vec![vec![0]; 2],
            _ => (chain.digits().iter())
                .filter(|digit| digit.start < self.length)
                .map(|digit| (digit.start..digit.end.min(self.length)).collect())
                .collect(),
        }
    }

    /// Every prime of the key's modulus.
    pub fn primes(&self, chain: &Chain) -> Vec<usize> {
        let mut primes = [self.digits(chain).concat(), self.special(chain)].concat();
        primes.dedup();
        primes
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

    /// The coarsest part of coefficients-to-slots, which is merged with raising the modulus. Its last stage has one key for
    /// each of the slots that it mixes. If the sparse secret lies in a subring, a stage without keys comes first.
    pub fn raising_stages(&self) -> (Option<FourierStage>, FourierStage) {
        let (copies, keys) = (self.bootstrap().sparse_copies, self.bootstrap().raising_keys);
        let stage = |block: usize, radix: usize| FourierStage { stride: block / radix, radix, babies: radix };
        ((copies > 1).then(|| stage(self.slots(), copies)), stage(self.slots() / copies, keys))
    }

    /// The rotation of the sparse secret in each of those keys. The later stages together rotate by one less than the
    /// stride, and the 1 here makes up for that.
    pub fn raising_rotations(&self) -> impl Iterator<Item = usize> + use<> {
        let (_, FourierStage { stride, radix, .. }) = self.raising_stages();
        (1..stride * radix).step_by(stride)
    }

    /// The degree of the ring in which the sparse secret lies.
    pub fn sparse_degree(&self) -> usize {
        self.degree() / self.bootstrap().sparse_copies
    }

    /// The key that switches to the sparse secret.
    pub fn to_sparse(&self) -> KeyPurpose {
        if self.sparse_degree() < self.degree() { KeyPurpose::ToSubring } else { KeyPurpose::ToSparse }
    }

    /// The other stages of coefficients-to-slots, each with the index of the prime that it spends. They run
    /// from the last, which is the coarsest, to the first.
    pub fn to_slots_stages(&self) -> Vec<(FourierStage, usize)> {
        let primes = self.chain().coefficients_to_slots();
        FourierStage::split(self.raising_stages().1.stride.ilog2(), primes.len()).zip(primes).collect()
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
        need(self.to_sparse(), 1);
        self.raising_rotations().for_each(|steps| need(KeyPurpose::FromSparse(steps), top));

        lengths.into_iter().map(|(purpose, length)| KeySpec { purpose, length }).collect()
    }
}
