//! Chooses the next token: a softmax so cold that it is a one-hot vector.

use std::sync::Arc;

use hushloop_approx::Interval;
use hushloop_model::{Linear, Model};

use super::norm::{Norm, Normed};
use super::softmax::{Entries, Precision, Slot, Softmax};
use super::weights::{Reading, centre, finish_reading, from_rows, periodic_patterns, transposed};
use crate::calibration::SelectionRanges;
use crate::graph::{Graph, Op, Pattern, Stage, Value, fold_steps};
use crate::linear::LinearMap;
use crate::{CircuitError, Layout};

const STAGE: Stage = Stage { layer: None, name: "token selection" };

/// The total may fall a little short of 1, since the smooth steps pull a winner back up. The boosts
/// can be large, since a bootstrap's sine keeps the order.
const PRECISION: Precision = Precision {
    exponential: 1.0 / (1 << 24) as f64,
    first_sum_bits: 16.0,
    total: Interval::new(0.98, 1.0),
    boosts: [16, 16],
};

/// Each pass of `3x² - 2x³` squares the distance from 0 or 1.
const SMOOTH_STEPS: usize = 2;

pub(super) struct Selection {
    layout: Layout,
    vocabulary: usize,
    head: Arc<LinearMap>,
    bias: Vec<Pattern>,
    softmax: Softmax,
    later_sums: Vec<Interval>,
}

impl Selection {
    pub fn new(
        model: &Model,
        layout: Layout,
        ranges: &SelectionRanges,
        norm: &Norm,
    ) -> Result<Self, CircuitError> {
        let vocabulary = model.config().vocabulary;
        let softmax =
            Softmax::new(STAGE, &ranges.logits, &PRECISION, |start| ranges.squares[start..].to_vec())?;
        let hotter = ranges.logits.iter().take_while(|window| **window != softmax.window).count();

        // The mean logit swings by hundreds and changes no choice.
        let mut weight = transposed(&model.head());
        weight.data.chunks_exact_mut(vocabulary).for_each(|row| centre(row, 1.0));
        let centred = Linear { weight, bias: vec![0.0; vocabulary] };
        let mut head = Reading::new(&centred, &model.final_norm(), norm, softmax.slope());
        let shift = 1.0 - softmax.slope() * softmax.window.offset(0, vocabulary);
        head.bias.iter_mut().for_each(|bias| *bias += shift);
        Ok(Self {
            layout,
            vocabulary,
            head: from_rows(layout, layout.period(vocabulary), head.weights),
            bias: periodic_patterns(layout, &head.bias),
            softmax,
            later_sums: ranges.squares[hotter..].to_vec(),
        })
    }

    /// The pieces of the chosen token's one-hot vector.
    pub fn apply(&self, g: &mut Graph, x: Normed) -> Vec<Value> {
        g.enter(STAGE);
        let logits = g.push(Op::Linear(self.head.clone()), &[x.residual]);
        let t: Vec<_> =
            logits.iter().zip(&self.bias).map(|(&z, bias)| finish_reading(g, z, x.factor, bias)).collect();

        let (vocabulary, period) = (self.vocabulary, self.layout.period(self.vocabulary));
        let entries = Entries {
            fold: fold_steps(1, period),
            slot: &|piece| {
                Arc::new(
                    move |at| if piece * period + at % period < vocabulary { Slot::Live } else { Slot::Dead },
                )
            },
        };
        let probabilities = self.softmax.apply(g, &t, &entries, &self.later_sums);
        probabilities.into_iter().map(|p| (0..SMOOTH_STEPS).fold(p, |p, _| smooth_step(g, p))).collect()
    }
}

fn smooth_step(g: &mut Graph, x: Value) -> Value {
    let square = g.multiply(x, x);
    let line = g.apply(Op::Affine { factor: -2, constant: 3.0 }, &[x]);
    g.multiply(square, line)
}
