//! What a driver must do, and the program that it must compile.
#![cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code, reason = "no driver is built"))]

use super::DeviceError;
use crate::kernel::{GROUP, MOST_SHARES};

/// The threads of every work-group.
pub(super) const THREADS: usize = 256;

/// The values that a work-group holds at once: eight for each thread.
pub(super) const TILE: usize = 8 * THREADS;

/// The largest ring of a blind rotation. Its limb fills the 32 KiB of shared memory that OpenCL promises.
pub(super) const ROTATION_DEGREE: usize = 4096;

/// The size of the tape, which carries the kernels' arguments, and the most that one write takes.
pub(super) const TRANSFER_BYTES: usize = 4 << 20;

/// The writes that can be under way. The host runs no further ahead of the device.
pub(super) const TRANSFERS: usize = 16;

/// A place in the device's memory, in bytes, as the kernels read it.
pub(super) type Address = u64;

/// A kernel of the program.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    Forward,
    Inverse,
    SumProducts,
    ConvertBase,
    Conjugate,
    ExpandSeed,
    GatherDiagonal,
    EncodeSlots,
    SplitDigits,
    RotationDigits,
    RotationProduct,
}

impl Entry {
    /// In the order of the variants.
    pub const NAMES: [&str; 11] = [
        "forward",
        "inverse",
        "sum_products",
        "convert_base",
        "conjugate",
        "expand_seed",
        "gather_diagonal",
        "encode_slots",
        "split_digits",
        "rotation_digits",
        "rotation_product",
    ];
}

/// The one source of all kernels, which is both OpenCL C and CUDA C++.
pub(super) fn source() -> String {
    let constants = [
        ("THREADS", THREADS),
        ("TILE_BITS", TILE.ilog2() as usize),
        ("ROTATION_DEGREE", ROTATION_DEGREE),
        ("GROUP", GROUP),
        ("MOST_SHARES", MOST_SHARES),
    ];
    let files = [
        include_str!("kernels/dialect.cl"),
        include_str!("kernels/field.cl"),
        include_str!("kernels/transform.cl"),
        include_str!("kernels/pointwise.cl"),
        include_str!("kernels/sampling.cl"),
        include_str!("kernels/encoding.cl"),
        include_str!("kernels/rotation.cl"),
    ];
    constants.map(|(name, value)| format!("#define {name} {value}\n")).concat() + &files.concat()
}

/// A device that a driver has opened.
pub(super) struct Opened {
    pub driver: Box<dyn Driver>,
    pub ordinal: usize,
    pub name: String,
    pub is_processor: bool,
    pub shares_host_memory: bool,
}

/// One device with the compiled program and one queue. Writes, launches and reads happen in the order of
/// their calls, and only `read`, `finish` and `release` need wait for them.
pub(super) trait Driver: Send {
    /// The bytes that further regions can have.
    fn free_bytes(&mut self) -> Result<u64, DeviceError>;
    /// Adds a region of at most `bytes`, and gives its start and size.
    fn allocate(&mut self, bytes: u64) -> Result<(Address, u64), DeviceError>;
    /// Frees every region.
    fn release(&mut self) -> Result<(), DeviceError>;
    /// Writes up to [`TRANSFER_BYTES`] to a region, or without an address to the start of the tape.
    fn write(&mut self, to: Option<Address>, bytes: &[u8]) -> Result<(), DeviceError>;
    fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<(), DeviceError>;
    /// Starts work-groups whose arguments lie at word `start` of the tape.
    fn launch(&mut self, entry: Entry, groups: usize, start: u32) -> Result<(), DeviceError>;
    fn finish(&mut self) -> Result<(), DeviceError>;
}
