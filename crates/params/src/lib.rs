//! Encryption presets: their primes, keys, security, noise and costs.
//!
//! This crate holds numbers only. It must not know models or ciphertext data. It is internal to
//! `hushloop`, and may change in any release.

mod chain;
mod cost;
mod key_set;
mod preset;
mod security;
mod tables;

pub use chain::Chain;
pub use cost::{Cost, Noise};
pub use key_set::{FourierStage, KeyPurpose, KeySpec};
pub use preset::{ParamsError, Preset};
pub use security::{KeySecurity, NOISE_DEVIATION, OVERFLOW_BOUND, SPARSE_WEIGHT, SecretKind};
pub use tables::TableParams;
