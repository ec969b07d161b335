//! The exact model, in single precision.

use rayon::prelude::*;

use crate::attention::attend;
use crate::product::PackedLinear;
use crate::{Cache, Config, Layer, Matrix, Model, Norm};

/// Sees the input of every nonlinear function during [`Forward::extend`].
///
/// Rows are the new tokens of that call, in batch order.
#[allow(unused_variables)]
pub trait Observer {
    /// Each row's variance at a norm, without epsilon. `site` is `2 * layer` before attention,
    /// `2 * layer + 1` before the MLP, and `2 * layers` before the head.
    fn variance(&mut self, site: usize, rows: &[f32]) {}

    /// One row's query for all heads, and its scores `[heads, position + 1]` before the softmax. Both carry
    /// the score scale. Rows come in order.
    fn scores(&mut self, layer: usize, row: usize, query: &[f32], scores: &[f32]) {}

    /// The MLP's values `[rows, hidden]` before the activation.
    fn hidden(&mut self, layer: usize, before_activation: &Matrix) {}
}

impl Observer for () {}

/// A model's weights in memory, arranged for many passes.
pub struct Forward {
    config: Config,
    token_embedding: Matrix,
    position_embedding: Vec<Vec<f32>>,
    blocks: Vec<Block>,
    final_norm: Norm,
    head: PackedLinear,
}

/// A [`Layer`] with packed matrices.
struct Block {
    attention_norm: Norm,
    query: PackedLinear,
    key: PackedLinear,
    value: PackedLinear,
    output: PackedLinear,
    mlp_norm: Norm,
    up: PackedLinear,
    down: PackedLinear,
}

impl Block {
    fn new(Layer { attention_norm, query, key, value, output, mlp_norm, up, down }: Layer) -> Self {
        let [query, key, value, output, up, down] =
            [query, key, value, output, up, down].map(PackedLinear::new);
        Self { attention_norm, query, key, value, output, mlp_norm, up, down }
    }
}

impl Forward {
    /// Copies the weights, at four bytes each.
    pub fn new(model: &Model) -> Self {
        let config = model.config().clone();
        Self {
            head: PackedLinear::from_rows(&model.head()),
            token_embedding: model.token_embedding(),
            position_embedding: (0..config.positions).map(|at| model.position_embedding(at)).collect(),
            blocks: (0..config.layers).into_par_iter().map(|index| Block::new(model.layer(index))).collect(),
            final_norm: model.final_norm(),
            config,
        }
    }

    /// Appends tokens to each sequence and returns the logits after every new token, in batch order.
    ///
    /// The result does not depend on the number of threads. Another batching changes it only by rounding.
    ///
    /// # Panics
    /// If a token is beyond the vocabulary, or a sequence would outgrow the model's positions.
    pub fn extend(&self, batch: &mut [(&mut Cache, &[u32])], observer: &mut dyn Observer) -> Matrix {
        let mut x = self.embed(batch); // [rows, width]
        for (layer, block) in self.blocks.iter().enumerate() {
            let normed = self.norm(&x, &block.attention_norm, 2 * layer, observer);
            add(&mut x, &self.attention(layer, &normed, batch, observer));
            let normed = self.norm(&x, &block.mlp_norm, 2 * layer + 1, observer);
            add(&mut x, &self.mlp(layer, &normed, observer));
        }
        self.head.apply(&self.norm(&x, &self.final_norm, 2 * self.blocks.len(), observer)) // [rows, vocabulary]
    }

    fn embed(&self, batch: &[(&mut Cache, &[u32])]) -> Matrix {
        let mut data = Vec::new();
        for (cache, tokens) in batch {
            assert!(cache.len() + tokens.len() <= self.config.positions, "a sequence outgrew the model");
            for (&token, position) in tokens.iter().zip(&self.position_embedding[cache.len()..]) {
                assert!((token as usize) < self.config.vocabulary, "a token is beyond the vocabulary");
                data.extend(
                    self.token_embedding.row(token as usize).iter().zip(position).map(|(t, p)| t + p),
                );
            }
        }
        Matrix { rows: data.len() / self.config.width, columns: self.config.width, data }
    }

    fn norm(&self, x: &Matrix, norm: &Norm, site: usize, observer: &mut dyn Observer) -> Matrix {
        let mut normed = x.clone();
        let normalise = |row: &mut [f32]| {
            let count = row.len() as f64;
            let mean = (row.iter().map(|&x| f64::from(x)).sum::<f64>() / count) as f32;
            let variance = (row.iter().map(|&x| f64::from(x - mean).powi(2)).sum::<f64>() / count) as f32;
            let scale = 1.0 / (variance + self.config.norm_epsilon).sqrt();
            for (x, (gain, bias)) in row.iter_mut().zip(norm.gain.iter().zip(&norm.bias)) {
                *x = (*x - mean) * scale * gain + bias;
            }
            variance
        };
        let variances: Vec<f32> = normed.data.par_chunks_mut(x.columns).map(normalise).collect();
        observer.variance(site, &variances);
        normed
    }

    fn attention(
        &self,
        layer: usize,
        x: &Matrix,
        batch: &mut [(&mut Cache, &[u32])],
        observer: &mut dyn Observer,
    ) -> Matrix {
        let block = &self.blocks[layer];
        // Each is [rows, heads * head_width].
        let (mut query, key, value) = (block.query.apply(x), block.key.apply(x), block.value.apply(x));
        let scale = self.config.score_scale(layer);
        query.data.iter_mut().for_each(|q| *q *= scale);
        let mut start = 0;
        for (cache, tokens) in batch.iter_mut() {
            let end = start + tokens.len() * key.columns;
            cache.append(layer, &key.data[start..end], &value.data[start..end]);
            start = end;
        }
        block.output.apply(&attend(&self.config, layer, &query, batch, observer))
    }

    fn mlp(&self, layer: usize, x: &Matrix, observer: &mut dyn Observer) -> Matrix {
        let mut hidden = self.blocks[layer].up.apply(x); // [rows, hidden]
        observer.hidden(layer, &hidden);
        hidden.data.par_chunks_mut(hidden.columns).for_each(|row| self.config.activation.apply_all(row));
        self.blocks[layer].down.apply(&hidden)
    }
}

fn add(x: &mut Matrix, change: &Matrix) {
    x.data.iter_mut().zip(&change.data).for_each(|(x, change)| *x += change);
}
