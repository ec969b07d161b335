//! The encrypted argmax, which turns the logits into the next token's one-hot vector.
//!
//! It has no comparisons. Either a [softmax](super::softmax) is squared until it is very cold, or
//! [CutMax](super::cutmax) sharpens the logits. A few smooth steps then round the result to 0 and 1.
//!
//! A vocabulary that is shorter than a ciphertext lies in it only once. The rounds magnify every difference on purpose,
//! so copies would drift apart by their noise. A lookup table, which reads the mean of their sums, would then normalise
//! none of them, and at a near tie they could choose different tokens.

use std::sync::Arc;

use hushloop_approx::Interval;
use hushloop_graph::{Graph, Op, Owners, Slot, Stage, StageKind, Value};
use hushloop_model::{Config, Linear, Model};

use super::cutmax::CutMax;
use super::norm::{Norm, centre};
use super::packing::{PackingLayout, Sums};
use super::sampling::perturb;
use super::softmax::{Entries, Precision, Recipe, Softmax};
use super::weights::{InputProjection, transposed};
use crate::{Calibration, CircuitError};

const STAGE: Stage = StageKind::Argmax.outside_layers();

/// The total may fall a little short of 1, since the smooth steps pull a winner back up. The prescales
/// can be large, since a bootstrap's sine keeps the order.
const PRECISION: Precision = Precision {
    exponential: 1.0 / (1 << 24) as f64,
    first_sum_bits: 16.0,
    total: Interval::new(0.98, 1.0),
    prescales: [16, 16],
};

/// Rounds after the coldest temperature that calibration measures, 1/128. A clean vector needs a lead of 1.5 times
/// the last temperature, and about one step in a hundred of ordinary text has a lead under 0.02. Each round halves
/// that share.
const COLDER_ROUNDS: usize = 3;

/// Those rounds, and the smooth steps, leave a readable blend of up to so many tokens that are exactly tied.
const MOST_TIED: f64 = 4.0;

/// Each pass of `3x² - 2x³` squares the distance from 0 or 1.
const SMOOTH_STEPS: usize = 3;

pub(crate) struct Argmax {
    head: InputProjection,
    /// What the head multiplies the logits by.
    slope: f64,
    method: Method,
    /// What multiplies the sampling noise, at the scale of the head's output.
    noise_factor: f64,
}

/// Turns the logits into shares, of which a clear winner has nearly all.
enum Method {
    Square(Recipe),
    CutMax(CutMax),
}

impl Argmax {
    pub fn new(
        config: &Config,
        model: Option<&Model>,
        calibration: &Calibration,
        norm: &Norm,
    ) -> Result<Self, CircuitError> {
        if let Some(ranges) = &calibration.cutmax {
            if calibration.argmax.temperature > 0.0 {
                return Err(CircuitError::CutMaxSampling);
            }
            let cutmax = CutMax::new(STAGE, ranges, PRECISION.total)?;
            let head = centred_head(config, model, norm, cutmax.slope, 0.0);
            return Ok(Self { head, slope: cutmax.slope, noise_factor: 0.0, method: Method::CutMax(cutmax) });
        }
        let ranges = &calibration.argmax;
        let coldest = Interval::new(1.0 / MOST_TIED, 1.0);
        let squares = [&ranges.squares[..], &[coldest; COLDER_ROUNDS]].concat();
        let softmax = Softmax::new(STAGE, &ranges.logits, &PRECISION, |start| squares[start..].to_vec())?;
        let hotter =
            ranges.logits.iter().take_while(|score_range| **score_range != *softmax.score_range).count();
        let shift = 1.0 - softmax.score_range.slope() * softmax.score_range.offset(0, config.vocabulary);
        Ok(Self {
            head: centred_head(config, model, norm, softmax.score_range.slope(), shift),
            slope: softmax.score_range.slope(),
            method: Method::Square(softmax.recipe(&squares[hotter..])),
            noise_factor: ranges.temperature * softmax.score_range.slope(),
        })
    }

    /// The pieces of the logits, less a constant that they all share, for the final state `x` times its norm's `factor`.
    pub fn logits(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        x: Value,
        factor: Option<Value>,
    ) -> Vec<Value> {
        let t = self.head.apply_once(g, packing, x, factor);
        t.into_iter().map(|t| g.apply(Op::Scale(self.slope.recip()), &[t])).collect()
    }

    /// The pieces of the chosen token's one-hot vector, for the final state `x` times its norm's `factor`.
    pub fn apply(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        x: Value,
        factor: Option<Value>,
    ) -> Vec<Value> {
        let t = self.head.apply_once(g, packing, x, factor);

        g.enter(STAGE);
        let vocabulary = self.head.weights.columns;
        let t = perturb(g, packing, t, self.noise_factor);
        let slots = packing.layout.slots;
        let shares = match &self.method {
            Method::Square(recipe) => cold_softmax(g, recipe, &t, vocabulary, slots),
            Method::CutMax(cutmax) => cutmax.apply(g, &t, vocabulary, slots),
        };
        shares.into_iter().map(|p| (0..SMOOTH_STEPS).fold(p, |p, _| smooth_step(g, p))).collect()
    }
}

fn cold_softmax(g: &mut Graph, recipe: &Recipe, t: &[Value], vocabulary: usize, slots: usize) -> Vec<Value> {
    let entries = Entries {
        sums: Sums { stride: 1, count: slots, ends: None },
        owners: Owners::ONE,
        slot: Arc::new(
            move |piece, at| if piece * slots + at < vocabulary { Slot::Live } else { Slot::Dead },
        ),
        masks: Vec::new(),
    };
    // The head's matrix is so large that it can pay to run it at the lowest levels.
    let t = g.bootstrap_candidate(t, 1);
    recipe.apply(g, &[t], &[entries]).remove(0)
}

/// `factor · (logit - mean logit) + constant`. The mean swings by hundreds and changes no choice.
fn centred_head(
    config: &Config,
    model: Option<&Model>,
    norm: &Norm,
    factor: f64,
    constant: f64,
) -> InputProjection {
    let learnt = model.map(Model::final_norm);
    let centred = model.map(|model| {
        let mut weight = transposed(&model.head());
        weight.data.chunks_exact_mut(config.vocabulary).for_each(centre);
        Linear { weight, bias: vec![0.0; config.vocabulary] }
    });
    InputProjection::new(norm, config.vocabulary, centred.zip(learnt.as_ref()), factor, constant)
}

/// `3x² - 2x³`.
pub(crate) fn smooth_step(g: &mut Graph, x: Value) -> Value {
    let square = g.multiply(x, x);
    let line = g.apply(Op::Affine { factor: -2, constant: 3.0 }, &[x]);
    g.multiply(square, line)
}
