//! What a driver must do.

use crate::DeviceError;
use crate::program::Entry;

/// The size of the tape, which carries the kernels' arguments, and the most that one write takes.
pub const TRANSFER_BYTES: usize = 4 << 20;

/// The writes that can be under way. The host runs no further ahead of the device.
pub const TRANSFERS: usize = 16;

/// A place in the device's memory, in bytes, as the kernels read it.
pub type Address = u64;

/// A device that a driver has opened.
pub struct Opened {
    /// The driver, with the program compiled.
    pub driver: Box<dyn Driver>,
    /// Its number among the devices that the driver lists.
    pub ordinal: usize,
    /// The driver's name for it.
    pub name: String,
    /// Whether it is in fact a CPU.
    pub is_processor: bool,
    /// Whether its memory is the host's.
    pub shares_host_memory: bool,
}

/// One device with the compiled program and one queue. Writes, launches and reads happen in the order of
/// their calls, and only `read`, `finish` and `release` need to wait for them. A *region* is one allocation of
/// device memory. The *tape* is a buffer of [`TRANSFER_BYTES`] that the driver allocates for itself.
pub trait Driver: Send {
    /// The bytes that further regions can have.
    fn free_bytes(&mut self) -> Result<u64, DeviceError>;
    /// Adds a region of at most `bytes`, and gives its start and size.
    fn allocate(&mut self, bytes: u64) -> Result<(Address, u64), DeviceError>;
    /// Frees every region.
    fn release(&mut self) -> Result<(), DeviceError>;
    /// Writes up to [`TRANSFER_BYTES`] to a region, or without an address to the start of the tape.
    fn write(&mut self, to: Option<Address>, bytes: &[u8]) -> Result<(), DeviceError>;
    /// Waits for all earlier work, and then fills `bytes` from a region.
    fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<(), DeviceError>;
    /// Starts work-groups whose arguments lie at word `start` of the tape.
    fn launch(&mut self, entry: Entry, groups: usize, start: u32) -> Result<(), DeviceError>;
    /// Waits for all earlier work.
    fn finish(&mut self) -> Result<(), DeviceError>;
}
