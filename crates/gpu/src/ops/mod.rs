//! The kernels as methods of a [`Turn`]. Only this module knows how their arguments lie on the tape.
//!
//! Each file writes the headers and records that a file of `kernels/` reads.

mod encoding;
mod pointwise;
mod rotation;
mod sampling;
mod transform;

pub use encoding::{DeviceMatrix, Diagonal, SlotIndex};
pub use pointwise::{Conversions, Operand, SumsOfProducts};
pub use rotation::{RotationRing, RotationState};
pub use transform::Transform;

use crate::{Block, Turn};

/// A prime, with the twiddles of its transform on the device.
pub struct Prime {
    value: u64,
    twiddles: Block,
}

impl Prime {
    /// `twiddles` are in the order of the CPU kernels, where the first entry is unused.
    pub fn new(turn: &mut Turn, value: u64, twiddles: &[f64]) -> Self {
        // The first entry becomes the inverse of the second, so that every twiddle has its inverse beside it.
        let mut twiddles = twiddles.to_vec();
        twiddles[0] = -twiddles[1];
        Self { value, twiddles: turn.upload(&twiddles) }
    }

    /// The prime and its reciprocal, as a record holds them.
    fn field(&self) -> [u64; 2] {
        [self.value as f64, 1.0 / self.value as f64].map(f64::to_bits)
    }
}
