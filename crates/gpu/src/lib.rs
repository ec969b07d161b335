//! Kernels for residue arithmetic on a GPU, and the CUDA and OpenCL drivers that run them.
//!
//! This crate works on *limbs*: arrays of residues modulo one prime, each in a [`Block`] of device memory. It must not
//! know polynomials, ciphertexts or secrets. It is internal to `hushloop`, and may change in any release.
//!
//! # The contract with its caller
//!
//! `hushloop-ring` opens a [`Device`], takes a [`Turn`] for each operation on polynomials, and calls the turn's
//! kernels.
//!
//! - **Same residues.** A residue is an integer in an `f64`, under a prime below 2^50. Limbs are in the order that
//!   the CPU kernels use, and every kernel gives the same residues as they do. The one parity suite,
//!   `hushloop_ring::device::check_kernels`, compares the two.
//! - **In order.** Work runs in the order of the calls. A call only enqueues it; [`Turn::download`] and
//!   [`Device::finish`] wait for it.
//! - **Blocks.** A block must live until the call that names it has returned. After that it may be dropped, even if
//!   the kernel has yet to run.
//! - **The first failure is kept.** Kernels return no errors. After a failure all later work is dropped, and
//!   [`Device::status`] and whatever waits report it. Nothing falls back to the CPU.
//! - **No secrets.** Device memory is never wiped.
//!
//! # The contract with a driver
//!
//! A driver compiles [`program::source`] and implements [`driver::Driver`], which only moves bytes and starts kernels.
//! [`Device::new`] adds the memory pool, the batching of launches and the handling of failures.

mod api;
mod block;
mod choice;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
pub mod driver;
mod error;
#[cfg(feature = "opencl")]
mod opencl;
mod ops;
mod pool;
pub mod program;
mod queue;
mod turn;

pub use api::Api;
pub use block::Block;
#[cfg(feature = "cuda")]
pub use cuda::compile_for_cuda;
pub use device::Device;
pub use error::DeviceError;
pub use ops::{
    Conversions, DeviceMatrix, Diagonal, Operand, Prime, RotationRing, RotationState, SlotIndex,
    SumsOfProducts, Transform,
};
pub use queue::Traffic;
pub use turn::Turn;
