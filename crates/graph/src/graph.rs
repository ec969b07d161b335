//! The graph that the planner, the simulator and the encrypted runtime all read.
//!
//! A value is one vector of slots. Nodes are large (a whole linear map, a whole polynomial) and stand in an
//! order in which they can run.

use std::ops::Range;
use std::sync::Arc;

use hushloop_approx::{Interval, Series};

use crate::{
    KvTensor, LinearMap, Lookup, Pairing, Plaintext, Shuffle, Stage, State, TokenTable, Waves, Weights,
};

/// One vector of slots: an index into a graph's values.
pub type Value = usize;

/// A bootstrap candidate: a point where the planner may bootstrap values. Nowhere else does it.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The pre-bootstrap scale. The values are multiplied by it before the bootstrap and divided by it afterwards.
    /// That divides the bootstrap's noise, but the error of its sine on large values grows with the square of the
    /// scale.
    pub prescale: u32,
    /// A fallback splits a stage that is deeper than the levels that one bootstrap returns, and is ignored
    /// otherwise.
    pub fallback: bool,
}

/// What a node computes.
#[derive(Clone)]
pub enum Op {
    /// One piece of a token's one-hot vector.
    Token {
        /// The token's position in the text.
        position: usize,
        /// Which piece.
        piece: usize,
    },
    /// One piece of the request's id vector, or of the history vector that follows it.
    Ids {
        /// Which piece.
        piece: usize,
    },
    /// One piece of the client's sampling noise for the token at a position.
    Noise {
        /// That token's position in the text.
        position: usize,
        /// Which piece.
        piece: usize,
    },
    /// A vector stored by an earlier graph, which can bear `depth` more products.
    Load {
        /// Which vector.
        state: State,
        /// The depth that was reserved for it.
        depth: usize,
    },
    /// Keeps the input for later graphs, able to bear `depth` more products. No output.
    Store {
        /// Which vector.
        state: State,
        /// The depth to reserve.
        depth: usize,
    },
    /// The inputs are the pieces of the next token's one-hot vector, or of the logits. No output.
    Emit,
    /// Hands the input to the client beside the token, as a check. No output.
    Probe,
    /// Checks that the input `t` lies in [-1, 1], by adding `T_(2^k)(t)²` to the step's health vector. No output.
    ///
    /// The Chebyshev polynomial takes `k` doublings `t ← 2t² - 1`. It stays within [-1, 1] exactly as long as `t`
    /// does, and beyond that it grows at least as fast as the error of any series of that degree.
    RangeCheck(usize),
    /// Passes each input on, bootstrapped if the plan says so.
    Candidate(Candidate),
    /// A scheme switch that looks up each of the first input's few values. A second input is passed on, bootstrapped.
    Lookup(Lookup),
    /// A bootstrap of the second input, which also gives sines of the first input's sums of squares.
    Waves(Waves),
    /// Passes on the first half of its inputs or the second, as the plan decides. Each half is the work of one of
    /// these ranges of nodes, which come just before it: the first in CKKS alone, the second with a lookup.
    Choice([Range<usize>; 2]),
    /// The sum of the inputs.
    Add,
    /// `factor · x + constant`.
    Affine {
        /// An integer, which costs no depth.
        factor: i64,
        /// Added to every slot.
        constant: f64,
    },
    /// The input times a real number.
    Scale(f64),
    /// The input plus a plaintext vector.
    AddPlaintext(Plaintext),
    /// The input times a plaintext vector, followed by these rotations as in [`Op::RotateAndSum`].
    MultiplyPlaintext(Plaintext, Vec<isize>),
    /// `x0·x1 + x2·x3 + ...`, followed by these rotations as in [`Op::RotateAndSum`].
    Products(Vec<isize>),
    /// Slot `s` receives slot `s + k`.
    Rotate(isize),
    /// `x += rotate(x, k)` for each `k` in turn.
    RotateAndSum(Vec<isize>),
    /// A Chebyshev series of the input.
    Series(Arc<Series>),
    /// A matrix product. It takes the inputs of any number of blocks in turn, and gives their outputs in turn.
    Linear(Arc<LinearMap>),
    /// A linear map that moves or picks slots.
    Shuffle(Arc<Shuffle>),
    /// The embeddings of a block's tokens. Each input holds one bit of every id, from the least significant.
    Embed(Arc<TokenTable>),
    /// The packed scores of the first input, a query, against one group of the stored keys. A second input multiplies
    /// them slot by slot.
    Scores {
        /// The pass's pairs.
        pairing: Arc<Pairing>,
        /// The keys.
        cache: Arc<KvTensor>,
        /// Which group.
        group: usize,
        /// Multiplies every score.
        slope: f64,
    },
    /// The stored values, weighted by the inputs: one packed vector for each group.
    Mix {
        /// The pass's pairs.
        pairing: Arc<Pairing>,
        /// The values.
        cache: Arc<KvTensor>,
    },
}

