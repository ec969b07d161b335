//! CutMax's schedule: how many rounds it takes, the shift of each, and where its sums lie.
//!
//! [CutMax](https://arxiv.org/abs/2509.08383) repeats
//! `y = (1 + (y - mean)/(c·std))^p`. With `p = 3` that is, up to a factor, `(w + s)³` for the
//! centred vector `w` of length 1 and the shift `s = c/sqrt(vocabulary)`. A small shift sharpens fast, but
//! spreads the next variance wide and lets a very negative entry outgrow the best one. The rounds are run here
//! on sketches of the recorded logits, each with the smallest shift that avoids both.

use hushloop_approx::Interval;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::sketch::Sketch;
use crate::CircuitError;

/// The rounds go on until this lead in logits is enough at every recorded position, as it is for the squares.
const LEAD: f32 = 0.02;
/// The distance of the winner's share from 1 that the smooth steps still remove.
const STRAY_SHARE: f64 = 0.05;
/// The ranges cover a tie of this many tokens at every position, since the text has too few of its own.
const TIED: usize = 3;

/// The widest ratio that a round's variance may have been seen to span. With its margins it must stay within
/// what one series can cover.
const WIDEST_SPAN: f64 = 1024.0;
/// The factor by which a variance may go beyond what was seen, each way.
const MARGIN: f64 = 4.0;
/// The same for the last sum, which is about the square root of such a variance.
const LAST_MARGIN: f64 = 2.0;

/// Each shift that is tried is this many times the last.
const SHIFT_STEP: f64 = 1.25;
/// No entry of `w` is over 1, so a round with this shift hardly sharpens.
const LARGEST_SHIFT: f64 = 2.0;
const MOST_ROUNDS: usize = 32;

/// For a model without weights: the bits that the logits' variance spans, and that of each round.
const ASSUMED_LOGIT_BITS: i32 = 9;
pub(super) const ASSUMED_BITS: [i32; 12] = [5, 10, 14, 12, 12, 12, 12, 12, 12, 8, 6, 5];

/// The copies of each position's sketch that are held at once.
pub(super) const SKETCHES_A_ROW: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CutMaxRanges {
    /// The sum of the squared, centred logits.
    pub logits: Interval,
    pub rounds: Vec<Cut>,
    /// `Σ w³` after the rounds.
    pub cubes: Interval,
}

/// One round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub shift: f64,
    /// The sum of the squares of `(w + shift)³`, once that is centred.
    pub squares: Interval,
}

impl CutMaxRanges {
    /// The relative error in the length of `w` that the ranges allow for. It changes no order.
    pub const LENGTH_ERROR: f64 = 1.0 / 32.0;

    /// The spans that GPT-2 has. They fix the cost of a circuit, but it would choose no token.
    pub(super) fn assumed() -> Self {
        let span = |bits: &i32| Interval::new(0.5f64.powi(*bits), 1.0);
        let rounds = ASSUMED_BITS.iter().map(|bits| Cut { shift: 0.0, squares: span(bits) }).collect();
        Self { logits: span(&ASSUMED_LOGIT_BITS), rounds, cubes: span(&2) }
    }

    pub(super) fn derive<'a>(seen: impl Iterator<Item = &'a Sketch>) -> Result<Self, CircuitError> {
        let mut sketches: Vec<Sketch> =
            seen.flat_map(|seen| [seen.with_lead(LEAD), seen.with_tie(TIED), seen.clone()]).collect();
        let logits = widened(enclosing(&sketches, |logits| logits.spread(|x| x).1), MARGIN, f64::INFINITY);
        if !(logits.low > 0.0 && logits.high.is_finite()) {
            return Err(unfit("the logits are all equal"));
        }
        sketches.par_iter_mut().for_each(|logits| logits.standardise(|x| x));

        let (mut rounds, longest) = (Vec::new(), 1.0 + Self::LENGTH_ERROR);
        let is_decided = |w: &Sketch| (cube(w.highest()) / w.sum(cube) - 1.0).abs() <= STRAY_SHARE;
        while !sketches.par_iter().step_by(SKETCHES_A_ROW - 1).all(is_decided) {
            let Cut { shift, squares } = sharpest(&sketches)
                .filter(|_| rounds.len() < MOST_ROUNDS)
                .ok_or_else(|| unfit("CutMax does not settle on one token"))?;
            // No vector of a given length has more than the one with a single entry.
            let most = (cube(longest + shift) - cube(shift)).powi(2);
            rounds.push(Cut { shift, squares: widened(squares, MARGIN, most) });
            sketches.par_iter_mut().for_each(|w| w.standardise(|x| cube(x + shift)));
        }
        let cubes = widened(enclosing(&sketches, |w| w.sum(cube)), LAST_MARGIN, cube(longest));
        Ok(Self { logits, rounds, cubes })
    }
}

/// The round with the smallest shift that leaves no entry negative and the variance within its span.
fn sharpest(sketches: &[Sketch]) -> Option<Cut> {
    let least = -enclosing(sketches, Sketch::lowest).low;
    let cut = |shift: f64| Cut { shift, squares: enclosing(sketches, |w| w.spread(|x| cube(x + shift)).1) };
    let shifts = std::iter::successors(Some(least), |shift| Some(shift * SHIFT_STEP));
    let shifts: Vec<f64> =
        shifts.take_while(|shift| (f64::MIN_POSITIVE..LARGEST_SHIFT).contains(shift)).collect();
    // The span falls as the shift grows, since the round comes ever closer to a straight line.
    let is_too_wide = |&shift: &f64| {
        let squares = cut(shift).squares;
        squares.high > squares.low * WIDEST_SPAN
    };
    shifts.get(shifts.partition_point(is_too_wide)).copied().map(cut)
}

fn enclosing(sketches: &[Sketch], measure: impl Fn(&Sketch) -> f64 + Send + Sync) -> Interval {
    Interval::enclosing(sketches.par_iter().map(measure).collect::<Vec<_>>())
}

fn widened(seen: Interval, margin: f64, most: f64) -> Interval {
    Interval::new(seen.low / margin, (seen.high * margin).min(most))
}

fn cube(x: f64) -> f64 {
    x * x * x
}

fn unfit(detail: &str) -> CircuitError {
    CircuitError::range("the token selection", detail)
}
