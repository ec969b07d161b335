//! ModUp on a device. Nothing is launched until an evaluation needs the results, and it then serves all at once.

use std::sync::{Arc, OnceLock, PoisonError};

use hushloop_gpu::{Block, Conversions, Transform};

use super::{Backend, Work};
use crate::poly::{DeviceModUp, Form};
use crate::{Coefficients, ModUp, Poly};

impl Work<'_> {
    /// The integer polynomial of least magnitude that has these residues.
    pub fn mod_up(&mut self, poly: &Poly) -> DeviceModUp {
        DeviceModUp::Residues { poly: self.place(poly), shares: OnceLock::new() }
    }

    /// The evaluations of a polynomial modulo the primes of `basis`.
    pub fn poly_of(&mut self, coefficients: &Coefficients, basis: &[usize]) -> Poly {
        let integers = DeviceModUp::Integers(self.turn.upload(coefficients.values())).into();
        self.raise(&[&integers], basis).remove(0)
    }

    /// The evaluations of each ModUp modulo the primes of `basis`.
    pub(super) fn raise(&mut self, mod_ups: &[&ModUp], basis: &[usize]) -> Vec<Poly> {
        let placed: Vec<Option<DeviceModUp>> = mod_ups.iter().map(|mod_up| self.copy_of(mod_up)).collect();
        let mod_ups: Vec<&DeviceModUp> = (mod_ups.iter().zip(&placed))
            .filter_map(
                |(mod_up, copy)| if let Form::Device(own) = &mod_up.0 { Some(own) } else { copy.as_ref() },
            )
            .collect();
        self.find_shares(&mod_ups);

        let (backend, mut conversions) = (self.backend, Conversions::default());
        let (mut transforms, mut polys) = (Vec::new(), Vec::new());
        for mod_up in mod_ups {
            let (own, sources) = match mod_up {
                DeviceModUp::Integers(block) => (None, std::slice::from_ref(block)),
                DeviceModUp::Residues { poly, shares } => {
                    (Some(poly), &shares.get().expect("they were found")[..])
                }
            };
            let mut targets = Vec::new();
            let limb = |&prime: &usize| match own.filter(|own| own.basis.contains(&prime)) {
                Some(own) => own.block(prime).clone(),
                None => {
                    let block = self.turn.block(sources[0].length());
                    // A single share is the integer itself, and needs no conversion.
                    let source = if let [only] = sources { only } else { &block };
                    transforms.push(Transform::new(&backend.primes[prime], source, &block));
                    targets.push(prime);
                    Arc::new(block)
                }
            };
            let poly = Poly::of_blocks(basis, basis.iter().map(limb));
            if let Some(own) = own.filter(|_| sources.len() > 1 && !targets.is_empty()) {
                let shares =
                    Vec::from_iter(sources.iter().zip(own.basis.iter().map(|&prime| &backend.primes[prime])));
                let (constants, width) = (backend.conversion_constants(&own.basis), 1 + shares.len());
                let target = |&prime: &usize| {
                    (&**poly.block(prime), &backend.primes[prime], &constants[prime * width..][..width])
                };
                conversions.add(&shares, targets.iter().map(target));
            }
            polys.push(poly);
        }
        self.turn.convert_bases(conversions);
        self.turn.forward(transforms);
        polys
    }

    /// A copy on the device of a ModUp that was made on the CPU.
    fn copy_of(&mut self, mod_up: &ModUp) -> Option<DeviceModUp> {
        match &mod_up.0 {
            Form::Integers(coefficients) => {
                Some(DeviceModUp::Integers(self.turn.upload(coefficients.values())))
            }
            Form::Residues { poly, .. } => Some(self.mod_up(poly)),
            Form::Device(_) => None,
        }
    }

    fn find_shares(&mut self, mod_ups: &[&DeviceModUp]) {
        let (backend, mut transforms) = (self.backend, Vec::new());
        for mod_up in mod_ups {
            let DeviceModUp::Residues { poly, shares } = mod_up else { continue };
            let share = |(&prime, limb): (&usize, &Arc<Block>)| {
                let factor = backend.precomputed.share_factor(&poly.basis, prime);
                let share = self.turn.block(limb.length());
                transforms.push(backend.inverse(prime, limb, &share, factor));
                share
            };
            shares.get_or_init(|| poly.basis.iter().zip(poly.blocks()).map(share).collect());
        }
        self.turn.inverse(transforms);
    }
}

impl Backend {
    /// Modulo each prime of the ring in turn: `-Q`, and then `Q/q_i` for each prime `q_i` of `basis`.
    fn conversion_constants(&self, basis: &[usize]) -> Arc<[f64]> {
        let of_target = |prime: usize| {
            let product_without = move |skipped| self.precomputed.product_without(basis, skipped, prime);
            [-product_without(None)]
                .into_iter()
                .chain(basis.iter().map(move |&own| product_without(Some(own))))
        };
        let mut known = self.conversions.lock().unwrap_or_else(PoisonError::into_inner);
        let all = || (0..self.primes.len()).flat_map(of_target).collect();
        known.entry(basis.to_vec()).or_insert_with(all).clone()
    }
}
