//! CutMax, the encrypted argmax of [Avitan et al.](https://arxiv.org/abs/2509.08383), with the power 3.
//!
//! Each round centres the vector, divides it by its length to get `w`, and then takes `(w + shift)³`. The last round
//! is `w³ / Σ w³`. Calibration chooses the number of rounds and their shifts.
//!
//! Slots past the vocabulary hold zero throughout. Each division also sets the vector's scale so that the next sum
//! already spans an interval of width 2, as a series needs. So no round multiplies by a constant.

use hushloop_approx::Interval;
use hushloop_graph::{Graph, Op, Owners, Plaintext, Stage, Value, sum_rotations};
use rayon::prelude::*;

use super::inverse::{Inverse, Root};
use super::packing::Sums;
use crate::CircuitError;
use crate::calibration::CutMaxRanges;

/// A bootstrap's sine keeps the order, and no entry is much over 1.
const PRESCALE: u32 = 16;

/// A division by a sum, or by its root.
struct Division {
    /// Turns the sum into the series' argument.
    constant: f64,
    factor: Inverse,
}

pub(crate) struct CutMax {
    /// The centred logits arrive multiplied by this.
    pub slope: f64,
    /// One for the logits, and one after each round.
    by_length: Vec<Division>,
    /// Each round's shift, at that round's scale.
    shifts: Vec<f64>,
    by_sum: Division,
}

impl CutMax {
    /// The result sums to a number in `total`.
    pub fn new(stage: Stage, ranges: &CutMaxRanges, total: Interval) -> Result<Self, CircuitError> {
        let scale = |sum: Interval, degree: f64| (2.0 / sum.width()).powf(degree.recip());
        let division = |sum: Interval, root: Root, result: f64, tolerance: f64| {
            let top = result * (2.0 * sum.low / sum.width()).powf(-1.0 / f64::from(root as i32));
            let factor = Inverse::new(root, sum, top, tolerance);
            Ok(Division {
                constant: -2.0 * sum.middle() / sum.width(),
                factor: factor.map_err(|error| CircuitError::range(stage, error))?,
            })
        };
        let mut scales: Vec<f64> = ranges.rounds.iter().map(|cut| scale(cut.squares, 6.0)).collect();
        scales.push(scale(ranges.cubes, 3.0));
        let mut squares = vec![ranges.logits];
        squares.extend(ranges.rounds.iter().map(|cut| cut.squares));
        let by_length = |(sum, &scale)| division(sum, Root::Square, scale, CutMaxRanges::LENGTH_ERROR);
        Ok(Self {
            slope: scale(ranges.logits, 2.0),
            by_length: squares
                .into_par_iter()
                .zip(&scales)
                .map(by_length)
                .collect::<Result<_, CircuitError>>()?,
            shifts: ranges.rounds.iter().zip(&scales).map(|(cut, scale)| cut.shift * scale).collect(),
            by_sum: division(
                ranges.cubes,
                Root::First,
                total.middle(),
                total.width() / 2.0 / total.middle(),
            )?,
        })
    }

    /// Each token's share. Each piece of `logits` has so many `slots`.
    pub fn apply(&self, g: &mut Graph, logits: &[Value], vocabulary: usize, slots: usize) -> Vec<Value> {
        let (sums, rotations) = (Sums { stride: 1, count: slots, ends: None }, sum_rotations(1, slots));
        // A bootstrap goes before a power, where the entries are closest in size, and never after it.
        let standardised = |g: &mut Graph, y: &[Value], division: &Division| {
            let squares = sums.of_squares(g, y);
            let w = division.apply(g, y, squares);
            g.bootstrap_candidate(&w, PRESCALE)
        };
        let logits = g.bootstrap_candidate(logits, PRESCALE);
        let mut w = standardised(g, &logits, &self.by_length[0]);
        for (&shift, division) in self.shifts.iter().zip(&self.by_length[1..]) {
            let y = cubes(g, &w, shift);
            let y = centred(g, &y, vocabulary, slots);
            w = standardised(g, &y, division);
        }
        let y = cubes(g, &w, 0.0);
        let sum = g.sum(&y);
        let sum = g.apply(Op::RotateAndSum(rotations), &[sum]);
        let shares = self.by_sum.apply(g, &y, sum);
        g.bootstrap_candidate(&shares, PRESCALE)
    }
}

impl Division {
    fn apply(&self, g: &mut Graph, pieces: &[Value], sum: Value) -> Vec<Value> {
        let t = add(g, sum, self.constant);
        let factor = self.factor.apply(g, &Owners::ONE, t, 0);
        pieces.iter().map(|&piece| g.multiply(piece, factor)).collect()
    }
}

/// `(w + shift)³ - shift³`, which keeps a zero.
fn cubes(g: &mut Graph, pieces: &[Value], shift: f64) -> Vec<Value> {
    let cube = |&w: &Value| {
        let base = add(g, w, shift);
        let square = g.multiply(base, base);
        let cube = g.multiply(square, base);
        add(g, cube, -shift.powi(3))
    };
    pieces.iter().map(cube).collect()
}

fn centred(g: &mut Graph, pieces: &[Value], vocabulary: usize, slots: usize) -> Vec<Value> {
    let sum = g.sum(pieces);
    let (sum, share) = (g.apply(Op::RotateAndSum(sum_rotations(1, slots)), &[sum]), -1.0 / vocabulary as f64);
    let centre = |(index, &piece): (usize, &Value)| {
        let tokens = Plaintext::mask(share, move |slot| index * slots + slot < vocabulary);
        let minus_mean = g.multiply_plaintext(sum, tokens);
        g.sum(&[piece, minus_mean])
    };
    pieces.iter().enumerate().map(centre).collect()
}

fn add(g: &mut Graph, x: Value, constant: f64) -> Value {
    g.apply(Op::Affine { factor: 1, constant }, &[x])
}
