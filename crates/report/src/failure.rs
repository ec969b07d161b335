//! The chance that a bootstrap fails.
//!
//! Raising the modulus under a secret of weight `h` turns each coefficient into a sum of `h + 1` terms that are uniform
//! in [-1/2, 1/2]. The modular reduction covers such sums up to a little over `K - 1`. An ordinary bootstrap has them
//! close to integers, and so fails only from `K - 1/2`. One with waves can have them anywhere.

use hushloop_params::Preset;

/// A union bound over every coefficient of every bootstrap, as if all had waves.
pub(crate) fn probability(preset: &Preset, bootstraps: u64) -> f64 {
    let (terms, covered) = (preset.bootstrap().sparse_weight + 1, preset.bootstrap().overflow_bound - 1);
    let coefficient = 2.0 * upper_tail(terms, covered.into());
    (coefficient * preset.degree() as f64 * bootstraps as f64).min(1.0)
}

/// The chance that the sum of `terms` such terms exceeds `bound`, by the Irwin-Hall distribution. Its
/// alternating sum is short in the tail, and so keeps its precision there.
fn upper_tail(terms: usize, bound: f64) -> f64 {
    let room = terms as f64 / 2.0 - bound;
    let (mut sum, mut signed_binomial) = (0.0, 1.0);
    for k in (0..terms).take_while(|&k| (k as f64) < room) {
        sum += signed_binomial * (1..=terms).map(|factor| (room - k as f64) / factor as f64).product::<f64>();
        signed_binomial *= -((terms - k) as f64) / (k + 1) as f64;
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same tail, by convolving a fine histogram with itself.
    fn convolved(terms: usize, bound: f64) -> f64 {
        const BINS: usize = 400;
        let mut mass = vec![1.0];
        for _ in 0..terms {
            let window = |at: usize| &mass[at.saturating_sub(BINS - 1)..mass.len().min(at + 1)];
            mass =
                (0..mass.len() + BINS - 1).map(|at| window(at).iter().sum::<f64>() / BINS as f64).collect();
        }
        let centre = |at: usize| (at as f64 - (mass.len() - 1) as f64 / 2.0) / BINS as f64;
        (0..mass.len()).filter(|&at| centre(at) > bound).map(|at| mass[at]).sum()
    }

    #[test]
    fn the_tail_is_that_of_a_sum_of_uniform_terms() {
        for (terms, bound) in [(3, 0.0), (9, 2.5), (33, 7.5), (33, 11.5), (33, 15.0)] {
            let ratio = upper_tail(terms, bound) / convolved(terms, bound);
            assert!((ratio - 1.0).abs() < 0.03, "{terms} terms over {bound}: {ratio}");
        }
        assert_eq!(upper_tail(33, 16.5), 0.0);
    }
}
