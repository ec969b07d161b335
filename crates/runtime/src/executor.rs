//! Walks a plan's schedules, keeping values only as long as they are read.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use hushloop_graph::{
    Graph, KvTensor, Layout, Lookup, Node, Op, Pairing, Pass, Product, State, Tokens, Waves,
};
use hushloop_params::Sketch;
use hushloop_plan::{Instruction, Plan, Schedule};

use crate::health::health_factor;
use crate::sketch::folding;

/// What a run reports as it goes.
pub enum Event<T> {
    /// The share of the whole job that is done.
    Progress(f64),
    /// A step has ended.
    Token {
        /// The pieces of the chosen token's one-hot vector, or of a scoring job's logits.
        one_hot: Vec<T>,
        /// Its [sketch](Plan::sketch), if the plan has one. The health vector is then folded to the same length.
        sketch: Option<T>,
        /// The step's range checks together. Every slot lies in [0, 1] unless a value left its range. A
        /// ciphertext holds that times [`HEALTH_UNIT`](crate::HEALTH_UNIT).
        health: T,
        /// The final hidden state, if the plan asks for it.
        probe: Option<T>,
        /// The bootstraps that the step performed.
        bootstraps: u64,
        /// The values that it sent through tables.
        lookups: u64,
        /// Its wall time.
        seconds: f64,
    },
}

/// The sum of the squared range checks of the step under way.
pub(crate) const HEALTH: State = State { tensor: u32::MAX as usize, index: 0 };

/// Where a block of the KV cache is.
pub(crate) enum Block<V> {
    Stored(Arc<V>),
    /// It holds only the prefix, or nothing yet.
    Public(Vec<f64>),
}

/// Gives a block of the keys or values that a node reads.
pub(crate) type Blocks<'a, V> = &'a dyn Fn(usize) -> Block<V>;

/// The arithmetic that a plan runs on.
pub(crate) trait Backend {
    type Vector;
    type Output;

    /// A piece of the request's vector number `index`. Those of the prompt come first, then each step's sampling noise.
    fn prompt(&mut self, index: usize, piece: usize) -> Self::Vector;
    /// A copy at `level`, or nothing if `x` is already there.
    fn lower(&mut self, x: &Self::Vector, level: usize) -> Option<Self::Vector>;
    /// Runs an arithmetic node on inputs of one level. A range check gives its term.
    ///
    /// `nodes` has each lane's version of it in turn, or just one that serves them all.
    fn compute(
        &mut self,
        nodes: &[&Node],
        inputs: &[&Self::Vector],
        blocks: Blocks<Self::Vector>,
    ) -> Vec<Self::Vector>;
    /// Refreshes one or two vectors with one bootstrap.
    fn bootstrap(
        &mut self,
        node: &Node,
        inputs: &[&Self::Vector],
        prescale: u32,
        level: usize,
    ) -> Vec<Self::Vector>;
    /// Takes the first input's values through a table, with one bootstrap that also refreshes any second input.
    fn look_up(
        &mut self,
        node: &Node,
        lookup: &Lookup,
        inputs: &[&Self::Vector],
        level: usize,
    ) -> Vec<Self::Vector>;
    /// Refreshes the second input with one bootstrap, which also gives sines of the first input's sums of squares.
    fn waves(&mut self, node: &Node, waves: &Waves, inputs: &[&Self::Vector], level: usize) -> Self::Vector;
    /// The values that have been looked up so far.
    fn lookups(&self) -> u64;
    /// The one lane that its vectors hold, unless they hold all.
    fn lane(&self) -> Option<usize> {
        None
    }
    /// The bootstraps so far, as the arithmetic itself counts them.
    fn bootstraps(&self) -> u64;
    /// The square of a range check's term, which is at level 0. It can only be added, and given to [`Self::health`].
    fn square(&mut self, term: &Self::Vector) -> Self::Vector;
    /// The sum of two such squares.
    fn add(&mut self, a: &Self::Vector, b: &Self::Vector) -> Self::Vector;
    /// `factor` times a sum of squares after a rotate-and-sum, for the client.
    fn health(&mut self, sum: &Self::Vector, rotations: &[isize], factor: f64) -> Self::Output;
    /// The sketch of a one-hot vector, for the client.
    fn sketch(&mut self, sketch: Sketch, one_hot: &[&Self::Vector]) -> Self::Output;
    /// A vector for the client.
    fn output(&mut self, x: &Self::Vector) -> Self::Output;
    /// Called before each pass, with the number of the part whose vectors [`Self::prompt`] is to give.
    fn enter(&mut self, _part: usize) {}
    /// Called next, with the number of the pass's step.
    fn begin(&mut self, _step: usize, _pass: &Pass, _layout: Layout) {}
    /// Returns once all work that was asked for is done, so that it can be timed.
    fn wait(&mut self) {}
}

