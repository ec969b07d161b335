//! The results of the benchmarks as text.

use crate::sheet::{or_dash, sheet};
use crate::{KernelTime, Row, StageTime, StepReport};

/// One comparison, with the paper's figures beside ours.
pub fn case_sheet(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        [
            format!("{}{}", row.form, if row.projected { " (projected)" } else { "" }),
            format!("{:.2}", row.seconds),
            format!("{:.2}", row.ratio),
            or_dash(row.paper_ratio),
            row.bootstraps.to_string(),
            row.lookups.to_string(),
            format!("{:.1}", row.bits),
            or_dash(row.worst_input_bits.map(|bits| format!("{bits:.1}"))),
            or_dash(row.paper_bits),
        ]
    };
    let heads =
        ["Form", "Seconds", "Ratio", "Paper's", "Bootstraps", "Lookups", "Bits", "Worst input", "Paper's"];
    let recipes: String = rows.iter().map(|row| format!("  {}: {}\n", row.form, row.recipe)).collect();
    format!("{}\n{}{recipes}", rows[0].case, sheet(heads, rows.iter().map(cells)))
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}

/// A step by part of the model.
pub fn stage_sheet(report: &StepReport) -> String {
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

/// A step by kernel.
pub fn kernel_sheet(report: &StepReport) -> String {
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
