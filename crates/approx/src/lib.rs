//! Polynomial fits and inverse iterations, worked out in the clear.
//!
//! This crate knows nothing of ciphertexts. It is internal to `hushloop` and has no stable interface.

mod interval;
mod least_squares;
mod series;
mod sharpening;

pub use interval::Interval;
pub use least_squares::LeastSquares;
pub use series::{FitError, Series, series_depth};
pub use sharpening::{Round, Sharpening};