/// All that outlives a pass.
pub(crate) struct Memory<V> {
    /// The passes that are done.
    pub passes: usize,
    /// What the step under way has taken so far.
    pub bootstraps: u64,
    pub lookups: u64,
    pub seconds: f64,
    /// The terms in the sum that is stored as [`HEALTH`].
    pub range_checks: u64,
    pub stored: BTreeMap<State, Arc<V>>,
    /// The generated tokens that are still to be read: the tensor is a token's position, the index a piece.
    pub tokens: BTreeMap<State, Arc<V>>,
}

impl<V> Default for Memory<V> {
    fn default() -> Self {
        Self {
            passes: 0,
            bootstraps: 0,
            lookups: 0,
            seconds: 0.0,
            range_checks: 0,
            stored: BTreeMap::new(),
            tokens: BTreeMap::new(),
        }
    }
}

/// The clock and the counters as a pass began.
pub(crate) struct PassStart {
    time: Instant,
    bootstraps: u64,
    lookups: u64,
}

/// A job under way on one backend. `P` borrows the plan or shares it.
pub(crate) struct Executor<P, B: Backend> {
    pub plan: P,
    pub backend: B,
    pub memory: Memory<B::Vector>,
    probe: Option<Arc<B::Vector>>,
}

impl<P: Deref<Target = Plan> + Clone, B: Backend> Executor<P, B> {
    pub fn new(plan: P, backend: B) -> Self {
        Self { plan, backend, memory: Memory::default(), probe: None }
    }

    pub fn is_done(&self) -> bool {
        self.memory.passes == self.plan.passes().len()
    }

    /// Runs the rest of the job's first part.
    pub fn finish_part<E>(
        &mut self,
        on_event: &mut dyn FnMut(Event<B::Output>) -> Result<(), E>,
    ) -> Result<(), E> {
        while self.memory.passes < self.plan.part_passes() {
            self.advance(on_event)?;
        }
        Ok(())
    }

