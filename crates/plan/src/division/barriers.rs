//! Shares bootstraps, and other work that needs no weights, among ranks.
//!
//! This is list scheduling with insertion (Topcuoglu, Hariri and Wu's HEFT). The task with the longest path to the
//! pass's end goes first, to the rank on which it would end soonest. So the bootstraps of a barrier spread out, and
//! range checks, which nothing waits for, fill the gaps of the other ranks.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::ops::Range;

use hushloop_graph::Op;

use super::tasks::{Portion, Task, Tasks};
use super::{BYTES_PER_SECOND, Division, Prediction};
use crate::Plan;

/// Whole microseconds, so that every machine breaks ties alike.
type Time = u64;

fn time(seconds: f64) -> Time {
    ((seconds * 1e6) as Time).max(1)
}

/// Workers load the keys for attention only if that saves a hundredth of the time.
fn is_worth_the_keys(kept: Time, shared: Time) -> bool {
    shared < kept - kept / 100
}

pub(super) struct Assignment {
    /// Each task and its rank, by the time of its start.
    pub order: Vec<(usize, usize)>,
    ranks: Vec<usize>,
    end: Time,
}

/// Whether a rank without weights and cache can run it.
fn can_leave(tasks: &Tasks, task: &Task) -> bool {
    let is_attention = |task: &Task| !matches!(task.portion, Portion::Whole);
    match task.node.op {
        Op::Candidate(_) => task.instruction.bootstraps,
        Op::Series(_) | Op::RangeCheck(_) => true,
        // The scores' shift comes from the ranges. On rank 0 it would cut the time into gaps too short for other
        // scores.
        Op::AddPlaintext(_) => is_attention(&tasks.all[tasks.source(task.reads[0]).task]),
        _ => is_attention(task),
    }
}

pub(super) fn assign(tasks: &Tasks, ranks: usize) -> Assignment {
    let all = &tasks.all;
    let leaves = |index: usize| ranks > 1 && can_leave(tasks, &all[index]);
    // What stays on rank 0 keeps its order, and with it its memory and the order of its writes to the cache.
    let mut staying = None;
    let waits_of = |index: usize| {
        let sources = all[index].reads.iter().map(|&item| tasks.source(item));
        let earlier = if leaves(index) { None } else { staying.replace(index) };
        let transfers = sources.map(|source| (source.task, time(source.bytes as f64 / BYTES_PER_SECOND)));
        transfers.chain(earlier.map(|task| (task, 0))).collect()
    };
    let waits: Vec<Vec<(usize, Time)>> = (0..all.len()).map(waits_of).collect();

    // What stays is also placed before all tasks that follow it. Or one bootstrap of a barrier would take rank 0 from
    // the work that the next one waits for.
    let (mut remaining, mut longest_after) = (vec![0; all.len()], 0);
    for index in (0..all.len()).rev() {
        let after = if leaves(index) { remaining[index] } else { longest_after };
        remaining[index] = after + time(all[index].seconds);
        longest_after = remaining[index].max(longest_after);
        for &(earlier, _) in &waits[index] {
            remaining[earlier] = remaining[earlier].max(remaining[index]);
        }
    }
    let mut urgent: Vec<usize> = (0..all.len()).collect();
    urgent.sort_by_key(|&index| Reverse(remaining[index]));

    let mut busy: Vec<Vec<Range<Time>>> = vec![Vec::new()];
    let (mut owners, mut spans) = (vec![0; all.len()], vec![0..0; all.len()]);
    for index in urgent {
        // Idle ranks are all alike, so only one is tried.
        if busy.len() < ranks && busy.last().is_some_and(|last| !last.is_empty()) {
            busy.push(Vec::new());
        }
        let length = time(all[index].seconds);
        let earliest_start = |rank: usize| {
            let arrival = |&(earlier, transfer): &(usize, Time)| {
                spans[earlier].end + if owners[earlier] == rank { 0 } else { transfer }
            };
            (first_gap(&busy[rank], waits[index].iter().map(arrival).max().unwrap_or(0), length), rank)
        };
        let candidates = 0..if leaves(index) { busy.len() } else { 1 };
        let (start, rank) = candidates.map(earliest_start).min().expect("there is a rank");
        occupy(&mut busy[rank], start..start + length);
        (owners[index], spans[index]) = (rank, start..start + length);
    }
    let mut order: Vec<(usize, usize)> = owners.iter().copied().enumerate().collect();
    order.sort_by_key(|&(index, _)| spans[index].start);
    Assignment { order, ranks: owners, end: spans.iter().map(|span| span.end).max().unwrap_or(0) }
}

