//! Softmax by repeated squaring: the constants of each round's Goldschmidt iteration.
//!
//! A round squares a vector `y` and divides it by its sum `a`, which halves the temperature. This is the
//! normalise-and-square method of Cho, Hanrot, Kim, Park and Stehlé (<https://arxiv.org/abs/2410.11184>).
//!
//! The division is Goldschmidt's (see <https://eprint.iacr.org/2019/417> for its use on ciphertexts). Each step
//! multiplies both the vector and its sum by `c - a`, for a constant `c`, which drives the sum towards a known value.
//! If `a` lies in `[e·s, s]`, then `c = s(1 + e)` leaves it in `[e'·s', s']` with `e' = 4e/(1+e)²` and
//! `s' = s²(1+e)²/4`. The top `s` of each range is solved backwards from the last, so that no step needs a
//! multiplication by a constant.

use std::collections::BTreeMap;

use crate::Interval;

/// Room left above each sum's range for noise. A sum beyond its range changes sign and diverges.
const HEADROOM: f64 = 1.02;

/// A round that multiplies by more than this scales `y` before it squares it: the squares of a small `y`
/// would sink into the noise of a product, and the division would bring that noise up with them.
const LARGEST_GAIN_AFTER_SQUARING: f64 = 512.0;

/// No round but the last leaves its sum spread wider than this, since the next round squares the spread.
const LOOSEST_RATIO: f64 = 0.25;

/// One round of squaring and dividing by the sum.
#[derive(Clone, Debug)]
pub struct Round {
    /// Where the sum of squares must lie.
    pub sum: Interval,
    /// The `c` of each Goldschmidt step.
    pub constants: Vec<f64>,
    /// Whether to compute `(y / a) · y`, which is one product deeper than `y² / a`.
    pub divide_first: bool,
}

impl Round {
    /// Where the sum lies once the round is done.
    pub fn result(&self) -> Interval {
        let step = |sum: Interval, &c: &f64| Interval::new(sum.low * (c - sum.low), c * c / 4.0);
        self.constants.iter().fold(self.sum, step)
    }
}

/// Rounds that turn `y` into `y^(2^rounds)`, divided by its sum.
#[derive(Clone, Debug)]
pub struct Sharpening {
    /// The caller multiplies `y` by this before the first round.
    pub input_factor: f64,
    /// The rounds in order.
    pub rounds: Vec<Round>,
}

/// A choice of steps for the rounds so far.
#[derive(Clone)]
struct Prefix {
    /// For each round, the ratio `e` before each of its steps.
    ratios: Vec<Vec<f64>>,
    /// The ratio that the last round leaves.
    ratio: f64,
}

impl Sharpening {
    /// The shallowest rounds whose result sums to a number in `result`.
    ///
    /// `sums[0]` holds the sum of squares of `y`. Each later entry holds the sum of squares of the previous
    /// round's result, had that been divided exactly. All ends must be positive.
    pub fn new(sums: &[Interval], result: Interval) -> Self {
        Self::with_fringe(sums, result, 1.0)
    }

    /// The same where the first sum's range reaches lower by the factor `fringe` only for input that lies in the margins of
    /// its own range. So much more noise is borne there, rather than a deeper round.
    pub fn with_fringe(sums: &[Interval], result: Interval, fringe: f64) -> Self {
        let divides_first = |round: usize, ratio: f64| {
            let fringe = if round == 0 { fringe } else { 1.0 };
            ratio * fringe * LARGEST_GAIN_AFTER_SQUARING < 1.0
        };
        assert!(sums.iter().all(|sum| 0.0 < sum.low && sum.low <= sum.high && sum.high.is_finite()));
        let mut top = result.high;
        let mut rounds = Vec::new();
        let steps = fewest_steps(sums, result.low / result.high, &divides_first);
        for (index, (ratios, sum)) in steps.iter().zip(sums).enumerate().rev() {
            let mut constants = vec![0.0; ratios.len()];
            for (constant, ratio) in constants.iter_mut().zip(ratios).rev() {
                *constant = 2.0 * top.sqrt();
                top = *constant / (1.0 + ratio);
            }
            let sum_here = Interval::new(top * ratios[0], top);
            rounds.push(Round { sum: sum_here, constants, divide_first: divides_first(index, ratios[0]) });
            top = (top / (sum.high * HEADROOM)).sqrt();
        }
        rounds.reverse();
        Self { input_factor: top, rounds }
    }

    /// The number of products on the longest path.
    pub fn depth(&self) -> usize {
        self.rounds.iter().map(|round| 1 + round.constants.len() + usize::from(round.divide_first)).sum()
    }
}

/// Dynamic programming over the rounds: for each total depth, only the tightest ratio can be best.
fn fewest_steps(
    sums: &[Interval],
    final_ratio: f64,
    divides_first: &dyn Fn(usize, f64) -> bool,
) -> Vec<Vec<f64>> {
    let mut by_depth = BTreeMap::from([(0, Prefix { ratios: Vec::new(), ratio: 1.0 })]);
    for (index, sum) in sums.iter().enumerate() {
        let (enough, ample) =
            if index + 1 == sums.len() { (final_ratio, final_ratio) } else { (LOOSEST_RATIO, 0.99) };
        let mut next = BTreeMap::<usize, Prefix>::new();
        for (depth, prefix) in by_depth {
            let mut ratio = prefix.ratio.powi(2) * sum.low / (sum.high * HEADROOM);
            let depth = depth + usize::from(divides_first(index, ratio));
            let mut steps = Vec::new();
            while steps.is_empty() || ratio < ample {
                steps.push(ratio);
                ratio = 4.0 * ratio / (1.0 + ratio).powi(2);
                let total = depth + steps.len();
                if ratio >= enough && next.get(&total).is_none_or(|best| best.ratio < ratio) {
                    let ratios = prefix.ratios.iter().chain([&steps]).cloned().collect();
                    next.insert(total, Prefix { ratios, ratio });
                }
            }
        }
        by_depth = next;
    }
    by_depth.into_values().next().expect("every round ends with some choice").ratios
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rounds_compute_softmax_over_the_whole_range() {
        let n = 5.0;
        let sums = [Interval::new(1e-5, 1.0), Interval::new(1.0 / n, 1.0), Interval::new(1.0 / n, 1.0)];
        let sharpening = Sharpening::new(&sums, Interval::new(0.999, 1.001));
        assert!(sharpening.rounds[0].divide_first && !sharpening.rounds[1].divide_first);
        for shape in [[1.0, 0.0, 0.0, 0.0, 0.0], [1.0; 5], [1.0, 0.9, 0.8, 0.5, 0.1]] {
            for i in 0..=200 {
                let length = shape.iter().map(|x: &f64| x * x).sum::<f64>().sqrt();
                let size = 1e-5f64.powf(f64::from(i) / 400.0) / length;
                let mut y = shape.map(|x| x * size * sharpening.input_factor);
                for round in &sharpening.rounds {
                    y = y.map(|x| x * x);
                    assert!(round.sum.widened(1e-12).contains(y.iter().sum()));
                    for constant in &round.constants {
                        let factor = constant - y.iter().sum::<f64>();
                        y = y.map(|x| x * factor);
                    }
                }
                let total: f64 = shape.iter().map(|x| x.powi(8)).sum();
                assert!(y.iter().zip(shape).all(|(y, x)| (y - x.powi(8) / total).abs() <= 1.001e-3));
            }
        }
    }
}
