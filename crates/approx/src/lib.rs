//! Polynomial fits, inverse iterations and lookup tables, worked out in the clear.
//!
//! This crate knows nothing of ciphertexts. It is internal to `hushloop` and has no stable interface.

mod cosines;
mod interval;
mod least_squares;
mod lut;
mod series;
mod sharpening;

pub use cosines::Cosines;
pub use interval::Interval;
pub use least_squares::LeastSquares;
pub use lut::{Cell, Function, Grid, Lut, LutError, REACH, Segment, Tolerance};
pub use series::{FitError, Series, series_depth};
pub use sharpening::{Round, Sharpening};
