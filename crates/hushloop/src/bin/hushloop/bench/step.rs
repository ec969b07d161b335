//! `bench step`.

use hushloop_bench::{StepReport, kernel_sheet, stage_sheet};

use super::arguments::Step;
use super::{setting, show, with_device, with_setting};
use crate::console::Console;
use crate::failure::Failure;
use crate::setup::{load, start, with_optimizations};

const METHOD: &str =
    "Only this step ran, on a cache of fresh encryptions: its time does not depend on its data.";
const FLOOR: &str = "A floor is the kernel's calls times its least time alone, on operands in the caches.";

pub fn run(arguments: &Step, console: &mut Console) -> Result<(), Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let options = with_optimizations(options, &arguments.optimizations)?.chat_template(false);
    let device = &arguments.device.named;
    let (name, options) = (device.open()?, options.device(device.clone()));
    let model = load(&arguments.model, console)?;
    let report =
        hushloop::bench_step(&model, arguments.context, &options, |event| show(event, params, console))?;

    let StepReport { context, seconds, bootstraps, lookups, .. } = report;
    let text = format!(
        "A generated step at context {context}: {seconds:.1} s, {bootstraps} bootstraps, {lookups} lookups\n\n\
         {}\n{}{METHOD}\n{} Device: {name}.",
        stage_sheet(&report),
        if report.kernels.is_empty() {
            String::new()
        } else {
            format!("{}\n{FLOOR}\n", kernel_sheet(&report))
        },
        setting(params),
    );
    let mut fields = with_device(with_setting(&report, params), device)?;
    fields["method"] = METHOD.into();
    console.result(&text, &fields);
    Ok(())
}
