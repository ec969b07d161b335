//! Merges norms, centring and scales into the matrices, so that they cost no depth.
//!
//! An outline has no weights. It gets the same shapes, with no data.

use std::sync::Arc;

use hushloop_graph::{Form, Graph, Op, Plaintext, Value, Weights};
use hushloop_model::{Linear, Matrix};

use super::carrier::Carried;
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

    /// For each block, the pieces of the result. The norm's factor comes last, so the two are computed side by side.
    pub fn apply(&self, g: &mut Graph, blocks: &[PackingLayout], x: &[Normed]) -> Vec<Vec<Value>> {
        self.apply_mapped(g, blocks, x, |_| None)
    }

    /// The same, where `map` may give a block a slope and a shift for its result.
    pub fn apply_mapped(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        x: &[Normed],
        map: impl Fn(PackingLayout) -> Option<(f64, f64)>,
    ) -> Vec<Vec<Value>> {
        let period = blocks[0].period(self.weights.columns);
        let residuals = Vec::from_iter(x.iter().map(|x| x.residual));
        let products = blocks[0].read(g, &residuals, &self.weights, period);
        let of_block = |((&block, x), mut pieces): ((&PackingLayout, &Normed), Vec<Value>)| {
            let mut bias = self.bias.clone();
            if let Some((slope, shift)) = map(block) {
                pieces.iter_mut().for_each(|piece| *piece = g.apply(Op::Scale(slope), &[*piece]));
                bias = bias.iter().map(|bias| slope * bias + shift).collect();
            }
            finish(g, block, Some(x.factor), pieces, period, &bias)
        };
        blocks.iter().zip(x).zip(products).map(of_block).collect()
    }

    /// The one piece of a decode pass, where this is matrix number `matrix` of a carrier.
    pub fn apply_carried(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        carried: Carried,
        matrix: usize,
    ) -> Value {
        let product = vec![carried.product(g, matrix)];
        finish(g, packing, Some(carried.factor), product, packing.period(self.weights.columns), &self.bias)[0]
    }

    /// The pieces for one position in expanded packing, with zeros in place of the copies that would fill a ciphertext.
    /// Without a `factor`, `x` is already normalised.
    pub fn apply_once(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        x: Value,
        factor: Option<Value>,
    ) -> Vec<Value> {
        let (period, slots) = (packing.period(self.weights.columns), packing.layout.slots);
        let mut pieces = packing.read(g, &[x], &self.weights, period).remove(0);
        if period < slots {
            pieces[0] = g.multiply_plaintext(pieces[0], Plaintext::mask(1.0, move |slot| slot < period));
        }
        finish(g, packing, factor, pieces, slots, &self.bias)
    }
}

fn finish(
    g: &mut Graph,
    packing: PackingLayout,
    factor: Option<Value>,
    pieces: Vec<Value>,
    period: usize,
    bias: &Arc<[f64]>,
) -> Vec<Value> {
    let finish = |(index, piece)| {
        let normed = factor.map_or(piece, |factor| g.multiply(piece, factor));
        g.add_plaintext(normed, packing.piece(period, index, bias))
    };
    pieces.into_iter().enumerate().map(finish).collect()
}

/// A matrix that writes to the residual stream, at the activation scale of the next norm.
pub(crate) struct OutputProjection {
    pub weights: Arc<Weights>,
    bias: Arc<[f32]>,
    /// What multiplies the result at position 0.
    first_scale: f64,
    /// What multiplies the result in decode, if the stream is steady there. It stands once for each column too.
    steady_gain: Option<(f64, Arc<[f32]>)>,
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
            first_scale: next.first_scale(),
            steady_gain: next.steady_gain().map(|gain| (gain, vec![gain as f32; entries].into())),
        }
    }

    /// The result of each block's pieces.
    pub fn apply(&self, g: &mut Graph, blocks: &[PackingLayout], mut pieces: Vec<Vec<Value>>) -> Vec<Value> {
        let first_scale = self.first_scale;
        // All blocks share the product's level, so the one with position 0 spends its extra level before that.
        if blocks[0].has_position_zero() {
            for piece in &mut pieces[0] {
                *piece = g.multiply_plaintext(*piece, blocks[0].by_position(first_scale, 1.0));
            }
        }
        let (gain, gains) = self.steady_gain.clone().filter(|_| blocks[0].form == Form::Decode).unzip();
        let (products, gain) = (blocks[0].write(g, &pieces, &self.weights, gains), gain.unwrap_or(1.0));
        let add_bias = |(x, block): (Value, &PackingLayout)| {
            let bias = self.bias.clone();
            let at = move |position: usize, channel: usize| {
                bias.get(channel)
                    .map_or(0.0, |&b| f64::from(b) * if position == 0 { first_scale } else { gain })
            };
            g.add_plaintext(x, block.residual(at))
        };
        products.into_iter().zip(blocks).map(add_bias).collect()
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
