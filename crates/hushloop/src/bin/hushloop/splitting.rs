//! `run --split`, as one rank of MPI.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use hushloop::{Assignment, Cluster, ClusterReport, Event};
use serde_json::{Value, json};

use crate::arguments::Run;
use crate::commands::{Failure, Outcome, start, written};
use crate::console::Console;
use crate::{planning, report};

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

pub fn run(arguments: &Run, split: Split, console: &mut Console) -> Result<Outcome, Failure> {
    let (options, params) = start(&arguments.engine)?;
    let options = planning::with_optimizations(options, &arguments.optimizations)?;
    let first = [arguments.request.clone(), arguments.output.clone()];
    let jobs = [&[first], arguments.splitting.also.as_chunks().0].concat();
    let split = match split {
        Split::Barriers => hushloop::Split::Barriers,
        Split::Layers => hushloop::Split::Layers,
    };
    let load = |on_event: &mut dyn FnMut(Event)| {
        let options = arguments.device.opened_for(options)?;
        Ok((arguments.model.load(on_event)?, options))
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
