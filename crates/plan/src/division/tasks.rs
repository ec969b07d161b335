//! A pass as tasks that a rank can take, and as one rank's acts once they are dealt out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use hushloop_graph::{Node, Op, Pairing, State, Value};
use hushloop_params::Preset;

use crate::{Instruction, Plan, Schedule};

/// A ciphertext that can cross between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// A value of the pass's graph.
    Value(Value),
    /// A block of the cache, as this pass leaves it.
    Block(State),
}

/// One thing that a rank does.
pub enum Act {
    /// Waits for an item from a rank.
    Receive(Item, usize),
    /// Runs a task.
    Run(Box<Task>),
    /// Sends an item to a rank, without waiting.
    Send(Item, usize),
    /// Drops a value, or the copy of another rank's block.
    Free(Item),
}

/// How much of an instruction a task is.
#[derive(Clone)]
pub enum Portion {
    /// All of it, or one bootstrap of a candidate.
    Whole,
    /// One [part](hushloop_graph::Pairing::parts) of attention, by the numbers of its pairs.
    Pairs(Range<usize>),
    /// The sum of its parts.
    Sum,
}

/// The least work that a rank can be given.
#[derive(Clone)]
pub struct Task {
    /// It frees nothing.
    pub instruction: Instruction,
    /// It names only what this task reads and makes.
    pub node: Node,
    /// How much of the instruction it is.
    pub portion: Portion,
    /// On one thread of the reference machine.
    pub seconds: f64,
    pub(super) section: usize,
    /// Each item once.
    pub(super) reads: Vec<Item>,
}

/// Where an item comes from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub task: usize,
    pub bytes: u64,
}

pub(super) struct Tasks {
    /// Each after those that it reads from.
    pub all: Vec<Task>,
    /// The schedule's, and then one for each part.
    values: Vec<Option<Source>>,
    /// By tensor: the pass's write to it, after which all its blocks are as they will be read.
    tensors: HashMap<usize, Source>,
}

impl Tasks {
    /// Attention is cut into its parts only if `in_parts`.
    pub fn new(plan: &Plan, schedule: &Schedule, in_parts: bool) -> Self {
        let mut tasks =
            Self { all: Vec::new(), values: vec![None; schedule.values()], tensors: HashMap::new() };
        for (instruction, node) in schedule.instructions() {
            match &node.op {
                Op::Candidate(_) if instruction.bootstraps => {
                    let starts = node.outputs.clone().step_by(schedule.sharing());
                    for (inputs, start) in node.inputs.chunks(schedule.sharing()).zip(starts) {
                        let (inputs, outputs) = (inputs.to_vec(), start..start + inputs.len());
                        tasks.push(
                            plan,
                            instruction,
                            Node { inputs, outputs, ..node.clone() },
                            Portion::Whole,
                        );
                    }
                }
                Op::Scores { pairing, group, .. } if in_parts => {
                    tasks.push_parts(plan, instruction, node, pairing, pairing.numbers(*group));
                }
                Op::Mix { pairing, .. } if in_parts => {
                    tasks.push_parts(plan, instruction, node, pairing, 0..pairing.pairs().len());
                }
                _ => _ = tasks.push(plan, instruction, node.clone(), Portion::Whole),
            }
        }
        tasks
    }

    pub fn values(&self) -> usize {
        self.values.len()
    }

    fn push_parts(
        &mut self,
        plan: &Plan,
        instruction: &Instruction,
        node: &Node,
        pairing: &Pairing,
        numbers: Range<usize>,
    ) {
        let first = self.values();
        for part in pairing.parts(numbers.clone()) {
            let inputs =
                if let Op::Mix { .. } = node.op { pairing.groups_of(&part) } else { 0..node.inputs.len() };
            let outputs =
                if part == numbers { node.outputs.clone() } else { self.values()..self.values() + 1 };
            self.values.resize(self.values().max(outputs.end), None);
            let own = Node { op: node.op.clone(), inputs: node.inputs[inputs].to_vec(), outputs, ..*node };
            let share = part.len() as f64 / numbers.len() as f64;
            self.push(plan, instruction, own, Portion::Pairs(part)).seconds *= share;
        }
        if self.values() > first {
            let level = instruction.level - node.op.depth();
            let sum = Node { op: Op::Add, inputs: (first..self.values()).collect(), ..node.clone() };
            self.push(plan, &Instruction { level, ..instruction.clone() }, sum, Portion::Sum);
        }
    }

