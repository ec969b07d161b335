//! The ranges of a private position 0.
//!
//! Most models turn position 0 into an attention sink, with activations a hundred times those of any other
//! position, so it gets ranges of its own. It attends only to itself. Its activations therefore depend on its token
//! alone, and running the vocabulary through the model finds their ranges exactly.

use hushloop_approx::Interval;
use hushloop_model::{Config, Forward, KvCache, Matrix, Observer};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::corpus::{ROWS_AT_ONCE, layer_weights};
use super::ranges::{HIDDEN_MARGIN, reached_by, variance_range};
use crate::CircuitError;

/// The products of a weight and an activation that the survey may take: enough for all of GPT-2's vocabulary, and
/// about two minutes on two cores. A larger model is surveyed on a sample of its tokens.
const MOST_PRODUCTS: usize = 5_500_000_000_000;
const FEWEST_TOKENS: usize = 2048;

/// A token whose variance lies this many times over or under the median is left to fail as out of range. With it, no
/// series could serve the others.
const OUTLIER: f32 = 50.0;

/// Room for the circuit's own error beyond an MLP's input, when no token is left unseen.
const EXACT_HIDDEN_MARGIN: f64 = 1.1;

/// The ranges at position 0, margins included. Its softmax has one entry, and needs none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PositionZeroRanges {
    /// Variance plus epsilon at each norm, in the model's order.
    pub variances: Vec<Interval>,
    /// The input of each MLP's function.
    pub hidden: Vec<Interval>,
    /// With head norms: for each layer, mean square plus epsilon of each head of the key.
    pub key_squares: Vec<Vec<Interval>>,
}

/// The tokens to run. Half of a sample are the lowest ids, which are the common tokens of a learnt vocabulary.
pub(super) fn surveyed_tokens(config: &Config) -> Vec<u32> {
    let (count, vocabulary) = ((MOST_PRODUCTS / layer_weights(config)).max(FEWEST_TOKENS), config.vocabulary);
    if count >= vocabulary {
        return (0..vocabulary as u32).collect();
    }
    let common = count / 2;
    let rare = (0..count - common).map(|index| common + index * (vocabulary - common) / (count - common));
    (0..common).chain(rare).map(|token| token as u32).collect()
}

impl PositionZeroRanges {
    /// `progress` gets the share that is done.
    pub(super) fn survey(
        config: &Config,
        forward: &Forward,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, CircuitError> {
        let (tokens, mut seen) = (surveyed_tokens(config), Vec::new());
        for batch in tokens.chunks(ROWS_AT_ONCE) {
            let (mut caches, mut recorder) = (vec![KvCache::new(config); batch.len()], Recorder::default());
            recorder.0.resize_with(batch.len(), Seen::default);
            forward
                .final_states(&mut caches.iter_mut().zip(batch.chunks(1)).collect::<Vec<_>>(), &mut recorder);
            seen.append(&mut recorder.0);
            progress(seen.len() as f64 / tokens.len() as f64);
        }
        if !seen.iter().flat_map(|token| &token.variances).all(|variance| variance.is_finite()) {
            return Err(CircuitError::NotFinite);
        }
        let norm_indices = 0..=2 * config.layers;
        for norm_index in norm_indices.clone() {
            let variance = |token: &Seen| token.variances[norm_index] + config.norm_epsilon;
            let median = reached_by(0.5, seen.iter().map(variance));
            seen.retain(|token| (median / OUTLIER..=median * OUTLIER).contains(&variance(token)));
        }

        let margin = if tokens.len() == config.vocabulary { EXACT_HIDDEN_MARGIN } else { HIDDEN_MARGIN };
        let hidden = |layer: usize| {
            let ends = seen.iter().flat_map(|token| [token.hidden[layer].low, token.hidden[layer].high]);
            Interval::enclosing(ends.chain([-1.0, 1.0]).map(|end| end * margin))
        };
        // Even an exact variance keeps its margin. A narrower range would scale the largest channel up, to where a
        // bootstrap bends it.
        let variance = |of: &dyn Fn(&Seen) -> f32| variance_range(config, seen.iter().map(of));
        let key_squares = |layer: usize| {
            (0..config.kv_heads).map(|head| variance(&|token| token.key_squares[layer][head])).collect()
        };
        Ok(Self {
            variances: norm_indices
                .map(|norm_index| variance(&|token| token.variances[norm_index]))
                .collect(),
            hidden: (0..config.layers).map(hidden).collect(),
            key_squares: (0..config.layers).filter(|_| config.head_norms).map(key_squares).collect(),
        })
    }
}

/// The activations of one token, listed as in [`PositionZeroRanges`].
#[derive(Default)]
struct Seen {
    variances: Vec<f32>,
    hidden: Vec<Interval>,
    key_squares: Vec<Vec<f32>>,
}

/// Watches one call of the forward pass, in which each row is a token.
#[derive(Default)]
struct Recorder(Vec<Seen>);

impl Observer for Recorder {
    fn variance(&mut self, _: usize, rows: &[f32]) {
        self.0.iter_mut().zip(rows).for_each(|(token, &variance)| token.variances.push(variance));
    }

    fn head_squares(&mut self, _: usize, _: &Matrix, key: &Matrix) {
        self.0.iter_mut().enumerate().for_each(|(row, token)| token.key_squares.push(key.row(row).to_vec()));
    }

    fn activation_input(&mut self, _: usize, values: &Matrix) {
        self.0.par_iter_mut().enumerate().for_each(|(row, token)| {
            token.hidden.push(Interval::enclosing(values.row(row).iter().map(|&x| x.into())));
        });
    }
}
