//! What one pass takes, and the decisions that lead to that.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushloop_graph::{Graph, Op, Stage, StageKind};

use crate::cost::Costs;
use crate::memory::working_bytes;
use crate::placement::{Comparison, Decisions, Problem};
use crate::{Schedule, Settings, Unplaceable};

/// What one part of the model takes in a step.
#[derive(Clone, Debug, PartialEq)]
pub struct StageCost {
    /// What the part does.
    pub kind: StageKind,
    /// Its bootstraps, those that end a scheme switch included.
    pub bootstraps: u64,
    /// The values that it sends through tables.
    pub lookups: u64,
    /// Its time, theirs included.
    pub seconds: f64,
}

/// A function that either scheme could evaluate.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    /// Where in the model it is.
    pub stage: Stage,
    /// `1/x` or `1/sqrt(x)`.
    pub function: &'static str,
    /// The values that it is applied to.
    pub values: usize,
    /// The blind rotations that each would take.
    pub rotations: usize,
    /// Whether it goes through a table.
    pub by_table: bool,
    /// The time of its whole pass with it in CKKS and with it in TFHE, where the settings and the levels allow that.
    pub seconds: [Option<f64>; 2],
}

/// Times are those of one thread.
#[derive(Default)]
pub(crate) struct Price {
    pub stages: Vec<StageCost>,
    pub barriers: BTreeMap<usize, u64>,
    pub working_bytes: u64,
    pub decisions: Decisions,
    pub choices: Vec<Choice>,
    pub refreshes: Vec<Refresh>,
}

/// An instruction that bootstraps.
#[derive(Clone, Copy)]
pub(crate) struct Refresh {
    kind: StageKind,
    /// The vectors that it refreshes. A scheme switch counts as one.
    vectors: usize,
}

impl Price {
    pub fn of(graph: &Graph, costs: Costs, settings: Settings) -> Result<Arc<Self>, Unplaceable> {
        let pricing = |node: &_, level, bootstraps| (costs.seconds(node, level, bootstraps) * 1e9) as u64;
        let problem = Problem { graph, top: costs.preset.levels(), settings, pricing: &pricing };
        let (decisions, comparisons) = problem.solve()?;
        let taken = decisions.by_node(graph);
        let choices = comparisons
            .iter()
            .map(|&compared| choice(costs, graph, compared, taken[compared.node]))
            .collect();
        Ok(Arc::new(Self { choices, ..Self::under(decisions, graph, costs, settings) }))
    }

    /// The price of a graph under the decisions of one that has the same candidates, choices and depths.
    pub fn under(decisions: Decisions, graph: &Graph, costs: Costs, settings: Settings) -> Self {
        let schedule = Schedule::new(graph, settings, &decisions);
        let mut price =
            Self { working_bytes: working_bytes(costs.preset, &schedule), decisions, ..Self::default() };
        for (instruction, node) in schedule.instructions() {
            let width = schedule.barrier_width(instruction, node);
            price.charge(&StageCost {
                kind: node.stage.kind,
                bootstraps: width as u64,
                lookups: if let Op::Lookup(lookup) = &node.op { costs.values(lookup) as u64 } else { 0 },
                seconds: costs.seconds(node, instruction.level, instruction.bootstraps),
            });
            if width > 0 {
                *price.barriers.entry(width).or_default() += 1;
                price.refreshes.push(Refresh { kind: node.stage.kind, vectors: node.bootstrapped() });
            }
        }
        price
    }

    /// The price of a pass that lies `step` of `steps` vectors of attention scores beyond this one, on the way to
    /// `last`, which has the same decisions.
    ///
    /// Each bootstrap candidate takes a number of vectors that is linear in those of the scores, so the counts are
    /// exact. Time and memory are interpolated.
    pub fn towards(&self, last: &Self, step: usize, steps: usize, sharing: usize) -> Self {
        assert_eq!(self.refreshes.len(), last.refreshes.len(), "the passes share their decisions");
        let between =
            |first: u64, last: u64| (first * (steps - step) as u64 + last * step as u64) / steps as u64;
        let mut price = Self {
            working_bytes: between(self.working_bytes, last.working_bytes),
            decisions: self.decisions.clone(),
            ..Self::default()
        };
        for (first, last) in self.stages.iter().zip(&last.stages) {
            let seconds = first.seconds + (last.seconds - first.seconds) * step as f64 / steps as f64;
            let lookups = between(first.lookups, last.lookups);
            price.charge(&StageCost { kind: first.kind, bootstraps: 0, lookups, seconds });
        }
        for (first, last) in self.refreshes.iter().zip(&last.refreshes) {
            let width = (between(first.vectors as u64, last.vectors as u64) as usize).div_ceil(sharing);
            price.charge(&StageCost { kind: first.kind, bootstraps: width as u64, lookups: 0, seconds: 0.0 });
            *price.barriers.entry(width).or_default() += 1;
        }
        price
    }

    pub fn bootstraps(&self) -> u64 {
        self.stages.iter().map(|stage| stage.bootstraps).sum()
    }

    pub fn lookups(&self) -> u64 {
        self.stages.iter().map(|stage| stage.lookups).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.stages.iter().map(|stage| stage.seconds).sum()
    }

    pub fn charge(&mut self, cost: &StageCost) {
        match self.stages.iter_mut().find(|stage| stage.kind == cost.kind) {
            Some(stage) => {
                stage.bootstraps += cost.bootstraps;
                stage.lookups += cost.lookups;
                stage.seconds += cost.seconds;
            }
            None => self.stages.push(cost.clone()),
        }
    }
}

fn choice(
    costs: Costs,
    graph: &Graph,
    Comparison { node, costs: sides }: Comparison,
    by_table: bool,
) -> Choice {
    let before = graph.nodes()[..node].iter().rev();
    let lookup =
        { before }.find_map(|node| if let Op::Lookup(lookup) = &node.op { Some(lookup) } else { None });
    let lookup = lookup.expect("a choice's second side has a lookup");
    Choice {
        stage: graph.nodes()[node].stage,
        function: lookup.function.name,
        values: costs.values(lookup),
        rotations: costs.rotations(lookup),
        by_table,
        seconds: sides.map(|cost| Some(cost? as f64 / 1e9)),
    }
}
