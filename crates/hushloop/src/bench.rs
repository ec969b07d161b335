//! Measuring the engine.

use hushloop_ckks::Context;

use crate::device::Pool;
use crate::footprint::Residence;
use crate::{Device, Error, Event, Params, memory};

/// The speed and precision of one bootstrap.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct BootstrapBench {
    /// Its wall time, without making the keys.
    pub seconds: f64,
    /// The complex slots that it refreshed.
    pub slots: usize,
    /// The multiplications that can follow it.
    pub levels_left: usize,
    /// The precision of the worst slot.
    pub worst_bits: f64,
    /// The name of the arithmetic kernel that this processor runs, or the device's kind.
    pub kernel: &'static str,
    /// What a device did for it.
    pub device: Option<DeviceWork>,
}

/// What a device did for one bootstrap, by the host's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceWork {
    /// The kernels that were launched.
    pub launches: u64,
    /// What they read and wrote in the device's memory, with each operand counted once a launch.
    pub kernel_bytes: u64,
    /// Their arguments, which are addresses and constants.
    pub argument_bytes: u64,
    /// All else that crossed between the host and the device, either way.
    pub crossed_bytes: u64,
}

/// Makes keys and times one bootstrap of values that are uniform in [-1, 1].
pub fn bench_bootstrap(params: Params, on_event: impl FnMut(Event)) -> Result<BootstrapBench, Error> {
    bench_bootstrap_on(params, &Device::default(), on_event)
}

/// [`bench_bootstrap`] on a device.
pub fn bench_bootstrap_on(
    params: Params,
    device: &Device,
    mut on_event: impl FnMut(Event),
) -> Result<BootstrapBench, Error> {
    let (opened, keys) = (device.opened()?, params.0.evaluator_bytes());
    let _pool = opened.as_ref().map(|device| Pool::reserve(device, keys)).transpose()?;
    let memory_bytes = memory::require(Residence::of(opened.as_ref()).host_bytes(keys, keys))?;
    on_event(Event::Accepted { memory_bytes, key_bytes: Context::new(params.0).evaluation_key_bytes() });
    let report = hushloop_ckks::bench::bootstrap_on(params.0, opened.as_ref())?;
    Ok(BootstrapBench {
        seconds: report.seconds,
        slots: report.slots,
        levels_left: report.levels_left,
        worst_bits: report.worst_bits,
        kernel: if opened.is_some() { device.kind() } else { hushloop_ckks::kernel_name() },
        device: report.traffic.map(|traffic| DeviceWork {
            launches: traffic.launches,
            kernel_bytes: traffic.kernel_bytes,
            argument_bytes: traffic.argument_bytes,
            crossed_bytes: traffic.uploaded_bytes + traffic.downloaded_bytes,
        }),
    })
}
