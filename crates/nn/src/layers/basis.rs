//! The functions of a secret number of scores from which a softmax's offset is made.

use crate::calibration::length_features;

/// What is left of a feature is rounding error if it is under this.
const NEGLIGIBLE: f64 = 1e-10;

/// Three orthonormal functions of the number of scores that count, which span its [`length_features`].
/// The first is 1.
///
/// The features themselves can be nearly or wholly dependent. Their fitted weights are then huge, and would magnify noise.
pub(crate) struct Basis {
    /// Each number that is possible, and each function's value there.
    counts: Vec<usize>,
    pub functions: [Vec<f64>; 3],
}

impl Basis {
    /// By Gram and Schmidt's process. A feature that adds nothing gives zero.
    pub fn new(counts: Vec<usize>) -> Self {
        let mut basis = Self { counts, functions: Default::default() };
        for feature in 0..3 {
            let mut values =
                Vec::from_iter(basis.counts.iter().map(|&count| length_features(count)[feature]));
            for earlier in &basis.functions[..feature] {
                let share = mean_product(&values, earlier);
                values.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= share * earlier);
            }
            let size = mean_product(&values, &values).sqrt();
            let factor = if size > NEGLIGIBLE { size.recip() } else { 0.0 };
            basis.functions[feature] = values.iter().map(|value| value * factor).collect();
        }
        basis
    }

    /// The weight of one of the functions in `of`, which must be linear in the features.
    pub fn weight(&self, function: usize, of: impl Fn(usize) -> f64) -> f64 {
        mean_product(&Vec::from_iter(self.counts.iter().map(|&count| of(count))), &self.functions[function])
    }
}

fn mean_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / a.len() as f64
}
