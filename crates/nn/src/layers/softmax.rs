//! Softmax by normalising and squaring. Attention and the encrypted argmax share it.
//!
//! A plain softmax subtracts the largest score, which takes comparisons. Without that step, `exp` and the sum span far
//! more than a polynomial can cover. The method of [Cho et al.](https://arxiv.org/abs/2410.11184) starts at a high
//! temperature `T` instead, where both are tame, and then halves the temperature in rounds:
//!
//! ```text
//! y ← exp(z / 2T)        z is a score less its calibrated offset, so z ≤ 0
//! y ← y² / Σ y²          the first round leaves softmax(z / T)
//! y ← y² / Σ y²          each further round halves the temperature
//! ```
//!
//! Attention stops at temperature 1. The encrypted argmax goes on until the vector is nearly one-hot. Only the last
//! round must divide accurately: an earlier error scales all entries alike, and the next division removes it.
//!
//! Each round is written in two ways, of which the planner picks one. [`square_and_normalise`] stays in CKKS, and
//! [`normalise_and_square`] takes `1/sqrt(Σ y²)` from a lookup table. In decode, the first round can be a
//! [`WaveRound`] in place of the first of those.

use std::sync::Arc;

use hushloop_approx::{Interval, Round, Series, Sharpening};
use hushloop_graph::{Graph, Layout, Lookup, Op, Owners, Plaintext, Slot, Stage, Tabulated, Value};

use super::packing::{Sums, regrouped};
use super::wave_round::{HARMLESS_SHORTFALL, WaveRound};
use crate::CircuitError;
use crate::calibration::ScoreRange;

/// A sum may be bootstrapped once it cannot be under this share of its range's top.
const SMALLEST_REFRESHED_SUM: f64 = 1.0 / 64.0;

/// The share of the range check's interval [-1, 1] that the final sum's range takes. The rest is room for noise.
const TOTAL_SHARE: f64 = 0.9;

/// The range check on the final sum fails once that sum is off by three times what its range allows. A lookup
/// table's error has so long a tail that a steeper check would fail on good input.
const TOTAL_DOUBLINGS: usize = 2;

/// A table's own error takes the final sum a little past its range now and then. The simulator names a
/// range violation only beyond this many times that range, which is still short of what fails the check.
const TABLE_TAIL: f64 = 2.0;

/// A table's error has a long tail, so its root mean square is this many times under what a round can bear.
const TABLE_MARGIN: f64 = 8.0;

/// The relative errors between which a table for any round but the last is fitted. The next round has room for the
/// smaller one anyway, and beyond the larger one a line is too poor a guess to bound.
const LOOSE_TOLERANCE: Interval = Interval::new(1.0 / 4096.0, 1.0 / 128.0);

/// The last round takes its sum before the scheme switch bootstraps the vector, so that bootstrap must hardly
/// distort the vector. A pre-bootstrap scale of `b` suits a total that is allowed to err by `b²` times this.
const BEND: f64 = 6e-5;

/// A round by waves must leave sums that differ by no more than this factor. Smaller results would come too near the noise of a
/// bootstrap, and would take the next round as long as the waves save.
const WIDEST_WAVE_TOTALS: f64 = 16.0;

/// Waves fall short only at the low end of their range, which is margin. The next round may be this much noisier there, since
/// the exponential's own error is then still as large.
const WIDEST_FRINGE: f64 = 8.0;

/// The most that a narrow range multiplies the exponential's error by.
const LOOSEST_EXPONENTIAL: f64 = 8.0;

/// What a softmax may ask of the arithmetic.
pub(crate) struct Precision {
    /// The exponential's absolute error, where its top is 1.
    pub exponential: f64,
    /// The first sum spans at most this many bits, so that its low end stays well above the noise.
    pub first_sum_bits: f64,
    /// Where the result's sum ends up.
    pub total: Interval,
    /// The pre-bootstrap scales of the exponentials, which are mostly small, and of the probabilities.
    pub prescales: [u32; 2],
}

