//! Places bootstraps by AR-HE's threshold rule, then lowers every node as far as it can go.
//!
//! A value is bootstrapped at a site if it could not otherwise reach the next sites. Everything then runs at
//! the lowest level that still serves its readers, where operations are cheapest.

use hushloop_circuit::graph::{Graph, Node, Op, Stage, Value};

use crate::{PROMPT_LEVEL, Settings};

/// A stage needs more levels than a bootstrap leaves.
#[derive(Debug, thiserror::Error)]
#[error("{0} is deeper than these parameters allow; this model cannot run with them")]
pub struct TooDeep(Stage);

/// One node to run.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// Its index in the graph.
    pub node: usize,
    /// The level at which it reads its inputs or, if it bootstraps, the level that it returns them at.
    pub level: usize,
    /// Whether it is a site that bootstraps.
    pub bootstraps: bool,
    /// The values that nothing reads after it.
    pub frees: Vec<Value>,
}

/// A graph without its dead work, with a level for each node.
pub struct Schedule {
    graph: Graph,
    instructions: Vec<Instruction>,
    sharing: usize,
}

impl Schedule {
    /// Plans one graph, for a bootstrap that leaves `top` levels.
    pub fn new(graph: Graph, top: usize, settings: Settings) -> Result<Self, TooDeep> {
        let live = if settings.dead_work { live_nodes(&graph) } else { (0..graph.nodes().len()).collect() };
        let nodes: Vec<&Node> = live.iter().map(|&index| &graph.nodes()[index]).collect();
        let sites = open_sites(&nodes, graph.values(), top);
        let bootstraps = threshold_rule(&nodes, &needs(&nodes, graph.values(), &sites), &sites, top)?;
        let lowest = needs(&nodes, graph.values(), &bootstraps);

        let mut is_read = vec![false; graph.values()];
        let mut instructions = Vec::new();
        for (at, node) in nodes.iter().enumerate().rev() {
            let operands = node.inputs.iter().copied().chain(node.outputs.clone());
            let frees = operands.filter(|&value| !std::mem::replace(&mut is_read[value], true)).collect();
            let level = need(node, &lowest);
            instructions.push(Instruction { node: live[at], level, bootstraps: bootstraps[at], frees });
        }
        instructions.reverse();
        Ok(Self { graph, instructions, sharing: if settings.packing { 2 } else { 1 } })
    }

    /// The number of values that the instructions may name.
    pub fn values(&self) -> usize {
        self.graph.values()
    }

    /// What to run, in order.
    pub fn instructions(&self) -> impl Iterator<Item = (&Instruction, &Node)> {
        self.instructions.iter().map(|instruction| (instruction, &self.graph.nodes()[instruction.node]))
    }

    /// The vectors that share one bootstrap.
    pub fn sharing(&self) -> usize {
        self.sharing
    }

    /// The bootstraps of one instruction. None depends on another, so they form one of AR-HE's barriers.
    pub fn barrier_width(&self, instruction: &Instruction) -> usize {
        let vectors = self.graph.nodes()[instruction.node].inputs.len();
        if instruction.bootstraps { vectors.div_ceil(self.sharing) } else { 0 }
    }

    /// The number of bootstraps.
    pub fn bootstraps(&self) -> u64 {
        self.instructions.iter().map(|instruction| self.barrier_width(instruction) as u64).sum()
    }
}

/// The nodes that a stored or emitted value depends on, and the alarms that come before the last such value.
fn live_nodes(graph: &Graph) -> Vec<usize> {
    let mut is_read = vec![false; graph.values()];
    let mut live = Vec::new();
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let is_result = node.outputs.is_empty() && !(live.is_empty() && matches!(node.op, Op::Alarm(_)));
        if is_result || is_read[node.outputs.clone()].contains(&true) {
            node.inputs.iter().for_each(|&input| is_read[input] = true);
            live.push(index);
        }
    }
    live.reverse();
    live
}

/// The level that a node's inputs must have, given what its outputs must have.
fn need(node: &Node, needs: &[usize]) -> usize {
    match node.op {
        Op::Store { depth, .. } => depth,
        Op::Emit => PROMPT_LEVEL,
        _ => node.op.depth() + needs[node.outputs.clone()].iter().max().unwrap_or(&0),
    }
}

/// For each value, the depth of its longest path that ends at one of `stops` or leaves the graph.
fn needs(nodes: &[&Node], values: usize, stops: &[bool]) -> Vec<usize> {
    let mut needs = vec![0; values];
    for (node, _) in nodes.iter().zip(stops).rev().filter(|(_, stop)| !**stop) {
        let level = need(node, &needs);
        node.inputs.iter().for_each(|&input| needs[input] = needs[input].max(level));
    }
    needs
}

