//! A transformer's layers as graphs of slot-wise operations, and the calibration that their approximations need.
//!
//! [`calibrate`] finds where the model's activations lie. [`Transformer`] turns the weights and those ranges into a
//! [`Circuit`](hushloop_graph::Circuit), which writes one graph for each pass.
//!
//! This crate knows the depth of its operations, but no levels or keys. It is internal to `hushloop` and has no stable
//! interface.

mod calibration;
mod error;
mod gumbel;
mod layers;
mod layout;
mod prefix;
mod selection;
mod transformer;
mod tuning;

pub use calibration::{Calibration, calibrate, calibrate_for, calibration_bytes};
pub use error::CircuitError;
pub use gumbel::{NOISE_RANGE, NOISE_UNIT};
pub use layout::{check_fit, layout_of, most_sequences, shape_of};
pub use prefix::PublicCache;
pub use selection::Selection;
pub use transformer::Transformer;
pub use tuning::{Tuning, calibrate_tuned};
