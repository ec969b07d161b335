//! The threshold rule of [AR-HE](https://arxiv.org/abs/2610.04912).
//!
//! At a bootstrap candidate, values are bootstrapped if `level < depth`, where `depth` is that of their longest path
//! to the next candidates.

use hushloop_graph::{Node, Op};

use super::{Problem, Unplaceable, Variant, ceiling, need, needs};

/// What the rule makes of a graph with all its choices on one side. Lists have an entry for each node of the graph.
pub(super) struct Ruled {
    /// The candidates that it could use.
    pub open: Vec<bool>,
    /// The cost, and the candidates and choices that are taken.
    pub outcome: Result<(u64, Vec<bool>), Unplaceable>,
}

pub(super) fn place(problem: &Problem, live: &[usize], by_table: bool) -> Ruled {
    let &Problem { graph, top, pricing, .. } = problem;
    let Variant { indices, nodes } = Variant::new(graph, live, |_| by_table);
    let by_node = |flags: &[bool]| {
        let mut all = vec![false; graph.nodes().len()];
        indices.iter().zip(flags).for_each(|(&index, &flag)| all[index] = flag);
        all
    };
    let stops = open_stops(&nodes, graph.values(), top);
    let outcome =
        threshold_rule(&nodes, &needs(&nodes, graph.values(), &stops), &stops, top).map(|bootstraps| {
            let lowest = needs(&nodes, graph.values(), &bootstraps);
            let costs = nodes
                .iter()
                .zip(&bootstraps)
                .map(|(node, &bootstraps)| pricing(node, need(node, &lowest), bootstraps));
            let mut taken = by_node(&bootstraps);
            for (taken, node) in taken.iter_mut().zip(graph.nodes()) {
                *taken |= by_table && matches!(node.op, Op::Choice(_));
            }
            (costs.sum(), taken)
        });
    Ruled { open: by_node(&stops), outcome }
}

/// The nodes that always bootstrap, the ordinary candidates, and those fallbacks that lie on a path which is too deep without them.
fn open_stops(nodes: &[Node], values: usize, top: usize) -> Vec<bool> {
    let is_ordinary = |node: &Node| match node.op {
        Op::Candidate(candidate) => !candidate.fallback,
        _ => node.op.always_bootstraps(),
    };
    let mut open: Vec<bool> = nodes.iter().map(is_ordinary).collect();
    let needs = needs(nodes, values, &open);
    let mut spent = vec![0; values];
    for (node, open) in nodes.iter().zip(&mut open).filter(|(_, open)| !**open) {
        let before = node.inputs.iter().map(|&input| spent[input]).max().unwrap_or(0);
        spent[node.outputs.clone()].fill(before + node.op.depth());
        *open = matches!(node.op, Op::Candidate(_)) && before + need(node, &needs) > top;
    }
    open
}

/// The stops that bootstrap.
fn threshold_rule(
    nodes: &[Node],
    needs: &[usize],
    stops: &[bool],
    top: usize,
) -> Result<Vec<bool>, Unplaceable> {
    let mut available = vec![0; needs.len()];
    let visit = |(node, &is_stop): (&Node, &bool)| {
        let level = node.inputs.iter().map(|&input| available[input]).min().unwrap_or(top);
        let bootstraps = is_stop && (level < need(node, needs) || node.op.always_bootstraps());
        let level = ceiling(&node.op, top).min(if bootstraps { top } else { level });
        if level < need(node, needs) {
            return Err(Unplaceable::TooDeep(node.stage));
        }
        available[node.outputs.clone()].fill(level - node.op.depth());
        Ok(bootstraps)
    };
    nodes.iter().zip(stops).map(visit).collect()
}