/// A softmax's starting temperature and its exponential. The rounds depend on the number of entries, so they are in
/// a [`Recipe`].
pub(crate) struct Softmax {
    /// The inputs' range, and the temperature that the first round leaves.
    pub score_range: Arc<ScoreRange>,
    exponential: Series,
    precision: &'static Precision,
}

/// Where the entries of one *set* of vectors lie. A set has the scores of one block of queries.
pub(crate) struct Entries {
    /// The slots that make up each softmax.
    pub sums: Sums,
    /// Which softmax each slot belongs to, counting only the softmaxes whose result is read.
    pub owners: Owners,
    /// Given the number of a vector and a slot, says what that holds.
    pub slot: Arc<dyn Fn(usize, usize) -> Slot + Send + Sync>,
    /// If it is secret which of the live slots count: for each vector, 1 in those and 0 elsewhere.
    pub masks: Vec<Value>,
}

/// The exponential and the rounds that belong to it.
pub(crate) struct Recipe {
    exponential: Arc<Series>,
    /// Where the exponentials' sum of squares lies.
    first_sum: Interval,
    /// The first round, if it goes by waves. The sharpening then has only the later ones.
    wave_round: Option<WaveRound>,
    sharpening: Sharpening,
    /// For each round by lookup table: the `target` that its result should sum to, and the function `sqrt(target / Σ
    /// y²)`.
    tables: Vec<(f64, Arc<Tabulated>)>,
    precision: &'static Precision,
}

impl Softmax {
    /// Chooses the starting temperature that needs the least depth. `score_ranges` has one entry for each
    /// temperature. Given an index into it, `later_sums` returns the range of `Σ y²` in every round after the first.
    pub fn new(
        stage: Stage,
        score_ranges: &[ScoreRange],
        precision: &'static Precision,
        later_sums: impl Fn(usize) -> Vec<Interval>,
    ) -> Result<Self, CircuitError> {
        let candidate = |(index, score_range): (usize, &ScoreRange)| {
            let softmax = Self::at(score_range, precision)?;
            Some((softmax.exponential_depth() + softmax.rounds(&later_sums(index)).depth(), softmax))
        };
        let best = score_ranges.iter().enumerate().filter_map(candidate).min_by_key(|(depth, _)| *depth);
        let too_wide =
            || CircuitError::range(stage, format!("the largest score varies by {:.0}", score_ranges[0].span));
        best.map(|(_, softmax)| softmax).ok_or_else(too_wide)
    }

    /// The softmax that starts at the temperature of `score_range`, if that is hot enough.
    fn at(score_range: &ScoreRange, precision: &'static Precision) -> Option<Self> {
        if score_range.span / score_range.temperature > precision.first_sum_bits * 2f64.ln() {
            return None;
        }
        let exponential = fit_exponential(score_range, precision)?;
        Some(Self { score_range: Arc::new(score_range.clone()), exponential, precision })
    }

    /// The same with an exponential of at most `depth` products. Its error may be larger by as much as the first sum's range is
    /// narrower than the widest, within limits, since that leaves the smallest sum as precise as it is there.
    pub fn within(depth: usize, score_range: &ScoreRange, precision: &'static Precision) -> Option<Self> {
        let exact = Self::at(score_range, precision)?;
        if exact.exponential_depth() <= depth {
            return Some(exact);
        }
        let slack = (exact.first_sum().low * precision.first_sum_bits.exp2()).sqrt().min(LOOSEST_EXPONENTIAL);
        let looser = Precision { exponential: precision.exponential * slack, ..*precision };
        let exponential = fit_exponential(score_range, &looser).filter(|series| series.depth() <= depth)?;
        Some(Self { exponential, ..exact })
    }

    /// The depth from the input to the first point where it can be bootstrapped.
    pub fn exponential_depth(&self) -> usize {
        self.exponential.depth()
    }

