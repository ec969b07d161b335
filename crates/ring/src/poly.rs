//! The forms of a polynomial. They are plain data, on which the CPU and a device both work.

use std::sync::{Arc, OnceLock};

use hushloop_gpu::Block;

use crate::buffer::{Buffer, Limb};
use crate::kernel::LEAF;

/// The fewest slots that can stand for a periodic vector.
pub const SHORTEST_PERIOD: usize = LEAF / 2;

/// A polynomial as its evaluations modulo some primes: one *limb* for each, named by the prime's index.
///
/// Limbs are immutable and shared, so cloning a polynomial or dropping primes copies nothing.
#[derive(Clone)]
pub struct Poly {
    pub(crate) basis: Vec<usize>,
    storage: Storage,
}

/// Where the limbs are. Their order is that of the basis.
#[derive(Clone)]
enum Storage {
    Host(Vec<Arc<Limb>>),
    Device(Vec<Arc<Block>>),
}

impl Poly {
    pub(crate) fn new(basis: &[usize], limbs: Vec<Buffer>) -> Self {
        let limbs = limbs.into_iter().map(|limb| Arc::new(limb.into())).collect();
        Self { basis: basis.to_vec(), storage: Storage::Host(limbs) }
    }

    pub(crate) fn of_blocks(
        basis: &[usize],
        blocks: impl IntoIterator<Item = impl Into<Arc<Block>>>,
    ) -> Self {
        Self { basis: basis.to_vec(), storage: Storage::Device(blocks.into_iter().map(Into::into).collect()) }
    }

    /// The indices of its primes.
    pub fn basis(&self) -> &[usize] {
        &self.basis
    }

    /// The same polynomial modulo some of its primes.
    pub fn restrict(&self, basis: &[usize]) -> Poly {
        let storage = match self.storage {
            Storage::Host(_) => Storage::Host(basis.iter().map(|&prime| self.limb(prime).clone()).collect()),
            Storage::Device(_) => {
                Storage::Device(basis.iter().map(|&prime| self.block(prime).clone()).collect())
            }
        };
        Self { basis: basis.to_vec(), storage }
    }

    /// Its limbs, or none if it is on a device.
    pub(crate) fn host_limbs(&self) -> &[Arc<Limb>] {
        if let Storage::Host(limbs) = &self.storage { limbs } else { &[] }
    }

    /// Its limbs, or none if it is on the host.
    pub(crate) fn blocks(&self) -> &[Arc<Block>] {
        if let Storage::Device(blocks) = &self.storage { blocks } else { &[] }
    }

    pub(crate) fn limb_length(&self) -> usize {
        match &self.storage {
            Storage::Host(limbs) => limbs[0].len(),
            Storage::Device(blocks) => blocks[0].length(),
        }
    }

    fn find(&self, prime: usize) -> Option<&Arc<Limb>> {
        self.basis.iter().position(|&own| own == prime).map(|position| &self.host_limbs()[position])
    }

    pub(crate) fn limb(&self, prime: usize) -> &Arc<Limb> {
        self.find(prime).expect("an operand lacks a prime of the result")
    }

    pub(crate) fn block(&self, prime: usize) -> &Arc<Block> {
        // Most bases count up from 0.
        let position = match self.basis.get(prime) {
            Some(&own) if own == prime => Some(prime),
            _ => self.basis.iter().rposition(|&own| own == prime),
        };
        &self.blocks()[position.expect("an operand lacks a prime of the result")]
    }
}

/// A constant, as its residue modulo every prime of a ring.
#[derive(Clone)]
pub struct Scalar(pub(crate) Vec<u64>);

/// A polynomial as integer coefficients, in the order that the transforms use.
///
/// If there are fewer than the ring's degree, it lies in the subring of that degree.
pub struct Coefficients(pub(crate) Buffer);

impl Coefficients {
    /// The coefficients. [`Ring::exponent`](crate::Ring::exponent) gives the power of `X` of each.
    pub fn values(&self) -> &[f64] {
        &self.0
    }
}

/// A polynomial over the integers, ready to be evaluated modulo any prime: the result of ModUp, or a plaintext.
///
/// [`Ring::evaluate`](crate::Ring::evaluate) makes each limb just before using it, so that the limb never travels to
/// main memory.
pub struct ModUp(pub(crate) Form);

pub(crate) enum Form {
    Integers(Coefficients),
    /// With `Q` the product of the primes `q_i` of `poly`, the integer is `Σ shares_i·Q/q_i` modulo `Q`.
    Residues {
        poly: Poly,
        shares: Vec<Buffer>,
    },
    Device(DeviceModUp),
}

/// The same two forms in a device's memory.
pub(crate) enum DeviceModUp {
    Integers(Block),
    /// The shares are computed when an evaluation first needs them.
    Residues {
        poly: Poly,
        shares: OnceLock<Vec<Block>>,
    },
}

impl From<DeviceModUp> for ModUp {
    fn from(form: DeviceModUp) -> Self {
        Self(Form::Device(form))
    }
}

impl From<Coefficients> for ModUp {
    fn from(coefficients: Coefficients) -> Self {
        Self(Form::Integers(coefficients))
    }
}

impl ModUp {
    /// The limb at `prime`, if it exists already.
    pub(crate) fn known_limb(&self, prime: usize) -> Option<&Limb> {
        match &self.0 {
            Form::Integers(_) | Form::Device(_) => None,
            Form::Residues { poly, .. } => poly.find(prime).map(|limb| &**limb),
        }
    }
}
