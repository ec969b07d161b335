//! Measuring the arithmetic. Only [`bench_bootstrap`] is stable: the other calls serve the command line.

use hushloop_bench::{StepReport, TimedStep};
use hushloop_ckks::Context;
use hushloop_engine::{EngineError, Length, Pool, Residence, Workload, speed};
use hushloop_memory as memory;

use crate::{Device, Error, Event, Model, Options, Padding, Params, Schemes, Stage, Step};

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
    let (opened, keys, pool) =
        (device.opened()?, params.0.evaluator_bytes(), params.0.device_evaluator_bytes());
    let _pool = opened.as_ref().map(|device| Pool::reserve(device, pool)).transpose()?;
    let memory_bytes = memory::require(Residence::of(opened.as_ref()).host_bytes(keys, pool))?;
    on_event(Event::accepted(memory_bytes, Context::new(params.0).evaluation_key_bytes()));
    let report = hushloop_bench::bootstrap_on(params.0, opened.as_ref())?;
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

/// Checks that the keys of both schemes fit in memory. Unless `device` is the CPU, gives it open, with a pool for them.
pub fn admit_bench(
    params: Params,
    device: &Device,
    mut on_event: impl FnMut(Event),
) -> Result<Option<hushloop_ring::device::Device>, Error> {
    let (opened, tables) = (device.opened()?, params.0.lut_evaluator_bytes());
    let (keys, pool) = (params.0.evaluator_bytes() + tables, params.0.device_evaluator_bytes() + tables);
    opened.iter().try_for_each(|device| device.reserve(pool))?;
    let memory_bytes = memory::require(Residence::of(opened.as_ref()).host_bytes(keys, pool))?;
    on_event(Event::accepted(memory_bytes, key_bytes(params, true)));
    Ok(opened)
}

/// Makes keys and times the step that reads a prompt of `prompt_tokens`, padded as `options` ask.
pub fn bench_prefill(
    model: &Model,
    prompt_tokens: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<StepReport, Error> {
    let prefix = model.public_prefix(options)?;
    // A second token follows, so that the prefill has a cache to fill.
    let new = 2;
    let prompt = options.padding.length(prefix.len(), prompt_tokens, new, model.max_context())?;
    crate::tables::if_needed(options, |options| {
        let workload = Workload {
            is_padded: options.padding != Padding::None,
            ..Workload::new(&model.0, &options.run, &prefix, Length { prompt, new })
        };
        time_step(workload, TimedStep::First, &mut on_event)
    })
}

/// Makes keys and times the generated step that attends to `context` positions.
pub fn bench_step(
    model: &Model,
    context: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<StepReport, Error> {
    let prefix = prefix_before(context, model, options)?;
    crate::tables::if_needed(options, |options| {
        time_step(two_steps(model, &prefix, context, options), TimedStep::Last, &mut on_event)
    })
}

fn time_step(
    workload: Workload,
    timed: TimedStep,
    on_event: &mut dyn FnMut(Event),
) -> Result<StepReport, Error> {
    let admission = workload.admit()?;
    let key_bytes = key_bytes(Params(workload.preset), workload.options.offers_tables());
    on_event(Event::accepted(admission.memory_bytes, key_bytes));
    // Its cost is not reported, since only one of its steps will run.
    let (planned, device) = admission.plan(&mut |event| {
        if let Event::Progress { .. } = event {
            on_event(event);
        }
    })?;
    let progress = &mut Stage::Measurement.reporter(on_event);
    Ok(hushloop_bench::step(&planned.plan, timed, &admission.host, &device.context, progress)?)
}

/// That step as planned under each of `schemes`. One measurement of this machine scales all their times.
pub fn step_times(
    model: &Model,
    context: usize,
    options: &Options,
    schemes: &[Schemes],
    mut on_event: impl FnMut(Event),
) -> Result<Vec<Step>, Error> {
    let prefix = prefix_before(context, model, options)?;
    let workload = two_steps(model, &prefix, context, options);
    workload.admit_simulation()?;
    let transformer = workload.transformer(&mut on_event)?;
    let speed_factor = speed::measure(workload.preset, None)?.factor;
    let planned = |&schemes: &Schemes| {
        let settings = options.clone().schemes(schemes).run.settings;
        let plan = Workload { settings, ..workload }.plan(transformer.clone())?.plan;
        let step = &plan.steps()[1];
        Ok(Step::measured(&plan, 1, step.bootstraps, step.lookups, speed_factor * step.estimated_seconds))
    };
    schemes.iter().map(planned).collect()
}

fn key_bytes(params: Params, has_tables: bool) -> u64 {
    let context = Context::new(params.0);
    context.evaluation_key_bytes() + if has_tables { hushloop_tfhe::key_bytes(&context) } else { 0 }
}

/// The public prefix, if it leaves room for a generated step at `context`.
fn prefix_before(context: usize, model: &Model, options: &Options) -> Result<Vec<u32>, Error> {
    let prefix = model.opening(options)?;
    let (least, most) = (prefix.len() + 2, model.max_context() - 1);
    if (least..=most).contains(&context) {
        Ok(prefix)
    } else {
        Err(EngineError::Context { context, least, most }.into())
    }
}

fn two_steps<'a>(model: &'a Model, prefix: &'a [u32], context: usize, options: &'a Options) -> Workload<'a> {
    Workload::new(&model.0, &options.run, prefix, Length { prompt: context - prefix.len() - 1, new: 2 })
}
