//! An owned piece of device memory.

use crate::Device;
use crate::driver::Address;

/// A part of a device's pool, to which it returns when it is dropped.
pub struct Block {
    pub(crate) device: Device,
    /// None after the device has failed, when nothing is launched any more.
    pub(crate) start: Option<Address>,
    pub(crate) bytes: u64,
}

impl Block {
    pub(crate) fn address(&self) -> Address {
        self.start.unwrap_or_default()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of `f64` values that it holds.
    pub fn length(&self) -> usize {
        self.bytes as usize / size_of::<f64>()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            self.device.pool().give_back(start, self.bytes);
        }
    }
}
