//! Work on its way to the device.
//!
//! The arguments of a launch, which can name thousands of limbs, are words on a *tape*. The tape of many
//! launches travels in one write. Only a read waits for the device.
//!
//! Kernels return no errors. The first error is kept instead, all later work is dropped,
//! and whatever waits or reads reports it.

use std::ops::Sub;

use crate::DeviceError;
use crate::driver::{Driver, TRANSFER_BYTES};
use crate::program::Entry;

const TAPE_WORDS: usize = TRANSFER_BYTES / size_of::<u64>();

/// The launches that share a write of the tape. More would leave the device idle for longer after a wait.
const LAUNCHES_PER_WRITE: usize = 32;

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

/// One kernel over a list of records. Each kernel's source describes its header and its record.
pub(crate) struct Launch {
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

pub(crate) struct Queue {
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

    /// Writes a launch on the tape. One that is too long for the tape is split between its records.
    pub fn launch(&mut self, launch: Launch) {
        let Launch { entry, groups, header, words, bounds, values } = launch;
        let records: Vec<&[u64]> = bounds.windows(2).map(|ends| &words[ends[0]..ends[1]]).collect();
        let Some(stride) = records.iter().map(|record| record.len()).max() else { return };
        let opening = [groups, stride, header.len()].map(|word| word as u64);
        let fixed = opening.len() + header.len();
        assert!(fixed + stride <= TAPE_WORDS, "a sum has too many terms");

        for records in records.chunks((TAPE_WORDS - fixed) / stride) {
            if self.tape.len() + fixed + records.len() * stride > TAPE_WORDS {
                self.then(|_| Ok(()));
            }
            self.waiting.push((entry, groups * records.len(), self.tape.len() as u32));
            self.tape.extend(opening.iter().chain(&header));
            for record in records {
                self.tape.extend_from_slice(record);
                self.tape.resize(self.tape.len() + stride - record.len(), 0);
            }
            self.traffic.launches += 1;
        }
        self.traffic.kernel_bytes += (values * size_of::<f64>()) as u64;
        if self.waiting.len() >= LAUNCHES_PER_WRITE {
            self.then(|_| Ok(()));
        }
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
