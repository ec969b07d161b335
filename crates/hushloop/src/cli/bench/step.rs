//! `bench prefill` and `bench step`, which each time one step of a job.

use hushloop::{Event, Model, Options};
use hushloop_base::units::plural;
use hushloop_bench::{StepReport, kernel_sheet, stage_sheet};

use super::arguments::{Job, Prefill, Step};
use super::{setting, show, with_device, with_setting};
use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::setup::{load, start, with_optimizations};

const PREFILL_METHOD: &str =
    "The whole prompt ran, up to the first token, on encrypted zeros: its time does not depend on its data.";
const STEP_METHOD: &str =
    "Only this step ran, on a cache of fresh encryptions: its time does not depend on its data.";
const FLOOR: &str = "A floor is the kernel's calls times its least time alone, on operands in the caches.";

pub fn prefill(arguments: &Prefill, console: &mut Console) -> Result<(), Failure> {
    let title = |report: &StepReport| {
        let padded = if report.padded { "padded to" } else { "of" };
        format!("The prefill of a prompt {padded} {}", plural(report.prompt_tokens, "token"))
    };
    run(&arguments.job, title, PREFILL_METHOD, console, |model, options, on_event| {
        let options = arguments.padding.applied_to(options);
        hushloop::bench_prefill(model, arguments.prompt_tokens, &options, on_event)
    })
}

pub fn generated(arguments: &Step, console: &mut Console) -> Result<(), Failure> {
    let title = |report: &StepReport| format!("A generated step at context {}", report.context);
    run(&arguments.job, title, STEP_METHOD, console, |model, options, on_event| {
        hushloop::bench_step(model, arguments.context, &options, on_event)
    })
}

fn run(
    job: &Job,
    title: impl FnOnce(&StepReport) -> String,
    method: &str,
    console: &mut Console,
    measure: impl FnOnce(&Model, Options, &mut dyn FnMut(Event)) -> Result<StepReport, hushloop::Error>,
) -> Result<(), Failure> {
    let (options, params) = start(&job.arithmetic)?;
    let options = with_optimizations(options, &job.optimizations)?.chat_template(false);
    let device = &job.device.named;
    let (name, options) = (device.open()?, options.device(device.clone()));
    let model = load(&job.model, console)?;
    let report = measure(&model, options, &mut |event| show(event, params, console))?;

    let StepReport { seconds, bootstraps, lookups, .. } = report;
    let text = format!(
        "{}: {seconds:.1} s, {bootstraps} bootstraps, {lookups} lookups\n\n{}\n{}{method}\n{} Device: {name}.",
        title(&report),
        stage_sheet(&report),
        if report.kernels.is_empty() {
            String::new()
        } else {
            format!("{}\n{FLOOR}\n", kernel_sheet(&report))
        },
        setting(params),
    );
    let mut fields = with_device(with_setting(&report, params), device)?;
    fields["method"] = method.into();
    console.result(&text, &fields);
    Ok(())
}
