//! The CUDA driver and NVRTC, which are loaded at run time.
#![expect(unsafe_code, reason = "foreign calls")]

use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;

use cudarc::driver::result as cu;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUevent_flags, CUresult};
use cudarc::nvrtc;
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use crate::driver::{Address, Driver, Opened, TRANSFER_BYTES, TRANSFERS};
use crate::program::{self, Entry, THREADS};
use crate::{Api, DeviceError, choice};

fn failed<E: Display>(action: &'static str) -> impl Fn(E) -> DeviceError {
    move |error| DeviceError::Failed { api: Api::Cuda, action, cause: error.to_string() }
}

/// Every kernel for a card of one architecture, such as 90 for `sm_90`. It needs no device.
///
/// If NVRTC knows the architecture this is machine code, which also loads on a driver that is a minor version
/// older than the compiler. For a newer card it is PTX, which the driver compiles.
pub fn compile_for_cuda(architecture: u32) -> Result<Vec<u8>, DeviceError> {
    Compiler::load()?.compile(architecture)
}

/// The NVRTC that the loader finds.
struct Compiler {
    /// Such as `NVRTC 12.9`.
    name: String,
    architectures: Vec<u32>,
}

impl Compiler {
    /// The first version that lists its architectures.
    const OLDEST: (i32, i32) = (11, 2);

    fn load() -> Result<Self, DeviceError> {
        // SAFETY: this only tries to load NVIDIA's library.
        if !unsafe { nvrtc::sys::is_culib_present() } {
            return Err(DeviceError::NoCompiler);
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        let described = |result: nvrtcResult| result.result().map_err(failed("start its compiler"));
        // SAFETY: the call writes two integers.
        described(unsafe { nvrtc::sys::nvrtcVersion(&mut major, &mut minor) })?;
        let name = format!("NVRTC {major}.{minor}");
        if (major, minor) < Self::OLDEST {
            let (major, minor) = Self::OLDEST;
            return Err(failed("start its compiler")(format!(
                "{name} is too old; install {major}.{minor} or later"
            )));
        }
        // SAFETY: the first call writes one integer, and the second as many as the first has said.
        let architectures = unsafe {
            described(nvrtc::sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut architectures = vec![0u32; count as usize];
            described(nvrtc::sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr().cast()))?;
            architectures
        };
        Ok(Self { name, architectures })
    }

    fn compile(&self, card: u32) -> Result<Vec<u8>, DeviceError> {
        let refuse = |why: &str| {
            failed("compile the kernels")(format!("{}, for a card of sm_{card}: {why}", self.name))
        };
        let target = self.architectures.iter().copied().filter(|&known| known <= card).max();
        let target = target.ok_or_else(|| refuse("it supports only newer cards; install an older NVRTC"))?;
        type Size = unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult;
        type Get = unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult;
        let (form, get_size, get): (_, Size, Get) = if target == card {
            ("sm", nvrtc::sys::nvrtcGetCUBINSize, nvrtc::sys::nvrtcGetCUBIN)
        } else {
            ("compute", nvrtc::sys::nvrtcGetPTXSize, nvrtc::sys::nvrtcGetPTX)
        };
        let source = CString::new(program::source()).expect("the source is text");
        let options = [format!("--gpu-architecture={form}_{target}"), "--fmad=false".into()];
        let program = nvrtc::result::create_program(&source, None).map_err(failed("start its compiler"))?;
        // SAFETY: the program and its source live until it is destroyed, and the image has the size that NVRTC asks.
        unsafe {
            let image = match nvrtc::result::compile_program(program, &options) {
                Ok(()) => {
                    let mut size = 0;
                    let image = get_size(program, &mut size).result().and_then(|()| {
                        let mut image = vec![0u8; size];
                        get(program, image.as_mut_ptr().cast()).result().map(|()| image)
                    });
                    image.map_err(|error| error.to_string())
                }
                Err(error) => Err(match nvrtc::result::get_program_log(program) {
                    Ok(log) => CStr::from_ptr(log.as_ptr()).to_string_lossy().trim().to_owned(),
                    Err(_) => error.to_string(),
                }),
            };
            nvrtc::result::destroy_program(program).map_err(failed("end its compiler"))?;
            image.map_err(|why| refuse(&why))
        }
    }
}

/// Such as `12.4`.
fn driver_version() -> String {
    let mut version = 0;
    // SAFETY: the driver is loaded, and the call writes one integer.
    match unsafe { sys::cuDriverGetVersion(&mut version) }.result() {
        Ok(()) => format!("{}.{}", version / 1000, version % 1000 / 10),
        Err(_) => "of an unknown version".into(),
    }
}

pub(crate) fn open(wanted: Option<usize>) -> Result<Opened, DeviceError> {
    // SAFETY: this only tries to load NVIDIA's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(DeviceError::NoDriver(Api::Cuda));
    }
    let count = match cu::init().and_then(|()| cu::device::get_count()) {
        Err(cu::DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            return Err(DeviceError::NoDriver(Api::Cuda));
        }
        Err(cu::DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        count => count.map_err(failed("list its devices"))?,
    };
    let ordinal = choice::ordinal(Api::Cuda, wanted, count as usize)?;
    let device = cu::device::get(ordinal as i32).map_err(failed("open the device"))?;
    let name = cu::device::get_name(device).map_err(failed("describe the device"))?;
    // SAFETY: the driver gave this device.
    let attribute =
        |which| unsafe { cu::device::get_attribute(device, which) }.map_err(failed("describe the device"));
    let architecture = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let shares_host_memory = attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let compiler = Compiler::load()?;
    let image = compiler.compile(architecture as u32)?;
    let versions = format!(
        "{} made them for a card of sm_{architecture} under a driver for CUDA {}; NVRTC should not be newer than the driver",
        compiler.name,
        driver_version()
    );

    let mut driver = Cuda {
        device,
        // SAFETY: the driver gave this device, and dropping `Cuda` releases the context.
        context: unsafe { cu::primary_ctx::retain(device) }.map_err(failed("open the device"))?,
        stream: cu::stream::null(),
        module: None,
        kernels: Vec::new(),
        tape: None,
        regions: Vec::new(),
        staging: None,
        events: Vec::new(),
        turn: 0,
    };
    driver.prepare(&image, &versions)?;
    Ok(Opened { driver: Box::new(driver), ordinal, name, is_processor: false, shares_host_memory })
}

struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
    stream: sys::CUstream,
    module: Option<sys::CUmodule>,
    kernels: Vec<sys::CUfunction>,
    tape: Option<Address>,
    regions: Vec<Address>,
    /// Pinned memory, from which writes need not wait: a part for each event.
    staging: Option<*mut u8>,
    /// Each tells that the last write from its part has ended.
    events: Vec<sys::CUevent>,
    turn: usize,
}

