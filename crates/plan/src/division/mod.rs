//! One job on several ranks: who runs each instruction, and what crosses between them.
//!
//! Every rank derives the same division from the same plan, so none tells another what to do. Rank 0 always chooses
//! the token.

mod barriers;
mod layers;
mod tasks;

use std::ops::Range;

pub use self::layers::{Holding, Sections};
use self::tasks::Tasks;
pub use self::tasks::{Act, Item, Portion, Task};
use crate::{Plan, Schedule};

/// Assumed for every link, with the packing at both ends.
const BYTES_PER_SECOND: f64 = 5e8;

/// How the work of a job is dealt out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Division {
    /// Rank 0 holds all weights and the cache. The others take work that needs no weights.
    Barriers {
        /// How many there are.
        ranks: usize,
        /// Whether that includes attention, which needs the keys for rotations.
        attention: bool,
    },
    /// Each rank's [sections](hushloop_graph::Stage::section). Rank 0 has the last ones.
    Layers(Vec<Range<usize>>),
}

/// What the cost table expects of a divided job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    /// The time on one rank over that on all of them.
    pub speed_up: f64,
    /// The bootstraps that must follow one another.
    pub critical_bootstraps: u64,
    /// The ciphertexts that cross within passes.
    pub bytes_moved: u64,
}

impl Division {
    /// How many ranks it is for.
    pub fn ranks(&self) -> usize {
        match self {
            Self::Barriers { ranks, .. } => *ranks,
            Self::Layers(sections) => sections.len(),
        }
    }

    /// The sections whose weights and cache a rank holds, in a model of so many layers.
    pub fn sections(&self, rank: usize, layers: usize) -> Range<usize> {
        match self {
            Self::Barriers { .. } => 0..if rank == 0 { 2 * layers } else { 0 },
            Self::Layers(sections) => sections[rank].clone(),
        }
    }

    /// The rank that embeds tokens.
    pub fn embedder(&self) -> usize {
        match self {
            Self::Barriers { .. } => 0,
            Self::Layers(sections) => sections.len() - 1,
        }
    }

    /// What one rank does in a pass of `plan`, in order, and the number of values that those acts may name.
    pub fn acts(&self, plan: &Plan, schedule: &Schedule, rank: usize) -> (Vec<Act>, usize) {
        let tasks = Tasks::new(plan, schedule, matches!(self, Self::Barriers { attention: true, .. }));
        let order = match self {
            &Self::Barriers { ranks, .. } => barriers::assign(&tasks, ranks).order,
            Self::Layers(sections) => {
                let owner = |section| sections.iter().position(|own| own.contains(&section));
                let owners =
                    tasks.all.iter().map(|task| owner(task.section).expect("every section has a rank"));
                owners.enumerate().collect()
            }
        };
        (tasks.acts(&order, rank), tasks.values())
    }
}
