//! Launching TFHE's kernels.

use super::driver::{Entry, ROTATION_DEGREE, THREADS};
use super::queue::Launch;
use super::residence::Work;
use super::transform::Transform;
use super::{Block, DeviceModUp};
use crate::{DIGIT_BITS, Factor, ModUp, Poly, ROTATION_DIGIT_BITS, Ring, Rotation, RotationKey, Sum};

impl Ring {
    /// The [digits](Self::digits) modulo each prime of `poly` in turn, as factors.
    pub fn digit_factors(&self, poly: &Poly) -> Vec<ModUp> {
        match self.work() {
            Some(mut work) => work.digits(poly),
            None => poly.basis.iter().flat_map(|&prime| self.digits(poly, prime)).map(ModUp::from).collect(),
        }
    }
}

/// A rotation under way. Its blocks are by part, and then by prime.
struct Rotating<'a> {
    exponents: &'a [usize],
    /// It has no other owner yet, so kernels may change it.
    pair: Vec<Poly>,
    shares: [Block; 4],
    digits: [Block; 4],
}

impl Rotating<'_> {
    fn limbs(&self) -> impl Iterator<Item = &Block> {
        self.pair.iter().flat_map(|part| &part.blocks).map(|block| &**block)
    }
}

impl Work<'_> {
    fn digits(&mut self, poly: &Poly) -> Vec<ModUp> {
        let poly = self.place(poly);
        let length = poly.blocks[0].len();
        let header = [length as u64, 2f64.powi(DIGIT_BITS).to_bits()];
        let mut launch = Launch::new(Entry::SplitDigits, length.div_ceil(THREADS), header);
        let (mut transforms, mut digits) = (Vec::new(), Vec::new());
        for (&prime, limb) in poly.basis.iter().zip(&poly.blocks) {
            let [low, high] = [(); 2].map(|()| self.turn.block(length));
            transforms.push((Transform::new(prime, limb, &low), 1));
            launch.record([low.address(), high.address()]);
            launch.values += 3 * length;
            digits.extend([low, high].map(|block| ModUp::from(DeviceModUp::Integers(block))));
        }
        self.inverse(transforms);
        self.turn.launch(launch);
        digits
    }

    /// [`Ring::blind_rotate`], with all rotations in each launch.
    pub fn blind_rotate(&mut self, key: &RotationKey, rotations: &[Rotation]) -> Vec<[Poly; 2]> {
        let (ring, degree, basis) = (self.ring, self.ring.degree(), key.basis);
        assert!(degree <= ROTATION_DEGREE, "a limb of a rotation must fit in shared memory");
        let mut rotating: Vec<Rotating> = Vec::new();
        for Rotation { pair, shift, exponents } in rotations {
            assert_eq!(exponents.len(), 2 * key.steps.len());
            let (power, steps) = key.routes[*shift];
            let factor = Factor::from(&key.powers[power]).rotated(steps);
            let sums = pair.each_ref().map(|part| Sum::of(part, factor).plus(part, Factor::ONE));
            let [shares, digits] = [(); 2].map(|()| [(); 4].map(|()| self.turn.block(degree)));
            rotating.push(Rotating { exponents, pair: self.evaluate(&basis, &[], &sums), shares, digits });
        }

        let factors = [0, 1].map(|at| ring.tables.inverses[basis[at]][basis[1 - at]]);
        let first_shares =
            rotating.iter().flat_map(|rotation| rotation.limbs().zip(&rotation.shares).enumerate());
        let transform =
            |(at, (limb, share)): (usize, _)| (Transform::new(basis[at % 2], limb, share), factors[at % 2]);
        self.inverse(first_shares.map(transform).collect());

        let mut constants = vec![degree.ilog2().into(), 2f64.powi(ROTATION_DIGIT_BITS).to_bits()];
        for (prime, factor) in basis.into_iter().zip(factors) {
            constants.extend(self.field(prime));
            constants.extend([
                self.tables.twiddles[prime].address(),
                self.over_length(prime, factor, degree).to_bits(),
            ]);
        }
        for (index, step) in key.steps.iter().enumerate() {
            let rows = |prime, part: usize| {
                step.as_flattened().iter().map(move |row| row[part].block(prime).address())
            };
            let key_limbs = basis.into_iter().flat_map(|prime| rows(prime, 0).chain(rows(prime, 1)));
            let mut digits = Launch::new(Entry::RotationDigits, 4, &constants[..]);
            let mut product = Launch::new(
                Entry::RotationProduct,
                4,
                Vec::from_iter(constants.iter().copied().chain(key_limbs)),
            );
            for rotation in &rotating {
                for launch in [&mut digits, &mut product] {
                    launch.record(
                        rotation.limbs().chain(&rotation.shares).chain(&rotation.digits).map(Block::address),
                    );
                }
                let [first, second] = [0, 1].map(|bit| rotation.exponents[2 * index + bit]);
                for exponent in [first, second, (first + second) % key.routes.len()] {
                    let (power, steps) = key.routes[exponent];
                    product.extend(basis.map(|prime| key.powers[power].block(prime).address()));
                    product.extend([2 * steps as u64]);
                }
            }
            // Limbs: the twiddles and the key, then each rotation's shares, digits, pair and powers.
            digits.values = degree * (2 + 8 * rotating.len());
            product.values = degree * (26 + 22 * rotating.len());
            self.turn.launch(digits);
            self.turn.launch(product);
        }
        rotating.iter().map(|rotation| [0, 1].map(|part| rotation.pair[part].clone())).collect()
    }
}