// SAFETY: the driver's handles belong to the context and to no thread, and every method enters the context.
unsafe impl Send for Cuda {}

impl Cuda {
    fn enter(&self) -> Result<(), DeviceError> {
        // SAFETY: the context is retained.
        unsafe { cu::ctx::set_current(self.context) }.map_err(failed("select the device"))
    }

    /// `versions` explains why the driver might refuse the image.
    fn prepare(&mut self, image: &[u8], versions: &str) -> Result<(), DeviceError> {
        self.enter()?;
        self.stream =
            cu::stream::create(cu::stream::StreamKind::NonBlocking).map_err(failed("make a stream"))?;
        // SAFETY: the context is current, and the image is NVRTC's.
        unsafe {
            let module = cu::module::load_data(image.as_ptr().cast())
                .map_err(|error| failed("load the kernels")(format!("{error}; {versions}")))?;
            self.module = Some(module);
            for name in Entry::NAMES {
                let name = CString::new(name).expect("a name is text");
                self.kernels
                    .push(cu::module::get_function(module, name).map_err(failed("load the kernels"))?);
            }
            self.tape = Some(cu::malloc_sync(TRANSFER_BYTES).map_err(failed("allocate memory"))?);
            let staging =
                cu::malloc_host(TRANSFERS * TRANSFER_BYTES, 0).map_err(failed("pin host memory"))?;
            self.staging = Some(staging.cast());
        }
        for _ in 0..TRANSFERS {
            let event = cu::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING);
            self.events.push(event.map_err(failed("make an event"))?);
        }
        Ok(())
    }

    /// Frees all that exists, even after an error, and gives the first error.
    fn close(&mut self) -> Result<(), DeviceError> {
        let released = self.release();
        // SAFETY: each handle was made by `prepare`, and none is used again.
        let results = unsafe {
            let mut results: Vec<_> = self.events.drain(..).map(|event| cu::event::destroy(event)).collect();
            results.extend(self.staging.take().map(|staging| cu::free_host(staging.cast())));
            results.extend(self.tape.take().map(|tape| cu::free_sync(tape)));
            results.extend(self.module.take().map(|module| cu::module::unload(module)));
            results.extend((!self.stream.is_null()).then(|| cu::stream::destroy(self.stream)));
            results.push(cu::primary_ctx::release(self.device));
            results
        };
        released.and(results.into_iter().collect::<Result<(), _>>().map_err(failed("close the device")))
    }
}

