//! A language model's decoding step as a graph of slot-wise operations.
//!
//! [`calibrate`] finds where the model's activations lie, and [`Transformer`] turns weights and ranges into
//! one [`graph::Graph`] for each [`Pass`]. This crate knows the depth of its operations but no levels, keys
//! or threads. It is internal to `hushloop` and has no stable interface.

pub mod attending;
mod calibration;
mod error;
pub mod graph;
mod layout;
pub mod linear;
pub mod lookup;
mod pass;
mod products;
mod selection;
mod transformer;

pub use calibration::{Calibration, Tuning, calibrate, calibrate_for, calibrate_tuned, calibration_bytes};
pub use error::CircuitError;
pub use hushloop_dense::vectorized;
pub use layout::{Layout, check_fit, most_sequences};
pub use pass::{Form, Padding, Pass, Product};
pub use selection::Selection;
pub use transformer::{NOISE_RANGE, NOISE_UNIT, PublicCache, Transformer};
