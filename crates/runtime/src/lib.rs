//! Runs a plan on ciphertexts, or on clear slots with modelled noise.
//!
//! One executor walks the schedule for both, so the simulator cannot drift from the real run. This crate knows
//! nothing of transformers and holds no secret. It is internal to `hushloop` and has no stable interface.

mod encrypted;
mod executor;
mod noise;
mod simulator;
#[cfg(test)]
mod tests;

pub use encrypted::run_encrypted;
pub use executor::Event;
pub use simulator::{Escape, simulate};
