//! The OpenCL driver, which is loaded at run time.
#![expect(unsafe_code, reason = "foreign calls")]

use std::collections::VecDeque;
use std::fmt::Display;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{self, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use crate::driver::{Address, Driver, Opened, TRANSFER_BYTES, TRANSFERS};
use crate::program::{self, Entry, THREADS};
use crate::{Api, DeviceError, choice};

/// The buffers that a kernel takes. Drivers commonly limit each to a quarter of the memory.
const REGIONS: usize = 4;

/// An address holds the number of its region above this many bits.
const OFFSET_BITS: u32 = 62;

fn failed<E: Display>(action: &'static str) -> impl Fn(E) -> DeviceError {
    move |error| DeviceError::Failed { api: Api::OpenCl, action, cause: error.to_string() }
}

/// What the driver says of a device.
struct Listed {
    id: device::Device,
    name: String,
    is_processor: bool,
    has_doubles: bool,
}

fn list() -> Result<Vec<Listed>, DeviceError> {
    // PoCL lists nothing to a second thread while the first is starting it.
    static LISTING: Mutex<()> = Mutex::new(());
    let _alone = LISTING.lock();
    let describe = |id| {
        let id = device::Device::new(id);
        let is_processor = id.dev_type()? & CL_DEVICE_TYPE_CPU != 0;
        let has_doubles = id.extensions()?.split_whitespace().any(|name| name == "cl_khr_fp64");
        Ok(Listed { id, name: id.name()?, is_processor, has_doubles })
    };
    match device::get_all_devices(CL_DEVICE_TYPE_ALL).and_then(|ids| ids.into_iter().map(describe).collect())
    {
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => Err(DeviceError::NoDriver(Api::OpenCl)),
        Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Ok(Vec::new()),
        listed => listed.map_err(failed("list its devices")),
    }
}

/// Processors count as devices only where there is no other kind.
fn choose(mut listed: Vec<Listed>, wanted: Option<usize>) -> Result<(usize, Listed), DeviceError> {
    if listed.iter().any(|device| !device.is_processor) {
        listed.retain(|device| !device.is_processor);
    }
    let ordinal = choice::ordinal(Api::OpenCl, wanted, listed.len())?;
    let chosen = listed.swap_remove(ordinal);
    if chosen.has_doubles { Ok((ordinal, chosen)) } else { Err(DeviceError::NoDoublePrecision(chosen.name)) }
}

pub(crate) fn open(wanted: Option<usize>) -> Result<Opened, DeviceError> {
    let (ordinal, Listed { id, name, is_processor, .. }) = choose(list()?, wanted)?;
    let context = Context::from_device(&id).map_err(failed("open the device"))?;
    let program = Program::create_and_build_from_source(&context, &program::source(), "-cl-std=CL1.2")
        .map_err(failed("compile the kernels"))?;
    let kernels: Result<_, _> = Entry::NAMES.iter().map(|name| Kernel::create(&program, name)).collect();
    let driver = OpenCl {
        kernels: kernels.map_err(failed("load the kernels"))?,
        queue: CommandQueue::create_default(&context, 0).map_err(failed("make a queue"))?,
        tape: buffer(&context, TRANSFER_BYTES)?,
        regions: Vec::new(),
        transfers: (0..TRANSFERS).map(|_| (Vec::new(), None)).collect(),
        turn: 0,
        running: VecDeque::new(),
        // The driver does not say what is free, and needs some memory itself.
        usable: id.global_mem_size().map_err(failed("tell its memory"))? / 16 * 15,
        largest: id.max_mem_alloc_size().map_err(failed("tell its memory"))?,
        allocated: 0,
        context,
    };
    let shares_host_memory = is_processor || id.host_unified_memory().map_err(failed("tell its memory"))?;
    Ok(Opened { driver: Box::new(driver), ordinal, name, is_processor, shares_host_memory })
}

fn buffer(context: &Context, bytes: usize) -> Result<Buffer<u8>, DeviceError> {
    // SAFETY: no host memory is lent.
    unsafe { Buffer::create(context, CL_MEM_READ_WRITE, bytes, null_mut()) }
        .map_err(failed("allocate memory"))
}

struct OpenCl {
    kernels: Vec<Kernel>,
    queue: CommandQueue,
    tape: Buffer<u8>,
    regions: Vec<Buffer<u8>>,
    /// The bytes of a write, which must not change until its event is complete.
    transfers: Vec<(Vec<u8>, Option<Event>)>,
    turn: usize,
    /// The launches whose outcome has not been seen. A kernel that fails while it runs says so only here.
    running: VecDeque<Event>,
    usable: u64,
    largest: u64,
    allocated: u64,
    context: Context,
}

fn split(address: Address) -> (usize, usize) {
    ((address >> OFFSET_BITS) as usize, (address & ((1 << OFFSET_BITS) - 1)) as usize)
}

impl OpenCl {
    /// Gives every kernel the buffers. The tape stands in for regions that do not exist.
    fn bind(&self) -> Result<(), DeviceError> {
        let regions =
            (0..REGIONS).map(|index| (2 + index as u32, self.regions.get(index).unwrap_or(&self.tape)));
        for (position, buffer) in regions.chain([(0, &self.tape)]) {
            for kernel in &self.kernels {
                // SAFETY: every kernel takes a buffer at this position.
                unsafe { kernel.set_arg(position, &buffer.get()) }.map_err(failed("pass a buffer"))?;
            }
        }
        Ok(())
    }

    /// Checks the launches that have ended.
    fn reap(&mut self) -> Result<(), DeviceError> {
        while let Some(launch) = self.running.front() {
            match launch.command_execution_status().map_err(failed("tell how a kernel ended"))?.0 {
                CL_COMPLETE => drop(self.running.pop_front()),
                code if code < 0 => return Err(failed("run a kernel")(ClError(code))),
                _ => break,
            }
        }
        Ok(())
    }
}

impl Driver for OpenCl {
    fn free_bytes(&mut self) -> Result<u64, DeviceError> {
        Ok(self
            .usable
            .saturating_sub(self.allocated)
            .min((REGIONS - self.regions.len()) as u64 * self.largest))
    }

    fn allocate(&mut self, bytes: u64) -> Result<(Address, u64), DeviceError> {
        assert!(self.regions.len() < REGIONS, "the free bytes were not checked");
        let (start, bytes) = ((self.regions.len() as u64) << OFFSET_BITS, bytes.min(self.largest));
        self.regions.push(buffer(&self.context, bytes as usize)?);
        self.allocated += bytes;
        self.bind()?;
        // Drivers allocate at the first use, so a refusal shows only then.
        self.write(Some(start), &[0])?;
        self.finish()?;
        Ok((start, bytes))
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.finish()?;
        self.regions.clear();
        self.allocated = 0;
        self.bind()
    }

    fn write(&mut self, to: Option<Address>, bytes: &[u8]) -> Result<(), DeviceError> {
        self.turn = (self.turn + 1) % TRANSFERS;
        let (copy, event) = &mut self.transfers[self.turn];
        event.as_ref().map_or(Ok(()), Event::wait).map_err(failed("write to the device"))?;
        copy.clear();
        copy.extend_from_slice(bytes);
        let (buffer, offset) =
            to.map(split).map_or((&mut self.tape, 0), |(region, offset)| (&mut self.regions[region], offset));
        // SAFETY: the copy stays as it is until the event is complete or the queue has finished.
        let started = unsafe { self.queue.enqueue_write_buffer(buffer, CL_NON_BLOCKING, offset, copy, &[]) };
        *event = Some(started.map_err(failed("write to the device"))?);
        self.queue.flush().map_err(failed("start its work"))?;
        self.reap()
    }

    fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<(), DeviceError> {
        let (region, offset) = split(from);
        // SAFETY: the call returns once the bytes are written.
        let read =
            unsafe { self.queue.enqueue_read_buffer(&self.regions[region], CL_BLOCKING, offset, bytes, &[]) };
        read.map_err(failed("read from the device"))?;
        self.reap()
    }

    fn launch(&mut self, entry: Entry, groups: usize, start: u32) -> Result<(), DeviceError> {
        let (kernel, threads) = (&self.kernels[entry as usize], groups * THREADS);
        // SAFETY: the second argument is a 32-bit word, the others are bound, and each size is read once.
        let launched = unsafe {
            kernel.set_arg(1, &start).and_then(|()| {
                self.queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), &threads, &THREADS, &[])
            })
        };
        self.running.push_back(launched.map_err(failed("launch a kernel"))?);
        Ok(())
    }

    fn finish(&mut self) -> Result<(), DeviceError> {
        self.queue.finish().map_err(failed("finish its work"))?;
        self.reap()
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        if self.finish().is_err() {
            // The driver may still read them.
            std::mem::forget(std::mem::take(&mut self.transfers));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graphics_card_without_doubles_is_refused_and_no_processor_takes_its_place() {
        let device = |name: &str, is_processor, has_doubles| Listed {
            id: device::Device::new(null_mut()),
            name: name.into(),
            is_processor,
            has_doubles,
        };
        let chosen = |wanted| {
            let listed =
                vec![device("host", true, true), device("small", false, false), device("large", false, true)];
            choose(listed, Some(wanted)).map(|(_, device)| device.name)
        };
        assert_eq!(chosen(0), Err(DeviceError::NoDoublePrecision("small".into())));
        assert_eq!(chosen(1), Ok("large".into()));
    }
}
