//! From recorded activations to ranges with margins.
//!
//! The margins are the same for every model. To check one, simulate text that calibration never saw and count
//! the positions that leave a range.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use hushloop_approx::{Interval, LeastSquares};
use hushloop_model::Config;
use rayon::prelude::*;

use super::profile::temperature;
use super::record::{LOGIT_TEMPERATURES, Row, SCORE_TEMPERATURES};
use super::{
    ArgmaxRanges, Calibration, CutMaxRanges, LayerRanges, SHORTEST_CONTEXT, ScoreRange, length_features,
};
use crate::{CircuitError, Selection};

/// A position whose variance is this many times the median has become an attention sink. Covering those few
/// would cost every other position several bits, so they are left to fail as out of range.
const BLOWN_UP: f32 = 30.0;

/// Some models give common words a large variance too. So a position is kept up to this many times what a
/// [`COMMON_SHARE`] of natural text reaches, but never beyond [`ALWAYS_BLOWN_UP`] times the median, where the series
/// would be too deep.
const BEYOND_COMMON: f32 = 4.0;
const COMMON_SHARE: f64 = 0.01;
const ALWAYS_BLOWN_UP: f32 = 300.0;

/// Factors by which a variance and the MLP's input may go beyond what was seen.
const VARIANCE_MARGIN: f64 = 2.0;
pub(super) const HIDDEN_MARGIN: f64 = 2.0;

/// Room on each side of a range of scores: a fixed number of nats plus a share of its width.
struct Margin(f64, f64);

const SCORE_MARGIN: Margin = Margin(4.0, 0.1);
const LOGIT_MARGIN: Margin = Margin(2.0, 0.15);
/// The low end only lengthens a series, which is cheap.
const LOWEST_MARGIN: Margin = Margin(5.0, 0.25);

/// Only a few sequences are long, so less is known of late positions. Each time that the context is four times longer,
/// the two margins of attention's scores grow by these.
const SCORE_GROWTH: Margin = Margin(1.0, 0.0);
const LOWEST_GROWTH: Margin = Margin(0.0, 0.2);

/// Factors by which the encrypted argmax's sums of squares may fall under and rise over what was seen.
const SQUARES_MARGIN: (f64, f64) = (3.0, 4.0);

/// Least-squares fits in a row, each with more weight on the last one's worst errors.
const REWEIGHTINGS: usize = 3;
const RIDGE: f64 = 1e-4;
/// The key shift is fitted at temperature 2, between those that are used most.
const SHIFT_TEMPERATURE: usize = 3;

impl Margin {
    fn around(&self, width: f64) -> f64 {
        self.0 + self.1 * width
    }

    fn grown(&self, growth: &Self, context: usize) -> Self {
        let steps = (context as f64 / SHORTEST_CONTEXT as f64).log(4.0).max(0.0);
        Self(self.0 + steps * growth.0, self.1 + steps * growth.1)
    }
}

pub(super) fn derive(
    config: &Config,
    prefix: &[u32],
    context: usize,
    selection: Selection,
    rows: Vec<Row>,
) -> Result<Calibration, CircuitError> {
    if !rows.iter().all(|row| row.logits.is_finite() && row.variances.iter().all(|x| x.is_finite())) {
        return Err(CircuitError::NotFinite);
    }
    // Position 0 shares only the encrypted argmax with the others.
    let (at_position_zero, mut rows): (Vec<Row>, Vec<Row>) =
        rows.into_iter().partition(|row| row.origin.position == 0);
    let blown_up_ends = drop_blown_up(&mut rows, config.norm_epsilon);
    let (stand_in, choosing) = (commonest_token(&rows), Vec::from_iter(rows.iter().chain(&at_position_zero)));
    let variance =
        |norm_index: usize| variance_range(config, rows.iter().map(|row| row.variances[norm_index]));
    let cutmax = || CutMaxRanges::derive(choosing.iter().flat_map(|row| &row.sketch));
    Ok(Calibration {
        prefix: prefix.to_vec(),
        context,
        variances: (0..=2 * config.layers).map(variance).collect(),
        layers: (0..config.layers).map(|layer| layer_ranges(config, layer, context, &rows)).collect(),
        argmax: argmax_ranges(config, &choosing),
        cutmax: (selection == Selection::CutMax).then(cutmax).transpose()?,
        position_zero: None,
        greedy: None,
        replacements: blown_up_ends.into_iter().map(|token| (token, stand_in)).collect(),
    })
}

