//! Measuring the engine.

use hushloop_ckks::Context;

use crate::{Error, Event, Params, memory};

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
    /// The name of the arithmetic kernel that this processor runs.
    pub kernel: &'static str,
}

/// Makes keys and times one bootstrap of values that are uniform in [-1, 1].
pub fn bench_bootstrap(params: Params, mut on_event: impl FnMut(Event)) -> Result<BootstrapBench, Error> {
    let memory_bytes = memory::require(params.0.evaluator_bytes())?;
    on_event(Event::Accepted { memory_bytes, key_bytes: Context::new(params.0).evaluation_key_bytes() });
    let report = hushloop_ckks::bench::bootstrap(params.0);
    Ok(BootstrapBench {
        seconds: report.seconds,
        slots: report.slots,
        levels_left: report.levels_left,
        worst_bits: report.worst_bits,
        kernel: hushloop_ckks::kernel_name(),
    })
}