    /// Runs the next pass. After an error, the memory is that of no point between passes.
    pub fn advance<E>(
        &mut self,
        on_event: &mut dyn FnMut(Event<B::Output>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (plan, index, pass_start) = (self.plan.clone(), self.memory.passes, self.open());
        let pass = &plan.passes()[index];
        let schedule = plan.schedule(index, self.backend.lane().unwrap_or(0));
        let lanes = if self.backend.lane().is_none() { plan.lane_graphs(index) } else { Vec::new() };
        let (mut values, mut done) = (vec![None; schedule.values()], plan.share_before(index));
        for (instruction, node) in schedule.instructions() {
            self.execute(pass, &schedule, &lanes, instruction, node, &mut values);
            done += plan.share(instruction, node);
            on_event(Event::Progress(done.min(plan.share_before(index + 1))))?;
        }
        self.tally(pass_start);
        self.close(on_event)
    }

    /// Begins the next pass.
    pub fn open(&mut self) -> PassStart {
        let Self { plan, backend, memory, .. } = self;
        let pass_start =
            PassStart { time: Instant::now(), bootstraps: backend.bootstraps(), lookups: backend.lookups() };
        let (part, index) = (memory.passes / plan.part_passes(), memory.passes % plan.part_passes());
        if part > 0 && index == 0 {
            memory.stored.clear();
            memory.tokens.clear();
        }
        backend.enter(part);
        let (earlier, pass) = (&plan.passes()[..index], &plan.passes()[index]);
        let step = earlier.iter().filter(|pass| pass.product != Product::Cache).count();
        backend.begin(step, pass, Layout { gap: pass.gap, ..plan.circuit().layout() });
        // Without the cache, every step after a padded prompt reads all earlier tokens again.
        if plan.settings().cache || pass.request != Tokens::PaddedIds {
            memory.tokens.retain(|token, _| token.tensor + 1 >= pass.positions.end);
        }
        pass_start
    }

    /// Counts the pass as done.
    pub fn tally(&mut self, pass_start: PassStart) {
        let Self { backend, memory, .. } = self;
        backend.wait();
        memory.passes += 1;
        memory.bootstraps += backend.bootstraps() - pass_start.bootstraps;
        memory.lookups += backend.lookups() - pass_start.lookups;
        memory.seconds += pass_start.time.elapsed().as_secs_f64();
    }

    /// Reports the token of the pass that was just counted, if it chose one.
    pub fn close<E>(&mut self, on_event: &mut dyn FnMut(Event<B::Output>) -> Result<(), E>) -> Result<(), E> {
        let Self { plan, backend, memory, probe } = self;
        let pass = &plan.passes()[memory.passes - 1];
        if pass.product == Product::Cache {
            return Ok(());
        }
        let health = memory.stored.remove(&HEALTH).expect("every pass has range checks");
        let pieces = memory.tokens.range(State { tensor: pass.positions.end, index: 0 }..);
        let pieces = Vec::from_iter(pieces.map(|(_, piece)| &**piece));
        let rotations = plan.sketch().map(folding).unwrap_or_default();
        let terms = std::mem::take(&mut memory.range_checks) << rotations.len();
        on_event(Event::Token {
            one_hot: pieces.iter().map(|piece| backend.output(piece)).collect(),
            sketch: plan.sketch().map(|sketch| backend.sketch(sketch, &pieces)),
            health: backend.health(&health, &rotations, health_factor(terms)),
            probe: probe.take().map(|probe| backend.output(&probe)),
            bootstraps: std::mem::take(&mut memory.bootstraps),
            lookups: std::mem::take(&mut memory.lookups),
            seconds: std::mem::take(&mut memory.seconds),
        })
    }

    /// The blocks of the KV cache, once the job is done.
    pub fn final_cache(&self) -> BTreeMap<State, Arc<B::Vector>> {
        self.plan.final_cache().into_keys().map(|state| (state, self.memory.stored[&state].clone())).collect()
    }

    /// Adds a sum of so many terms to the step's health.
    pub fn add_range_checks(&mut self, terms: Arc<B::Vector>, count: u64) {
        let sum = self.memory.stored.get(&HEALTH).map(|sum| Arc::new(self.backend.add(sum, &terms)));
        self.memory.stored.insert(HEALTH, sum.unwrap_or(terms));
        self.memory.range_checks += count;
    }

    pub fn execute(
        &mut self,
        pass: &Pass,
        schedule: &Schedule,
        lanes: &[Graph],
        instruction: &Instruction,
        node: &Node,
        values: &mut [Option<Arc<B::Vector>>],
    ) {
        let (nodes, mut inputs) =
            (versions(lanes, instruction, node), self.inputs(instruction, node, values));
        let prefix = self.plan.circuit().prefix();
        let borrowed: Vec<&B::Vector> = inputs.iter().map(Arc::as_ref).collect();
        let (Self { backend, memory, .. }, mut outputs) = (&mut *self, Vec::new());
        match &node.op {
            &Op::Token { position, piece } if position < pass.prompt_end => {
                outputs.push(Arc::new(backend.prompt(position - prefix, piece)));
            }
            &Op::Token { position, piece } => {
                outputs.push(memory.tokens[&State { tensor: position, index: piece }].clone())
            }
            &Op::Ids { piece } => outputs.push(Arc::new(backend.prompt(0, piece))),
            &Op::Noise { position, piece } => {
                let of_prompt = if pass.request == Tokens::OneHots { pass.prompt_end - prefix } else { 1 };
                outputs.push(Arc::new(backend.prompt(of_prompt + position - pass.prompt_end, piece)));
            }
            Op::RangeCheck(_) => {
                let term =
                    backend.compute(&nodes, &borrowed, &|_| unreachable!("it reads no KV cache")).remove(0);
                let square = backend.square(&term);
                self.add_range_checks(Arc::new(square), 1);
            }
            Op::Load { state, .. } => outputs.push(memory.stored[state].clone()),
            Op::Store { state, .. } => drop(memory.stored.insert(*state, inputs[0].clone())),
            Op::Emit => memory
                .tokens
                .extend((0..).map(|index| State { tensor: pass.positions.end, index }).zip(inputs)),
            Op::Probe => self.probe = inputs.pop(),
            Op::Candidate(candidate) if instruction.bootstraps => {
                let refresh =
                    |vectors| backend.bootstrap(node, vectors, candidate.prescale, instruction.level);
                outputs.extend(borrowed.chunks(schedule.sharing()).flat_map(refresh).map(Arc::new));
            }
            Op::Candidate(_) => outputs = inputs,
            Op::Lookup(lookup) => outputs.extend(
                backend.look_up(node, lookup, &borrowed, instruction.level).into_iter().map(Arc::new),
            ),
            Op::Waves(waves) => {
                outputs.push(Arc::new(backend.waves(node, waves, &borrowed, instruction.level)))
            }
            Op::Scores { pairing, cache, .. } | Op::Mix { pairing, cache } => {
                let blocks = |block| memory.block(pairing, cache, block);
                outputs.extend(backend.compute(&nodes, &borrowed, &blocks).into_iter().map(Arc::new));
            }
            _ => outputs.extend(
                backend
                    .compute(&nodes, &borrowed, &|_| unreachable!("it reads no KV cache"))
                    .into_iter()
                    .map(Arc::new),
            ),
        }
        node.outputs.clone().zip(outputs).for_each(|(value, output)| values[value] = Some(output));
        instruction.frees.iter().for_each(|&value| values[value] = None);
    }

    /// What a node reads, at the level at which it works.
    pub fn inputs(
        &mut self,
        instruction: &Instruction,
        node: &Node,
        values: &[Option<Arc<B::Vector>>],
    ) -> Vec<Arc<B::Vector>> {
        let read = |&input: &usize| values[input].clone().expect("a value is defined before it is read");
        let mut inputs: Vec<_> = node.inputs.iter().map(read).collect();
        if !matches!(node.op, Op::Candidate(_)) && !instruction.bootstraps {
            self.lower_all(&mut inputs, &node.inputs, instruction.level);
        }
        inputs
    }

    /// Lowers each distinct input once, so that a square stays a square.
    fn lower_all(&mut self, inputs: &mut [Arc<B::Vector>], names: &[usize], level: usize) {
        for at in 0..inputs.len() {
            if let Some(twin) = names[..at].iter().position(|name| *name == names[at]) {
                inputs[at] = inputs[twin].clone();
            } else if let Some(lowered) = self.backend.lower(&inputs[at], level) {
                inputs[at] = Arc::new(lowered);
            }
        }
    }
}

/// Each lane's version of a node, or the node alone.
pub(crate) fn versions<'n>(lanes: &'n [Graph], instruction: &Instruction, node: &'n Node) -> Vec<&'n Node> {
    let mut nodes: Vec<&Node> = lanes.iter().map(|graph| &graph.nodes()[instruction.node]).collect();
    nodes.resize(nodes.len().max(1), node);
    nodes
}

impl<V> Memory<V> {
    pub fn block(&self, pairing: &Pairing, cache: &KvTensor, block: usize) -> Block<V> {
        if pairing.written_blocks(cache).contains(&block) {
            Block::Stored(self.stored[&cache.state(block)].clone())
        } else {
            Block::Public(cache.public_block(block, pairing.layout).values(pairing.layout.slots))
        }
    }
}
