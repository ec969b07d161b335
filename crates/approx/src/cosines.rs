//! `1/sqrt(v)` as a sum of cosines `Σ c_k·cos(π·k·v/H)`, all of which one bootstrap can evaluate.
//!
//! The function is a mixture of simpler ones, `1/sqrt(v) = sqrt(2)/π · ∫ sqrt(a)/(v² + a²) da`. Outside an *edge* at
//! `v = 1`, each of those has a near-best approximation with no frequency above a *bandwidth* `Ω`, just as a Chebyshev
//! polynomial gives one for `1/x`:
//!
//! ```text
//! 1/(v² + a²) ≈ (1 - cos(Ω·sqrt(v² - 1)) / cosh(Ω·sqrt(1 + a²))) / (v² + a²)
//! ```
//!
//! The relative error of the mixture is thus about `e^-Ω`. Inside the edge it levels off.

use std::f64::consts::{PI, SQRT_2};

use crate::Interval;

/// The sum mirrors the function at `H`, which leaves a kink. This many terms move `H` far enough past the range.
const SPARE_TERMS: usize = 48;

/// The mixture is summed over `ln a`, in steps of this size.
const STEP: f64 = 0.25;
const STEPS: std::ops::Range<i32> = -56..16;

/// A sum of cosines that stands in for `1/sqrt(v)`, where `v` runs from 1 to some ratio.
#[derive(Clone, Copy, Debug)]
pub struct Cosines {
    terms: usize,
    ratio: f64,
    /// The `v` under which it levels off.
    edge: f64,
    /// In radians for each multiple of the edge.
    bandwidth: f64,
}

impl Cosines {
    /// The shortest sum whose relative error is within `tolerance`.
    pub fn within(ratio: f64, tolerance: f64) -> Self {
        let with = |bandwidth: f64| Self {
            terms: (bandwidth * ratio / PI).ceil() as usize + SPARE_TERMS,
            ratio,
            edge: 1.0,
            bandwidth,
        };
        // The error is largest at the edge. A quarter of the tolerance is left for the kink.
        let mut sums = (8..).map(|quarters| with(f64::from(quarters) / 4.0));
        sums.find(|sum| 1.0 - sum.at(1.0) <= 0.75 * tolerance).expect("the error falls with the bandwidth")
    }

    /// The sum of at most so many terms whose [gains](Self::gains) spread least, unless they are too few for any.
    pub fn of_at_most(terms: usize, ratio: f64) -> Option<Self> {
        let ample = Self::within(ratio, 1e-3);
        if ample.terms <= terms {
            return Some(ample);
        }
        let highest = PI * terms.checked_sub(2 * SPARE_TERMS)?.saturating_add(SPARE_TERMS) as f64 / ratio;
        // A bandwidth under 1 gains nothing, so a range that is too wide for that is left partly inside the edge.
        let sums = [1.0, 1.5, 2.0, 3.0].map(|least: f64| {
            let edge = (least / highest).max(1.0);
            Self { terms, ratio, edge, bandwidth: edge * highest }
        });
        let spread = |sum: &Self| sum.gains().high / sum.gains().low;
        sums.into_iter().min_by(|a, b| spread(a).total_cmp(&spread(b)))
    }

    /// The number of cosines.
    pub fn terms(&self) -> usize {
        self.terms
    }

    /// The turns of cosine number `k` for each unit of `v`.
    pub fn frequency(&self, k: usize) -> f64 {
        k as f64 / (2.0 * self.half_period())
    }

    /// Where the sum over `1/sqrt(v)` lies on the range.
    pub fn gains(&self) -> Interval {
        // The swings are largest near the edge, so the first few decide.
        let last = self.ratio.min(self.edge * (1.0 + 4.0 * PI / self.bandwidth));
        let points = (0..=256).map(|index| last.powf(f64::from(index) / 256.0));
        Interval::enclosing(points.map(|v| self.at(v) * v.sqrt())).widened(1e-3)
    }

