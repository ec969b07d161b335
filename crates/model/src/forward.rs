//! The exact model, in single precision.

use rayon::prelude::*;

use crate::attention::attend;
use crate::product::PackedLinear;
use crate::{Config, KvCache, Layer, Matrix, Model, Norm, NormKind, Observer};

/// A model's weights, arranged for passes.
pub struct Forward<'a> {
    config: Config,
    token_embedding: Matrix,
    /// Empty if positions are rotary.
    position_embedding: Vec<Vec<f32>>,
    blocks: Blocks<'a>,
    final_norm: Norm,
    head: PackedLinear,
}

enum Blocks<'a> {
    Held(Vec<Block>),
    Streamed(&'a Model),
}

/// A [`Layer`] with packed matrices.
struct Block {
    attention_norm: Norm,
    query: PackedLinear,
    key: PackedLinear,
    value: PackedLinear,
    head_gains: Option<(Vec<f32>, Vec<f32>)>,
    output: PackedLinear,
    mlp_norm: Norm,
    gate: Option<PackedLinear>,
    up: PackedLinear,
    down: PackedLinear,
}

impl Block {
    fn new(layer: Layer) -> Self {
        Self {
            attention_norm: layer.attention_norm,
            query: PackedLinear::new(layer.query),
            key: PackedLinear::new(layer.key),
            value: PackedLinear::new(layer.value),
            head_gains: layer.query_norm.zip(layer.key_norm),
            output: PackedLinear::new(layer.output),
            mlp_norm: layer.mlp_norm,
            gate: layer.gate.map(PackedLinear::new),
            up: PackedLinear::new(layer.up),
            down: PackedLinear::new(layer.down),
        }
    }
}

impl<'a> Forward<'a> {
    /// Copies the weights, at four bytes each.
    pub fn new(model: &Model) -> Self {
        let layers = (0..model.config().layers).into_par_iter();
        Self::with(model, Blocks::Held(layers.map(|index| Block::new(model.layer(index))).collect()))
    }

    /// Gives the same results, but reads each layer again in every pass, and holds only that one.
    pub fn streaming(model: &'a Model) -> Self {
        Self::with(model, Blocks::Streamed(model))
    }

