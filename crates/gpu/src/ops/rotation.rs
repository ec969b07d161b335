//! The kernels of TFHE: small digits, and the steps of a blind rotation.

use super::Prime;
use crate::program::{Entry, ROTATION_DEGREE, THREADS};
use crate::queue::Launch;
use crate::{Block, Turn};

/// The ring of a blind rotation, which has two primes.
pub struct RotationRing {
    degree: usize,
    /// The start of each step's header.
    constants: Vec<u64>,
}

impl RotationRing {
    /// A step's one digit is the leading `digit_bits` of each coefficient. Each prime comes with the factor of the
    /// [inverse transform](Turn::inverse) that turns a limb into its share, as in [`Conversions`](super::Conversions).
    pub fn new(degree: usize, digit_bits: i32, primes: [(&Prime, f64); 2]) -> Self {
        assert!(degree <= ROTATION_DEGREE, "a limb of a rotation must fit in shared memory");
        let mut constants = vec![degree.ilog2().into(), 2f64.powi(digit_bits).to_bits()];
        for (prime, factor) in primes {
            constants.extend(prime.field());
            constants.extend([prime.twiddles.address(), factor.to_bits()]);
        }
        Self { degree, constants }
    }
}

/// One blind rotation at one step. Its blocks are ordered by part (body, then mask), and then by prime.
pub struct RotationState<'a> {
    /// The accumulator, which the step changes in place.
    pub accumulator: [&'a Block; 4],
    /// The shares of the accumulator's limbs, which the step keeps up to date.
    pub shares: &'a [Block; 4],
    /// Working space.
    pub digits: &'a [Block; 4],
    /// For each case of the key, `X^e - 1`: its limb modulo each prime, and the pairs of values to rotate those by.
    pub powers: [([&'a Block; 2], usize); 3],
}

impl Turn<'_> {
    /// Splits the coefficients in the first block of each pair as `low + 2^bits·high`. The low digits replace the
    /// coefficients, and the high ones fill the second block. All blocks have one length.
    pub fn split_digits(&mut self, pairs: &[[Block; 2]], bits: i32) {
        let length = pairs[0][0].length();
        let header = [length as u64, 2f64.powi(bits).to_bits()];
        let mut launch = Launch::new(Entry::SplitDigits, length.div_ceil(THREADS), header);
        pairs.iter().for_each(|pair| launch.record(pair.iter().map(Block::address)));
        launch.values = 3 * length * pairs.len();
        self.queue.launch(launch);
    }

    /// Takes every rotation through one step, in two launches. The 24 limbs of the step's key are ordered by prime,
    /// part, case and row.
    pub fn rotation_step<'a>(
        &mut self,
        ring: &RotationRing,
        key: impl Iterator<Item = &'a Block>,
        rotations: impl ExactSizeIterator<Item = RotationState<'a>>,
    ) {
        let header = Vec::from_iter(ring.constants.iter().copied().chain(key.map(Block::address)));
        let mut digits = Launch::new(Entry::RotationDigits, 4, &ring.constants[..]);
        let mut product = Launch::new(Entry::RotationProduct, 4, header);
        // The limbs that move are the twiddles and the key, then each rotation's shares, digits, accumulator and powers.
        digits.values = ring.degree * (2 + 8 * rotations.len());
        product.values = ring.degree * (26 + 22 * rotations.len());
        for state in rotations {
            for launch in [&mut digits, &mut product] {
                let blocks = state.accumulator.into_iter().chain(state.shares).chain(state.digits);
                launch.record(blocks.map(Block::address));
            }
            for (limbs, rotation) in state.powers {
                product.extend(limbs.map(Block::address));
                product.extend([2 * rotation as u64]);
            }
        }
        self.queue.launch(digits);
        self.queue.launch(product);
    }
}
