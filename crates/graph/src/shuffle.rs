//! Linear maps on slots whose weights follow from a rule, and not from a model's matrix.

use rayon::prelude::*;

/// The slots of one task.
const STRETCH: usize = 1024;

/// `Σ_i Σ_m P[i][m] ⊙ rotate(x_i, m · step)` over its inputs `x_i`, followed by a rotate-and-sum.
pub struct Shuffle {
    /// A power of two.
    pub step: usize,
    /// The diagonals of each input.
    pub count: usize,
    /// `weight(i, m, s)` is slot `s` of `P[i][m]`.
    pub weight: Box<dyn Fn(usize, usize, usize) -> f64 + Send + Sync>,
    /// The rotations of the rotate-and-sum.
    pub sums: Vec<isize>,
}

impl Shuffle {
    /// The sum over the diagonals, on clear slots.
    pub fn apply(&self, inputs: &[&[f64]]) -> Vec<f64> {
        let mut sums = vec![0.0; inputs[0].len()];
        let last = sums.len() - 1;
        sums.par_chunks_mut(STRETCH).enumerate().for_each(|(stretch, sums)| {
            for (input, x) in inputs.iter().enumerate() {
                for m in 0..self.count {
                    for (slot, sum) in (stretch * STRETCH..).zip(&mut *sums) {
                        *sum += (self.weight)(input, m, slot) * x[(slot + m * self.step) & last];
                    }
                }
            }
        });
        sums
    }
}
