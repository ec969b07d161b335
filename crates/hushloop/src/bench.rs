//! Measuring the engine. Only [`bench_bootstrap`] is stable: the other calls serve the command line.

use hushloop_bench::StepReport;
use hushloop_ckks::Context;
use hushloop_client::Prompt;
use hushloop_plan::Plan;

use crate::error::Cause;
use crate::workload::Workload;
use crate::{Error, Event, Model, Options, Params, Schemes, Stage, Step, memory, pace};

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
    let report = hushloop_bench::bootstrap(params.0);
    Ok(BootstrapBench {
        seconds: report.seconds,
        slots: report.slots,
        levels_left: report.levels_left,
        worst_bits: report.worst_bits,
        kernel: hushloop_ckks::kernel_name(),
    })
}

/// Checks that the keys of both schemes fit in memory.
pub fn admit_bench(params: Params, mut on_event: impl FnMut(Event)) -> Result<(), Error> {
    let memory_bytes = memory::require(params.0.evaluator_bytes() + params.0.table_evaluator_bytes())?;
    on_event(Event::Accepted { memory_bytes, key_bytes: key_bytes(params, true) });
    Ok(())
}

/// Makes keys and times the generated step that attends to `context` positions.
pub fn bench_step(
    model: &Model,
    context: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<StepReport, Error> {
    let prefix = prefix_before(context, model, options)?;
    let workload = two_steps(model, &prefix, context, options);
    let memory_bytes = workload.admit_encrypted()?;
    on_event(Event::Accepted {
        memory_bytes,
        key_bytes: key_bytes(Params(workload.preset), options.offers_tables()),
    });
    workload.with_plan(options, &mut on_event, |plan, on_event| {
        workload.confirm(plan, memory_bytes)?;
        Ok(hushloop_bench::step(plan, &mut Stage::Measurement.reporter(on_event)))
    })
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
    let (transformer, pace) = (workload.transformer(options, &mut on_event)?, pace::measure(workload.preset));
    let planned = |&schemes: &Schemes| {
        let settings = options.clone().schemes(schemes).settings;
        let plan =
            Plan::with(&transformer, workload.preset, workload.prompt_tokens, workload.new_tokens, settings)?;
        let step = &plan.steps()[1];
        Ok(Step::measured(&plan, 1, step.bootstraps, step.lookups, pace * step.estimated_seconds))
    };
    schemes.iter().map(planned).collect()
}

fn key_bytes(params: Params, has_tables: bool) -> u64 {
    let context = Context::new(params.0);
    context.evaluation_key_bytes() + if has_tables { hushloop_tfhe::key_bytes(&context) } else { 0 }
}

/// The public prefix, if it leaves room for a generated step at `context`.
fn prefix_before(context: usize, model: &Model, options: &Options) -> Result<Vec<u32>, Error> {
    let manifest = model.manifest(options, model.max_context())?.header;
    let prefix =
        Prompt::public_prefix(model.0.tokenizer(), &manifest, options.chat_template, &options.system)?;
    let (least, most) = (prefix.len() + 2, model.max_context() - 1);
    if (least..=most).contains(&context) {
        Ok(prefix)
    } else {
        Err(Cause::Context { context, least, most }.into())
    }
}

fn two_steps<'a>(model: &'a Model, prefix: &'a [u32], context: usize, options: &Options) -> Workload<'a> {
    Workload {
        model,
        preset: options.preset(),
        prefix,
        prompt_tokens: context - prefix.len() - 1,
        batch: &[],
        new_tokens: 2,
        temperature: 0.0,
        settings: options.settings,
        selection: options.selection,
    }
}
