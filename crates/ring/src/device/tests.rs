//! Failures, from a driver that computes nothing.

use std::sync::atomic::{AtomicUsize, Ordering};

use hushloop_gpu::driver::{Address, Driver, Opened};
use hushloop_gpu::program::Entry;

use super::*;
use crate::{Kernel, Ring, Sum};

/// Fails at one of its calls.
struct Faulty {
    calls: Arc<AtomicUsize>,
    fails_at: usize,
    free: u64,
    taken: u64,
}

fn fault() -> DeviceError {
    DeviceError::Failed { api: Api::Cuda, action: "work", cause: "a test".into() }
}

impl Faulty {
    fn device(fails_at: usize, free: u64) -> (Device, Arc<AtomicUsize>) {
        let calls = Arc::new(AtomicUsize::new(0));
        let driver = Box::new(Self { calls: calls.clone(), fails_at, free, taken: 0 });
        let opened = Opened {
            driver,
            ordinal: 0,
            name: "mock".into(),
            is_processor: false,
            shares_host_memory: false,
        };
        (Device::new(Api::Cuda, opened), calls)
    }

    fn call(&self) -> Result<(), DeviceError> {
        if self.calls.fetch_add(1, Ordering::Relaxed) == self.fails_at { Err(fault()) } else { Ok(()) }
    }
}

impl Driver for Faulty {
    fn free_bytes(&mut self) -> Result<u64, DeviceError> {
        self.call().map(|()| self.free - self.taken)
    }

    fn allocate(&mut self, bytes: u64) -> Result<(Address, u64), DeviceError> {
        self.taken += bytes;
        self.call().map(|()| (self.taken - bytes, bytes))
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        self.taken = 0;
        self.call()
    }

    fn write(&mut self, _: Option<Address>, _: &[u8]) -> Result<(), DeviceError> {
        self.call()
    }

    fn read(&mut self, _: Address, bytes: &mut [u8]) -> Result<(), DeviceError> {
        bytes.fill(0);
        self.call()
    }

    fn launch(&mut self, _: Entry, _: usize, _: u32) -> Result<(), DeviceError> {
        self.call()
    }

    fn finish(&mut self) -> Result<(), DeviceError> {
        self.call()
    }
}

/// Takes some 7 KiB of the pool.
fn compute(device: &Device, reserved: u64) -> Result<(), DeviceError> {
    device.reserve(reserved)?;
    let ring = Ring::new(64, &[257, 641, 769], Kernel::selected()).on(device);
    let poly = ring.uniform(&[1; 32], &[0, 1, 2]);
    let [square] = ring.evaluate(&[0, 1, 2], [Sum::of(&poly, &poly)]);
    ring.fetch(&ring.divide(&square, &[0]))?;
    device.finish()
}

#[test]
fn a_failure_of_any_call_is_reported_and_is_the_last_call() {
    // The pool is too small, so that its growth can fail too.
    let (device, calls) = Faulty::device(usize::MAX, 1 << 20);
    compute(&device, 1024).unwrap();
    for fails_at in 0..calls.load(Ordering::Relaxed) {
        let (device, calls) = Faulty::device(fails_at, 1 << 20);
        assert_eq!((compute(&device, 1024), calls.load(Ordering::Relaxed)), (Err(fault()), fails_at + 1));
        assert_eq!(device.status(), Err(fault()), "call {fails_at}");
    }
    let device = Faulty::device(0, 1 << 20).0;
    assert_eq!((device.require(1), device.status()), (Err(fault()), Err(fault())));
}

#[test]
fn work_that_outgrows_the_device_fails_and_leaves_it_usable() {
    let device = Faulty::device(usize::MAX, 4096).0;
    assert!(matches!(compute(&device, 2048), Err(DeviceError::TooLittleMemory { available: 4096, .. })));
    assert_eq!(device.require(4096), Ok(()));
    assert_eq!(device.reserve(4096), Ok(()));
}

#[cfg(not(any(feature = "cuda", feature = "opencl")))]
#[test]
fn a_build_without_drivers_says_how_to_get_them() {
    for (api, remedy) in [(Api::Cuda, "--features cuda"), (Api::OpenCl, "--features opencl")] {
        assert!(Device::open(api, None).unwrap_err().to_string().contains(remedy));
    }
}
