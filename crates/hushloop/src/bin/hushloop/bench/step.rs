//! `bench step`.

use hushloop_bench::{KernelTime, StageTime, StepReport};

use super::arguments::Step;
use super::sheet::sheet;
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
        stages(&report),
        if report.kernels.is_empty() { String::new() } else { format!("{}\n{FLOOR}\n", kernels(&report)) },
        setting(params),
    );
    let mut fields = with_device(with_setting(&report, params), device)?;
    fields["method"] = METHOD.into();
    console.result(&text, &fields);
    Ok(())
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}

fn stages(report: &StepReport) -> String {
    let row = |stage: &StageTime| {
        let [all, refreshing] =
            [stage.seconds, stage.bootstrap_seconds].map(|seconds| format!("{seconds:.2}"));
        [
            stage.name.into(),
            all,
            percent(stage.seconds, report.seconds),
            stage.bootstraps.to_string(),
            refreshing,
        ]
    };
    sheet(["Stage", "Seconds", "Share", "Bootstraps", "Their seconds"], report.stages.iter().map(row))
}

fn kernels(report: &StepReport) -> String {
    let whole = report.seconds * rayon::current_num_threads() as f64;
    let total =
        report.kernels.iter().fold(KernelTime { name: "all kernels", ..Default::default() }, |sum, own| {
            KernelTime {
                calls: sum.calls + own.calls,
                core_seconds: sum.core_seconds + own.core_seconds,
                floor_core_seconds: sum.floor_core_seconds + own.floor_core_seconds,
                ..sum
            }
        });
    let row = |&KernelTime { name, calls, core_seconds, floor_core_seconds }: &KernelTime| {
        let [own, floor, ratio] =
            [core_seconds, floor_core_seconds, core_seconds / floor_core_seconds].map(|x| format!("{x:.2}"));
        [name.into(), calls.to_string(), own, percent(core_seconds, whole), floor, ratio]
    };
    let rest = whole - total.core_seconds;
    let rest =
        ["other work, or idle", "", &format!("{rest:.2}"), &percent(rest, whole), "", ""].map(String::from);
    let heads = ["Kernel", "Calls", "Core-seconds", "Share", "Floor", "Over floor"];
    sheet(heads, report.kernels.iter().chain([&total]).map(row).chain([rest]))
}