/// The token that most sequences of natural text hold. Its ranges are the best known of all.
fn commonest_token(rows: &[Row]) -> u32 {
    let natural = rows.iter().map(|row| row.origin).filter(|origin| origin.is_natural);
    let mut counts = BTreeMap::<u32, usize>::new();
    for (token, _) in natural.map(|origin| (origin.token, origin.sequence)).collect::<BTreeSet<_>>() {
        *counts.entry(token).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(token, _)| token)
}

pub(super) fn variance_range(config: &Config, seen: impl Iterator<Item = f32>) -> Interval {
    let seen = Interval::enclosing(seen.map(|variance| f64::from(variance + config.norm_epsilon)));
    Interval::new(seen.low / VARIANCE_MARGIN, seen.high * VARIANCE_MARGIN)
}

/// Drops each position that blew up and the rest of its sequence, unless that is most of them. Returns the end
/// tokens at or after which a sequence blew up.
fn drop_blown_up(rows: &mut Vec<Row>, epsilon: f32) -> BTreeSet<u32> {
    let limit = |norm_index: usize| {
        let variance = |row: &Row| row.variances[norm_index] + epsilon;
        let median = reached_by(0.5, rows.iter().map(variance));
        let common = reached_by(COMMON_SHARE, rows.iter().filter(|row| row.origin.is_natural).map(variance));
        (common * BEYOND_COMMON).max(median * BLOWN_UP).min(median * ALWAYS_BLOWN_UP)
    };
    let limits: Vec<f32> = (0..rows[0].variances.len()).map(limit).collect();
    let (mut spoiled, mut ends) = (HashSet::new(), BTreeSet::new());
    let is_sound = |row: &Row| {
        let is_blown_up = row.variances.iter().zip(&limits).any(|(variance, limit)| variance > limit);
        if is_blown_up && spoiled.insert(row.origin.sequence) {
            ends.extend(row.origin.after_end);
        }
        !spoiled.contains(&row.origin.sequence)
    };
    let sound: Vec<bool> = rows.iter().map(is_sound).collect();
    if 2 * sound.iter().filter(|&&sound| sound).count() <= rows.len() {
        return BTreeSet::new();
    }
    let mut sound = sound.into_iter();
    rows.retain(|_| sound.next() == Some(true));
    ends
}

/// The value that this share of `values` reaches, or zero if there are none.
pub(super) fn reached_by(share: f64, values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<f32> = values.collect();
    let rank = (values.len() as f64 * (1.0 - share)) as usize;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(rank, f32::total_cmp).1 }
}

/// One head's scores at one temperature, less the offset that was fitted to them.
struct Centred {
    offset: [f64; 3],
    soft_maxima: Interval,
    lowest: f64,
}

