//! Polynomials modulo `X^N + 1` in a residue number system (RNS): NTTs, base conversion and sampling.
//!
//! A [`Poly`] holds evaluations. Entry `2j` of a limb is the value at `ψ^(5^j)`, and entry `2j + 1` the
//! value at its inverse. In that order a rotation of the slots is a cyclic shift, which costs nothing,
//! and an element of a subring is periodic, so that one period stands for it.
//!
//! Nearly all arithmetic is one operation on whole polynomials, [`Ring::evaluate`]. It runs on SIMD kernels, or on
//! a GPU if the ring is put on a [`device`].
//!
//! This crate must not know ciphertexts, nor how a device is driven. It is internal to `hushloop`, and may change in
//! any release.

mod backend;
mod buffer;
mod compact;
mod compacting;
pub mod device;
mod embedding;
mod evaluation;
mod kernel;
mod mod_up;
mod modulus;
mod packing;
mod poly;
mod precomputed;
pub mod profile;
mod ring;
mod rotation;
mod rotation_key;
mod sampling;
mod subring;
mod sum;
mod tally;

pub use buffer::idle_bytes;
pub use compact::CompactPoly;
pub use kernel::Kernel;
pub use poly::{Coefficients, ModUp, Poly, SHORTEST_PERIOD, Scalar};
pub use precomputed::{Complex, slot_twiddles};
pub use ring::Ring;
pub use rotation_key::{ROTATION_DIGIT_BITS, Rotation, RotationKey, RotationStep};
pub use sampling::Seed;
pub use subring::DIGIT_BITS;
pub use sum::{Factor, Sum};
