//! Chebyshev series that stand in for a function on an interval.
//!
//! The Chebyshev polynomials are `T_k(cos θ) = cos kθ`. A function's coefficients are `c_k = 2/n · Σ_j f(t_j)·T_k(t_j)`
//! over the `n` nodes `t_j = cos(π(j + 1/2)/n)`, with `c_0` halved. Since every `T_k` stays in [-1, 1], evaluating such
//! a series does not magnify noise as powers of `t` would.

use std::f64::consts::PI;

use crate::{Interval, LeastSquares};

/// The deepest series that is fitted has degree `2^MAX_DEPTH - 1`.
const MAX_DEPTH: u32 = 9;

/// Once the depth is settled, further terms cost products but no level. They are taken until the error is
/// this many times under the tolerance.
const SPARE_ACCURACY: f64 = 16.0;

/// No series of an affordable degree is accurate enough.
#[derive(Debug, thiserror::Error)]
#[error("no polynomial of degree {} or less is within {tolerance:e} on [{:e}, {:e}]", (1 << MAX_DEPTH) - 1, interval.low, interval.high)]
pub struct FitError {
    interval: Interval,
    tolerance: f64,
}

/// The multiplicative depth of a series with this many coefficients.
pub fn series_depth(coefficients: usize) -> usize {
    coefficients.next_power_of_two().ilog2() as usize
}

/// `Σ c_k T_k(t)`, where `t` in [-1, 1] stands for a point of the interval that it was fitted on.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    coefficients: Vec<f64>,
}

impl Series {
    /// The series with these coefficients, `c_0` first. There must be at least two.
    pub fn new(coefficients: Vec<f64>) -> Self {
        assert!(coefficients.len() >= 2, "a series has degree 1 or more");
        Self { coefficients }
    }

    /// The shallowest series within `tolerance` of `f` everywhere on `interval`.
    pub fn fit(f: impl Fn(f64) -> f64, interval: Interval, tolerance: f64) -> Result<Self, FitError> {
        // Projecting on many more nodes than terms gives the truncated expansion, which is close to minimax.
        let count = 4 << MAX_DEPTH;
        let mut expansion = vec![0.0; 1 << MAX_DEPTH];
        for t in nodes(count) {
            let weighted = f(interval.at(t)) * 2.0 / count as f64;
            expansion.iter_mut().zip(basis(t)).for_each(|(c, term)| *c += weighted * term);
        }
        expansion[0] /= 2.0;
        let truncated = |terms: usize| Self::new(expansion[..terms].to_vec());
        shallowest(truncated, |t, value| value - f(interval.at(t)), interval, tolerance)
    }

    /// The shallowest series whose ratio to `f` is within `tolerance` of 1. `f` must not vanish.
    pub fn fit_relative(
        f: impl Fn(f64) -> f64,
        interval: Interval,
        tolerance: f64,
    ) -> Result<Self, FitError> {
        // Least squares at Chebyshev nodes is within a small factor of minimax.
        let fitted = |terms: usize| {
            let mut problem = LeastSquares::new(terms);
            for t in nodes(4 * terms) {
                let target = f(interval.at(t));
                problem.observe(&basis(t).take(terms).collect::<Vec<_>>(), target, target.powi(-2));
            }
            Self::new(problem.solve(0.0))
        };
        shallowest(fitted, |t, value| value / f(interval.at(t)) - 1.0, interval, tolerance)
    }

    /// The coefficients, `c_0` first.
    pub fn coefficients(&self) -> &[f64] {
        &self.coefficients
    }

    /// The number of products on the longest path of its evaluation.
    pub fn depth(&self) -> usize {
        series_depth(self.coefficients.len())
    }

    /// The series times `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        Self::new(self.coefficients.iter().map(|c| c * factor).collect())
    }

    /// The value at `t`.
    pub fn at(&self, t: f64) -> f64 {
        self.coefficients.iter().zip(basis(t)).map(|(c, term)| c * term).sum()
    }
}

/// `T_0(t), T_1(t), ...`
fn basis(t: f64) -> impl Iterator<Item = f64> {
    std::iter::successors(Some((1.0, t)), move |&(a, b)| Some((b, 2.0 * t * b - a))).map(|(a, _)| a)
}

fn nodes(count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |i| (PI * (i as f64 + 0.5) / count as f64).cos())
}

/// Finds the least depth that meets `tolerance`, then a number of terms at that depth.
fn shallowest(
    with_terms: impl Fn(usize) -> Series,
    error: impl Fn(f64, f64) -> f64,
    interval: Interval,
    tolerance: f64,
) -> Result<Series, FitError> {
    let within = |series: &Series, bound: f64| {
        let mut points = nodes(8 * series.coefficients.len().max(64)).chain([-1.0, 1.0]);
        points.all(|t| error(t, series.at(t)).abs() <= bound)
    };
    let full = (2..=MAX_DEPTH)
        .map(|depth| with_terms(1 << depth))
        .find(|series| within(series, tolerance))
        .ok_or(FitError { interval, tolerance })?;
    let terms = full.coefficients.len();
    let mut shorter = (5..8).map(|eighths| with_terms((terms * eighths).div_ceil(8)));
    Ok(shorter.find(|series| within(series, tolerance / SPARE_ACCURACY)).unwrap_or(full))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid() -> impl Iterator<Item = f64> {
        (0..=10_000).map(|i| f64::from(i) / 5_000.0 - 1.0)
    }

    #[test]
    fn an_absolute_fit_holds_between_its_nodes() {
        let interval = Interval::new(-60.0, 0.0);
        let series = Series::fit(f64::exp, interval, 1e-7).unwrap();
        assert_eq!(series.depth(), 5);
        assert!(grid().all(|t| (series.at(t) - interval.at(t).exp()).abs() < 1.05e-7));
    }

    #[test]
    fn a_relative_fit_holds_at_the_small_end_too() {
        for high in [3.0, 40.0, 1000.0] {
            let interval = Interval::new(1.0, high);
            let series = Series::fit_relative(|x| x.powf(-0.5), interval, 1e-4).unwrap();
            assert!(grid().all(|t| (series.at(t) * interval.at(t).sqrt() - 1.0).abs() < 1.05e-4));
        }
    }

    #[test]
    fn what_cannot_be_fitted_is_an_error() {
        assert!(Series::fit(f64::abs, Interval::new(-1.0, 1.0), 1e-9).is_err());
        assert!(Series::fit(|_| f64::NAN, Interval::new(-1.0, 1.0), 1.0).is_err());
    }
}
