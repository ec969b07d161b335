//! An open device, and the size of its pool.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::driver::Opened;
use crate::pool::Pool;
use crate::queue::Queue;
use crate::{Api, DeviceError, Traffic};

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

impl Device {
    /// Loads the driver and compiles the kernels. Without an `ordinal`, it takes the process's local rank under
    /// Open MPI or Slurm, modulo the number of devices, or else the first.
    pub fn open(api: Api, ordinal: Option<usize>) -> Result<Self, DeviceError> {
        let open: Option<fn(_) -> Result<Opened, DeviceError>> = match api {
            #[cfg(feature = "cuda")]
            Api::Cuda => Some(crate::cuda::open),
            #[cfg(feature = "opencl")]
            Api::OpenCl => Some(crate::opencl::open),
            #[cfg(not(all(feature = "cuda", feature = "opencl")))]
            _ => None,
        };
        Ok(Self::new(api, open.ok_or(DeviceError::NotBuilt(api))?(ordinal)?))
    }

    /// The device of a driver that is already open.
    pub fn new(api: Api, opened: Opened) -> Self {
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
        let mut queue = self.queue();
        let (free, pool) = (queue.ask(|driver| driver.free_bytes())?, self.pool());
        let available = free + if pool.used == 0 { pool.capacity } else { 0 };
        if bytes <= available { Ok(()) } else { Err(self.shortage(bytes, available)) }
    }

    /// Takes `bytes` for the pool, in place of an idle pool or beside one that is in use.
    pub fn reserve(&self, bytes: u64) -> Result<(), DeviceError> {
        self.release()?;
        let mut queue = self.queue();
        let available = queue.ask(|driver| driver.free_bytes())?;
        if bytes <= available { self.grow(&mut queue, bytes) } else { Err(self.shortage(bytes, available)) }
    }

    /// Gives the pool back, unless it is in use. A pool that ran out is forgotten with it.
    pub fn release(&self) -> Result<(), DeviceError> {
        let mut queue = self.queue();
        if self.pool().used == 0 {
            queue.then(|_| Ok(()));
            queue.failure.take_if(|failure| matches!(failure, DeviceError::TooLittleMemory { .. }));
            queue.then(|driver| driver.release());
            *self.pool() = Pool::default();
        }
        queue.status()
    }

    /// The most of the present pool that has been in use, in bytes.
    pub fn peak_bytes(&self) -> u64 {
        self.pool().peak
    }

    /// The first failure so far. It does not wait.
    pub fn status(&self) -> Result<(), DeviceError> {
        self.queue().status()
    }

    /// Waits for all work, and gives the first failure.
    pub fn finish(&self) -> Result<(), DeviceError> {
        let mut queue = self.queue();
        queue.then(|driver| driver.finish());
        queue.status()
    }

    /// The counters.
    pub fn traffic(&self) -> Traffic {
        self.queue().traffic
    }

    /// Adds `bytes` to the pool. The driver must have that much free.
    pub(crate) fn grow(&self, queue: &mut Queue, mut bytes: u64) -> Result<(), DeviceError> {
        while bytes > 0 {
            let (start, size) = queue.ask(|driver| driver.allocate(bytes))?;
            self.pool().add_region(start, size);
            bytes -= size;
        }
        Ok(())
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn shortage(&self, needed: u64, available: u64) -> DeviceError {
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
