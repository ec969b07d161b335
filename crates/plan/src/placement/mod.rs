//! Decides which bootstrap candidates of a graph are taken, and which scheme evaluates each function that has a choice.

mod rule;
mod search;
#[cfg(test)]
mod tests;

use hushloop_graph::{Graph, Node, Op, Stage, Value};

use crate::{PROMPT_LEVEL, Placement, Schemes, Settings};

/// Why a graph cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Unplaceable {
    /// A stage needs more levels than a bootstrap leaves.
    #[error("{0} is deeper than these parameters allow; this model cannot run with them")]
    TooDeep(Stage),
    /// A function has no polynomial, and tables are ruled out.
    #[error(
        "{0} spans too wide a range for a polynomial, so the job needs lookup tables. Give --schemes auto on the \
         server's side. If the keys were made without it, make new ones in a new folder"
    )]
    NeedsTables(Stage),
}

/// The time of a node at a level in nanoseconds, given whether it bootstraps. Whole numbers add up the same in any
/// order, so a cost that all placements share can never tip a tie.
pub(crate) type Pricing<'a> = &'a dyn Fn(&Node, usize, bool) -> u64;

/// For each candidate and each choice of a graph in turn: whether it bootstraps, or goes through a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Decisions(Vec<bool>);

fn is_decision(node: &Node) -> bool {
    matches!(node.op, Op::Candidate(_) | Op::Choice(_))
}

impl Decisions {
    fn new(graph: &Graph, by_node: &[bool]) -> Self {
        Self(
            graph
                .nodes()
                .iter()
                .zip(by_node)
                .filter(|(node, _)| is_decision(node))
                .map(|(_, &taken)| taken)
                .collect(),
        )
    }

    /// The same for each node, with false for any that decides nothing.
    pub fn by_node(&self, graph: &Graph) -> Vec<bool> {
        let mut decisions = self.0.iter();
        let mut next = || *decisions.next().expect("the decisions are for a graph of this kind");
        graph.nodes().iter().map(|node| is_decision(node) && next()).collect()
    }
}

/// What a pass would cost with one function in either scheme.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison {
    /// The index of its choice in the graph.
    pub node: usize,
    /// In nanoseconds, by CKKS and by TFHE, if that is possible.
    pub costs: [Option<u64>; 2],
}

/// A graph to place, for a bootstrap that leaves `top` levels.
pub(crate) struct Problem<'a> {
    pub graph: &'a Graph,
    pub top: usize,
    pub settings: Settings,
    pub pricing: Pricing<'a>,
}

impl Problem<'_> {
    /// The decisions, and for each choice the cost of both sides. Under the search the other decisions are the
    /// best that go with each side. Under the rule, all choices change sides together.
    pub fn solve(&self) -> Result<(Decisions, Vec<Comparison>), Unplaceable> {
        let (graph, live) = (self.graph, live_nodes(self.graph, self.settings));
        let sides = [Schemes::Tfhe, Schemes::Ckks].map(|barring| self.settings.schemes != barring);
        if !sides[1] {
            let nodes = Variant::new(graph, &live, |_| false).nodes;
            if let Some(lookup) = nodes.iter().find(|node| matches!(node.op, Op::Lookup(_))) {
                return Err(Unplaceable::NeedsTables(lookup.stage));
            }
        }
        let ruled = [0, 1].map(|side| sides[side].then(|| rule::place(self, &live, side == 1)));
        let costs = ruled.each_ref().map(|ruled| Some(ruled.as_ref()?.outcome.as_ref().ok()?.0));

        if self.settings.placement == Placement::Search {
            // A fallback candidate costs precision, so the search may use only those that the rule had to open.
            let is_open = |index: usize| ruled.iter().flatten().any(|ruled| ruled.open[index]);
            if let Some((taken, comparisons)) = search::place(self, &live, &is_open, sides) {
                return Ok((Decisions::new(graph, &taken), comparisons));
            }
        }
        let outcomes = ruled.into_iter().flatten().map(|ruled| ruled.outcome);
        let best = outcomes.min_by_key(|outcome| outcome.as_ref().map_or(u64::MAX, |(cost, _)| *cost));
        let (_, taken) = best.expect("one scheme is always allowed")?;
        let choices = live.into_iter().filter(|&index| matches!(graph.nodes()[index].op, Op::Choice(_)));
        Ok((Decisions::new(graph, &taken), choices.map(|node| Comparison { node, costs }).collect()))
    }
}

