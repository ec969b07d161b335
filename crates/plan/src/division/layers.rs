//! Cuts the model into consecutive sections, through which passes flow as in a pipeline.

use std::collections::HashSet;
use std::iter::Sum;
use std::ops::Range;
use std::sync::Arc;

use hushloop_graph::{Op, Product};

use super::tasks::Tasks;
use super::{BYTES_PER_SECOND, Division, Prediction};
use crate::Plan;

/// For the sake of equal times, a rank may hold this many times an equal share of the memory.
const MOST_SHARES: f64 = 1.2;

/// The bytes that stay with a part of the model from pass to pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    /// Its matrices, as the circuit lays them out.
    pub weights: u64,
    /// Its cache at the end of the job.
    pub cache: u64,
}

impl Sum for Holding {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self { weights: a.weights + b.weights, cache: a.cache + b.cache })
    }
}

/// One section's part in one pass.
#[derive(Clone, Copy, Default)]
struct Work {
    seconds: f64,
    bootstraps: u64,
    /// What it reads of the section before.
    bytes: u64,
}

/// What each [section](hushloop_graph::Stage::section) of the model takes in one job.
pub struct Sections {
    holdings: Vec<Holding>,
    /// For each pass: whether the next must wait for its token, and the work of each section.
    passes: Vec<(bool, Arc<[Work]>)>,
}

impl Sections {
    /// Those of a plan.
    pub fn of(plan: &Plan) -> Self {
        let layers = plan.circuit().shape().layers;
        let work = plan.for_each_kind(|schedule| {
            let (tasks, mut work) = (Tasks::new(plan, schedule, false), vec![Work::default(); 2 * layers]);
            for task in &tasks.all {
                work[task.section].seconds += task.seconds;
                work[task.section].bootstraps += u64::from(task.instruction.bootstraps);
            }
            for (item, section) in tasks.crossings(&Vec::from_iter(tasks.all.iter().map(|task| task.section)))
            {
                work[section].bytes += tasks.source(item).bytes;
            }
            Arc::<[Work]>::from(work)
        });

        let (mut holdings, mut seen) = (vec![Holding::default(); 2 * layers], HashSet::new());
        let mut tensors = HashSet::new();
        // The first pass embeds tokens, and the last one has all other matrices.
        for schedule in [0, plan.passes().len() - 1].map(|pass| plan.schedule(pass, 0)) {
            for (_, node) in schedule.instructions() {
                let own = &mut holdings[node.stage.section(layers)];
                if let Some(weights) = node.op.weights().filter(|weights| seen.insert(Arc::as_ptr(weights))) {
                    own.weights += (weights.rows * weights.columns * size_of::<f32>()) as u64;
                }
                if matches!(node.op, Op::Store { state, .. } if tensors.insert(state.tensor)) {
                    own.cache += plan.stored_bytes(&node.op);
                }
            }
        }
        Self {
            holdings,
            passes: plan.passes().iter().map(|pass| pass.product != Product::Cache).zip(work).collect(),
        }
    }

    /// What some of them hold together.
    pub fn holding(&self, sections: Range<usize>) -> Holding {
        self.holdings[sections].iter().copied().sum()
    }

    /// What this job alone gains if each rank has these sections.
    pub fn predict(&self, ranks: &[Range<usize>]) -> Prediction {
        let entering = |work: &[Work], own: &Range<usize>| work[own.start].bytes;
        // The end of the last pass, if a rank's part of a pass takes `length`.
        let critical = |length: &dyn Fn(&[Work], &Range<usize>) -> f64| {
            let (mut idle, mut token) = (vec![0.0; ranks.len()], 0.0);
            for (chooses, work) in &self.passes {
                let mut ready: f64 = token;
                for (own, idle) in ranks.iter().zip(&mut idle).rev() {
                    ready = ready.max(*idle) + length(work, own);
                    *idle = ready;
                }
                token = if *chooses { ready } else { token };
            }
            idle[0]
        };
        let seconds = |work: &[Work]| work.iter().map(|work| work.seconds).sum::<f64>();
        let bootstraps = |work: &[Work]| work.iter().map(|work| work.bootstraps).sum::<u64>() as f64;
        let divided = critical(&|work, own| {
            seconds(&work[own.clone()]) + entering(work, own) as f64 / BYTES_PER_SECOND
        });
        let passes = || self.passes.iter().map(|(_, work)| &work[..]);
        Prediction {
            speed_up: passes().map(seconds).sum::<f64>() / divided,
            critical_bootstraps: critical(&|work, own| bootstraps(&work[own.clone()])) as u64,
            bytes_moved: passes().flat_map(|work| ranks.iter().map(move |own| entering(work, own))).sum(),
        }
    }
}