impl Op {
    /// The number of products between its inputs and its outputs.
    pub fn depth(&self) -> usize {
        match self {
            Self::Scale(_) | Self::MultiplyPlaintext(..) | Self::Products(_) | Self::Shuffle(_) => 1,
            Self::Embed(table) => table.depth(),
            Self::Series(series) => series.depth(),
            Self::Linear(map) => map.depth(),
            Self::RangeCheck(doublings) => *doublings,
            Self::Scores { .. } => 2,
            Self::Mix { pairing, .. } => 1 + usize::from(pairing.masks_weights()),
            _ => 0,
        }
    }

    /// Whether it takes one bootstrap in every plan.
    pub fn always_bootstraps(&self) -> bool {
        matches!(self, Self::Lookup(_) | Self::Waves(_))
    }

    /// The matrix that it multiplies by, if any.
    pub fn weights(&self) -> Option<&Arc<Weights>> {
        match self {
            Self::Linear(map) => Some(map.weights()),
            Self::Embed(table) => Some(&table.weights),
            _ => None,
        }
    }

    /// If it reads stored vectors, the most depth that its inputs can usefully have left.
    pub fn stored_depth(&self) -> Option<usize> {
        match self {
            Self::Load { depth, .. } => Some(*depth),
            Self::Scores { cache, .. } => Some(cache.depth),
            Self::Mix { cache, .. } => Some(cache.depth + self.depth() - 1),
            _ => None,
        }
    }
}

/// Whose values a vector of a prefill pass holds. It serves only to say where a value left its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Those of the pass's block with this number, each in its stripe.
    Block(usize),
    /// A few for each position of the pass, pooled from all its blocks. Those of the first block begin at slot `first` of
    /// their stripes, and those of each further block lie `stride` slots after the one before.
    Pooled {
        /// Where the first block's lie.
        first: usize,
        /// The distance between blocks.
        stride: usize,
    },
}

/// One operation with its operands.
#[derive(Clone)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// The values that it reads.
    pub inputs: Vec<Value>,
    /// The values that it defines.
    pub outputs: Range<Value>,
    /// Where every slot of every input must lie for the result to be sound, if that is limited.
    pub domain: Option<Interval>,
    /// Where in the model it is.
    pub stage: Stage,
    /// That of its first input.
    pub source: Source,
}

impl Node {
    /// The vectors that it refreshes if it bootstraps. A node that always does counts as one.
    pub fn bootstrapped(&self) -> usize {
        if self.op.always_bootstraps() { 1 } else { self.inputs.len() }
    }
}

/// The work of one pass, and the means to write it down.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// For each value.
    sources: Vec<Source>,
    stage: Stage,
}

impl Graph {
    /// The nodes, each after those that define its inputs.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// How many values the nodes define.
    pub fn values(&self) -> usize {
        self.sources.len()
    }

    /// Labels the nodes that follow.
    pub fn enter(&mut self, stage: Stage) {
        self.stage = stage;
    }

