//! The `bench` commands.

mod arguments;
mod model;
mod step;

use hushloop::{Device, Event, Params, Stage};
use hushloop_bench::{BenchError, Comparison, Function, Lookup, Norm, Party, case_sheet};
use hushloop_params::Preset;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::arguments::Bench;
use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::Arithmetic;
use crate::cli::setup::{start, start_threads, warn_if_insecure};

pub fn execute(bench: Bench, console: &mut Console) -> Result<(), Failure> {
    match bench {
        Bench::Bootstrap { arithmetic, device } => bootstrap(&arithmetic, &device.named, console),
        Bench::Kernels { device, threads } => {
            start_threads(&threads)?;
            let residues = device.named.check(|event| console.show(event))?;
            console.fields(&json!({ "device": device.named.open()?, "exact_residues": residues }));
            Ok(())
        }
        Bench::Lookup(arguments) => lookup(&arguments, console),
        Bench::Functions(arguments) => compare(&arguments.common, console, |preset| {
            let (functions, levels) =
                (or_default(&arguments.function, &Function::ALL), arguments.common.levels);
            let cases = functions.iter().flat_map(|&function| {
                let ranges = or_default(&arguments.range, &function.ranges()).to_vec();
                ranges.into_iter().map(move |range| Comparison::function(preset, function, range, levels))
            });
            cases.collect()
        }),
        Bench::Softmax(arguments) => compare(&arguments.common, console, |preset| {
            let cases =
                arguments.range.iter().flat_map(|&range| arguments.entries.iter().map(move |&n| (range, n)));
            cases
                .map(|(range, entries)| Comparison::softmax(preset, range, entries, arguments.common.levels))
                .collect()
        }),
        Bench::Norm(arguments) => compare(&arguments.common, console, |preset| {
            let cases =
                [Norm::Layer, Norm::Rms].map(|norm| arguments.range.iter().map(move |&range| (norm, range)));
            let prepare = |(norm, range)| {
                Comparison::norm(preset, norm, range, arguments.entries, arguments.common.levels)
            };
            cases.into_iter().flatten().map(prepare).collect()
        }),
        Bench::Prefill(arguments) => step::prefill(&arguments, console),
        Bench::Step(arguments) => step::generated(&arguments, console),
        Bench::Model(arguments) => model::run(&arguments, console),
    }
}

fn or_default<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

fn bootstrap(arithmetic: &Arithmetic, device: &Device, console: &mut Console) -> Result<(), Failure> {
    let params = start(arithmetic)?.1;
    let bench = hushloop::bench_bootstrap_on(params, device, |event| show(event, params, console))?;
    let fields = json!({
        "seconds": bench.seconds,
        "slots": bench.slots,
        "levels_left": bench.levels_left,
        "worst_bits": bench.worst_bits,
    });
    let mut fields = with_device(with_setting(fields, params), device)?;
    if let Some(work) = bench.device {
        fields["launches"] = work.launches.into();
        fields["kernel_bytes"] = work.kernel_bytes.into();
        fields["argument_bytes"] = work.argument_bytes.into();
        fields["crossed_bytes"] = work.crossed_bytes.into();
    }
    console.fields(&fields);
    Ok(())
}

fn lookup(arguments: &arguments::Lookup, console: &mut Console) -> Result<(), Failure> {
    let &arguments::Lookup { function, range, batch, bits, ref arithmetic, ref device } = arguments;
    let params = start(arithmetic)?.1;
    let lookup = Lookup::new(preset(params), function, range, batch, bits)?;
    let party = party(params, &device.named, console)?;
    let report = lookup.run(&party, &mut |share| progress(share, console));
    party.finish().map_err(hushloop::Error::from)?;
    console.fields(&with_device(with_setting(report, params), &device.named)?);
    Ok(())
}

/// Prepares every comparison, and only then makes the keys that they all use.
fn compare(
    arguments::Common { arithmetic, device, .. }: &arguments::Common,
    console: &mut Console,
    prepare: impl FnOnce(&'static Preset) -> Result<Vec<Comparison>, BenchError>,
) -> Result<(), Failure> {
    let params = start(arithmetic)?.1;
    let comparisons = prepare(preset(params))?;
    let (party, mut cases) = (party(params, &device.named, console)?, Vec::new());
    for (done, comparison) in comparisons.iter().enumerate() {
        cases.push(
            comparison.run(&party, &mut |share| {
                progress((done as f64 + share) / comparisons.len() as f64, console)
            }),
        );
    }
    party.finish().map_err(hushloop::Error::from)?;
    let text = Vec::from_iter(cases.iter().map(|rows| case_sheet(rows))).join("\n");
    let notes = "Ratio is a form's time over the first form's. Bits are -log2 of the RMS absolute error.";
    let fields = with_device(with_setting(json!({ "rows": cases.concat() }), params), &device.named)?;
    console
        .result(&format!("{text}\n{notes}\n{} Device: {}.", setting(params), device.named.open()?), &fields);
    Ok(())
}

fn preset(params: Params) -> &'static Preset {
    Preset::by_name(params.name()).expect("a preset is found by its own name")
}

fn party(params: Params, device: &Device, console: &mut Console) -> Result<Party, Failure> {
    let opened = hushloop::admit_bench(params, device, |event| show(event, params, console))?;
    Ok(Party::on(preset(params), opened.as_ref()))
}

fn show(event: Event, params: Params, console: &mut Console) {
    console.show(event);
    if let Event::Accepted { .. } = event {
        warn_if_insecure(params, console);
        console.note("Making keys of its own, then measuring");
    }
}

fn progress(share: f64, console: &mut Console) {
    console.progress(Stage::Measurement, share);
}

/// What the figures were measured with, for a reader.
fn setting(params: Params) -> String {
    let (kernel, threads) = (hushloop_ckks::kernel_name(), rayon::current_num_threads());
    format!("Parameters: {}. Kernel: {kernel}. Threads: {threads}.", params.name())
}

/// The fields of a report, and what they were measured with.
fn with_setting(report: impl Serialize, params: Params) -> Value {
    let mut fields = json!(report);
    fields["params"] = params.name().into();
    fields["secure"] = params.is_secure().into();
    fields["kernel"] = hushloop_ckks::kernel_name().into();
    fields["threads"] = rayon::current_num_threads().into();
    fields
}

/// The same fields for a benchmark that ran on `device`.
fn with_device(mut fields: Value, device: &Device) -> Result<Value, Failure> {
    fields["device"] = device.open()?.into();
    if device.kind() != "cpu" {
        fields["kernel"] = device.kind().into();
    }
    Ok(fields)
}