fn layer_ranges(config: &Config, layer: usize, context: usize, rows: &[Row]) -> LayerRanges {
    let margins = [SCORE_MARGIN.grown(&SCORE_GROWTH, context), LOWEST_MARGIN.grown(&LOWEST_GROWTH, context)];
    let heads: Vec<_> =
        (0..config.heads).into_par_iter().map(|head| fit_head(config, layer, head, rows)).collect();
    let scores = (0..SCORE_TEMPERATURES)
        .map(|index| {
            score_range(
                index,
                &heads.iter().map(|(_, centred)| &centred[index]).collect::<Vec<_>>(),
                &margins,
            )
        })
        .collect();
    let head_squares = |side: usize| {
        let seen =
            |head: usize| variance_range(config, rows.iter().map(|row| row.head_squares[layer][side][head]));
        (0..[config.heads, config.kv_heads][side]).map(seen).collect()
    };
    let ends = rows.iter().flat_map(|row| [row.layers[layer].hidden.low, row.layers[layer].hidden.high]);
    let seen = Interval::enclosing(ends.chain([-1.0, 1.0]));
    LayerRanges {
        key_shift: heads.iter().flat_map(|(shift, _)| shift).copied().collect(),
        scores,
        head_squares: config.head_norms.then(|| [0, 1].map(head_squares)),
        hidden: Interval::new(seen.low * HIDDEN_MARGIN, seen.high * HIDDEN_MARGIN),
    }
}

/// Estimates a head's soft maximum from its query and its length. The query's weights are the key shift.
fn fit_head(config: &Config, layer: usize, head: usize, rows: &[Row]) -> (Vec<f64>, Vec<Centred>) {
    let width = config.head_dim;
    let query = |row: &Row| {
        row.layers[layer].query[head * width..][..width].iter().map(|&q| f64::from(q)).collect::<Vec<_>>()
    };
    let profile = |row: &Row| row.layers[layer].heads[head];
    // Half of the sequences are held out of the fit, so that the ranges are those of unseen text.
    let observations = rows.iter().filter(|row| row.origin.sequence % 2 == 0).map(|row| {
        let features = [&length_features(row.layers[layer].length)[..], &query(row)].concat();
        (features, profile(row).soft_maximum(SHIFT_TEMPERATURE))
    });
    let shift = fit_extremes(3 + width, observations.collect()).split_off(3);
    let shifts: Vec<f64> = rows.iter().map(|row| dot(&shift, &query(row))).collect();

    let centred = |index: usize| {
        let shifted = || rows.iter().zip(&shifts);
        let observations = shifted().map(|(row, shift)| {
            (length_features(row.layers[layer].length).to_vec(), profile(row).soft_maximum(index) - shift)
        });
        let offset = fit_extremes(3, observations.collect());
        let estimates = || {
            shifted().map(|(row, shift)| {
                (profile(row), shift + dot(&offset, &length_features(row.layers[layer].length)))
            })
        };
        Centred {
            offset: [offset[0], offset[1], offset[2]],
            soft_maxima: Interval::enclosing(
                estimates().map(|(seen, estimate)| seen.soft_maximum(index) - estimate),
            ),
            lowest: Interval::enclosing(
                estimates().map(|(seen, estimate)| f64::from(seen.lowest) - estimate),
            )
            .low,
        }
    };
    let centred = (0..SCORE_TEMPERATURES).map(centred).collect();
    (shift, centred)
}

/// A linear fit that cares more for its largest errors than least squares does. The first feature is always 1.
fn fit_extremes(unknowns: usize, mut observations: Vec<(Vec<f64>, f64)>) -> Vec<f64> {
    // The ridge takes a share of each term, so a large constant in the scores or in a query's channel must not be
    // part of one.
    let mean = |of: &dyn Fn(&[f64], f64) -> f64| {
        observations.iter().map(|(x, target)| of(x, *target)).sum::<f64>() / observations.len().max(1) as f64
    };
    let centres: Vec<f64> = (0..unknowns).map(|at| if at == 0 { 0.0 } else { mean(&|x, _| x[at]) }).collect();
    let centre = mean(&|_, target| target);
    for (x, target) in &mut observations {
        x.iter_mut().zip(&centres).for_each(|(x, centre)| *x -= centre);
        *target -= centre;
    }
    let mut weights = vec![1.0; observations.len()];
    let mut solution = Vec::new();
    for _ in 0..REWEIGHTINGS {
        let mut problem = LeastSquares::new(unknowns);
        observations
            .iter()
            .zip(&weights)
            .for_each(|((x, target), &weight)| problem.observe(x, *target, weight));
        solution = problem.solve(RIDGE);
        let squares: Vec<f64> =
            observations.iter().map(|(x, target)| (dot(&solution, x) - target).powi(2)).collect();
        let mean = squares.iter().sum::<f64>() / squares.len() as f64 + 1e-12;
        weights.iter_mut().zip(squares).for_each(|(weight, square)| *weight += square / mean);
    }
    solution[0] += centre - dot(&solution, &centres);
    solution
}

