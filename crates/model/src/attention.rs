//! Causal attention of new positions over their sequences' caches.

use hushloop_dense::{View, multiply};
use rayon::prelude::*;

use crate::activation::softmax;
use crate::{Config, KvCache, Matrix, Observer};

/// Positions that share a product with the keys. More would waste work on the masked future.
const BLOCK_ROWS: usize = 32;
/// Blocks whose scores are held for the observer at once, which bounds memory at long contexts.
const BLOCKS_AT_ONCE: usize = 64;

/// Consecutive new positions of one sequence.
struct Block<'a> {
    cache: &'a KvCache,
    first_position: usize,
    first_row: usize,
    rows: usize,
}

/// Returns each row's mix of values. The caches already end with the new positions of this layer, and
/// `query` already carries the score scale.
pub(crate) fn attend(
    config: &Config,
    layer: usize,
    query: &Matrix,
    batch: &[(&mut KvCache, &[u32])],
    observer: &mut dyn Observer,
) -> Matrix {
    let mut blocks = Vec::new();
    let mut first_row = 0;
    for (cache, tokens) in batch {
        let end = cache.layer(layer).0.len() / (config.kv_heads * config.head_dim);
        for first_position in (end - tokens.len()..end).step_by(BLOCK_ROWS) {
            let rows = BLOCK_ROWS.min(end - first_position);
            blocks.push(Block { cache, first_position, first_row, rows });
            first_row += rows;
        }
    }

    let mut data = Vec::with_capacity(query.data.len());
    for blocks in blocks.chunks(BLOCKS_AT_ONCE) {
        let results: Vec<_> = blocks.par_iter().map(|block| block.attend(config, layer, query)).collect();
        for (block, (mixed, scores)) in blocks.iter().zip(results) {
            data.extend(mixed.data);
            for (row, scores) in (block.first_row..).zip(scores) {
                observer.scores(layer, row, query.row(row), &scores);
            }
        }
    }
    Matrix { rows: query.rows, columns: query.columns, data }
}

impl Block<'_> {
    /// The block's mixed values, and for each of its rows the scores `[heads, attended positions]`.
    fn attend(&self, config: &Config, layer: usize, query: &Matrix) -> (Matrix, Vec<Vec<f32>>) {
        let (head_dim, channels) = (config.head_dim, query.columns);
        let (kv_channels, group) = (config.kv_heads * head_dim, config.heads / config.kv_heads);
        let (keys, values) = self.cache.layer(layer);
        let window = config.sliding_window(layer).unwrap_or(usize::MAX);
        let oldest = (self.first_position + 1).saturating_sub(window);
        let seen = self.first_position + self.rows - oldest;
        let mut mixed = Matrix::zeros(self.rows, channels);
        let mut scores: Vec<_> = (0..self.rows).map(|_| Vec::with_capacity(config.heads * seen)).collect();
        let (mut weights, mut head_mix) = (Vec::new(), Vec::new());

        for head in (0..channels).step_by(head_dim) {
            let start = oldest * kv_channels + head / head_dim / group * head_dim;
            let queries =
                View::new(&query.data[self.first_row * channels + head..], self.rows, head_dim, channels);
            multiply(
                queries,
                View::new(&keys[start..], seen, head_dim, kv_channels).transposed(),
                &mut weights,
            );
            for (row, weights) in weights.chunks_mut(seen).enumerate() {
                let (past, future) = weights.split_at_mut(self.first_position + row + 1 - oldest);
                let (forgotten, attended) = past.split_at_mut(past.len().saturating_sub(window));
                scores[row].extend_from_slice(attended);
                softmax(attended);
                forgotten.fill(0.0);
                future.fill(0.0);
            }
            let values = View::new(&values[start..], seen, head_dim, kv_channels);
            multiply(View::new(&weights, self.rows, seen, seen), values, &mut head_mix);
            for (row, mix) in head_mix.chunks(head_dim).enumerate() {
                mixed.row_mut(row)[head..][..head_dim].copy_from_slice(mix);
            }
        }
        (mixed, scores)
    }
}