/// The earliest time from `ready` on at which a rank is idle for `length`.
fn first_gap(busy: &[Range<Time>], ready: Time, length: Time) -> Time {
    let mut start = ready;
    for span in &busy[busy.partition_point(|span| span.end <= ready)..] {
        if start + length <= span.start {
            break;
        }
        start = span.end;
    }
    start
}

/// Spans that touch are joined, which keeps the search for a gap short.
fn occupy(busy: &mut Vec<Range<Time>>, span: Range<Time>) {
    let at = busy.partition_point(|earlier| earlier.end <= span.start);
    match at.checked_sub(1).map(|before| &mut busy[before]) {
        Some(before) if before.end == span.start => before.end = span.end,
        _ => busy.insert(at, span),
    }
}

impl Division {
    /// Shares the barriers of `plans` among `ranks`.
    pub fn barriers(plans: &[impl Borrow<Plan>], ranks: usize) -> Self {
        let of_plan = |plan: &Plan| {
            plan.for_each_kind(|schedule| {
                [false, true].map(|in_parts| assign(&Tasks::new(plan, schedule, in_parts), ranks).end)
            })
        };
        let passes: Vec<[Time; 2]> = plans.iter().map(Borrow::borrow).flat_map(of_plan).collect();
        let [kept, shared] = [0, 1].map(|way| passes.iter().map(|ends| ends[way]).sum());
        Self::Barriers { ranks, attention: is_worth_the_keys(kept, shared) }
    }
}

impl Plan {
    /// What sharing barriers gives, for each of these numbers of ranks.
    pub fn predict_barriers(&self, counts: &[usize]) -> Vec<Prediction> {
        let passes = self.for_each_kind(|schedule| {
            let ways = [false, true].map(|in_parts| Tasks::new(self, schedule, in_parts));
            let alone: Time = ways[0].all.iter().map(|task| time(task.seconds)).sum();
            let outcome = |&ranks: &usize| {
                ways.each_ref().map(|tasks| {
                    let Assignment { ranks, end, .. } = assign(tasks, ranks);
                    (
                        end,
                        tasks
                            .crossings(&ranks)
                            .iter()
                            .map(|&(item, _)| tasks.source(item).bytes)
                            .sum::<u64>(),
                    )
                })
            };
            (alone, counts.iter().map(outcome).collect::<Vec<_>>())
        });
        let alone: Time = passes.iter().map(|pass| pass.0).sum();
        let prediction = |(at, &ranks): (usize, &usize)| {
            let [kept, shared] = [0, 1].map(|way| {
                passes
                    .iter()
                    .map(|pass| pass.1[at][way])
                    .fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1))
            });
            let (end, bytes_moved) = if is_worth_the_keys(kept.0, shared.0) { shared } else { kept };
            let barriers = self.steps().iter().flat_map(|step| &step.barriers);
            Prediction {
                speed_up: alone as f64 / end as f64,
                critical_bootstraps: barriers
                    .map(|(width, count)| width.div_ceil(ranks) as u64 * count)
                    .sum(),
                bytes_moved,
            }
        };
        counts.iter().enumerate().map(prediction).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_takes_the_first_gap_that_holds_it() {
        let mut busy = Vec::new();
        [10..20, 40..50, 20..25, 0..5].into_iter().for_each(|span| occupy(&mut busy, span));
        assert_eq!(busy, [0..5, 10..25, 40..50]);
        let starts = [(0, 5), (0, 6), (12, 15), (26, 15), (60, 1)]
            .map(|(ready, length)| first_gap(&busy, ready, length));
        assert_eq!(starts, [5, 25, 25, 50, 60]);
    }
}
