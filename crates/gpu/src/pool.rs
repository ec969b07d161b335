//! The device's memory, handed out by the host without a call to the driver.
//!
//! A block can be given out again as soon as it is dropped, even if kernels that use it have yet to run:
//! there is one queue, so they run before those of its next owner.

use std::collections::BTreeMap;

use crate::driver::Address;

/// Every block is a multiple of the shortest limb, which keeps all of them aligned.
pub(crate) const GRAIN: u64 = 512;

#[derive(Default)]
pub(crate) struct Pool {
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

    /// Takes back what [`Self::take`] gave.
    pub fn give_back(&mut self, start: Address, bytes: u64) {
        self.used -= bytes;
        self.free.entry(bytes).or_default().push(start);
    }
}
