//! The placement of [ROSETTA](https://arxiv.org/abs/2609.16915): one shortest path picks every bootstrap, every
//! scheme and so every level. It minimises the sum of the nodes' times, each at the level at which the node runs.
//!
//! The graph is walked backwards. A *state* is the level that each value in flight must have, which is all that
//! later decisions tell earlier nodes: each node runs at the lowest level that serves it, and costs accordingly.
//! At a bootstrap candidate or a choice of scheme every state forks in two, and equal states merge into one vertex.
//! Nothing is pruned, so the path is exact, and the same vertices give the best path through either side of any choice.

use std::collections::BTreeMap;
use std::ops::Range;

use hushloop_graph::{Node, Op, Value};

use super::{Comparison, Problem, ceiling, need_for, side_of};

/// A stretch of a path, from the vertex at which it last merged.
#[derive(Clone)]
struct State {
    /// By register.
    needs: Vec<u8>,
    from: usize,
    cost: u64,
    /// The decision on this stretch, if it has one: a node, and whether it is taken.
    label: Option<(usize, bool)>,
}

/// A stretch that has ended. Edges are made in an order in which paths can follow them.
struct Edge {
    from: usize,
    to: usize,
    cost: u64,
    label: Option<(usize, bool)>,
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    is_open: &'a dyn Fn(usize) -> bool,
    /// Whether choices may go to CKKS, and to TFHE.
    sides: [bool; 2],
    is_live: Vec<bool>,
    /// Values that are never in flight together share a register.
    registers: Vec<usize>,
    vertices: usize,
    edges: Vec<Edge>,
}

/// For each node whether it is taken, and both costs of each choice. `None` if no path exists.
pub(super) fn place(
    problem: &Problem,
    live: &[usize],
    is_open: &dyn Fn(usize) -> bool,
    sides: [bool; 2],
) -> Option<(Vec<bool>, Vec<Comparison>)> {
    let nodes = problem.graph.nodes();
    let mut is_live = vec![false; nodes.len()];
    live.iter().for_each(|&index| is_live[index] = true);
    let (registers, width) = registers(problem, live);
    let mut search = Search { problem, is_open, sides, is_live, registers, vertices: 1, edges: Vec::new() };
    let start = State { needs: vec![0; width], from: 0, cost: 0, label: None };
    let states = search.walk(0..nodes.len(), vec![start]);
    // No value is in flight before the first node, so all paths meet in the last vertex.
    let end = search.merge(states).pop()?.from;

    let Search { vertices, edges, .. } = search;
    let (mut before, mut after) = (vec![(u64::MAX, 0); vertices], vec![u64::MAX; vertices]);
    (before[0].0, after[end]) = (0, 0);
    for (index, edge) in edges.iter().enumerate() {
        before[edge.to] = before[edge.to].min((before[edge.from].0 + edge.cost, index));
    }
    let mut comparisons = BTreeMap::<usize, [Option<u64>; 2]>::new();
    for edge in edges.iter().rev() {
        let Some(rest) = after[edge.to].checked_add(edge.cost).filter(|&rest| rest < u64::MAX) else {
            continue;
        };
        after[edge.from] = after[edge.from].min(rest);
        if let Some((node, by_table)) =
            edge.label.filter(|&(node, _)| matches!(nodes[node].op, Op::Choice(_)))
        {
            let (best, total) = (
                &mut comparisons.entry(node).or_default()[usize::from(by_table)],
                before[edge.from].0 + rest,
            );
            *best = Some(best.map_or(total, |best| best.min(total)));
        }
    }

    let (mut taken, mut vertex) = (vec![false; nodes.len()], end);
    while vertex != 0 {
        let edge = &edges[before[vertex].1];
        edge.label.into_iter().for_each(|(node, is_taken)| taken[node] = is_taken);
        vertex = edge.from;
    }
    Some((taken, comparisons.into_iter().map(|(node, costs)| Comparison { node, costs }).collect()))
}