    fn first_sum(&self) -> Interval {
        Interval::new((-self.score_range.span / self.score_range.temperature).exp(), 1.0)
    }

    fn rounds(&self, later_sums: &[Interval]) -> Sharpening {
        Sharpening::new(&[&[self.first_sum()], later_sums].concat(), self.precision.total)
    }

    /// The rounds that reach the starting temperature, and then halve it once for each of `later_sums`.
    pub fn recipe(&self, later_sums: &[Interval]) -> Recipe {
        let sharpening = self.rounds(later_sums);
        Recipe {
            exponential: Arc::new(self.exponential.scaled(sharpening.input_factor)),
            first_sum: sharpening.rounds[0].sum,
            wave_round: None,
            tables: self.tables(&sharpening).collect(),
            sharpening,
            precision: self.precision,
        }
    }

    /// The same with a first round by waves, for one vector of a decode pass whose scores lie in its first `columns` columns.
    /// There is none if that round would be the last, or would have too little room.
    pub fn wave_recipe(&self, later_sums: &[Interval], layout: Layout, columns: usize) -> Option<Recipe> {
        let ((second, rest), first_sum) = (later_sums.split_first()?, self.first_sum());
        let wave_round = WaveRound::new(layout, columns, first_sum)?;
        let totals = wave_round.totals();
        let second = Interval::new(second.low * totals.low.powi(2), second.high * totals.high.powi(2));
        let fringe = (totals.high / totals.low).powi(2).min(WIDEST_FRINGE);
        let sharpening = Sharpening::with_fringe(&[&[second], rest].concat(), self.precision.total, fringe);
        let result =
            Interval::new(totals.low * sharpening.input_factor, totals.high * sharpening.input_factor);
        (totals.high <= WIDEST_WAVE_TOTALS * totals.low).then(|| Recipe {
            exponential: Arc::new(self.exponential.clone()),
            first_sum,
            wave_round: Some(wave_round),
            tables: [table(first_sum, result, false)].into_iter().chain(self.tables(&sharpening)).collect(),
            sharpening,
            precision: self.precision,
        })
    }

    fn tables(&self, sharpening: &Sharpening) -> impl Iterator<Item = (f64, Arc<Tabulated>)> {
        sharpening.rounds.iter().enumerate().map(|(index, round)| {
            let is_last = index + 1 == sharpening.rounds.len();
            table(round.sum, if is_last { self.precision.total } else { round.result() }, is_last)
        })
    }
}

/// The target and the function of a round that takes a sum of squares in `sum`, and leaves a sum in `result`.
fn table(sum: Interval, result: Interval, is_last: bool) -> (f64, Arc<Tabulated>) {
    let (target, tolerance) = (result.middle(), (result.high / result.low).ln() / 4.0 / TABLE_MARGIN);
    let tolerance =
        if is_last { tolerance } else { tolerance.clamp(LOOSE_TOLERANCE.low, LOOSE_TOLERANCE.high) };
    let sums = Interval::new(sum.low * HARMLESS_SHORTFALL, sum.high);
    (target, Tabulated::new("1/sqrt(x)", move |sum| (target / sum).sqrt(), sums, tolerance))
}

impl Recipe {
    /// The number of products on the longest path after the exponential.
    pub fn depth(&self) -> usize {
        self.sharpening.depth() + if self.wave_round.is_some() { WaveRound::DEPTH } else { 0 }
    }