impl Driver for Cuda {
    fn free_bytes(&mut self) -> Result<u64, DeviceError> {
        /// Left to the driver, which rounds allocations up and loads kernels late.
        const SPARE: usize = 64 << 20;
        self.enter()?;
        Ok(cu::mem_get_info().map_err(failed("tell its memory"))?.0.saturating_sub(SPARE) as u64)
    }

    fn allocate(&mut self, bytes: u64) -> Result<(Address, u64), DeviceError> {
        self.enter()?;
        // SAFETY: the context is current. Kernels read only what was written.
        let start = unsafe { cu::malloc_sync(bytes as usize) }.map_err(failed("allocate memory"))?;
        self.regions.push(start);
        Ok((start, bytes))
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.finish()?;
        // SAFETY: no work is under way, and each region is freed once.
        self.regions
            .drain(..)
            .try_for_each(|start| unsafe { cu::free_sync(start) })
            .map_err(failed("free memory"))
    }

    fn write(&mut self, to: Option<Address>, bytes: &[u8]) -> Result<(), DeviceError> {
        assert!(bytes.len() <= TRANSFER_BYTES);
        self.enter()?;
        self.turn = (self.turn + 1) % TRANSFERS;
        let (to, staging) = to.or(self.tape).zip(self.staging).expect("the device is prepared");
        let event = self.events[self.turn];
        // SAFETY: the bytes fit this turn's part of the staging memory, which is idle once its event is complete.
        let written = unsafe {
            cu::event::synchronize(event).and_then(|()| {
                let part = staging.add(self.turn * TRANSFER_BYTES);
                part.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                cu::memcpy_htod_async(to, std::slice::from_raw_parts(part, bytes.len()), self.stream)?;
                cu::event::record(event, self.stream)
            })
        };
        written.map_err(failed("write to the device"))
    }

    fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<(), DeviceError> {
        self.finish()?;
        // SAFETY: no work is under way, and the call returns once the bytes are written.
        unsafe { cu::memcpy_dtoh_sync(bytes, from) }.map_err(failed("read from the device"))
    }

    fn launch(&mut self, entry: Entry, groups: usize, mut start: u32) -> Result<(), DeviceError> {
        self.enter()?;
        let mut tape = self.tape.expect("the device is prepared");
        let (kernel, grid, block) =
            (self.kernels[entry as usize], (groups as u32, 1, 1), (THREADS as u32, 1, 1));
        let mut arguments = [(&raw mut tape).cast(), (&raw mut start).cast()];
        // SAFETY: every kernel takes a pointer and a 32-bit word, which the call copies.
        unsafe { cu::launch_kernel(kernel, grid, block, 0, self.stream, &mut arguments) }
            .map_err(failed("launch a kernel"))
    }

    fn finish(&mut self) -> Result<(), DeviceError> {
        self.enter()?;
        // SAFETY: the stream belongs to the current context.
        unsafe { cu::stream::synchronize(self.stream) }.map_err(failed("finish its work"))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // Every result has been read by now, so a failure here changes none.
        let _ = self.close();
    }
}
