//! One pass as it will run: the nodes that its decisions leave, each at the lowest level that serves its readers,
//! where operations are cheapest.

use hushloop_graph::{Graph, Node, Value};

use crate::Settings;
use crate::placement::{Decisions, Problem, Unplaceable, Variant, live_nodes, need, needs};

/// One node to run.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// Its index in the graph.
    pub node: usize,
    /// The level at which it reads its inputs or, if it bootstraps, the level that it returns them at.
    pub level: usize,
    /// Whether it bootstraps, as a candidate may and some nodes always do.
    pub bootstraps: bool,
    /// The values that nothing reads after it.
    pub frees: Vec<Value>,
}

/// A graph without its dead work and its unchosen alternatives, with a level for each node.
pub struct Schedule {
    values: usize,
    instructions: Vec<(Instruction, Node)>,
    sharing: usize,
}

impl Schedule {
    /// Places the bootstraps of any graph, given that a bootstrap can return up to `levels` levels.
    ///
    /// `nanoseconds(node, level, bootstraps)` is the time of a node, with the last two as in an [`Instruction`].
    pub fn place(
        graph: &Graph,
        levels: usize,
        settings: Settings,
        nanoseconds: &dyn Fn(&Node, usize, bool) -> u64,
    ) -> Result<Self, Unplaceable> {
        let (decisions, _) = Problem { graph, top: levels, settings, pricing: nanoseconds }.solve()?;
        Ok(Self::new(graph, settings, &decisions))
    }

    /// `decisions` were made for this graph, or for one of the same kind.
    pub(crate) fn new(graph: &Graph, settings: Settings, decisions: &Decisions) -> Self {
        let taken = decisions.by_node(graph);
        let variant = Variant::new(graph, &live_nodes(graph, settings), |choice| taken[choice]);
        let is_stop = |(&index, node): (&usize, &Node)| taken[index] || node.op.always_bootstraps();
        let bootstraps: Vec<bool> = variant.indices.iter().zip(&variant.nodes).map(is_stop).collect();
        let lowest = needs(&variant.nodes, graph.values(), &bootstraps);

        let mut is_read = vec![false; graph.values()];
        let mut instructions = Vec::new();
        for (at, node) in variant.nodes.into_iter().enumerate().rev() {
            let operands = node.inputs.iter().copied().chain(node.outputs.clone());
            let frees = operands.filter(|&value| !std::mem::replace(&mut is_read[value], true)).collect();
            let level = need(&node, &lowest);
            instructions.push((
                Instruction { node: variant.indices[at], level, bootstraps: bootstraps[at], frees },
                node,
            ));
        }
        instructions.reverse();
        Self { values: graph.values(), instructions, sharing: settings.sharing() }
    }

    /// The number of values that the instructions may name.
    pub fn values(&self) -> usize {
        self.values
    }

    /// What to run, in order.
    pub fn instructions(&self) -> impl Iterator<Item = (&Instruction, &Node)> {
        self.instructions.iter().map(|(instruction, node)| (instruction, node))
    }

    /// The vectors that share one bootstrap.
    pub fn sharing(&self) -> usize {
        self.sharing
    }

    /// The bootstraps of one instruction. None depends on another, so they form one of AR-HE's barriers.
    pub fn barrier_width(&self, instruction: &Instruction, node: &Node) -> usize {
        if instruction.bootstraps { node.bootstrapped().div_ceil(self.sharing) } else { 0 }
    }
}
