//! RNS-CKKS on vectors of real numbers: keys, encryption, evaluation and bootstrapping.
//!
//! CKKS (Cheon, Kim, Kim and Song, <https://eprint.iacr.org/2016/421>) encrypts a vector `x` as a pair of polynomials
//! with `c0 + c1·s = encode(Δ·x) + e` modulo `Q`. A product has the scale `Δ²`, and *rescaling* divides it by one
//! prime of `Q`, which spends a level. All arithmetic is done prime by prime (<https://eprint.iacr.org/2018/931>).
//!
//! Every level has one canonical scale, so callers never see scales. Operations on two ciphertexts
//! first bring them to the lower level. Misuse, such as a product at level 0, panics; damaged input
//! gives an error.
//!
//! This crate must not know models. It is internal to `hushloop`, and may change in any release.

mod bootstrap;
mod chebyshev;
mod ciphertext;
mod complex;
mod context;
mod diagonals;
mod evaluator;
mod keys;
mod matrix;
mod pair;
mod refresh;
mod resident;
mod result;
pub mod rlwe;
mod rotation;
mod secret;
mod switching;
mod waves;

pub use ciphertext::{Ciphertext, SeededCiphertext};
pub use context::Context;
pub use diagonals::{Diagonals, Resident};
pub use evaluator::Evaluator;
pub use hushloop_ring::{device, idle_bytes};
pub use result::ResultCiphertext;
pub use secret::SecretKey;
pub use waves::Waves;

/// The instruction set that the arithmetic runs on: `avx512`, `avx2`, `neon` or `portable`.
pub fn kernel_name() -> &'static str {
    hushloop_ring::Kernel::selected().name()
}
