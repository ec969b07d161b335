//! The [softmax](super::softmax) of a prefill pass that has many vectors of scores.
//!
//! Nearly all of a softmax's depth goes into its divisions. Here only the [pooled](Pool) sums bear that depth and its
//! bootstraps, and each round costs the vectors two products:
//!
//! ```text
//! y ← (y · f)²        f ≈ 1 / sqrt(Σ y²)
//! ```
//!
//! The factor is rough, which only scales a softmax as a whole. After the last round, one step of Newton's iteration on the
//! true total `σ` removes what is left of that: `y ← y · (2 - σ)`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hushloop_approx::{Interval, Series};
use hushloop_graph::{Graph, Op, Plaintext, Value};

use super::inverse::{Inverse, Root};
use super::packing::regrouped;
use super::pool::Pool;
use super::softmax::{Entries, Precision, exponentiate, fit_exponential};
use crate::calibration::ScoreRange;

/// The relative error of a factor, as a number of bits: in the last round, and in the others.
const LAST_BITS: u32 = 9;
const ROUGH_BITS: u32 = 3;

/// The most bits that a round's sum may span, if it is the last and if it is not. A wider one has no series.
const WIDEST: [u32; 2] = [12, 16];

/// Room on each side of a later round's sum, for the noise and the bend of the bootstraps before it.
const SLACK: f64 = 1.1;

/// The pre-bootstrap scale of the sums, which reach from nearly 0 to 2.
const SUM_PRESCALE: u32 = 8;

/// The range check on the total fails once that is off by a tenth more than its range allows.
const TOTAL_DOUBLINGS: usize = 4;

/// The exponential and the rounds.
pub(crate) struct PooledSoftmax {
    /// The inputs' range, and the temperature that the first round leaves.
    pub score_range: Arc<ScoreRange>,
    exponential: Arc<Series>,
    /// For each round, the range of its sum and the inverse root on that.
    rounds: Vec<(Interval, Arc<Inverse>)>,
    precision: &'static Precision,
}

impl PooledSoftmax {
    /// For softmaxes of up to `length` entries, at the lowest temperature that has a series for each round.
    pub fn new(score_ranges: &[ScoreRange], precision: &'static Precision, length: usize) -> Option<Self> {
        let rough = 0.5f64.powi(ROUGH_BITS as i32);
        let later =
            Interval::new((1.0 - rough).powi(4) / SLACK / length as f64, (1.0 + rough).powi(4) * SLACK);
        let at_temperature = |score_range: &ScoreRange| {
            let first = Interval::new((-score_range.span / score_range.temperature).exp(), 1.0);
            let sums = [vec![first], vec![later; score_range.temperature.log2() as usize]].concat();
            let round = |(index, sum): (usize, &Interval)| {
                let (bits, is_last) =
                    ((sum.high / sum.low).log2().ceil().max(1.0) as u32, index + 1 == sums.len());
                (bits <= WIDEST[usize::from(!is_last)]).then_some((sum.high, bits, is_last))
            };
            let rounds: Vec<_> = sums.iter().enumerate().map(round).collect::<Option<_>>()?;
            let exponential = Arc::new(fit_exponential(score_range, precision)?);
            let with_inverse = |(high, bits, is_last): (f64, u32, bool)| {
                let inverse = inverse_root(bits, if is_last { LAST_BITS } else { ROUGH_BITS })?;
                Some((Interval::new(high / f64::from(1u32 << bits), high), inverse))
            };
            let rounds = rounds.into_iter().map(with_inverse).collect::<Option<_>>()?;
            Some(Self { score_range: Arc::new(score_range.clone()), exponential, rounds, precision })
        };
        let mut by_temperature = Vec::from_iter(score_ranges);
        by_temperature.sort_by(|a, b| a.temperature.total_cmp(&b.temperature));
        by_temperature.into_iter().find_map(at_temperature)
    }

    /// The probabilities, in the same slots as the `inputs` of each set.
    pub fn apply(
        &self,
        g: &mut Graph,
        inputs: &[Vec<Value>],
        sets: &[Entries],
        pool: &Pool,
    ) -> Vec<Vec<Value>> {
        let mut y = exponentiate(g, &self.exponential, 0.0, inputs, sets);
        let mut roots = Vec::new();
        for (index, (sum, inverse)) in self.rounds.iter().enumerate() {
            if index > 0 {
                y = roots.iter().map(|&root| g.multiply(root, root)).collect();
            }
            let by_set = regrouped(g.bootstrap_candidate(&y, self.precision.prescales[index.min(1)]), inputs);
            let sums = pool.sums_of_squares(g, &by_set, 2.0 / sum.width());
            let (sums, owners) = (g.bootstrap_candidate(&[sums], SUM_PRESCALE)[0], pool.owners());
            let shift =
                Plaintext::mask(-2.0 * sum.middle() / sum.width(), move |slot| owners.of(slot).is_some());
            let t = g.add_plaintext(sums, shift);
            let factors = inverse.apply(g, &pool.owners(), t, 0);
            let factors = g.bootstrap_candidate(&[factors], 1)[0];
            let factors = pool.spread(g, factors, sum.low.sqrt().recip());
            roots.clear();
            for (y, factor) in by_set.iter().zip(factors) {
                roots.extend(y.iter().map(|&y| g.multiply(y, factor)));
            }
        }

        // Newton's step squares the total's distance from 1.
        let steepness = (self.precision.total.width() / 2.0).sqrt().recip().floor();
        let correct = |(block, (roots, set)): (usize, (Vec<Value>, &Entries))| {
            let (total, owners) = (pool.own_sums_of_squares(g, block, &roots), set.owners.clone());
            let steep = g.apply(Op::Affine { factor: steepness as i64, constant: 0.0 }, &[total]);
            let distance =
                g.add_plaintext(steep, Plaintext::mask(-steepness, move |slot| owners.of(slot).is_some()));
            g.push(Op::RangeCheck(TOTAL_DOUBLINGS), &[distance]);
            let factor = g.apply(Op::Affine { factor: -1, constant: 2.0 }, &[total]);
            let corrected = |root: Value| {
                let square = g.multiply(root, root);
                g.multiply(square, factor)
            };
            roots.into_iter().map(corrected).collect()
        };
        regrouped(roots, inputs).into_iter().zip(sets).enumerate().map(correct).collect()
    }
}

/// `1 / sqrt(x)` for `x` from 1 to `2^span_bits`, within `2^-error_bits`. Layers share these, as each is slow to fit.
fn inverse_root(span_bits: u32, error_bits: u32) -> Option<Arc<Inverse>> {
    type Fitted = Arc<OnceLock<Option<Arc<Inverse>>>>;
    static FITTED: Mutex<BTreeMap<[u32; 2], Fitted>> = Mutex::new(BTreeMap::new());
    let own = FITTED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry([span_bits, error_bits])
        .or_default()
        .clone();
    let fit = || {
        let (range, tolerance) =
            (Interval::new(1.0, f64::from(1u32 << span_bits)), 0.5f64.powi(error_bits as i32));
        Inverse::new(Root::Square, range, 1.0, tolerance).ok().filter(Inverse::has_series).map(Arc::new)
    };
    own.get_or_init(fit).clone()
}