    fn with(model: &Model, blocks: Blocks<'a>) -> Self {
        let config = model.config().clone();
        let learned = if config.rotary.is_some() { 0 } else { config.positions };
        Self {
            head: PackedLinear::from_rows(&model.head()),
            token_embedding: model.token_embedding(),
            position_embedding: (0..learned).map(|at| model.position_embedding(at)).collect(),
            blocks,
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
    pub fn extend(&self, batch: &mut [(&mut KvCache, &[u32])], observer: &mut dyn Observer) -> Matrix {
        self.logits(&self.final_states(batch, observer)) // [rows, vocabulary]
    }

    /// The same as [`extend`](Self::extend) without the head: the state `[rows, hidden_size]` after the final norm.
    pub fn final_states(&self, batch: &mut [(&mut KvCache, &[u32])], observer: &mut dyn Observer) -> Matrix {
        let mut x = self.embed(batch); // [rows, hidden_size]
        let turns = self.turns(batch);
        for layer in 0..self.config.layers {
            let block = match &self.blocks {
                Blocks::Held(blocks) => &blocks[layer],
                Blocks::Streamed(model) => &Block::new(model.layer(layer)),
            };
            let normed = self.norm(&x, &block.attention_norm, 2 * layer, observer);
            add(&mut x, &self.attention(layer, block, &normed, &turns, batch, observer));
            let normed = self.norm(&x, &block.mlp_norm, 2 * layer + 1, observer);
            add(&mut x, &self.mlp(layer, block, &normed, observer));
        }
        let state = self.norm(&x, &self.final_norm, 2 * self.config.layers, observer);
        observer.final_state(&state);
        state
    }

    /// The sines and cosines of each new position, or nothing if positions are not rotary.
    fn turns(&self, batch: &[(&mut KvCache, &[u32])]) -> Vec<Vec<(f32, f32)>> {
        let Some(angles) = &self.config.rotary else { return Vec::new() };
        let at = |position: usize| {
            let turns = angles.iter().map(|angle| (position as f64 * angle).sin_cos());
            turns.map(|(sin, cos)| (sin as f32, cos as f32)).collect()
        };
        batch.iter().flat_map(|(cache, tokens)| cache.len()..cache.len() + tokens.len()).map(at).collect()
    }

    /// The logits of final states, `[rows, hidden_size]`, that have passed their norm.
    pub fn logits(&self, final_states: &Matrix) -> Matrix {
        self.head.apply(final_states)
    }

    fn embed(&self, batch: &[(&mut KvCache, &[u32])]) -> Matrix {
        let mut data = Vec::new();
        for (cache, tokens) in batch {
            assert!(cache.len() + tokens.len() <= self.config.positions, "a sequence outgrew the model");
            for (position, &token) in (cache.len()..).zip(*tokens) {
                assert!((token as usize) < self.config.vocabulary, "a token is beyond the vocabulary");
                let start = data.len();
                data.extend(self.token_embedding.row(token as usize));
                let offsets = self.position_embedding.get(position).into_iter().flatten();
                data[start..].iter_mut().zip(offsets).for_each(|(x, offset)| *x += offset);
            }
        }
        Matrix { rows: data.len() / self.config.hidden_size, columns: self.config.hidden_size, data }
    }

    fn norm(&self, x: &Matrix, norm: &Norm, index: usize, observer: &mut dyn Observer) -> Matrix {
        let mut normed = x.clone();
        let normalise = |row: &mut [f32]| {
            let count = row.len() as f64;
            let mean = match self.config.norm {
                NormKind::Layer => (row.iter().map(|&x| f64::from(x)).sum::<f64>() / count) as f32,
                NormKind::Rms => 0.0,
            };
            let variance = (row.iter().map(|&x| f64::from(x - mean).powi(2)).sum::<f64>() / count) as f32;
            let scale = 1.0 / (variance + self.config.norm_epsilon).sqrt();
            for (x, (gain, bias)) in row.iter_mut().zip(norm.gain.iter().zip(&norm.bias)) {
                *x = (*x - mean) * scale * gain + bias;
            }
            variance
        };
        let variances: Vec<f32> = normed.data.par_chunks_mut(x.columns).map(normalise).collect();
        observer.variance(index, &variances);
        normed
    }

    fn attention(
        &self,
        layer: usize,
        block: &Block,
        x: &Matrix,
        turns: &[Vec<(f32, f32)>],
        batch: &mut [(&mut KvCache, &[u32])],
        observer: &mut dyn Observer,
    ) -> Matrix {
        // [rows, heads * head_dim], then twice [rows, kv_heads * head_dim].
        let (mut query, mut key, value) = (block.query.apply(x), block.key.apply(x), block.value.apply(x));
        if let Some((query_gain, key_gain)) = &block.head_gains {
            let squares = (self.norm_heads(&mut query, query_gain), self.norm_heads(&mut key, key_gain));
            observer.head_squares(layer, &squares.0, &squares.1);
        }
        rotate(&mut query, turns);
        rotate(&mut key, turns);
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

    fn mlp(&self, layer: usize, block: &Block, x: &Matrix, observer: &mut dyn Observer) -> Matrix {
        let mut intermediate = block.gate.as_ref().unwrap_or(&block.up).apply(x); // [rows, intermediate_size]
        observer.activation_input(layer, &intermediate);
        let rows = intermediate.data.par_chunks_mut(intermediate.columns);
        rows.for_each(|row| self.config.activation.apply_all(row));
        if block.gate.is_some() {
            let up = block.up.apply(x);
            observer.gated(layer, &up);
            intermediate.data.iter_mut().zip(&up.data).for_each(|(gate, up)| *gate *= up);
        }
        block.down.apply(&intermediate)
    }

    /// Applies an RMS norm to each head, and returns the mean squares `[rows, heads]`.
    fn norm_heads(&self, x: &mut Matrix, gain: &[f32]) -> Matrix {
        let normalise = |head: &mut [f32]| {
            let square = (head.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / head.len() as f64) as f32;
            let scale = 1.0 / (square + self.config.norm_epsilon).sqrt();
            head.iter_mut().zip(gain).for_each(|(x, gain)| *x *= scale * gain);
            square
        };
        let data = x.data.chunks_mut(gain.len()).map(normalise).collect();
        Matrix { rows: x.rows, columns: x.columns / gain.len(), data }
    }
}

/// Turns each head of each row by the row's `turns`: a sine and a cosine for each pair of channels.
fn rotate(x: &mut Matrix, turns: &[Vec<(f32, f32)>]) {
    for (row, turns) in x.data.chunks_mut(x.columns).zip(turns) {
        for head in row.chunks_mut(2 * turns.len()) {
            let (first, second) = head.split_at_mut(turns.len());
            for ((a, b), (sin, cos)) in first.iter_mut().zip(second).zip(turns) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}

fn add(x: &mut Matrix, change: &Matrix) {
    x.data.iter_mut().zip(&change.data).for_each(|(x, change)| *x += change);
}
