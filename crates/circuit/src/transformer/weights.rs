//! Folds norms, centring and scales into the matrices, so that they cost no depth.

use std::sync::Arc;

use hushloop_model::{Linear, Matrix};

use super::norm::Norm;
use crate::Layout;
use crate::graph::{Graph, Op, Pattern, Value};
use crate::linear::{Direction, LinearMap};

/// A matrix that reads a norm's input. Its result still lacks the norm's factor, and then the bias.
pub(super) struct Reading {
    pub weights: Matrix,
    pub bias: Vec<f64>,
}

impl Reading {
    /// `factor` times what `linear` makes of the normed stream.
    pub fn new(linear: &Linear, learnt: &hushloop_model::Norm, norm: &Norm, factor: f64) -> Self {
        let mut weights = linear.weight.clone();
        let mut bias: Vec<f64> = linear.bias.iter().map(|&b| f64::from(b) * factor).collect();
        for (row, (&gain, &shift)) in learnt.gain.iter().zip(&learnt.bias).enumerate() {
            let gain = f64::from(gain) * norm.gain() * factor;
            for (weight, bias) in weights.row_mut(row).iter_mut().zip(&mut bias) {
                *bias += f64::from(*weight) * f64::from(shift) * factor;
                *weight = (f64::from(*weight) * gain) as f32;
            }
        }
        Self { weights, bias }
    }
}

/// The map from row form to pieces of this period.
pub(super) fn from_rows(layout: Layout, period: usize, weights: Matrix) -> Arc<LinearMap> {
    Arc::new(LinearMap::new(
        Direction::FromRows,
        layout.slots,
        layout.lanes,
        period,
        weights.columns,
        weights.data,
    ))
}

/// The map that writes `weights`, `[entries, width]`, to the residual stream in the unit of `next`.
///
/// Every norm subtracts the mean, so the stream may as well never have one.
pub(super) fn to_rows(layout: Layout, mut weights: Matrix, next: &Norm) -> Arc<LinearMap> {
    for row in weights.data.chunks_exact_mut(weights.columns) {
        centre(row, next.scale());
    }
    let (period, columns) = (layout.period(weights.rows), weights.rows);
    Arc::new(LinearMap::new(
        Direction::ToRows,
        layout.slots,
        layout.lanes,
        period,
        columns,
        transposed(&weights).data,
    ))
}

/// A public vector of the residual stream, centred and multiplied by `scale`.
pub(super) fn row_pattern(layout: Layout, mut channels: Vec<f32>, scale: f64) -> Pattern {
    centre(&mut channels, scale);
    Pattern::new(move |slot| channels.get(slot / layout.lanes).map_or(0.0, |&x| x.into()))
}

/// The pieces of a public periodic vector, padded with zeros.
pub(super) fn periodic_patterns(layout: Layout, entries: &[f64]) -> Vec<Pattern> {
    let period = layout.period(entries.len());
    let pattern =
        |piece: Vec<f64>| Pattern::new(move |slot| piece.get(slot % period).copied().unwrap_or(0.0));
    entries.chunks(period).map(<[f64]>::to_vec).map(pattern).collect()
}

/// `x · factor + bias`.
pub(super) fn finish_reading(g: &mut Graph, x: Value, factor: Value, bias: &Pattern) -> Value {
    let normed = g.multiply(x, factor);
    g.apply(Op::AddPattern(bias.clone()), &[normed])
}

pub(super) fn centre(values: &mut [f32], scale: f64) {
    let mean = values.iter().map(|&x| f64::from(x)).sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|x| *x = ((f64::from(*x) - mean) * scale) as f32);
}

pub(super) fn transposed(matrix: &Matrix) -> Matrix {
    /// Rows at a time: a cache line of the result.
    const BAND: usize = 16;
    let mut result = Matrix::zeros(matrix.columns, matrix.rows);
    for (band, rows) in matrix.data.chunks(BAND * matrix.columns).enumerate() {
        for column in 0..matrix.columns {
            let targets = &mut result.row_mut(column)[band * BAND..];
            targets
                .iter_mut()
                .zip(rows[column..].iter().step_by(matrix.columns))
                .for_each(|(to, from)| *to = *from);
        }
    }
    result
}
