//! Polynomials modulo `X^N + 1` and a set of primes: transforms, base conversion and sampling.
//!
//! A [`Poly`] holds evaluations. Entry `2j` of a limb is the value at `ψ^(5^j)`, and entry `2j + 1` the
//! value at its inverse. In that order a rotation of the slots is a cyclic shift, which costs nothing,
//! and an element of a subring is periodic, so that one period stands for it.
//!
//! Nearly all arithmetic is one operation on whole polynomials, [`Ring::evaluate`].
//!
//! This crate must not know ciphertexts. It is internal to `hushloop`, and may change in any release.

mod buffer;
pub mod device;
mod embedding;
mod evaluation;
mod kernel;
mod lift;
mod modulus;
mod packing;
mod poly;
pub mod profile;
mod ring;
mod rotation;
mod sampling;
mod subring;
mod sum;

pub use buffer::idle_bytes;
pub use embedding::{Complex, slot_twiddles};
pub use kernel::Kernel;
pub use lift::ModUp;
pub use poly::{Coefficients, Poly};
pub use ring::{Ring, SHORTEST_PERIOD, Scalar};
pub use rotation::{ROTATION_DIGIT_BITS, Rotation, RotationKey, RotationStep};
pub use sampling::Seed;
pub use subring::DIGIT_BITS;
pub use sum::{Factor, Sum};
