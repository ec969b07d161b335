//! RNS-CKKS on vectors of real numbers: keys, encryption, evaluation and bootstrapping.
//!
//! Every level has one canonical scale, so callers never see scales. Operations on two ciphertexts
//! first bring them to the lower level. Misuse, such as a product at level 0, panics; damaged input
//! gives an error.
//!
//! This crate must not know models. It is internal to `hushloop`, and may change in any release.

mod bootstrap;
mod chebyshev;
mod ciphertext;
mod context;
mod evaluator;
mod keys;
mod matrix;
mod resident;
pub mod rlwe;
mod rotation;
mod secret;
mod switching;

pub use ciphertext::{Ciphertext, ResultCiphertext, SeededCiphertext};
pub use context::Context;
pub use evaluator::Evaluator;
pub use hushloop_ring::{device, idle_bytes};
pub use matrix::Diagonals;
pub use resident::Resident;
pub use secret::SecretKey;

/// The instruction set that the arithmetic runs on: `avx512`, `avx2` or `portable`.
pub fn kernel_name() -> &'static str {
    hushloop_ring::Kernel::selected().name()
}
