//! The `run` command, in one process or as one rank of MPI.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use hushloop::{Event, Options};
use hushloop_cluster::{Assignment, Cluster, ClusterReport};
use serde_json::{Value, json};

use crate::cli::console::Console;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::options::{Arithmetic, DeviceChoice, ModelChoice, Optimizations};
use crate::cli::report;
use crate::cli::setup::{file_written, load, start, with_optimizations, written};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub model: ModelChoice,
    /// The client's eval.keys
    #[arg(long, value_name = "FILE")]
    pub eval_keys: PathBuf,
    /// The client's request
    pub request: PathBuf,
    /// The response to write
    #[arg(short, long, value_name = "RESPONSE")]
    pub output: PathBuf,
    /// Keep the job's encrypted KV cache in this file, for follow-ups
    #[arg(long, value_name = "FILE", conflicts_with = "split")]
    pub save_cache: Option<PathBuf>,
    /// Answer a follow-up from the cache that its earlier turn kept
    #[arg(long, value_name = "FILE", conflicts_with = "split")]
    pub from_cache: Option<PathBuf>,
    #[command(flatten)]
    pub splitting: Splitting,
    #[command(flatten)]
    pub optimizations: Optimizations,
    #[command(flatten)]
    pub arithmetic: Arithmetic,
    #[command(flatten)]
    pub device: DeviceChoice,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Split {
    /// The first rank runs the model, and the others take bootstraps and work that needs no weights
    Barriers,
    /// Each rank holds some of the layers
    Layers,
}

#[derive(Args)]
pub struct Splitting {
    /// Share the job among the ranks that mpirun starts. Needs the cargo feature mpi
    #[arg(long, value_enum)]
    pub split: Option<Split>,
    /// A further request under the same keys, and its response. Under layers, all flow through as a pipeline
    #[arg(long, num_args = 2, value_names = ["REQUEST", "RESPONSE"], requires = "split")]
    also: Vec<PathBuf>,
}

pub fn run(arguments: Run, console: &mut Console) -> Result<Outcome, Failure> {
    if let Some(split) = arguments.splitting.split {
        return run_as_rank(&arguments, split, console);
    }
    // Insecure files pass only if their preset is named, so `params` rates them rightly.
    let (options, params) = start(&arguments.arithmetic)?;
    let options = with_optimizations(options, &arguments.optimizations)?;
    let options = arguments.device.opened_for(options)?;
    let options = arguments.save_cache.iter().fold(options, Options::save_cache);
    let options = arguments.from_cache.iter().fold(options, Options::read_cache);
    let model = load(&arguments.model, console)?;
    let Run { eval_keys, request, output, .. } = &arguments;
    let steps = hushloop::run(&model, eval_keys, request, output, &options, |event| console.show(event))?;
    let mut result = written(output, "give it to the client", params, console);
    result["steps"] = report::steps(&steps);
    if let Some(cache) = &arguments.save_cache {
        result["cache"] = file_written(cache, "--from-cache goes on from it", console);
    }
    console.json(&result);
    Ok(Outcome::Done)
}

fn run_as_rank(arguments: &Run, split: Split, console: &mut Console) -> Result<Outcome, Failure> {
    let (options, params) = start(&arguments.arithmetic)?;
    let options = with_optimizations(options, &arguments.optimizations)?;
    let first = [arguments.request.clone(), arguments.output.clone()];
    let jobs = [&[first], arguments.splitting.also.as_chunks().0].concat();
    let split = match split {
        Split::Barriers => hushloop_cluster::Split::Barriers,
        Split::Layers => hushloop_cluster::Split::Layers,
    };
    let load = |on_event: &mut dyn FnMut(Event)| {
        let options = arguments.device.opened_for(options)?;
        Ok(hushloop::engine_parts(arguments.model.load(on_event)?, options))
    };

    let cluster = Cluster::join()?;
    let assignment = Assignment { split, keys: &arguments.eval_keys, jobs: &jobs };
    let ClusterReport { steps, ranks } = match cluster.run(&assignment, load, |event| console.show(event)) {
        Ok(Some(report)) => report,
        Ok(None) => return Ok(Outcome::Done),
        // Once a rank has left, the launcher may end the others before they print.
        Err(error) => {
            console.end_stage();
            match cluster.rank() {
                0 => console.error(error.kind().name(), &error.to_string()),
                rank if cluster.reports_errors() => console.note(&format!("error: on rank {rank}: {error}")),
                _ => {}
            }
            return Ok(Outcome::Failed);
        }
    };
    let mut results = Vec::from_iter(jobs.iter().zip(steps).map(|([_, response], steps)| {
        let mut result = written(response, "give it to the client", params, console);
        result["steps"] = report::steps(&steps);
        result
    }));
    let mut result = results.remove(0);
    (result["also"], result["ranks"]) = (Value::from(results), json!(ranks));
    console.json(&result);
    Ok(Outcome::Done)
}
