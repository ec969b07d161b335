//! Each kind of node on clear slots, with the noise that a ciphertext would gain and a check of its domain.

use std::f64::consts::TAU;
use std::fmt;

use hushloop_approx::{Interval, Series};
use hushloop_circuit::Position;
use hushloop_circuit::graph::{Node, Op, Stage};
use hushloop_circuit::linear::LinearMap;
use hushloop_params::Noise;
use hushloop_plan::{PROMPT_LEVEL, Plan};
use rayon::prelude::*;

use crate::executor::{Backend, Event, Executor};
use crate::noise::NoiseSource;

/// A value left the range that its approximation was made for.
#[derive(Clone, Debug)]
pub struct Escape {
    /// The first step whose token it spoils.
    pub step: usize,
    /// Where in the text, counting the public prefix.
    pub position: usize,
    stage: Stage,
    value: f64,
    domain: Interval,
}

impl fmt::Display for Escape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { position, stage, value, domain: Interval { low, high }, .. } = self;
        write!(
            f,
            "at position {position}, {stage} met {value:.3e}, outside its range of {low:.3e} to {high:.3e}"
        )
    }
}

/// Runs `plan` on a clear prompt. The same input always gives the same result.
///
/// Returns the first escape, if there is one. From its step on, every one-hot vector is NaN.
pub fn simulate<E>(
    plan: &Plan,
    prompt: &[u32],
    on_event: &mut dyn FnMut(Event<Vec<f64>>) -> Result<(), E>,
) -> Result<Vec<Escape>, E> {
    assert_eq!(prompt.len(), plan.prompt_tokens(), "the plan is for another prompt length");
    let mut executor = Executor::new(Simulator::new(plan.preset().noise(), plan.preset().slots()));
    executor.run(plan, prompt.iter().map(|&token| one_hot(plan, token)), on_event)?;
    Ok(executor.backend.escape.into_iter().collect())
}

pub(crate) fn one_hot(plan: &Plan, token: u32) -> Vec<Slots> {
    let slots = plan.preset().slots();
    let piece =
        |piece: usize| (0..slots).map(|slot| f64::from(piece * slots + slot == token as usize)).collect();
    (0..plan.token_pieces()).map(|index| Slots { values: piece(index), level: PROMPT_LEVEL }).collect()
}

/// What a ciphertext would decrypt to.
pub(crate) struct Slots {
    pub values: Vec<f64>,
    pub level: usize,
}

pub(crate) struct Simulator {
    noise: Noise,
    source: NoiseSource,
    /// The step and the position under way.
    place: (usize, usize),
    escape: Option<Escape>,
}

impl Simulator {
    pub fn new(noise: Noise, slots: usize) -> Self {
        Self { noise, source: NoiseSource::new(slots), place: (0, 0), escape: None }
    }

    fn check(&mut self, stage: Stage, domain: Interval, values: &[f64]) {
        if let Some(&value) = values.iter().find(|&&value| !domain.contains(value)) {
            let (step, position) = self.place;
            self.escape.get_or_insert(Escape { step, position, stage, value, domain });
        }
    }

    fn noisy(&mut self, mut values: Vec<f64>, deviation: f64) -> Vec<f64> {
        self.source.add(&mut values, deviation);
        values
    }

    /// Each rotation's noise is doubled in variance by every later one.
    fn fold_noise(&self, steps: usize) -> f64 {
        self.noise.rotation * f64::from((1u32 << steps) - 1).sqrt()
    }

    fn linear(&mut self, map: &LinearMap, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
        let copies = f64::from(1u32 << map.spread().len());
        let deviation = (self.noise.rescale * (copies + map.depth() as f64 - 1.0).sqrt())
            .hypot(self.fold_noise(map.spread().len()));
        map.apply(inputs).into_iter().map(|output| self.noisy(output, deviation)).collect()
    }

    /// An error in a low power of the input grows by about `k` on its way to `T_k`.
    fn series_noise(&self, series: &Series) -> f64 {
        let growth: f64 = series.coefficients().iter().enumerate().map(|(k, c)| (k as f64 * c).powi(2)).sum();
        self.noise.rescale * (series.depth() as f64 + growth).sqrt()
    }
}

impl Backend for Simulator {
    type Vector = Slots;
    type Output = Vec<f64>;

    fn lower(&mut self, x: &Slots, level: usize) -> Option<Slots> {
        assert!(level <= x.level, "the plan reads a value above its level");
        (level < x.level).then(|| Slots { values: self.noisy(x.values.clone(), self.noise.rescale), level })
    }

