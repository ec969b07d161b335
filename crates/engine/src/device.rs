//! Where the server's arithmetic runs.

use std::cell::Cell;
use std::env;
use std::sync::{Arc, Mutex, PoisonError};

use hushloop_base::units::bytes;
use hushloop_base::{Cause, Error, ErrorKind, Event};
use hushloop_ckks::Context;
use hushloop_params::Preset;
use hushloop_ring::device::{Api, Device as Opened, DeviceError, check_kernels};
use hushloop_ring::{Kernel, Ring};

/// The degrees at which kernels are checked: the shortest transform, the two rotated rings, and the real ring.
const CHECKED_DEGREES: [usize; 4] = [64, 512, 4096, 1 << 16];
const CHECK_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("a device is cpu, cuda or opencl, or one of the last two with a number, as in cuda:1")]
    UnknownDevice,
    #[error("the CPU is what kernels are checked against. Choose --device cuda or --device opencl")]
    NothingToCheck,
    #[error("HUSHLOOP_KERNEL names no kernel that this CPU can run. Unset it, or choose among {0}")]
    UnknownKernel(String),
    #[error(
        "{device} differs from the CPU in {wrong} residues of the {kernel} at degree {degree}. \
         Do not use this device with this driver"
    )]
    WrongResidues { kernel: &'static str, wrong: usize, degree: usize, device: String },
}

impl Cause for Unusable {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Device
    }
}

/// Fails if `HUSHLOOP_KERNEL` asks for another kernel than the one that would run.
pub fn require_kernel() -> Result<(), Error> {
    match env::var_os("HUSHLOOP_KERNEL") {
        Some(wanted) if !wanted.is_empty() && wanted != Kernel::selected().name() => {
            let names = Vec::from_iter(Kernel::available().into_iter().map(Kernel::name));
            Err(Unusable::UnknownKernel(names.join(", ")).into())
        }
        _ => Ok(()),
    }
}

/// The CPU, which is the default, or a GPU. Clones share the open device.
///
/// A GPU needs the cargo feature `cuda` or `opencl`. One that cannot be used is an error, and the CPU never takes
/// its place. Only the server's side runs there, so it sees no secret.
#[derive(Clone, Debug, Default)]
pub struct Device(Option<Arc<Choice>>);

#[derive(Debug)]
struct Choice {
    api: Api,
    ordinal: Option<usize>,
    opened: Mutex<Option<Opened>>,
}

impl Device {
    /// `cpu`, `cuda` or `opencl`, or one of the last two with a device's number, as in `cuda:1`. Without a number,
    /// it is the process's local rank under Open MPI or Slurm, modulo the number of devices, or else 0.
    pub fn named(name: &str) -> Result<Self, Error> {
        if name == "cpu" {
            return Ok(Self::default());
        }
        let (kind, ordinal) =
            name.split_once(':').map_or((name, None), |(kind, number)| (kind, Some(number)));
        let api = [Api::Cuda, Api::OpenCl].into_iter().find(|api| api.feature() == kind);
        match (api, ordinal.map(str::parse).transpose()) {
            (Some(api), Ok(ordinal)) => {
                Ok(Self(Some(Arc::new(Choice { api, ordinal, opened: Mutex::default() }))))
            }
            _ => Err(Unusable::UnknownDevice.into()),
        }
    }

    /// `cpu`, `cuda` or `opencl`.
    pub fn kind(&self) -> &'static str {
        self.0.as_ref().map_or("cpu", |choice| choice.api.feature())
    }

    /// Loads the driver and compiles the kernels now and not at the first use. Returns the device's name.
    pub fn open(&self) -> Result<String, Error> {
        Ok(self.opened()?.map_or(self.kind().into(), |device| device.to_string()))
    }

    /// Runs every kernel at four ring sizes, and fails unless each residue is the CPU's. Returns how many were
    /// compared, and reports each kernel as an [`Event::Notice`].
    pub fn check(&self, mut on_event: impl FnMut(Event)) -> Result<usize, Error> {
        let device = self.opened()?.ok_or(Unusable::NothingToCheck)?;
        let _pool = Pool::reserve(&device, CHECK_BYTES)?;
        // Those that rotations use, and some of every other size.
        let primes = Preset::secure_default().chain().primes();
        let primes = Vec::from_iter(primes[..3].iter().chain(primes[4..].iter().step_by(4)).copied());
        let mut checks = Vec::new();
        for degree in CHECKED_DEGREES {
            let outcomes = check_kernels(&Ring::new(degree, &primes, Kernel::selected()), &device)?;
            if let Some(check) = outcomes.iter().find(|check| check.wrong > 0) {
                let (kernel, wrong, device) = (check.name, check.wrong, device.to_string());
                return Err(Unusable::WrongResidues { kernel, wrong, degree, device }.into());
            }
            checks.push(outcomes);
        }
        for (index, check) in checks[0].iter().enumerate() {
            let residues: usize = checks.iter().map(|outcomes| outcomes[index].residues).sum();
            on_event(Event::Notice(&format!("{:<20} {residues:>8} residues, all exact", check.name)));
        }
        Ok(checks.iter().flatten().map(|check| check.residues).sum())
    }

    /// Nothing for the CPU. A device that has failed is opened afresh.
    #[doc(hidden)]
    pub fn opened(&self) -> Result<Option<Opened>, DeviceError> {
        let Some(Choice { api, ordinal, opened }) = self.0.as_deref() else { return Ok(None) };
        let mut opened = opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.take_if(|device| device.status().is_err());
        if opened.is_none() {
            *opened = Some(Opened::open(*api, *ordinal)?);
        }
        Ok(opened.clone())
    }
}

