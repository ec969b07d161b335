//! Runs a plan on ciphertexts, or on clear slots with modelled noise.
//!
//! One executor walks the schedule for both, so the simulator cannot drift from the real run. This crate knows
//! nothing of transformers and holds no secret. It is internal to `hushloop` and has no stable interface.

mod clear;
mod clear_request;
mod encrypted;
mod executor;
mod health;
mod lanes;
mod lowering;
mod noise;
mod ranks;
mod rehearsal;
mod resident;
mod simulation;
mod simulator;
mod sketch;
#[cfg(test)]
mod tests;
mod violation;

pub use clear_request::ClearRequest;
pub use encrypted::{EncryptedRun, KeptCache};
pub use executor::Event;
pub use health::{HEALTH_CAPACITY, HEALTH_UNIT};
pub use ranks::{Courier, Parcel, Role, Undeliverable};
pub use simulation::{SimulatedCache, simulate, simulate_lane, simulate_turn};
pub use violation::RangeViolation;