    fn compute(&mut self, node: &Node, inputs: &[&Slots]) -> Vec<Slots> {
        let level = inputs[0].level - node.op.depth();
        let inputs: Vec<&[f64]> = inputs.iter().map(|x| &x.values[..]).collect();
        if let Some(domain) = node.domain {
            inputs.iter().for_each(|values| self.check(node.stage, domain, values));
        }
        let (x, rescale) = (inputs[0], self.noise.rescale);
        let (values, deviation) = match &node.op {
            Op::Add => (inputs[1..].iter().fold(x.to_vec(), |sum, y| zip(&sum, y, |a, b| a + b)), 0.0),
            Op::Affine { factor, constant } => {
                (x.iter().map(|x| *factor as f64 * x + constant).collect(), 0.0)
            }
            Op::Scale(factor) => (x.iter().map(|x| factor * x).collect(), rescale),
            Op::AddPattern(pattern) => (zip(x, &pattern.values(x.len()), |a, b| a + b), 0.0),
            Op::MultiplyPattern(pattern) => (zip(x, &pattern.values(x.len()), |a, b| a * b), rescale),
            Op::Products(steps) => {
                let products = inputs.chunks_exact(2).map(|pair| zip(pair[0], pair[1], |a, b| a * b));
                let sum = products.reduce(|sum, product| zip(&sum, &product, |a, b| a + b));
                (fold(sum.expect("there is a product"), steps), rescale)
            }
            Op::Rotate(step) => (rotated(x, *step), self.noise.rotation),
            Op::Fold(steps) => (fold(x.to_vec(), steps), self.fold_noise(steps.len())),
            Op::Series(series) => (evaluate(series, x), self.series_noise(series)),
            Op::Linear(map) => {
                return self.linear(map, &inputs).into_iter().map(|values| Slots { values, level }).collect();
            }
            Op::Token(_) | Op::Load { .. } | Op::Store { .. } | Op::Emit | Op::Site(_) => {
                unreachable!("not arithmetic")
            }
        };
        vec![Slots { values: self.noisy(values, deviation), level }]
    }

    fn bootstrap(&mut self, node: &Node, inputs: &[&Slots], boost: u32, level: usize) -> Vec<Slots> {
        let boost = f64::from(boost);
        let turn = boost * TAU / self.noise.message_ratio;
        // The sine keeps the order of values up to a quarter of its period.
        let domain = Interval::new(-TAU / 4.0 / turn, TAU / 4.0 / turn);
        let refresh = |x: &&Slots| {
            self.check(node.stage, domain, &x.values);
            let values = x.values.iter().map(|x| (x * turn).sin() / turn).collect();
            Slots {
                values: self.noisy(values, (self.noise.bootstrap / boost).hypot(self.noise.rescale)),
                level,
            }
        };
        inputs.iter().map(refresh).collect()
    }

    fn output(&mut self, x: &Slots) -> Vec<f64> {
        if self.escape.is_some() { vec![f64::NAN; x.values.len()] } else { x.values.clone() }
    }

    fn begin(&mut self, step: usize, position: Position) {
        self.place = (step, position.index);
    }
}

fn zip(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}

fn rotated(x: &[f64], step: isize) -> Vec<f64> {
    let (head, tail) = x.split_at(step.rem_euclid(x.len() as isize) as usize);
    [tail, head].concat()
}

fn fold(mut x: Vec<f64>, steps: &[isize]) -> Vec<f64> {
    for &step in steps {
        let moved = rotated(&x, step);
        x.iter_mut().zip(moved).for_each(|(x, y)| *x += y);
    }
    x
}

/// Clenshaw's recurrence, on enough slots at once for vector instructions.
fn evaluate(series: &Series, x: &[f64]) -> Vec<f64> {
    const LANES: usize = 64;
    let (constant, rest) = series.coefficients().split_first().expect("a series has terms");
    let mut values = x.to_vec();
    values.as_chunks_mut::<LANES>().0.par_iter_mut().with_min_len(32).for_each(|t| {
        let (mut next, mut after) = ([0.0; LANES], [0.0; LANES]);
        for coefficient in rest.iter().rev() {
            for i in 0..LANES {
                (next[i], after[i]) = (coefficient + 2.0 * t[i] * next[i] - after[i], next[i]);
            }
        }
        (0..LANES).for_each(|i| t[i] = constant + t[i] * next[i] - after[i]);
    });
    values
}
