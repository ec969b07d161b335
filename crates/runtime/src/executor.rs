//! Walks a plan's schedules, keeping values only as long as they are read.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use hushloop_circuit::Position;
use hushloop_circuit::graph::{Node, Op, State};
use hushloop_plan::{Instruction, Plan};

/// What a run reports as it goes.
pub enum Event<T> {
    /// The share of the whole job that is done.
    Progress(f64),
    /// A step has ended.
    Token {
        /// The pieces of the chosen token's one-hot vector.
        one_hot: Vec<T>,
        /// The bootstraps that the step performed.
        bootstraps: u64,
        /// Its wall time.
        seconds: f64,
    },
}

/// The arithmetic that a plan runs on.
pub(crate) trait Backend {
    type Vector;
    type Output;

    /// A copy at `level`, or nothing if `x` is already there.
    fn lower(&mut self, x: &Self::Vector, level: usize) -> Option<Self::Vector>;
    /// Runs an arithmetic node on inputs of one level.
    fn compute(&mut self, node: &Node, inputs: &[&Self::Vector]) -> Vec<Self::Vector>;
    /// Refreshes one or two vectors with one bootstrap.
    fn bootstrap(
        &mut self,
        node: &Node,
        inputs: &[&Self::Vector],
        boost: u32,
        level: usize,
    ) -> Vec<Self::Vector>;
    fn output(&mut self, x: &Self::Vector) -> Self::Output;
    /// Called before each position, with the number of its step.
    fn begin(&mut self, _step: usize, _position: Position) {}
}

/// A backend and what outlives a position.
pub(crate) struct Executor<B: Backend> {
    pub backend: B,
    stored: HashMap<State, Rc<B::Vector>>,
    /// The token that the next position reads.
    token: Vec<Rc<B::Vector>>,
    bootstraps: u64,
}

impl<B: Backend> Executor<B> {
    pub fn new(backend: B) -> Self {
        Self { backend, stored: HashMap::new(), token: Vec::new(), bootstraps: 0 }
    }

    /// Runs the whole job. `prompt` yields the pieces of each prompt token.
    pub fn run<E>(
        &mut self,
        plan: &Plan,
        mut prompt: impl Iterator<Item = Vec<B::Vector>>,
        on_event: &mut dyn FnMut(Event<B::Output>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut step, mut started, mut done) = (0, Instant::now(), 0.0);
        for position in plan.positions() {
            self.backend.begin(step, position);
            if position.prompted {
                let pieces = prompt.next().expect("the prompt is as long as the plan's");
                assert_eq!(pieces.len(), plan.token_pieces(), "a prompt token has another vocabulary");
                self.token = pieces.into_iter().map(Rc::new).collect();
            }
            let schedule = plan.schedule(position);
            let mut values = vec![None; schedule.values()];
            for (instruction, node) in schedule.instructions() {
                self.execute(instruction, node, &mut values);
                done += plan.share(instruction, node);
                on_event(Event::Progress(done.min(1.0)))?;
            }
            if position.selects {
                let one_hot = self.token.iter().map(|piece| self.backend.output(piece)).collect();
                let bootstraps = std::mem::take(&mut self.bootstraps);
                on_event(Event::Token { one_hot, bootstraps, seconds: started.elapsed().as_secs_f64() })?;
                (step, started) = (step + 1, Instant::now());
            }
        }
        Ok(())
    }

    fn execute(&mut self, instruction: &Instruction, node: &Node, values: &mut [Option<Rc<B::Vector>>]) {
        let read = |&input: &usize| values[input].clone().expect("a value is defined before it is read");
        let mut inputs: Vec<_> = node.inputs.iter().map(read).collect();
        if !matches!(node.op, Op::Site(_)) {
            self.lower_all(&mut inputs, &node.inputs, instruction.level);
        }
        let borrowed: Vec<&B::Vector> = inputs.iter().map(Rc::as_ref).collect();
        let outputs = match node.op {
            Op::Token(piece) => vec![self.token[piece].clone()],
            Op::Load { state, .. } => vec![self.stored[&state].clone()],
            Op::Store { state, .. } => {
                self.stored.insert(state, inputs[0].clone());
                Vec::new()
            }
            Op::Emit => {
                self.token = inputs;
                Vec::new()
            }
            Op::Site(site) if instruction.bootstraps => {
                self.bootstraps += borrowed.len().div_ceil(2) as u64;
                let refresh = |pair| self.backend.bootstrap(node, pair, site.boost, instruction.level);
                borrowed.chunks(2).flat_map(refresh).map(Rc::new).collect()
            }
            Op::Site(_) => inputs,
            _ => self.backend.compute(node, &borrowed).into_iter().map(Rc::new).collect(),
        };
        node.outputs.clone().zip(outputs).for_each(|(value, output)| values[value] = Some(output));
        instruction.frees.iter().for_each(|&value| values[value] = None);
    }

    /// Lowers each distinct input once, so that a square stays a square.
    fn lower_all(&mut self, inputs: &mut [Rc<B::Vector>], names: &[usize], level: usize) {
        for at in 0..inputs.len() {
            if let Some(twin) = names[..at].iter().position(|name| *name == names[at]) {
                inputs[at] = inputs[twin].clone();
            } else if let Some(lowered) = self.backend.lower(&inputs[at], level) {
                inputs[at] = Rc::new(lowered);
            }
        }
    }
}
