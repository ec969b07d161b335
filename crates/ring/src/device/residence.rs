//! A ring's tables on a device, and the way of polynomials there and back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::driver::{Entry, THREADS, TILE};
use super::queue::{Launch, Turn};
use super::{Block, Device, DeviceError};
use crate::{Poly, Ring, Seed};

pub(crate) struct DeviceTables {
    pub(super) device: Device,
    /// For each prime.
    pub(super) twiddles: Vec<Block>,
    pub(super) slot_twiddles: Block,
    /// The constants of each base conversion so far, by the primes that it starts from.
    pub(super) conversions: Mutex<HashMap<Vec<usize>, Arc<[u64]>>>,
}

/// One operation of a ring on its device.
pub(crate) struct Work<'a> {
    pub(super) ring: &'a Ring,
    pub(super) tables: &'a DeviceTables,
    pub(super) turn: Turn<'a>,
}

impl Ring {
    /// The same ring, with its arithmetic and its results on `device`. Operands that are not there yet are
    /// copied for each use, so lasting ones should be [placed](Self::place).
    ///
    /// Operations only launch work. [`Device::status`] and all that reads a result report a failure.
    pub fn on(&self, device: &Device) -> Self {
        assert!(self.degree() <= TILE * TILE / 2, "a transform has two passes at most");
        let mut turn = device.turn();
        let twiddles = self.tables.moduli.iter().map(|modulus| {
            // The unused first entry becomes the inverse of the second, so that every twiddle has its own beside it.
            let mut table = modulus.twiddles.to_vec();
            table[0] = -table[1];
            turn.upload(&table)
        });
        let tables = DeviceTables {
            device: device.clone(),
            twiddles: twiddles.collect(),
            slot_twiddles: turn.upload(&self.tables.slot_twiddles),
            conversions: Mutex::default(),
        };
        Self { device: Some(Arc::new(tables)), ..self.clone() }
    }

    /// Where its arithmetic runs, unless on the CPU.
    pub fn device(&self) -> Option<&Device> {
        self.device.as_ref().map(|tables| &tables.device)
    }

    /// The same polynomial, on this ring's device if it has one.
    pub fn place(&self, poly: &Poly) -> Poly {
        self.work().map_or_else(|| poly.clone(), |mut work| work.place(poly))
    }

    /// The same polynomial in the host's memory. It waits for the device that holds it.
    pub fn fetch(&self, poly: &Poly) -> Result<Poly, DeviceError> {
        if poly.blocks.is_empty() {
            return Ok(poly.clone());
        }
        let download = |block: &Arc<Block>| {
            let mut limb = self.buffer(block.len());
            block.device.turn().download(block, &mut limb).map(|()| limb)
        };
        Ok(Poly::new(&poly.basis, poly.blocks.iter().map(download).collect::<Result<_, _>>()?))
    }

    /// As [`Self::fetch`], but zeros if the device has failed, which it goes on reporting.
    pub fn fetch_or_zero(&self, poly: &Poly) -> Poly {
        let zeros = |block: &Arc<Block>| {
            let mut limb = self.buffer(block.len());
            limb.fill(0.0);
            limb
        };
        self.fetch(poly).unwrap_or_else(|_| Poly::new(&poly.basis, poly.blocks.iter().map(zeros).collect()))
    }

    /// Takes a turn on the device, if there is one.
    pub(crate) fn work(&self) -> Option<Work<'_>> {
        self.device.as_deref().map(|tables| Work { ring: self, tables, turn: tables.device.turn() })
    }
}

impl Poly {
    pub(super) fn of_blocks(
        basis: &[usize],
        blocks: impl IntoIterator<Item = impl Into<Arc<Block>>>,
    ) -> Self {
        Self {
            basis: basis.to_vec(),
            limbs: Vec::new(),
            blocks: blocks.into_iter().map(Into::into).collect(),
        }
    }

    pub(crate) fn restrict_blocks(&self, basis: &[usize]) -> Self {
        Self::of_blocks(basis, basis.iter().map(|&prime| self.block(prime).clone()))
    }

    pub(super) fn block(&self, prime: usize) -> &Arc<Block> {
        // Most bases count up from 0.
        let position = match self.basis.get(prime) {
            Some(&own) if own == prime => Some(prime),
            _ => self.basis.iter().rposition(|&own| own == prime),
        };
        &self.blocks[position.expect("an operand lacks a prime of the result")]
    }
}

impl Work<'_> {
    /// A prime and its reciprocal, as a record holds them.
    pub(super) fn field(&self, prime: usize) -> [u64; 2] {
        let value = self.ring.modulus(prime).value as f64;
        [value, 1.0 / value].map(f64::to_bits)
    }

    pub(super) fn place(&mut self, poly: &Poly) -> Poly {
        if poly.limbs.is_empty() {
            return poly.clone();
        }
        Poly::of_blocks(&poly.basis, poly.limbs.iter().map(|limb| self.turn.upload::<f64>(limb)))
    }

    /// [`Ring::uniform`].
    pub fn uniform(&mut self, seed: &Seed, basis: &[usize]) -> Poly {
        let degree = self.ring.degree();
        let key = seed.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        let mut launch =
            Launch::new(Entry::ExpandSeed, 1, Vec::from_iter([degree as u64].into_iter().chain(key)));
        let blocks = basis.iter().map(|&prime| {
            let (block, value) = (self.turn.block(degree), self.ring.modulus(prime).value);
            launch.record([block.address(), value, value.wrapping_neg() % value, prime as u64]);
            launch.values += degree;
            block
        });
        let poly = Poly::of_blocks(basis, blocks);
        self.turn.launch(launch);
        poly
    }

    /// [`Ring::conjugate`].
    pub fn conjugate(&mut self, poly: &Poly) -> Poly {
        let poly = self.place(poly);
        let longest = poly.blocks.iter().map(|block| block.len()).max().unwrap_or(0);
        let mut launch = Launch::new(Entry::Conjugate, longest.div_ceil(2 * THREADS), []);
        let blocks = poly.blocks.iter().map(|source| {
            let target = self.turn.block(source.len());
            launch.record([source.len() as u64 / 2, source.address(), target.address()]);
            launch.values += 2 * source.len();
            target
        });
        let conjugate = Poly::of_blocks(&poly.basis, blocks);
        self.turn.launch(launch);
        conjugate
    }
}
