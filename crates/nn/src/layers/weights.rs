//! Merges norms, centring and scales into the matrices, so that they cost no depth.
//!
//! An outline has no weights. It gets the same shapes, with no data.

use std::sync::Arc;

use hushloop_graph::{Graph, Plaintext, Value, Weights};
use hushloop_model::{Linear, Matrix};

use super::norm::{Norm, Normed};
use super::packing::PackingLayout;

/// A matrix that reads the normed residual stream.
pub(crate) struct InputProjection {
    pub weights: Arc<Weights>,
    /// Added after the norm's factor.
    pub bias: Arc<[f64]>,
}

impl InputProjection {
    /// `factor` times what a matrix makes of the stream after a learnt norm, plus `constant`.
    pub fn new(
        norm: &Norm,
        columns: usize,
        source: Option<(Linear, &hushloop_model::Norm)>,
        factor: f64,
        constant: f64,
    ) -> Self {
        let rows = norm.hidden_size();
        let Some((Linear { mut weight, bias }, learnt)) = source else {
            return Self {
                weights: Arc::new(Weights { rows, columns, data: Vec::new() }),
                bias: Arc::new([]),
            };
        };
        let mut bias: Vec<f64> = bias.iter().map(|&b| f64::from(b) * factor + constant).collect();
        for (row, (&gain, &shift)) in learnt.gain.iter().zip(&learnt.bias).enumerate() {
            let gain = f64::from(gain) * norm.gain() * factor;
            for (weight, bias) in weight.row_mut(row).iter_mut().zip(&mut bias) {
                *bias += f64::from(*weight) * f64::from(shift) * factor;
                *weight = (f64::from(*weight) * gain) as f32;
            }
        }
        Self { weights: Arc::new(Weights { rows, columns, data: weight.data }), bias: bias.into() }
    }

    /// The pieces of the result. The norm's factor comes last, so the two are computed side by side.
    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, x: Normed) -> Vec<Value> {
        let period = packing.period(self.weights.columns);
        let pieces = packing.read(g, x.residual, &self.weights, period);
        self.finish(g, packing, x, pieces, period)
    }

    /// The same for a decode pass, with zeros in place of the copies that would fill a ciphertext.
    pub fn apply_once(&self, g: &mut Graph, packing: PackingLayout, x: Normed) -> Vec<Value> {
        let (period, slots) = (packing.period(self.weights.columns), packing.layout.slots);
        let mut pieces = packing.read(g, x.residual, &self.weights, period);
        if period < slots {
            pieces[0] = g.multiply_plaintext(pieces[0], Plaintext::mask(1.0, move |slot| slot < period));
        }
        self.finish(g, packing, x, pieces, slots)
    }

    fn finish(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        x: Normed,
        pieces: Vec<Value>,
        period: usize,
    ) -> Vec<Value> {
        let finish = |(index, piece)| {
            let normed = g.multiply(piece, x.factor);
            g.add_plaintext(normed, packing.piece(period, index, &self.bias))
        };
        pieces.into_iter().enumerate().map(finish).collect()
    }
}

/// A matrix that writes to the residual stream, at the activation scale of the next norm.
pub(crate) struct OutputProjection {
    pub weights: Arc<Weights>,
    bias: Arc<[f32]>,
}

impl OutputProjection {
    /// For a matrix of `entries` inputs.
    pub fn new(next: &Norm, entries: usize, source: Option<Linear>) -> Self {
        let (data, bias) = source.map_or_else(Default::default, |Linear { mut weight, mut bias }| {
            weight
                .data
                .chunks_exact_mut(weight.columns)
                .chain([&mut bias[..]])
                .for_each(|row| next.convert(row));
            (transposed(&weight).data, bias)
        });
        Self {
            weights: Arc::new(Weights { rows: next.hidden_size(), columns: entries, data }),
            bias: bias.into(),
        }
    }

    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, pieces: &[Value]) -> Value {
        let (x, bias) = (packing.write(g, pieces, &self.weights), self.bias.clone());
        g.add_plaintext(x, packing.residual(move |_, channel| bias.get(channel).map_or(0.0, |&b| b.into())))
    }
}

pub(crate) fn transposed(matrix: &Matrix) -> Matrix {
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
