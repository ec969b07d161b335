//! Small digits and blind rotations on a device.

use hushloop_gpu::{Block, RotationRing, RotationState};

use super::Work;
use crate::poly::DeviceModUp;
use crate::{Factor, ModUp, Poly, ROTATION_DIGIT_BITS, Rotation, RotationKey, Sum};

/// A rotation under way. Its blocks are ordered by part, and then by prime.
struct Rotating<'a> {
    exponents: &'a [usize],
    /// It has no other owner yet, so kernels may change it.
    pair: Vec<Poly>,
    shares: [Block; 4],
    digits: [Block; 4],
}

impl Rotating<'_> {
    fn limbs(&self) -> [&Block; 4] {
        std::array::from_fn(|at| &*self.pair[at / 2].blocks()[at % 2])
    }

    /// What the kernels need for step `index` of `key`.
    fn state<'a>(&'a self, key: &'a RotationKey, index: usize) -> RotationState<'a> {
        let [first, second] = [0, 1].map(|bit| self.exponents[2 * index + bit]);
        let powers = [first, second, (first + second) % key.routes.len()].map(|exponent| {
            let (power, steps) = key.routes[exponent];
            (key.basis.map(|prime| &**key.powers[power].block(prime)), steps)
        });
        RotationState { accumulator: self.limbs(), shares: &self.shares, digits: &self.digits, powers }
    }
}

impl Work<'_> {
    /// The coefficients modulo each prime of `poly` in turn, split as `low + 2^bits·high`.
    pub fn digits(&mut self, poly: &Poly, bits: i32) -> Vec<ModUp> {
        let poly = self.place(poly);
        let (mut transforms, mut pairs) = (Vec::new(), Vec::new());
        for (&prime, limb) in poly.basis.iter().zip(poly.blocks()) {
            let pair = [(); 2].map(|()| self.turn.block(poly.limb_length()));
            transforms.push(self.backend.inverse(prime, limb, &pair[0], 1));
            pairs.push(pair);
        }
        self.turn.inverse(transforms);
        self.turn.split_digits(&pairs, bits);
        pairs.into_iter().flatten().map(|block| DeviceModUp::Integers(block).into()).collect()
    }

    /// Carries out the rotations, with all of them in each launch.
    pub fn blind_rotate(&mut self, key: &RotationKey, rotations: &[Rotation]) -> Vec<[Poly; 2]> {
        let (backend, degree, basis) = (self.backend, self.degree, key.basis);
        let mut rotating: Vec<Rotating> = Vec::new();
        for Rotation { pair, shift, exponents } in rotations {
            assert_eq!(exponents.len(), 2 * key.steps.len());
            let (power, steps) = key.routes[*shift];
            let factor = Factor::from(&key.powers[power]).rotated(steps);
            let sums = pair.each_ref().map(|part| Sum::of(part, factor).plus(part, Factor::ONE));
            let [shares, digits] = [(); 2].map(|()| [(); 4].map(|()| self.turn.block(degree)));
            rotating.push(Rotating { exponents, pair: self.evaluate(&basis, &[], &sums), shares, digits });
        }

        let factors = basis.map(|prime| backend.precomputed.share_factor(&basis, prime));
        let mut first_shares = Vec::new();
        for rotation in &rotating {
            for (at, (limb, share)) in rotation.limbs().into_iter().zip(&rotation.shares).enumerate() {
                first_shares.push(backend.inverse(basis[at % 2], limb, share, factors[at % 2]));
            }
        }
        self.turn.inverse(first_shares);

        let primes = [0, 1].map(|at| {
            (
                &backend.primes[basis[at]],
                backend.precomputed.moduli[basis[at]].over_length(factors[at], degree),
            )
        });
        let ring = RotationRing::new(degree, ROTATION_DIGIT_BITS, primes);
        for (index, step) in key.steps.iter().enumerate() {
            let rows =
                |prime, part: usize| step.as_flattened().iter().map(move |row| &**row[part].block(prime));
            let key_limbs = basis.into_iter().flat_map(|prime| rows(prime, 0).chain(rows(prime, 1)));
            self.turn.rotation_step(
                &ring,
                key_limbs,
                rotating.iter().map(|rotation| rotation.state(key, index)),
            );
        }
        rotating.iter().map(|rotation| [0, 1].map(|part| rotation.pair[part].clone())).collect()
    }
}