/// Device memory that is held until this is dropped, which must come after all that lives in it.
pub struct Pool {
    device: Opened,
    bytes: Cell<u64>,
}

impl Pool {
    /// Takes `bytes` of the device's memory.
    pub fn reserve(device: &Opened, bytes: u64) -> Result<Self, DeviceError> {
        device.reserve(bytes).map(|()| Self { device: device.clone(), bytes: Cell::new(bytes) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The device keeps a failure, and is then opened afresh.
        let _ = self.device.release();
    }
}

/// The context in which keys and ciphertexts live, with their pool if that is on a device.
pub struct DeviceContext {
    /// On the device if there is one, and otherwise the same as `host`.
    pub context: Arc<Context>,
    pub(crate) host: Arc<Context>,
    pool: Option<Pool>,
    /// The part of the pool that is spoken for.
    promised: Cell<u64>,
    /// The host's memory that the open conversations may still come to need.
    promised_on_host: Cell<u64>,
}

/// A conversation's part of the memory, which the next one can have once this is dropped.
pub(crate) struct Lease<'a> {
    owner: &'a DeviceContext,
    bytes: u64,
    host_bytes: u64,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.owner.promised.update(|promised| promised - self.bytes);
        self.owner.promised_on_host.update(|promised| promised - self.host_bytes);
    }
}

impl DeviceContext {
    /// `host` serves as it is unless there is a device, of which this takes `needed` bytes.
    pub fn new(
        host: &Arc<Context>,
        device: Option<&Opened>,
        needed: u64,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, DeviceError> {
        let on_host = Self {
            context: host.clone(),
            host: host.clone(),
            pool: None,
            promised: Cell::new(needed),
            promised_on_host: Cell::new(0),
        };
        let Some(device) = device else { return Ok(on_host) };
        let pool = Pool::reserve(device, needed)?;
        on_event(Event::Notice(&format!("Computing on {device}, in {} of its memory", bytes(needed))));
        Ok(Self { context: Context::on(host.preset(), Some(device)), pool: Some(pool), ..on_host })
    }

    /// Sets `bytes` of the pool aside, and grows it if earlier conversations have not left that much.
    ///
    /// A conversation fills its KV cache only as it runs, so `host_bytes` must be free beside those of all that are open.
    pub(crate) fn lease(&self, bytes: u64, host_bytes: u64) -> Result<Lease<'_>, Error> {
        hushloop_memory::require(self.promised_on_host.get() + host_bytes)?;
        let promised = self.promised.get() + bytes;
        if let Some(pool) = self.pool.as_ref().filter(|pool| pool.bytes.get() < promised) {
            pool.device.reserve(promised - pool.bytes.get())?;
            pool.bytes.set(promised);
        }
        self.promised.set(promised);
        self.promised_on_host.update(|promised| promised + host_bytes);
        Ok(Lease { owner: self, bytes, host_bytes })
    }

    /// Tells how well the pool fitted the job.
    pub fn report(&self, on_event: &mut dyn FnMut(Event)) {
        if let Some(Pool { device, bytes: reserved }) = &self.pool {
            let percent = (100 * device.peak_bytes()).div_ceil(reserved.get());
            on_event(Event::Notice(&format!(
                "The job used {percent}% of the device memory that was planned"
            )));
        }
    }
}

/// The failure of the context's device, if it has had one. All that it computed since then is void.
pub fn device_status(context: &Context) -> Result<(), DeviceError> {
    context.device().map_or(Ok(()), Opened::status)
}
