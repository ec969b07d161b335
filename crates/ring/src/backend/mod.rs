//! The backend boundary: operations on polynomials, translated into the kernels of `hushloop-gpu`.
//!
//! Each public method of [`Work`] stands in for the CPU's code of one operation of a ring, and must give the same
//! residues. It takes operands from the host or the device, and leaves its results on the device. This module knows
//! the forms of a polynomial and a ring's constants, but neither the ring itself nor any driver.

mod evaluation;
mod mod_up;
mod rotation;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hushloop_gpu::{Block, Device, DeviceMatrix, Diagonal, Prime, Transform, Turn};

use crate::poly::DeviceModUp;
use crate::precomputed::Precomputed;
use crate::{Complex, ModUp, Poly, SHORTEST_PERIOD};

// A ModUp that the CPU accepts must fit the device too.
const _: () = assert!(crate::kernel::MOST_SHARES == hushloop_gpu::program::MOST_SHARES);

/// A ring's constants on a device. Its subrings share them.
pub(crate) struct Backend {
    pub device: Device,
    precomputed: Arc<Precomputed>,
    primes: Vec<Prime>,
    slot_twiddles: Block,
    /// The constants of each base conversion so far, by the primes that it starts from.
    conversions: Mutex<HashMap<Vec<usize>, Arc<[f64]>>>,
}

/// One operation on the device. Other threads wait until it is dropped.
pub(crate) struct Work<'a> {
    backend: &'a Backend,
    /// The degree of the ring or subring whose operation this is.
    degree: usize,
    turn: Turn<'a>,
}

impl Backend {
    /// Copies the constants of a ring of this degree to `device`.
    pub fn new(device: &Device, precomputed: &Arc<Precomputed>, degree: usize) -> Self {
        assert!(degree <= Transform::LONGEST, "a transform has two passes at most");
        let mut turn = device.turn();
        let primes =
            precomputed.moduli.iter().map(|modulus| Prime::new(&mut turn, modulus.value, &modulus.twiddles));
        Self {
            device: device.clone(),
            precomputed: precomputed.clone(),
            primes: primes.collect(),
            slot_twiddles: turn.upload(&precomputed.slot_twiddles),
            conversions: Mutex::default(),
        }
    }

    pub fn work(&self, degree: usize) -> Work<'_> {
        Work { backend: self, degree, turn: self.device.turn() }
    }

    /// Encodes slots. It gathers them before it takes its turn, so that other threads need not wait for that.
    pub fn plaintext(
        &self,
        degree: usize,
        period: usize,
        slots: impl IntoIterator<Item = Complex>,
        scale: f64,
    ) -> ModUp {
        let mut values: Vec<[f64; 2]> =
            slots.into_iter().take(period).map(|slot| [slot.re, slot.im]).collect();
        values.resize(period, [0.0; 2]);
        let mut work = self.work(degree);
        let block = work.turn.upload(values.as_flattened());
        work.encode(vec![block], period, scale).remove(0)
    }

    /// The inverse NTT from `limb` to `target` whose coefficients come out times `factor`.
    fn inverse(&self, prime: usize, limb: &Block, target: &Block, factor: u64) -> (Transform<'_>, f64) {
        let factor = self.precomputed.moduli[prime].over_length(factor, limb.length());
        (Transform::new(&self.primes[prime], limb, target), factor)
    }
}

impl Work<'_> {
    /// The same polynomial on the device.
    pub fn place(&mut self, poly: &Poly) -> Poly {
        if poly.host_limbs().is_empty() {
            return poly.clone();
        }
        Poly::of_blocks(&poly.basis, poly.host_limbs().iter().map(|limb| self.turn.upload::<f64>(limb)))
    }

    /// The uniform polynomial of a seed.
    pub fn uniform(&mut self, seed: &[u8; 32], basis: &[usize]) -> Poly {
        let streams = basis.iter().map(|&prime| (prime, &self.backend.primes[prime]));
        Poly::of_blocks(basis, self.turn.expand_seed(seed, self.degree, streams))
    }

    /// Substitutes `1/X` for `X`.
    pub fn conjugate(&mut self, poly: &Poly) -> Poly {
        let poly = self.place(poly);
        Poly::of_blocks(&poly.basis, self.turn.conjugate(poly.blocks()))
    }

    /// Gathers and encodes some diagonals of a matrix that is on the device.
    pub fn diagonals(
        &mut self,
        matrix: &DeviceMatrix,
        diagonals: &[[Diagonal; 2]],
        period: usize,
        scale: f64,
    ) -> Vec<ModUp> {
        let blocks = self.turn.gather_diagonals(matrix, diagonals, period);
        self.encode(blocks, period, scale)
    }

    fn encode(&mut self, blocks: Vec<Block>, period: usize, scale: f64) -> Vec<ModUp> {
        assert!(period.is_power_of_two() && (SHORTEST_PERIOD..=self.degree / 2).contains(&period));
        self.turn.encode(&blocks, &self.backend.slot_twiddles, period, scale);
        blocks.into_iter().map(|block| DeviceModUp::Integers(block).into()).collect()
    }
}
