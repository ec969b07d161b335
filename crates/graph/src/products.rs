//! Dense products of clear vectors with [`Weights`]. Work is cut by shape alone, so results do not depend on the
//! thread count.
//!
//! One vector reads each weight once, so memory bandwidth limits its speed. Several go to a matrix kernel.

use hushloop_dense::{View, multiply, vectorized};
use rayon::prelude::*;

use crate::linear::Weights;

/// The rows of one task.
const BAND: usize = 192;
/// The rows that stream from memory together.
const STREAMS: usize = 4;

impl Weights {
    /// `x · self`, for a row-major `x` with one column for each row of the weights.
    pub(crate) fn combine_rows(&self, x: &[f32]) -> Vec<f32> {
        let (count, columns) = (x.len() / self.rows, self.columns);
        let of_band = |(band, weights): (usize, &[f32])| {
            let (x, rows, mut sums) = (&x[band * BAND..], weights.len() / columns, vec![0.0; columns]);
            if count == 1 {
                add_rows(&mut sums, &x[..rows], weights);
            } else {
                let weights = View::new(weights, rows, columns, columns);
                multiply(View::new(x, count, rows, self.rows), weights, &mut sums);
            }
            sums
        };
        let bands: Vec<_> = self.data.par_chunks(BAND * columns).enumerate().map(of_band).collect();
        let add = |mut sums: Vec<f32>, band: Vec<f32>| {
            sums.iter_mut().zip(band).for_each(|(sum, term)| *sum += term);
            sums
        };
        bands.into_iter().reduce(add).expect("a matrix has rows")
    }

    /// `x · selfᵀ`, for a row-major `x` with as many columns as the weights.
    pub(crate) fn dot_rows(&self, x: &[f32]) -> Vec<f32> {
        let (count, columns) = (x.len() / self.columns, self.columns);
        // A prompt's token is one-hot, and need not read the whole embedding.
        let nonzero: Vec<usize> = (0..x.len()).filter(|&at| x[at] != 0.0).take(2).collect();
        if let (1, &[at]) = (count, &nonzero[..]) {
            return self.data[at..].iter().step_by(columns).map(|weight| weight * x[at]).collect();
        }
        let of_band = |weights: &[f32]| {
            if count == 1 {
                return weights.chunks(columns).map(|row| dot(row, x)).collect();
            }
            let (weights, mut sums) =
                (View::new(weights, weights.len() / columns, columns, columns), Vec::new());
            multiply(View::new(x, count, columns, columns), weights.transposed(), &mut sums);
            sums
        };
        let bands: Vec<Vec<f32>> = self.data.par_chunks(BAND * columns).map(of_band).collect();
        let of_vector = |at: usize| {
            bands.iter().flat_map(move |band| &band[at * band.len() / count..][..band.len() / count])
        };
        (0..count).flat_map(of_vector).copied().collect()
    }
}

/// Adds each row of `weights`, times its entry of `x`.
fn add_rows(sums: &mut [f32], x: &[f32], weights: &[f32]) {
    let (columns, (groups, rest)) = (sums.len(), x.as_chunks::<STREAMS>());
    vectorized(
        #[inline(always)]
        || {
            let sums = &mut sums[..columns];
            for (&x, rows) in groups.iter().zip(weights.chunks(STREAMS * columns)) {
                let row = |index: usize| &rows[index * columns..][..columns];
                let (a, b, c, d) = (row(0), row(1), row(2), row(3));
                for i in 0..columns {
                    sums[i] += (x[0] * a[i] + x[1] * b[i]) + (x[2] * c[i] + x[3] * d[i]);
                }
            }
        },
    );
    for (x, row) in rest.iter().rev().zip(weights.rchunks(columns)) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += x * weight);
    }
}

/// Many running sums, so that the compiler may use vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    let sums = vectorized(
        #[inline(always)]
        || {
            let mut sums = [0f32; 32];
            for (a, b) in a_blocks.iter().zip(b_blocks) {
                for i in 0..32 {
                    sums[i] += a[i] * b[i];
                }
            }
            sums
        },
    );
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}