/// One score range for all heads, with each head's range in its middle.
fn score_range(index: usize, heads: &[&Centred], [margin, lowest_margin]: &[Margin; 2]) -> ScoreRange {
    let widest = heads.iter().map(|head| head.soft_maxima.width()).fold(0.0, f64::max);
    let span = widest + 2.0 * margin.around(widest);
    let top = |head: &Centred| head.soft_maxima.middle() + span / 2.0;
    let lowest = heads.iter().map(|head| head.lowest - top(head)).fold(-span, f64::min);
    ScoreRange {
        temperature: temperature(index),
        offsets: heads
            .iter()
            .map(|head| [head.offset[0] + top(head), head.offset[1], head.offset[2]])
            .collect(),
        span,
        lowest: lowest - lowest_margin.around(-lowest),
    }
}

fn argmax_ranges(config: &Config, rows: &[&Row]) -> ArgmaxRanges {
    let lowest = Interval::enclosing(rows.iter().map(|row| row.logits.lowest.into())).low;
    let logits = |index: usize| {
        let soft_maxima = Interval::enclosing(rows.iter().map(|row| row.logits.soft_maximum(index)));
        score_range(
            index,
            &[&Centred { offset: [0.0; 3], soft_maxima, lowest }],
            &[LOGIT_MARGIN, LOWEST_MARGIN],
        )
    };
    let squares = |index: usize| {
        let seen = Interval::enclosing(rows.iter().map(|row| row.logits.squares(index)));
        let uniform = 1.0 / config.vocabulary as f64;
        Interval::new((seen.low / SQUARES_MARGIN.0).max(uniform), (seen.high * SQUARES_MARGIN.1).min(1.0))
    };
    let starts = 0..LOGIT_TEMPERATURES - 1;
    ArgmaxRanges {
        temperature: 0.0,
        logits: starts.clone().map(logits).collect(),
        squares: starts.map(squares).collect(),
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::super::profile::Profile;
    use super::super::record::Origin;
    use super::*;

    /// The largest variance that is kept of sequences of 50 positions, each with one `peak`.
    fn largest_kept(sequences: &[(usize, bool, f32)]) -> f32 {
        let each = sequences.iter().flat_map(|&(count, is_natural, peak)| vec![(is_natural, peak); count]);
        let rows = each.enumerate().flat_map(|(sequence, (is_natural, peak))| {
            let origin = Origin { sequence, is_natural, ..Origin::default() };
            (0..50).map(move |at| Row {
                origin,
                variances: vec![if at == 5 { peak } else { 1.0 }],
                layers: Vec::new(),
                head_squares: Vec::new(),
                logits: Profile::new(&[0.0], 0.0),
                sketch: None,
            })
        });
        let mut rows = rows.collect();
        drop_blown_up(&mut rows, 0.0);
        rows.iter().map(|row| row.variances[0]).fold(0.0, f32::max)
    }

    #[test]
    fn a_large_variance_is_kept_only_if_natural_text_often_has_it() {
        assert_eq!(largest_kept(&[(20, true, 60.0), (1, true, 120.0), (3, false, 9000.0)]), 120.0);
        assert_eq!(largest_kept(&[(20, true, 2.0), (1, true, 120.0), (9, false, 60.0)]), 2.0);
        assert_eq!(largest_kept(&[(20, false, 2.0), (9, true, 9000.0)]), 2.0);
    }
}