    /// The `c_k`. They take time that grows with the square of their number.
    pub fn coefficients(&self) -> Vec<f64> {
        const TOGETHER: usize = 8;
        let (count, mut sums) = (self.terms, vec![[0.0; TOGETHER]; self.terms]);
        for first in (0..count).step_by(TOGETHER) {
            let share = |index: usize| ((first + index) as f64 + 0.5) / count as f64;
            let cosines: [f64; TOGETHER] = std::array::from_fn(|index| (PI * share(index)).cos());
            let value =
                |index| if share(index) < 1.0 { self.at(share(index) * self.half_period()) } else { 0.0 };
            // Each node's value times the cosine of `k` times its angle, for this `k` and the one before.
            let mut terms: [f64; TOGETHER] = std::array::from_fn(value);
            let mut before: [f64; TOGETHER] = std::array::from_fn(|index| terms[index] * cosines[index]);
            for sum in &mut sums {
                *sum = std::array::from_fn(|index| sum[index] + terms[index]);
                let next = std::array::from_fn(|index| 2.0 * cosines[index] * terms[index] - before[index]);
                (before, terms) = (terms, next);
            }
        }
        let weight = |k: usize| if k == 0 { 1.0 } else { 2.0 } / count as f64;
        sums.iter().enumerate().map(|(k, sum)| weight(k) * sum.iter().sum::<f64>()).collect()
    }

    /// `H`, at which the last cosine has the whole bandwidth.
    fn half_period(&self) -> f64 {
        PI * self.terms as f64 * self.edge / self.bandwidth
    }

    /// The approximation that the cosines interpolate, for `v > 0`.
    fn at(&self, v: f64) -> f64 {
        let v = v / self.edge;
        let angle = self.bandwidth * (v * v - 1.0).abs().sqrt();
        let swing = if v >= 1.0 { angle.cos() } else { angle.cosh() };
        let error_of = |a: f64| a * a.sqrt() / ((v * v + a * a) * (self.bandwidth * a.hypot(1.0)).cosh());
        let error: f64 = STEPS.map(|step| error_of((f64::from(step) * STEP).exp())).sum();
        (v.sqrt().recip() - swing * error * STEP * SQRT_2 / PI) / self.edge.sqrt()
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    /// The sum over `1/sqrt(v)`, at points that crowd towards both ends of the range.
    fn measured(sum: &Cosines, ratio: f64) -> Interval {
        let coefficients = sum.coefficients();
        let points = (0..=400).map(|index| ratio.powf(f64::from(index) / 400.0));
        Interval::enclosing(points.flat_map(|v| [v, ratio + 1.0 - v]).map(|v| {
            let terms = coefficients.iter().enumerate();
            v.sqrt() * terms.map(|(k, c)| c * (TAU * sum.frequency(k) * v).cos()).sum::<f64>()
        }))
    }

    #[test]
    fn a_sum_meets_its_tolerance() {
        for ratio in [1.0, 4.0, 15.0, 230.0, 1500.0] {
            for tolerance in [1e-2, 1.0 / 4096.0, 1.0 / 32768.0] {
                let sum = Cosines::within(ratio, tolerance);
                let gains = measured(&sum, ratio);
                assert!(gains.low >= 1.0 - tolerance && gains.high <= 1.0 + tolerance, "{sum:?} {gains:?}");
                assert!(sum.terms() as f64 <= 3.0 * ratio + 50.0, "{sum:?}");
            }
        }
    }

    #[test]
    fn a_short_sum_stays_within_its_gains() {
        for (terms, ratio) in [(200, 3.0), (200, 900.0), (1900, 3000.0), (1900, 22000.0), (500, 1e6)] {
            let sum = Cosines::of_at_most(terms, ratio).unwrap();
            let (stated, found) = (sum.gains(), measured(&sum, ratio));
            assert!(sum.terms() <= terms && stated.low > 0.0, "{sum:?}");
            assert!(
                stated.contains(found.low) && stated.contains(found.high),
                "{sum:?} {stated:?} {found:?}"
            );
        }
        assert!(Cosines::of_at_most(60, 1000.0).is_none());
    }
}
