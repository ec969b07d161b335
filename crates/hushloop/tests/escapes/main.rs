//! A status must mean what it says: `ok` is the plain model's token, and `out_of_range` has a cause.
//!
//! Each campaign simulates seeded jobs and judges them by the plain model. It works on the internal crates, so that a
//! model is loaded and calibrated once for all its jobs.

mod judge;
mod narrowed;
mod ordinary;
mod sweep;
