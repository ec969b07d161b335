//! Work on its way to the device.
//!
//! The arguments of a launch, which can name thousands of limbs, are words on a *tape*. The tape of many
//! launches travels in one write. Only a read waits for the device.
//!
//! Operations on polynomials return no errors. The first error is kept instead, all later work is dropped,
//! and whatever waits or reads reports it.

use std::sync::MutexGuard;

use super::driver::{Address, Driver, Entry, TRANSFER_BYTES};
use super::pool::{Block, GRAIN};
use super::{Device, DeviceError, Traffic};

const TAPE_WORDS: usize = TRANSFER_BYTES / size_of::<u64>();

/// The launches that share a write of the tape. More would leave the device idle for longer after a wait.
const LAUNCHES_PER_WRITE: usize = 32;

/// One kernel over a list of records. Each kernel's source describes its header and its record.
pub(super) struct Launch {
    entry: Entry,
    /// For each record.
    groups: usize,
    header: Vec<u64>,
    words: Vec<u64>,
    /// Where each record begins, and where the last one ends.
    bounds: Vec<usize>,
    /// The values that it reads and writes, with each operand counted once.
    pub values: usize,
}

impl Launch {
    pub fn new(entry: Entry, groups: usize, header: impl Into<Vec<u64>>) -> Self {
        Self { entry, groups, header: header.into(), words: Vec::new(), bounds: vec![0], values: 0 }
    }

    /// Adds words to the last record.
    pub fn extend(&mut self, words: impl IntoIterator<Item = u64>) {
        self.words.extend(words);
        *self.bounds.last_mut().expect("there is a bound") = self.words.len();
    }

    /// Begins a record.
    pub fn record(&mut self, words: impl IntoIterator<Item = u64>) {
        self.bounds.push(0);
        self.extend(words);
    }
}

pub(super) struct Queue {
    pub driver: Box<dyn Driver>,
    tape: Vec<u64>,
    /// Each launch's kernel, work-groups and place on the tape.
    waiting: Vec<(Entry, usize, u32)>,
    pub failure: Option<DeviceError>,
    pub traffic: Traffic,
}

impl Queue {
    pub fn new(driver: Box<dyn Driver>) -> Self {
        Self { driver, tape: Vec::new(), waiting: Vec::new(), failure: None, traffic: Traffic::default() }
    }

    pub fn status(&self) -> Result<(), DeviceError> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Makes a call that needs no launch before it. Its failure is kept like any other.
    pub fn ask<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Driver) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        call(self.driver.as_mut()).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Hands the waiting launches to the driver, and then makes `call`.
    pub fn then(&mut self, call: impl FnOnce(&mut dyn Driver) -> Result<(), DeviceError>) {
        let Self { driver, tape, waiting, .. } = self;
        let send = move || {
            if !waiting.is_empty() {
                driver.write(None, bytemuck::cast_slice(tape))?;
            }
            waiting.iter().try_for_each(|&(entry, groups, start)| driver.launch(entry, groups, start))?;
            call(driver.as_mut())
        };
        if self.failure.is_none() {
            self.failure = send().err();
        }
        self.traffic.argument_bytes += size_of_val(&self.tape[..]) as u64;
        self.tape.clear();
        self.waiting.clear();
    }
}

/// The use of the queue for one operation. Other threads wait meanwhile, so only one has temporaries.
pub(super) struct Turn<'a> {
    pub device: &'a Device,
    pub queue: MutexGuard<'a, Queue>,
}

impl Turn<'_> {
    pub fn launch(&mut self, launch: Launch) {
        let (Launch { entry, groups, header, words, bounds, values }, queue) = (launch, &mut *self.queue);
        let records: Vec<&[u64]> = bounds.windows(2).map(|ends| &words[ends[0]..ends[1]]).collect();
        let Some(stride) = records.iter().map(|record| record.len()).max() else { return };
        let opening = [groups, stride, header.len()].map(|word| word as u64);
        let fixed = opening.len() + header.len();
        assert!(fixed + stride <= TAPE_WORDS, "a sum has too many terms");

        for records in records.chunks((TAPE_WORDS - fixed) / stride) {
            if queue.tape.len() + fixed + records.len() * stride > TAPE_WORDS {
                queue.then(|_| Ok(()));
            }
            queue.waiting.push((entry, groups * records.len(), queue.tape.len() as u32));
            queue.tape.extend(opening.iter().chain(&header));
            for record in records {
                queue.tape.extend_from_slice(record);
                queue.tape.resize(queue.tape.len() + stride - record.len(), 0);
            }
            queue.traffic.launches += 1;
        }
        queue.traffic.kernel_bytes += (values * size_of::<f64>()) as u64;
        if queue.waiting.len() >= LAUNCHES_PER_WRITE {
            queue.then(|_| Ok(()));
        }
    }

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
            self.grow(step)?;
            self.device.pool().take(bytes).ok_or(shortage)
        });
        grown.map_err(|error| self.queue.failure = Some(error)).ok()
    }

    /// The driver must have `bytes` free.
    pub fn grow(&mut self, mut bytes: u64) -> Result<(), DeviceError> {
        while bytes > 0 {
            let (start, size) = self.queue.ask(|driver| driver.allocate(bytes))?;
            self.device.pool().add_region(start, size);
            bytes -= size;
        }
        Ok(())
    }

    pub fn upload<T: bytemuck::Pod>(&mut self, values: &[T]) -> Block {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let block = self.block(bytes.len().div_ceil(size_of::<f64>()));
        let mut parts = (block.address()..).step_by(TRANSFER_BYTES).zip(bytes.chunks(TRANSFER_BYTES));
        self.queue.then(|driver| parts.try_for_each(|(to, part)| driver.write(Some(to), part)));
        self.queue.traffic.uploaded_bytes += bytes.len() as u64;
        block
    }

    pub fn download(&mut self, block: &Block, values: &mut [f64]) -> Result<(), DeviceError> {
        self.queue.traffic.downloaded_bytes += size_of_val(values) as u64;
        self.queue.then(|driver| driver.read(block.address(), bytemuck::cast_slice_mut(values)));
        self.queue.status()
    }
}
