//! The device's memory, handed out by the host without a call to the driver.
//!
//! A block can be given out again as soon as it is dropped, even if kernels that use it have yet to run:
//! there is one queue, so they run before those of its next owner.

use std::collections::BTreeMap;

use super::Device;
use super::driver::Address;

/// Every block is a multiple of the shortest limb, which keeps all of them aligned.
pub(super) const GRAIN: u64 = 512;

#[derive(Default)]
pub(super) struct Pool {
    /// By size. The last one in is the likeliest to be in the device's cache. Nearly all blocks are limbs
    /// of a few lengths, so neighbours are never joined.
    free: BTreeMap<u64, Vec<Address>>,
    pub capacity: u64,
    pub used: u64,
    pub peak: u64,
}

impl Pool {
    pub fn add_region(&mut self, start: Address, bytes: u64) {
        self.capacity += bytes;
        self.free.entry(bytes / GRAIN * GRAIN).or_default().push(start);
    }

    /// Cuts a block from the smallest free one that holds it.
    pub fn take(&mut self, bytes: u64) -> Option<Address> {
        let (&size, addresses) = self.free.range_mut(bytes..).next()?;
        let address = addresses.pop().expect("no list is empty");
        if addresses.is_empty() {
            self.free.remove(&size);
        }
        if size > bytes {
            self.free.entry(size - bytes).or_default().push(address + bytes);
        }
        self.used += bytes;
        self.peak = self.peak.max(self.used);
        Some(address)
    }
}

/// A part of the pool.
pub(crate) struct Block {
    pub(super) device: Device,
    /// None after the device has failed, when nothing is launched any more.
    pub(super) start: Option<Address>,
    pub(super) bytes: u64,
}

impl Block {
    pub(super) fn address(&self) -> Address {
        self.start.unwrap_or_default()
    }

    /// The `f64` values that it holds.
    pub(crate) fn len(&self) -> usize {
        self.bytes as usize / size_of::<f64>()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            let mut pool = self.device.pool();
            pool.used -= self.bytes;
            pool.free.entry(self.bytes).or_default().push(start);
        }
    }
}
