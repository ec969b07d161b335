//! Lifts on a device. Nothing is launched until an evaluation needs them, which then serves all at once.

use std::sync::{Arc, OnceLock, PoisonError};

use super::Block;
use super::driver::{Entry, THREADS};
use super::queue::Launch;
use super::residence::Work;
use super::transform::Transform;
use crate::lift::Source;
use crate::{Coefficients, ModUp, Poly, Ring, Sum};

pub(crate) enum DeviceModUp {
    Integers(Block),
    /// The shares are those of a lift on the CPU.
    Residues {
        poly: Poly,
        shares: OnceLock<Vec<Block>>,
    },
}

impl From<DeviceModUp> for ModUp {
    fn from(lift: DeviceModUp) -> Self {
        Self(Source::Device(lift))
    }
}

impl Ring {
    /// [`Self::divide`] for two polynomials with the same primes, in the launches of one.
    pub fn divide_together(&self, polys: &[Poly; 2], basis: &[usize]) -> [Poly; 2] {
        let divisors = Vec::from_iter(polys[0].basis.iter().copied().filter(|prime| !basis.contains(prime)));
        if divisors.is_empty() {
            return polys.each_ref().map(|poly| poly.restrict(basis));
        }
        let remainders = polys.each_ref().map(|poly| self.mod_up(poly.restrict(&divisors)));
        let [plus, minus] = [1.0, -1.0].map(|sign| self.over_primes(&self.integer(sign), &divisors));
        self.evaluate(basis, [0, 1].map(|part| Sum::of(&polys[part], &plus).plus(&remainders[part], &minus)))
    }
}

impl Work<'_> {
    /// [`Ring::lift`].
    pub fn mod_up(&mut self, poly: &Poly) -> DeviceModUp {
        DeviceModUp::Residues { poly: self.place(poly), shares: OnceLock::new() }
    }

    /// [`Ring::to_poly`].
    pub fn poly_of(&mut self, coefficients: &Coefficients, basis: &[usize]) -> Poly {
        let lift = DeviceModUp::Integers(self.turn.upload(coefficients.values())).into();
        self.lifted(&[&lift], basis).remove(0)
    }

    /// Each lift modulo the primes of `basis`.
    pub(super) fn lifted(&mut self, lifts: &[&ModUp], basis: &[usize]) -> Vec<Poly> {
        let placed: Vec<Option<DeviceModUp>> = lifts.iter().map(|lift| self.copy_of(lift)).collect();
        let lifts: Vec<&DeviceModUp> = (lifts.iter().zip(&placed))
            .filter_map(
                |(lift, copy)| if let Source::Device(own) = &lift.0 { Some(own) } else { copy.as_ref() },
            )
            .collect();
        self.find_shares(&lifts);

        let mut conversions: Vec<(usize, Launch)> = Vec::new();
        let mut transforms = Vec::new();
        let mut polys = Vec::new();
        for lift in lifts {
            let (own, sources) = match lift {
                DeviceModUp::Integers(block) => (None, std::slice::from_ref(block)),
                DeviceModUp::Residues { poly, shares } => {
                    (Some(poly), &shares.get().expect("they were found")[..])
                }
            };
            let mut targets = Vec::new();
            let limb = |&prime: &usize| match own.filter(|own| own.basis.contains(&prime)) {
                Some(own) => own.block(prime).clone(),
                None => {
                    let block = self.turn.block(sources[0].len());
                    // A single share is the integer itself.
                    transforms.push(Transform::new(
                        prime,
                        if let [only] = sources { only } else { &block },
                        &block,
                    ));
                    targets.push((prime, block.address()));
                    Arc::new(block)
                }
            };
            polys.push(Poly::of_blocks(basis, basis.iter().map(limb)));
            if let Some(own) = own.filter(|_| sources.len() > 1 && !targets.is_empty()) {
                let length = sources[0].len();
                if conversions.last().is_none_or(|(last, _)| *last != length) {
                    let groups = length.div_ceil(2 * THREADS);
                    conversions.push((length, Launch::new(Entry::ConvertBase, groups, [length as u64 / 2])));
                }
                self.add_conversion(
                    &mut conversions.last_mut().expect("one was added").1,
                    own,
                    sources,
                    &targets,
                );
            }
        }
        conversions.into_iter().for_each(|(_, launch)| self.turn.launch(launch));
        self.forward(transforms);
        polys
    }

    /// A lift that was made on the CPU, for this device.
    fn copy_of(&mut self, lift: &ModUp) -> Option<DeviceModUp> {
        match &lift.0 {
            Source::Integers(coefficients) => {
                Some(DeviceModUp::Integers(self.turn.upload(coefficients.values())))
            }
            Source::Residues { poly, .. } => Some(self.mod_up(poly)),
            Source::Device(_) => None,
        }
    }

    fn find_shares(&mut self, lifts: &[&DeviceModUp]) {
        let (ring, mut transforms) = (self.ring, Vec::new());
        for lift in lifts {
            let DeviceModUp::Residues { poly, shares } = lift else { continue };
            let share = |(&prime, limb): (&usize, &Arc<Block>)| {
                let others = poly.basis.iter().filter(|&&other| other != prime);
                let factor =
                    ring.modulus(prime).product(others.map(|&other| ring.tables.inverses[prime][other]));
                let share = self.turn.block(limb.len());
                transforms.push((Transform::new(prime, limb, &share), factor));
                share
            };
            shares.get_or_init(|| poly.basis.iter().zip(&poly.blocks).map(share).collect());
        }
        self.inverse(transforms);
    }

    fn add_conversion(&self, launch: &mut Launch, poly: &Poly, shares: &[Block], targets: &[(usize, u64)]) {
        launch.record([shares.len() as u64, targets.len() as u64]);
        for (share, &prime) in shares.iter().zip(&poly.basis) {
            launch.extend([share.address(), self.field(prime)[1]]);
        }
        let (constants, width) = (self.conversion_constants(&poly.basis), 3 + shares.len());
        for &(prime, address) in targets {
            launch.extend([address].into_iter().chain(constants[prime * width..][..width].iter().copied()));
        }
        launch.values += shares[0].len() * (shares.len() + targets.len());
    }

    /// For every prime of the ring: its field, `-Q`, and `Q/q_i` for each prime of `basis`.
    fn conversion_constants(&self, basis: &[usize]) -> Arc<[u64]> {
        let of_target = |prime: usize| {
            let modulus = self.ring.modulus(prime);
            let product_without = move |skipped: Option<usize>| {
                let kept = basis.iter().filter(|&&other| Some(other) != skipped);
                modulus.centre(modulus.product(kept.map(|&other| self.ring.modulus(other).value)))
            };
            let weights = basis.iter().map(move |&own| product_without(Some(own)));
            self.field(prime)
                .into_iter()
                .chain([-product_without(None)].into_iter().chain(weights).map(f64::to_bits))
        };
        let mut known = self.tables.conversions.lock().unwrap_or_else(PoisonError::into_inner);
        let all = || (0..self.ring.tables.moduli.len()).flat_map(of_target).collect();
        known.entry(basis.to_vec()).or_insert_with(all).clone()
    }
}