/// The ordinary sites, and those fallbacks that lie on a path which is too deep without them.
fn open_sites(nodes: &[&Node], values: usize, top: usize) -> Vec<bool> {
    let mut open: Vec<bool> =
        nodes.iter().map(|node| matches!(node.op, Op::Site(site) if !site.fallback)).collect();
    let needs = needs(nodes, values, &open);
    let mut spent = vec![0; values];
    for (node, open) in nodes.iter().zip(&mut open).filter(|(_, open)| !**open) {
        let before = node.inputs.iter().map(|&input| spent[input]).max().unwrap_or(0);
        spent[node.outputs.clone()].fill(before + node.op.depth());
        *open = matches!(node.op, Op::Site(_)) && before + need(node, &needs) > top;
    }
    open
}

/// The sites that bootstrap.
fn threshold_rule(
    nodes: &[&Node],
    needs: &[usize],
    sites: &[bool],
    top: usize,
) -> Result<Vec<bool>, TooDeep> {
    let mut available = vec![0; needs.len()];
    let visit = |(node, &is_site): (&&Node, &bool)| {
        let mut level = match node.op {
            Op::Token { .. } | Op::Noise { .. } => PROMPT_LEVEL,
            _ => node.inputs.iter().map(|&input| available[input]).min().unwrap_or(top),
        };
        let bootstraps = is_site && level < need(node, needs);
        if bootstraps {
            level = top;
        }
        level = level.min(node.op.stored_depth().unwrap_or(level));
        if level < need(node, needs) {
            return Err(TooDeep(node.stage));
        }
        available[node.outputs.clone()].fill(level - node.op.depth());
        Ok(bootstraps)
    };
    nodes.iter().zip(sites).map(visit).collect()
}

#[cfg(test)]
mod tests {
    use hushloop_circuit::graph::State;

    use super::*;

    const TOP: usize = 10;
    const TOKEN: Op = Op::Token { position: 0, piece: 0 };

    fn schedule(graph: Graph) -> Result<Schedule, TooDeep> {
        Schedule::new(graph, TOP, Settings::default())
    }

    fn deepen(graph: &mut Graph, x: Value, depth: usize) -> Value {
        (0..depth).fold(x, |x, _| graph.multiply(x, x))
    }

    /// Stages of these depths with a site before each, from level 2 to level 0.
    fn chain(depths: &[usize]) -> Graph {
        let mut graph = Graph::default();
        let mut x = graph.apply(TOKEN, &[]);
        for &depth in depths {
            x = graph.site(&[x], 1)[0];
            x = deepen(&mut graph, x, depth);
        }
        graph.push(Op::Store { state: State { table: 0, index: 0 }, depth: 0 }, &[x]);
        graph
    }

    #[test]
    fn no_placement_on_a_chain_has_fewer_bootstraps() {
        for seed in 0..200usize {
            let depths: Vec<usize> = (0..8).map(|i| (seed * (i + 3) + i * i * (seed / 7)) % 10 + 1).collect();
            let works = |choice: &u32| {
                let step = |level: usize, (i, &depth)| {
                    (if choice >> i & 1 == 1 { TOP } else { level }).checked_sub(depth)
                };
                depths.iter().enumerate().try_fold(PROMPT_LEVEL, step).is_some()
            };
            let fewest = (0..256).filter(works).map(u32::count_ones).min().unwrap();
            assert_eq!(schedule(chain(&depths)).unwrap().bootstraps(), u64::from(fewest), "{depths:?}");
        }
    }

    #[test]
    fn a_bootstrap_raises_only_as_far_as_needed() {
        let schedule = schedule(chain(&[3, 4, 6])).unwrap();
        let raised = schedule.instructions().filter(|(at, _)| at.bootstraps).map(|(at, _)| at.level);
        assert_eq!(raised.collect::<Vec<_>>(), [7, 6]);
    }

    #[test]
    fn a_fallback_is_used_only_in_a_stage_that_is_too_deep() {
        for (second_half, expected) in [(4, vec![8]), (8, vec![3, 8])] {
            let mut graph = Graph::default();
            let token = graph.apply(TOKEN, &[]);
            let x = graph.site(&[token], 1)[0];
            let x = deepen(&mut graph, x, 1);
            let x = graph.fallback_site(&[x])[0];
            let x = deepen(&mut graph, x, 3);
            let x = graph.fallback_site(&[x])[0];
            let x = deepen(&mut graph, x, second_half - PROMPT_LEVEL);
            graph.push(Op::Emit, &[x]);
            let schedule = schedule(graph).unwrap();
            let raised: Vec<_> =
                schedule.instructions().filter(|(at, _)| at.bootstraps).map(|(at, _)| at.level).collect();
            assert_eq!(raised, expected);
        }
    }

    #[test]
    fn a_stage_deeper_than_a_bootstrap_is_refused() {
        assert!(schedule(chain(&[3, 11])).is_err());
    }

    #[test]
    fn work_that_nothing_reads_is_dropped() {
        let mut graph = chain(&[2]);
        let kept = graph.nodes().len();
        let unread = graph.site(&[0], 1)[0];
        deepen(&mut graph, unread, 50);
        let schedule = schedule(graph).unwrap();
        assert_eq!((schedule.instructions().count(), schedule.bootstraps()), (kept, 0));
    }
}
