//! Polynomials on a GPU, through CUDA or OpenCL.
//!
//! [`Ring::on`](crate::Ring::on) gives a ring whose operations launch kernels and whose results stay on the
//! device. They have the same residues as the CPU's.

mod check;
mod choice;
#[cfg(feature = "cuda")]
mod cuda;
mod driver;
mod encoding;
mod error;
mod evaluation;
mod lifting;
#[cfg(feature = "opencl")]
mod opencl;
mod pool;
mod queue;
mod residence;
mod rotation;
#[cfg(test)]
mod tests;
mod transform;

use std::fmt;
use std::ops::Sub;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use check::{KernelCheck, check_kernels};
pub use choice::Api;
#[cfg(feature = "cuda")]
pub use cuda::compile_for_cuda;
use driver::Opened;
pub use encoding::{DeviceMatrix, Diagonal, SlotIndex};
pub use error::DeviceError;
pub(crate) use lifting::DeviceModUp;
pub(crate) use pool::Block;
use pool::Pool;
use queue::{Queue, Turn};
pub(crate) use residence::DeviceTables;

/// An open device with its compiled kernels and its pool of memory. Clones share it.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    api: Api,
    ordinal: usize,
    name: String,
    is_processor: bool,
    shares_host_memory: bool,
    /// Never locked while the pool is.
    queue: Mutex<Queue>,
    pool: Mutex<Pool>,
}

/// What a device has been given since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Kernel launches.
    pub launches: u64,
    /// What the kernels read and wrote in the device's memory, with each operand counted once a launch.
    pub kernel_bytes: u64,
    /// The launches' arguments: addresses and constants.
    pub argument_bytes: u64,
    /// All else that went to the device.
    pub uploaded_bytes: u64,
    /// All that came back.
    pub downloaded_bytes: u64,
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            launches: self.launches - earlier.launches,
            kernel_bytes: self.kernel_bytes - earlier.kernel_bytes,
            argument_bytes: self.argument_bytes - earlier.argument_bytes,
            uploaded_bytes: self.uploaded_bytes - earlier.uploaded_bytes,
            downloaded_bytes: self.downloaded_bytes - earlier.downloaded_bytes,
        }
    }
}

impl Device {
    /// Loads the driver and compiles the kernels. Without an `ordinal`, it takes the process's local rank under
    /// Open MPI or Slurm, modulo the number of devices, or else the first.
    pub fn open(api: Api, ordinal: Option<usize>) -> Result<Self, DeviceError> {
        let open: Option<fn(_) -> Result<Opened, DeviceError>> = match api {
            #[cfg(feature = "cuda")]
            Api::Cuda => Some(cuda::open),
            #[cfg(feature = "opencl")]
            Api::OpenCl => Some(opencl::open),
            #[cfg(not(all(feature = "cuda", feature = "opencl")))]
            _ => None,
        };
        Ok(Self::new(api, open.ok_or(DeviceError::NotBuilt(api))?(ordinal)?))
    }

    fn new(api: Api, opened: Opened) -> Self {
        let Opened { driver, ordinal, name, is_processor, shares_host_memory } = opened;
        let (queue, pool) = (Mutex::new(Queue::new(driver)), Mutex::default());
        Self(Arc::new(Shared { api, ordinal, name, is_processor, shares_host_memory, queue, pool }))
    }

    /// Whether its pool comes out of the machine's own memory.
    pub fn shares_host_memory(&self) -> bool {
        self.0.shares_host_memory
    }

    /// Checks that [`Self::reserve`] could have `bytes`, and takes none.
    pub fn require(&self, bytes: u64) -> Result<(), DeviceError> {
        let mut turn = self.turn();
        let (free, pool) = (turn.queue.ask(|driver| driver.free_bytes())?, self.pool());
        let available = free + if pool.used == 0 { pool.capacity } else { 0 };
        if bytes <= available { Ok(()) } else { Err(self.shortage(bytes, available)) }
    }

    /// Takes `bytes` for the pool, in place of an idle pool or beside one that is in use.
    pub fn reserve(&self, bytes: u64) -> Result<(), DeviceError> {
        self.release()?;
        let mut turn = self.turn();
        let available = turn.queue.ask(|driver| driver.free_bytes())?;
        if bytes <= available { turn.grow(bytes) } else { Err(self.shortage(bytes, available)) }
    }

    /// Gives the pool back, unless it is in use. A pool that ran out is forgotten with it.
    pub fn release(&self) -> Result<(), DeviceError> {
        let mut turn = self.turn();
        if self.pool().used == 0 {
            turn.queue.then(|_| Ok(()));
            turn.queue.failure.take_if(|failure| matches!(failure, DeviceError::TooLittleMemory { .. }));
            turn.queue.then(|driver| driver.release());
            *self.pool() = Pool::default();
        }
        turn.queue.status()
    }

    /// The most of the present pool that has been in use, in bytes.
    pub fn peak_bytes(&self) -> u64 {
        self.pool().peak
    }

    /// The first failure so far. It does not wait.
    pub fn status(&self) -> Result<(), DeviceError> {
        self.turn().queue.status()
    }

    /// Waits for all work, and gives the first failure.
    pub fn finish(&self) -> Result<(), DeviceError> {
        let mut turn = self.turn();
        turn.queue.then(|driver| driver.finish());
        turn.queue.status()
    }

    /// The counters.
    pub fn traffic(&self) -> Traffic {
        self.turn().queue.traffic
    }

    fn turn(&self) -> Turn<'_> {
        Turn { device: self, queue: self.0.queue.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shortage(&self, needed: u64, available: u64) -> DeviceError {
        DeviceError::TooLittleMemory { name: self.to_string(), needed, available }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { api, ordinal, name, is_processor, .. } = &*self.0;
        write!(out, "{}:{ordinal} ({name}{})", api.feature(), if *is_processor { ", a CPU" } else { "" })
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