/// The nodes that a stored or emitted value depends on, and the range checks that come before the last such value.
pub(crate) fn live_nodes(graph: &Graph, settings: Settings) -> Vec<usize> {
    if !settings.dead_work {
        return (0..graph.nodes().len()).collect();
    }
    let mut is_read = vec![false; graph.values()];
    let (mut live, mut index) = (Vec::new(), graph.nodes().len());
    while index > 0 {
        index -= 1;
        let node = &graph.nodes()[index];
        let is_result = node.outputs.is_empty() && !(live.is_empty() && matches!(node.op, Op::RangeCheck(_)));
        if is_result || is_read[node.outputs.clone()].contains(&true) {
            node.inputs.iter().for_each(|&input| is_read[input] = true);
            live.push(index);
        } else if let Op::Choice(sides) = &node.op {
            // Its range checks concern a result that nothing reads.
            index = sides[0].start;
        }
    }
    live.reverse();
    live
}

/// The inputs of a choice that one of its sides defines.
fn side_of(choice: &Node, by_table: bool) -> &[Value] {
    &choice.inputs[usize::from(by_table) * choice.outputs.len()..][..choice.outputs.len()]
}

/// A graph's live nodes with every choice made: one side is gone, and readers name the other's values.
pub(crate) struct Variant {
    /// Where each node is in the graph.
    pub indices: Vec<usize>,
    pub nodes: Vec<Node>,
}

impl Variant {
    pub fn new(graph: &Graph, live: &[usize], by_table: impl Fn(usize) -> bool) -> Self {
        let (mut is_gone, mut names) = (vec![false; graph.nodes().len()], Vec::from_iter(0..graph.values()));
        for &index in live {
            let node = &graph.nodes()[index];
            if let Op::Choice(sides) = &node.op {
                is_gone[sides[usize::from(!by_table(index))].clone()].fill(true);
                is_gone[index] = true;
                for (output, &input) in node.outputs.clone().zip(side_of(node, by_table(index))) {
                    names[output] = names[input];
                }
            }
        }
        let indices: Vec<usize> = live.iter().copied().filter(|&index| !is_gone[index]).collect();
        let renamed = |&index: &usize| {
            let mut node = graph.nodes()[index].clone();
            node.inputs.iter_mut().for_each(|input| *input = names[*input]);
            node
        };
        Self { nodes: indices.iter().map(renamed).collect(), indices }
    }
}

/// The level that a node's inputs must have, if its most demanding output must have `highest`.
fn need_for(op: &Op, highest: usize) -> usize {
    match *op {
        Op::Store { depth, .. } => depth,
        Op::Emit => PROMPT_LEVEL,
        _ => op.depth() + highest,
    }
}

/// The same, given what every value must have.
pub(crate) fn need(node: &Node, needs: &[usize]) -> usize {
    need_for(&node.op, needs[node.outputs.clone()].iter().copied().max().unwrap_or(0))
}

/// The highest level at which a node can work, whatever its inputs have.
fn ceiling(op: &Op, top: usize) -> usize {
    match op {
        Op::Token { .. } | Op::Ids { .. } | Op::Noise { .. } => PROMPT_LEVEL,
        _ => op.stored_depth().map_or(top, |depth| depth.min(top)),
    }
}

/// For each value, the depth of its longest path that ends at one of `stops` or leaves the graph.
pub(crate) fn needs(nodes: &[Node], values: usize, stops: &[bool]) -> Vec<usize> {
    let mut needs = vec![0; values];
    for (node, _) in nodes.iter().zip(stops).rev().filter(|(_, stop)| !**stop) {
        let level = need(node, &needs);
        node.inputs.iter().for_each(|&input| needs[input] = needs[input].max(level));
    }
    needs
}
