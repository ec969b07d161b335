//! Small weighted least-squares problems, gathered one observation at a time.

/// The normal equations of `features · solution ≈ target`.
///
/// The order of every sum is fixed, so a fit is the same on every machine and thread count.
pub struct LeastSquares {
    size: usize,
    /// Lower triangle of `Σ weight · features · featuresᵀ`, row-major.
    gram: Vec<f64>,
    moments: Vec<f64>,
}

impl LeastSquares {
    /// A problem with `size` unknowns and no observations yet.
    pub fn new(size: usize) -> Self {
        Self { size, gram: vec![0.0; size * size], moments: vec![0.0; size] }
    }

    /// Adds one observation, whose squared error counts `weight` times.
    pub fn observe(&mut self, features: &[f64], target: f64, weight: f64) {
        for (i, row) in self.gram.chunks_exact_mut(self.size).enumerate() {
            let weighted = weight * features[i];
            self.moments[i] += weighted * target;
            for (entry, feature) in row[..=i].iter_mut().zip(features) {
                *entry += weighted * feature;
            }
        }
    }

    /// Solves by Cholesky's method, with the diagonal raised by the fraction `ridge`.
    ///
    /// An unknown that the observations do not determine comes out as zero.
    pub fn solve(mut self, ridge: f64) -> Vec<f64> {
        let n = self.size;
        let lower = &mut self.gram;
        for i in 0..n {
            let diagonal = lower[i * n + i] * (1.0 + ridge);
            for j in 0..=i {
                let known: f64 = (0..j).map(|k| lower[i * n + k] * lower[j * n + k]).sum();
                lower[i * n + j] = if j < i {
                    (lower[i * n + j] - known) / lower[j * n + j]
                } else if diagonal - known > diagonal * 1e-13 {
                    (diagonal - known).sqrt()
                } else {
                    f64::INFINITY
                };
            }
        }
        let mut x = self.moments;
        for i in 0..n {
            x[i] = (x[i] - (0..i).map(|k| lower[i * n + k] * x[k]).sum::<f64>()) / lower[i * n + i];
        }
        for i in (0..n).rev() {
            x[i] = (x[i] - (i + 1..n).map(|k| lower[k * n + i] * x[k]).sum::<f64>()) / lower[i * n + i];
        }
        x
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovers_a_plane_and_ignores_useless_features() {
        let mut problem = LeastSquares::new(5);
        for i in 0..20 {
            let (x, y) = (f64::from(i), f64::from(i * i % 7));
            problem.observe(&[1.0, x, 0.0, y, 2.0 * x], 3.0 - 2.0 * x + 0.5 * y, 1.0 + x);
        }
        for (found, expected) in problem.solve(0.0).iter().zip([3.0, -2.0, 0.0, 0.5, 0.0]) {
            assert!((found - expected).abs() < 1e-9, "{found} against {expected}");
        }
    }
}