impl Division {
    /// Deals the sections of some jobs of one model out so that the slowest of `ranks` is as quick as it can be.
    /// There must be no more ranks than sections.
    pub fn layers(jobs: &[Sections], ranks: usize) -> Self {
        let running = |of: &dyn Fn(usize) -> f64| {
            (0..jobs[0].holdings.len()).fold(vec![0.0], |mut sums, section| {
                sums.push(sums[section] + of(section));
                sums
            })
        };
        let bytes = running(&|at| {
            (jobs[0].holdings[at].weights + jobs.iter().map(|job| job.holdings[at].cache).sum::<u64>()) as f64
        });
        let seconds =
            running(&|at| jobs.iter().flat_map(|job| &job.passes).map(|(_, work)| work[at].seconds).sum());

        let (count, held) = (bytes.len() - 1, |part: &Range<usize>| bytes[part.end] - bytes[part.start]);
        let evenest = cut(count, ranks, held).iter().map(held).fold(0.0, f64::max);
        let limit = evenest.max(MOST_SHARES * bytes[count] / ranks as f64);
        let time = |part: &Range<usize>| {
            if held(part) <= limit { seconds[part.end] - seconds[part.start] } else { f64::INFINITY }
        };
        Self::Layers(cut(count, ranks, time))
    }
}

/// Cuts `0..count` into `parts`, none empty, so that the largest cost is least. The last part comes first.
fn cut(count: usize, parts: usize, cost: impl Fn(&Range<usize>) -> f64) -> Vec<Range<usize>> {
    // For each number of parts and each end: the least largest cost, and where the last part then starts.
    let mut best = vec![vec![(f64::INFINITY, 0); count + 1]; parts + 1];
    best[0][0].0 = 0.0;
    for part in 1..=parts {
        for end in part..=count {
            let options =
                (part - 1..end).map(|start| (best[part - 1][start].0.max(cost(&(start..end))), start));
            best[part][end] = options.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a part has a start");
        }
    }
    let mut end = count;
    let mut pieces = Vec::new();
    for row in best[1..].iter().rev() {
        pieces.push(row[end].1..end);
        end = row[end].1;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cut_is_the_best_of_all() {
        let costs = [7.0, 1.0, 1.0, 4.0, 2.0, 9.0, 3.0, 3.0];
        let cost = |part: &Range<usize>| costs[part.clone()].iter().sum::<f64>();
        let largest = |parts: &[Range<usize>]| parts.iter().map(cost).fold(0.0, f64::max);
        let every = (1..7).flat_map(|a| (a + 1..8).map(move |b| [0..a, a..b, b..8]));
        let parts = cut(8, 3, cost);
        assert_eq!(largest(&parts), every.map(|parts| largest(&parts)).fold(f64::INFINITY, f64::min));
        assert!(parts.into_iter().rev().flatten().eq(0..8));
    }

    #[test]
    fn prefill_passes_overlap_and_a_token_drains_the_pipeline() {
        let work = Arc::from([Work { seconds: 1.0, bootstraps: 2, bytes: 0 }; 2]);
        let passes = [false, false, true, true].map(|chooses| (chooses, Arc::clone(&work))).into();
        let prediction = Sections { holdings: Vec::new(), passes }.predict(&[1..2, 0..1]);
        assert_eq!((prediction.speed_up, prediction.critical_bootstraps), (8.0 / 6.0, 12));
    }
}