/// The register of each value, and how many there are. Register 0 serves values that nothing reads.
fn registers(problem: &Problem, live: &[usize]) -> (Vec<usize>, usize) {
    let (mut registers, mut free, mut width) = (vec![0; problem.graph.values()], Vec::new(), 1);
    for node in live.iter().rev().map(|&index| &problem.graph.nodes()[index]) {
        for &input in &node.inputs {
            if registers[input] == 0 {
                registers[input] = free.pop().unwrap_or(width);
                width = width.max(registers[input] + 1);
            }
        }
        free.extend(registers[node.outputs.clone()].iter().filter(|&&register| register != 0));
    }
    (registers, width)
}

impl Search<'_> {
    /// Takes `states` from after some nodes to before them.
    fn walk(&mut self, range: Range<usize>, mut states: Vec<State>) -> Vec<State> {
        let (nodes, mut index) = (self.problem.graph.nodes(), range.end);
        while index > range.start {
            index -= 1;
            let node = &nodes[index];
            match &node.op {
                _ if !self.is_live[index] => {}
                Op::Choice(ranges) => {
                    let mut joined = Vec::new();
                    for by_table in [false, true] {
                        if self.sides[usize::from(by_table)] {
                            let entered =
                                states.iter().map(|state| self.enter(state, index, by_table)).collect();
                            let entered = self.merge(entered);
                            joined.extend(self.walk(ranges[usize::from(by_table)].clone(), entered));
                        }
                    }
                    (states, index) = (self.merge(joined), ranges[0].start);
                }
                Op::Candidate(_) if (self.is_open)(index) => {
                    let mut refreshed = states.clone();
                    refreshed.iter_mut().for_each(|state| state.label = Some((index, true)));
                    self.step(node, false, &mut states);
                    self.step(node, true, &mut refreshed);
                    states.append(&mut refreshed);
                    states = self.merge(states);
                }
                op => self.step(node, op.always_bootstraps(), &mut states),
            }
        }
        states
    }

    /// What a value must have, which ends its flight.
    fn settle(&self, state: &mut State, value: Value) -> usize {
        std::mem::take(&mut state.needs[self.registers[value]]).into()
    }

    fn require(&self, state: &mut State, value: Value, level: usize) {
        let need = &mut state.needs[self.registers[value]];
        *need = (*need).max(level as u8);
    }

    /// Hands the needs of a choice's outputs to one of its sides.
    fn enter(&self, state: &State, index: usize, by_table: bool) -> State {
        let (choice, mut state) = (&self.problem.graph.nodes()[index], state.clone());
        for (output, &input) in choice.outputs.clone().zip(side_of(choice, by_table)) {
            let level = self.settle(&mut state, output);
            self.require(&mut state, input, level);
        }
        State { label: Some((index, by_table)), ..state }
    }

    /// Charges each state for `node`, and drops those that ask too much of it.
    fn step(&self, node: &Node, bootstraps: bool, states: &mut Vec<State>) {
        let (highest, depth) = (ceiling(&node.op, self.problem.top), need_for(&node.op, 0));
        // No preset has this many levels.
        let mut costs = [None; 32];
        states.retain_mut(|state| {
            let level =
                depth + node.outputs.clone().map(|output| self.settle(state, output)).max().unwrap_or(0);
            if level > highest {
                return false;
            }
            state.cost +=
                *costs[level].get_or_insert_with(|| (self.problem.pricing)(node, level, bootstraps));
            if !bootstraps {
                node.inputs.iter().for_each(|&input| self.require(state, input, level));
            }
            true
        });
    }

    /// Makes one vertex of each set of equal states.
    fn merge(&mut self, mut states: Vec<State>) -> Vec<State> {
        states.sort_by(|a, b| a.needs.cmp(&b.needs));
        let mut merged: Vec<State> = Vec::new();
        for State { needs, from, cost, label } in states {
            if merged.last().is_none_or(|last| last.needs != needs) {
                merged.push(State { needs, from: self.vertices, cost: 0, label: None });
                self.vertices += 1;
            }
            self.edges.push(Edge { from, to: self.vertices - 1, cost, label });
        }
        merged
    }
}