    fn push(&mut self, plan: &Plan, instruction: &Instruction, node: Node, portion: Portion) -> &mut Task {
        let bytes = packed_bytes(plan.preset(), instruction.level - node.op.depth());
        let source = Source { task: self.all.len(), bytes };
        self.values[node.outputs.clone()].fill(Some(source));
        let mut reads: BTreeSet<Item> = node.inputs.iter().copied().map(Item::Value).collect();
        match (&node.op, &portion) {
            (&Op::Store { state, depth }, _) => {
                self.tensors
                    .insert(state.tensor, Source { bytes: packed_bytes(plan.preset(), depth), ..source });
            }
            // Whole, they run where the cache is.
            (Op::Scores { pairing, cache, .. } | Op::Mix { pairing, cache }, Portion::Pairs(numbers)) => {
                let blocks = pairing.pairs()[numbers.clone()].iter().map(|pair| pair.block);
                let written = blocks.filter(|block| pairing.written_blocks(cache).contains(block));
                reads.extend(written.map(|block| Item::Block(cache.state(block))));
            }
            _ => {}
        }
        self.all.push(Task {
            section: node.stage.section(plan.circuit().shape().layers),
            seconds: plan.costs().seconds(&node, instruction.level, instruction.bootstraps),
            instruction: Instruction { frees: Vec::new(), ..*instruction },
            node,
            portion,
            reads: reads.into_iter().collect(),
        });
        &mut self.all[source.task]
    }

    pub fn source(&self, item: Item) -> Source {
        match item {
            Item::Value(value) => self.values[value].expect("a value is defined before it is read"),
            Item::Block(state) => self.tensors[&state.tensor],
        }
    }

    /// Each item that must reach a rank other than its maker, with that rank. `ranks` has each task's.
    pub fn crossings(&self, ranks: &[usize]) -> BTreeSet<(Item, usize)> {
        let reads = self
            .all
            .iter()
            .zip(ranks)
            .flat_map(|(task, &rank)| task.reads.iter().map(move |&item| (item, rank)));
        reads.filter(|&(item, rank)| ranks[self.source(item).task] != rank).collect()
    }

    /// `order` has every task with its rank, each after those that it reads from. So no rank waits for ever.
    pub fn acts(&self, order: &[(usize, usize)], rank: usize) -> Vec<Act> {
        let mut ranks = vec![0; self.all.len()];
        order.iter().for_each(|&(task, rank)| ranks[task] = rank);
        let mut sends: BTreeMap<usize, Vec<(Item, usize)>> = BTreeMap::new();
        let mut awaited = BTreeSet::new();
        for (item, to) in self.crossings(&ranks) {
            sends.entry(self.source(item).task).or_default().push((item, to));
            awaited.extend((to == rank).then_some(item));
        }

        let own: Vec<usize> = order.iter().filter(|own| own.1 == rank).map(|own| own.0).collect();
        let touched = |index: usize| {
            let task = &self.all[index];
            task.reads.iter().copied().chain(task.node.outputs.clone().map(Item::Value))
        };
        let last_use: BTreeMap<Item, usize> =
            own.iter().flat_map(|&index| touched(index).map(move |item| (item, index))).collect();

        let mut acts = Vec::new();
        for index in own {
            let (task, maker) = (&self.all[index], |item| ranks[self.source(item).task]);
            let arriving = task.reads.iter().filter(|item| awaited.remove(item));
            acts.extend(arriving.map(|&item| Act::Receive(item, maker(item))));
            acts.push(Act::Run(Box::new(task.clone())));
            acts.extend(sends.remove(&index).into_iter().flatten().map(|(item, to)| Act::Send(item, to)));
            let outlives = |item: Item| matches!(item, Item::Block(_)) && maker(item) == rank;
            acts.extend(
                touched(index).filter(|&item| last_use[&item] == index && !outlives(item)).map(Act::Free),
            );
        }
        acts
    }
}

/// A ciphertext on the wire.
fn packed_bytes(preset: &Preset, level: usize) -> u64 {
    let bits: u32 = preset.chain().primes()[..preset.chain().length_at(level)]
        .iter()
        .map(|prime| prime.ilog2() + 1)
        .sum();
    u64::from(bits) * preset.degree() as u64 / 4
}