    /// The probabilities, in the same slots as the `inputs` of each set. Those hold the scores as [`ScoreRange::slope`] maps
    /// them. All sets share their bootstraps.
    pub fn apply(&self, g: &mut Graph, inputs: &[Vec<Value>], sets: &[Entries]) -> Vec<Vec<Value>> {
        let Self { exponential, sharpening, tables, precision: Precision { prescales, total, .. }, .. } =
            self;
        let mut y = exponentiate(g, exponential, self.first_sum.middle().sqrt(), inputs, sets);
        if let Some(round) = &self.wave_round {
            let by_table = |g: &mut Graph| {
                let y = g.bootstrap_candidate(&y, prescales[0]);
                normalise_and_square(g, &[y], &tables[0], prescales[0], sets, None)
            };
            y = g.either(|g| vec![round.apply(g, y[0], sharpening.input_factor)], by_table);
        }
        let first = tables.len() - sharpening.rounds.len();
        y = g.bootstrap_candidate(&y, prescales[first]);
        for (round, (index, table)) in sharpening.rounds.iter().zip(tables.iter().enumerate().skip(first)) {
            let (total, prescale) = ((index + 1 == tables.len()).then_some(*total), prescales[index.min(1)]);
            let by_set = regrouped(y, inputs);
            y = g.either(
                |g| square_and_normalise(g, &by_set, round, sets, total),
                |g| normalise_and_square(g, &by_set, table, prescale, sets, total),
            );
            y = g.bootstrap_candidate(&y, prescales[1]);
        }
        regrouped(y, inputs)
    }
}

/// `exp(z / 2T)` on the range of `z`.
pub(crate) fn fit_exponential(score_range: &ScoreRange, precision: &Precision) -> Option<Series> {
    let exponent = Interval::new(score_range.lowest / (2.0 * score_range.temperature), 0.0);
    Series::fit(f64::exp, exponent, precision.exponential).ok()
}

/// The `exponential` of every set's vectors in turn, with zero in their dead slots and `filler` in their fillers.
pub(crate) fn exponentiate(
    g: &mut Graph,
    exponential: &Arc<Series>,
    filler: f64,
    inputs: &[Vec<Value>],
    sets: &[Entries],
) -> Vec<Value> {
    let (at_zero, mut y) = (exponential.at(0.0), Vec::new());
    for (vectors, entries) in inputs.iter().zip(sets) {
        for (index, &t) in vectors.iter().enumerate() {
            // No level is left for a steeper range check, and this series is exact enough to need none.
            let mut terms = vec![g.checked_series(exponential, t, 0)];
            // Slots without a score arrive as zero, and the series must not give them a weight.
            let (slot, mask) = (entries.slot.clone(), entries.masks.get(index).copied());
            terms.extend(mask.map(|mask| g.apply(Op::Scale(at_zero), &[mask])));
            let correction = Plaintext::new(move |at| match slot(index, at) {
                Slot::Live if mask.is_none() => 0.0,
                Slot::Live | Slot::Dead => -at_zero,
                Slot::Filler => filler - at_zero,
            });
            let sum = g.sum(&terms);
            y.push(g.add_plaintext(sum, correction));
        }
    }
    y
}

