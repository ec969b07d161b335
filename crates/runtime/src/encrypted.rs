//! Each kind of node as operations on ciphertexts.

use hushloop_circuit::graph::{Node, Op};
use hushloop_circuit::linear::LinearMap;
use hushloop_ckks::{Ciphertext, Evaluator, ResultCiphertext, SeededCiphertext};
use hushloop_plan::Plan;

use crate::executor::{Backend, Event, Executor};

/// Runs `plan` on an encrypted prompt: for each token, the pieces of its one-hot vector.
///
/// It stops only if `on_event` returns an error.
///
/// # Panics
/// If the keys or the prompt's shape are not those that the plan was made for.
pub fn run_encrypted<E>(
    plan: &Plan,
    evaluator: &Evaluator,
    prompt: Vec<Vec<SeededCiphertext>>,
    on_event: &mut dyn FnMut(Event<ResultCiphertext>) -> Result<(), E>,
) -> Result<(), E> {
    assert_eq!(evaluator.context().preset().name(), plan.preset().name(), "the keys are for another preset");
    assert_eq!(prompt.len(), plan.prompt_tokens(), "the plan is for another prompt length");
    let expand =
        |token: Vec<SeededCiphertext>| token.iter().map(|piece| piece.expand(evaluator.context())).collect();
    Executor::new(Encrypted(evaluator)).run(plan, prompt.into_iter().map(expand), on_event)
}

pub(crate) struct Encrypted<'a>(pub &'a Evaluator);

impl Encrypted<'_> {
    fn linear(&self, map: &LinearMap, inputs: &[&Ciphertext]) -> Vec<Ciphertext> {
        let fill = |output: usize, input: usize, m: usize, slots: &mut [f64]| {
            map.fill_diagonal(output, input, m, slots)
        };
        let sums =
            self.0.matrix_product(inputs, map.outputs(), map.step(), map.diagonals(), &fill, &map.gather());
        let Some(mask) = map.mask() else { return sums };
        sums.iter().map(|sum| self.0.fold(&self.0.multiply_values(sum, &mask), &map.spread())).collect()
    }
}

impl Backend for Encrypted<'_> {
    type Vector = Ciphertext;
    type Output = ResultCiphertext;

    fn lower(&mut self, x: &Ciphertext, level: usize) -> Option<Ciphertext> {
        (x.level() != level).then(|| self.0.lower(x, level))
    }

    fn compute(&mut self, node: &Node, inputs: &[&Ciphertext]) -> Vec<Ciphertext> {
        let (evaluator, x) = (self.0, inputs[0]);
        let slots = evaluator.context().preset().slots();
        vec![match &node.op {
            Op::Add => inputs[2..].iter().fold(evaluator.add(x, inputs[1]), |sum, y| evaluator.add(&sum, y)),
            Op::Affine { factor: 1, constant } => evaluator.add_constant(x, *constant),
            Op::Affine { factor, constant } => {
                evaluator.add_constant(&evaluator.multiply_integer(x, *factor), *constant)
            }
            Op::Scale(factor) => evaluator.multiply_constant(x, *factor),
            Op::AddPattern(pattern) => evaluator.add_values(x, &pattern.values(slots)),
            Op::MultiplyPattern(pattern) => evaluator.multiply_values(x, &pattern.values(slots)),
            Op::Products(fold) => {
                let pairs: Vec<_> = inputs.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
                evaluator.sum_of_products(&pairs, fold)
            }
            Op::Rotate(step) => evaluator.rotate(x, *step),
            Op::Fold(steps) => evaluator.fold(x, steps),
            Op::Series(series) => evaluator.chebyshev(x, series.coefficients()),
            Op::Linear(map) => return self.linear(map, inputs),
            Op::Token(_) | Op::Load { .. } | Op::Store { .. } | Op::Emit | Op::Site(_) => {
                unreachable!("not arithmetic")
            }
        }]
    }

    fn bootstrap(&mut self, _: &Node, inputs: &[&Ciphertext], boost: u32, level: usize) -> Vec<Ciphertext> {
        self.0.bootstrap(&inputs.iter().map(|&x| (x, boost)).collect::<Vec<_>>(), level)
    }

    fn output(&mut self, x: &Ciphertext) -> ResultCiphertext {
        self.0.finish(x)
    }
}
