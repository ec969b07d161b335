//! What calibration remembers of one softmax's input.

use hushloop_dense::vectorized;

/// The hottest temperature that a softmax may start from. Each further one is half the last.
const HOTTEST: f64 = 16.0;

/// Weights under this are dropped, which keeps their squares clear of the slow subnormal numbers.
const NEGLIGIBLE: f32 = 1e-18;

pub(super) fn temperature(index: usize) -> f64 {
    HOTTEST / f64::from(1 << index)
}

/// The extremes of some scores, and their soft maximum at the first `N` temperatures.
#[derive(Clone, Copy)]
pub(super) struct Profile<const N: usize> {
    pub lowest: f32,
    highest: f32,
    /// `ln Σ exp((s - highest)/T)`.
    log_sums: [f32; N],
}

impl<const N: usize> Profile<N> {
    /// The profile of `scores - centre`.
    pub fn new(scores: &[f32], centre: f32) -> Self {
        vectorized(
            #[inline(always)]
            || Self::measure(scores, centre),
        )
    }

    #[inline(always)]
    fn measure(scores: &[f32], centre: f32) -> Self {
        let (mut lows, mut highs) = ([f32::INFINITY; 16], [f32::NEG_INFINITY; 16]);
        for chunk in scores.chunks(16) {
            for ((low, high), &score) in lows.iter_mut().zip(&mut highs).zip(chunk) {
                (*low, *high) = (low.min(score), high.max(score));
            }
        }
        let lowest = lows.into_iter().fold(f32::INFINITY, f32::min);
        let highest = highs.into_iter().fold(f32::NEG_INFINITY, f32::max);
        let mut sums = [[0f32; 16]; N];
        for chunk in scores.chunks(16) {
            let mut weights = [0f32; 16];
            weights.iter_mut().zip(chunk).for_each(|(w, s)| *w = ((s - highest) / HOTTEST as f32).exp());
            for partial in &mut sums {
                for (sum, weight) in partial.iter_mut().zip(&mut weights) {
                    *sum += *weight;
                    *weight = if *weight < NEGLIGIBLE { 0.0 } else { *weight * *weight };
                }
            }
        }
        let log_sums = sums.map(|partial| partial.iter().sum::<f32>().ln());
        Self { lowest: lowest - centre, highest: highest - centre, log_sums }
    }

    /// `T · ln Σ exp(s/T)` at temperature number `index`.
    pub fn soft_maximum(&self, index: usize) -> f64 {
        f64::from(self.highest) + temperature(index) * f64::from(self.log_sums[index])
    }

    /// The sum of the squared probabilities at temperature number `index`, which must not be the last.
    pub fn squares(&self, index: usize) -> f64 {
        f64::from(self.log_sums[index + 1] - 2.0 * self.log_sums[index]).exp()
    }

    pub fn is_finite(&self) -> bool {
        self.lowest.is_finite() && self.soft_maximum(0).is_finite()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_definitions() {
        let scores: Vec<f32> = (0..37).map(|i| (i * i % 23) as f32 - 40.0).collect();
        let profile = Profile::<6>::new(&scores, -30.0);
        assert_eq!(profile.lowest, -10.0);
        for index in 0..5 {
            let weights = scores.iter().map(|&s| ((f64::from(s) + 30.0) / temperature(index)).exp());
            let total: f64 = weights.clone().sum();
            assert!((profile.soft_maximum(index) - temperature(index) * total.ln()).abs() < 1e-4);
            assert!(
                (profile.squares(index) - weights.map(|w| (w / total).powi(2)).sum::<f64>()).abs() < 1e-5
            );
        }
    }
}
