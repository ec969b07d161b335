//! Encryption presets: their rings, primes, keys, security, noise and costs.
//!
//! A preset is data. It is written as a [`PresetLiteral`], which [`Preset::new`] checks once and turns into the
//! immutable [`Preset`] that all other crates read. To add one, add its literal to the list in `named.rs`.
//!
//! This crate holds numbers only. It must not know models or ciphertext data. It is internal to
//! `hushloop`, and may change in any release.

mod chain;
mod checks;
mod cost;
mod error;
mod key_set;
mod literal;
mod lut;
mod named;
mod preset;
mod primes;
mod security;
mod sketch;

pub use chain::Chain;
pub use cost::{Cost, FEWEST_FOLDED, Noise};
pub use error::ParamsError;
pub use key_set::{FourierStage, KeyPurpose, KeySpec};
pub use literal::{BootstrapParams, ChainLiteral, CostTable, LutParams, PresetLiteral};
pub use preset::Preset;
pub use security::{KeySecurity, NOISE_DEVIATION, SecretKind};
pub use sketch::{Bucket, Sketch};