    /// Appends a node and returns its outputs.
    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Vec<Value> {
        let count = match &op {
            Op::Store { .. } | Op::Emit | Op::Probe | Op::RangeCheck(_) => 0,
            Op::Candidate(_) | Op::Lookup(_) => inputs.len(),
            Op::Choice(_) => inputs.len() / 2,
            Op::Linear(map) => inputs.len() / map.inputs() * map.outputs(),
            _ => 1,
        };
        let outputs = self.values()..self.values() + count;
        // Where a node serves several blocks, its outputs come in the order of its inputs.
        let read = if let Op::Choice(_) = op { count } else { inputs.len() };
        let source_of = |input: usize| inputs.get(input).and_then(|&value| self.sources.get(value)).copied();
        let source = source_of(0).unwrap_or(Source::Block(0));
        let sources =
            Vec::from_iter((0..count).map(|output| source_of(output * read / count).unwrap_or(source)));
        self.sources.extend(sources);
        let domain = matches!(op, Op::Series(_) | Op::RangeCheck(_)).then_some(Interval::new(-1.0, 1.0));
        let (inputs, stage) = (inputs.to_vec(), self.stage);
        self.nodes.push(Node { op, inputs, outputs: outputs.clone(), domain, stage, source });
        outputs.collect()
    }

    /// Appends a node with one output.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.push(op, inputs)[0]
    }

    /// Says whose values `x` holds. What is computed from it inherits that.
    pub fn attribute(&mut self, x: Value, source: Source) {
        self.sources[x] = source;
    }

    /// States where the inputs of the last node must lie.
    pub fn restrict(&mut self, domain: Interval) {
        self.nodes.last_mut().expect("a node to restrict").domain = Some(domain);
    }

    /// `a · b`.
    pub fn multiply(&mut self, a: Value, b: Value) -> Value {
        self.apply(Op::Products(Vec::new()), &[a, b])
    }

    /// `series` of `t`, with a range check on `t` whose degree is `2^extra` times that of the series.
    pub fn checked_series(&mut self, series: &Arc<Series>, t: Value, extra: usize) -> Value {
        self.push(Op::RangeCheck(series.depth() + extra), &[t]);
        self.apply(Op::Series(series.clone()), &[t])
    }

    /// The values that either of two ways gives. Only one of them will run.
    pub fn either(
        &mut self,
        in_ckks: impl FnOnce(&mut Self) -> Vec<Value>,
        by_table: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let (start, first) = (self.nodes.len(), in_ckks(self));
        let (middle, second) = (self.nodes.len(), by_table(self));
        assert_eq!(first.len(), second.len());
        self.push(Op::Choice([start..middle, middle..self.nodes.len()]), &[first, second].concat())
    }

    /// `x` plus a plaintext vector.
    pub fn add_plaintext(&mut self, x: Value, plaintext: Plaintext) -> Value {
        self.apply(Op::AddPlaintext(plaintext), &[x])
    }

    /// `x` times a plaintext vector.
    pub fn multiply_plaintext(&mut self, x: Value, plaintext: Plaintext) -> Value {
        self.apply(Op::MultiplyPlaintext(plaintext, Vec::new()), &[x])
    }

    /// The sum of one or more values.
    pub fn sum(&mut self, terms: &[Value]) -> Value {
        if let [only] = terms { *only } else { self.apply(Op::Add, terms) }
    }

    /// Adds a bootstrap candidate, and returns the values as they are after it.
    pub fn bootstrap_candidate(&mut self, values: &[Value], prescale: u32) -> Vec<Value> {
        self.push(Op::Candidate(Candidate { prescale, fallback: false }), values)
    }

    /// Offers a point at which to split the stage, should it be too deep. The values must be of the order of 1.
    pub fn fallback_candidate(&mut self, values: &[Value]) -> Vec<Value> {
        self.push(Op::Candidate(Candidate { prescale: 1, fallback: true }), values)
    }
}