/// One round in CKKS: `y² / Σ y²` by Goldschmidt's iteration.
///
/// Each step multiplies both the vector and its sum `a` by `c - a`, for one of the round's constants `c`. Their
/// ratio stays the same while `a` converges to a known value. If the sum can be tiny, the round computes `(y / a) ·
/// y`, because the squares of a small `y` would sink into the noise.
///
/// The last round is given `total`, and checks that the result sums to it. A sum that was under its range in any
/// round shows only there.
fn square_and_normalise(
    g: &mut Graph,
    y: &[Vec<Value>],
    round: &Round,
    sets: &[Entries],
    total: Option<Interval>,
) -> Vec<Value> {
    let times = |g: &mut Graph, a: &[Value], b: &[Value]| -> Vec<Value> {
        a.iter().zip(b).map(|(&a, &b)| g.multiply(a, b)).collect()
    };
    let mut sums: Vec<Value> = y.iter().zip(sets).map(|(y, set)| set.sums.of_squares(g, y)).collect();
    let all = y.concat();
    let mut vectors = if round.divide_first { all.clone() } else { times(g, &all, &all) };
    // If it divides first, the second factor of each square waits here.
    let mut waiting = round.divide_first.then_some(all);
    // Where a sum lies before each step.
    let mut range = round.sum;
    for (step, &constant) in round.constants.iter().enumerate() {
        let is_large = range.low >= range.high * SMALLEST_REFRESHED_SUM;
        if is_large && step > 0 && waiting.is_none() {
            vectors = g.fallback_candidate(&[vectors, sums].concat());
            sums = vectors.split_off(vectors.len() - sets.len());
        }
        let factor = |&sum: &Value| {
            let factor = g.apply(Op::Affine { factor: -1, constant }, &[sum]);
            if step == 0 {
                g.restrict(Interval::new(round.sum.low * HARMLESS_SHORTFALL, round.sum.high));
            }
            factor
        };
        let factors: Vec<Value> = sums.iter().map(factor).collect();
        let of_vectors = y.iter().zip(&factors).flat_map(|(y, &factor)| vec![factor; y.len()]);
        vectors = times(g, &vectors, &Vec::from_iter(of_vectors));
        // By now the division has done most of its growing, so the squares are clear of the noise.
        if let Some(second) = waiting.take_if(|_| is_large || step + 1 == round.constants.len()) {
            vectors = times(g, &vectors, &second);
        }
        if step + 1 < round.constants.len() || total.is_some() {
            sums = times(g, &sums, &factors);
        }
        range = Interval::new(range.low * (constant - range.low), constant * constant / 4.0);
    }
    total.into_iter().for_each(|total| sums.iter().for_each(|&sum| check_total(g, sum, total)));
    vectors
}

/// One round by scheme switch: `(y / sqrt(Σ y²))²`, with the inverse root from a lookup table. The first vector of each
/// set shares the switch's bootstrap.
fn normalise_and_square(
    g: &mut Graph,
    y: &[Vec<Value>],
    (target, function): &(f64, Arc<Tabulated>),
    prescale: u32,
    sets: &[Entries],
    total: Option<Interval>,
) -> Vec<Value> {
    let prescale = total.map_or(prescale, |total| prescale.min((total.width() / 2.0 / BEND).sqrt() as u32));
    let look_up = |(y, set): (&Vec<Value>, &Entries)| {
        let sum = set.sums.of_squares(g, y);
        let lookup = Lookup { function: function.clone(), owners: set.owners.clone(), prescale };
        g.push(Op::Lookup(lookup), &[sum, y[0]])
    };
    let switched: Vec<Vec<Value>> = y.iter().zip(sets).map(look_up).collect();
    let others = Vec::from_iter(y.iter().map(|y| y[1..].to_vec()));
    let all = others.concat();
    let others = regrouped(if all.is_empty() { all } else { g.bootstrap_candidate(&all, prescale) }, &others);

    let mut squares = Vec::new();
    for ((switched, others), set) in switched.iter().zip(others).zip(sets) {
        let mut roots: Vec<Value> =
            switched[1..].iter().chain(&others).map(|&y| g.multiply(y, switched[0])).collect();
        if !set.owners.is_one() {
            // The softmaxes that nothing reads were not looked up, and need their fillers back.
            let slot = set.slot.clone();
            roots[0] = g.add_plaintext(
                roots[0],
                Plaintext::mask(target.sqrt(), move |at| slot(0, at) == Slot::Filler),
            );
        }
        if let Some(total) = total {
            let sum = set.sums.of_squares(g, &roots);
            check_total(g, sum, total);
            g.restrict(Interval::new(-TABLE_TAIL, TABLE_TAIL));
        }
        squares.extend(roots.iter().map(|&root| g.multiply(root, root)));
    }
    squares
}

/// Adds a range check that `sum` lies in `total`.
fn check_total(g: &mut Graph, sum: Value, total: Interval) {
    let factor = (2.0 * TOTAL_SHARE / total.width()).floor();
    let t = g.apply(Op::Affine { factor: factor as i64, constant: -factor * total.middle() }, &[sum]);
    g.push(Op::RangeCheck(TOTAL_DOUBLINGS), &[t]);
}
