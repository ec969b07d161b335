//! Exclusive use of a device for one operation: taking memory, and moving values there and back.

use std::sync::MutexGuard;

use crate::driver::{Address, TRANSFER_BYTES};
use crate::pool::GRAIN;
use crate::queue::Queue;
use crate::{Block, Device, DeviceError};

impl Device {
    /// Waits until no other thread has a turn. A thread must not take a second turn while it holds one.
    pub fn turn(&self) -> Turn<'_> {
        Turn { device: self, queue: self.queue() }
    }
}

/// The use of the queue for one operation. Other threads wait meanwhile, so only one has temporaries.
pub struct Turn<'a> {
    device: &'a Device,
    pub(crate) queue: MutexGuard<'a, Queue>,
}

impl Turn<'_> {
    /// A block for `length` values, which holds arbitrary ones.
    pub fn block(&mut self, length: usize) -> Block {
        let bytes = ((length * size_of::<f64>()) as u64).max(1).next_multiple_of(GRAIN);
        let taken = self.device.pool().take(bytes);
        Block { device: self.device.clone(), start: taken.or_else(|| self.take_beyond(bytes)), bytes }
    }

    /// Grows a pool that was reserved too small, as long as the device has room.
    fn take_beyond(&mut self, bytes: u64) -> Option<Address> {
        self.queue.status().ok()?;
        let capacity = self.device.pool().capacity;
        let grown = self.queue.driver.free_bytes().and_then(|free| {
            let step = (capacity / 4).max(64 << 20).min(free).max(bytes);
            let shortage = self.device.shortage(capacity + step, capacity + free);
            if step > free {
                return Err(shortage);
            }
            self.device.grow(&mut self.queue, step)?;
            self.device.pool().take(bytes).ok_or(shortage)
        });
        grown.map_err(|error| self.queue.failure = Some(error)).ok()
    }

    /// Copies `values` into a new block.
    pub fn upload<T: bytemuck::Pod>(&mut self, values: &[T]) -> Block {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let block = self.block(bytes.len().div_ceil(size_of::<f64>()));
        let mut parts = (block.address()..).step_by(TRANSFER_BYTES).zip(bytes.chunks(TRANSFER_BYTES));
        self.queue.then(|driver| parts.try_for_each(|(to, part)| driver.write(Some(to), part)));
        self.queue.traffic.uploaded_bytes += bytes.len() as u64;
        block
    }

    /// Waits for all earlier work, and copies the start of `block` into `values`.
    pub fn download(&mut self, block: &Block, values: &mut [f64]) -> Result<(), DeviceError> {
        self.queue.traffic.downloaded_bytes += size_of_val(values) as u64;
        self.queue.then(|driver| driver.read(block.address(), bytemuck::cast_slice_mut(values)));
        self.queue.status()
    }
}
