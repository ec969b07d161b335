//! Dense arithmetic on clear numbers: a matrix product, and loops that use the widest vector instructions.
//!
//! The plain model and the simulator share these kernels. This crate knows nothing of models or of cryptography. It is
//! internal to `hushloop` and has no stable interface.

mod product;
mod vectors;

pub use product::{View, multiply};
pub use vectors::vectorized;
