//! The ranges of a private position 0.
//!
//! Most models turn position 0 into an attention sink, with activations a hundred times those of any other
//! position, so it gets ranges of its own. It attends only to itself. Its activations therefore depend on its token
//! alone, and running the vocabulary through the model finds their ranges exactly.

use hushloop_approx::Interval;
use hushloop_model::{Cache, Config, Forward, Matrix, Observer};
use serde::{Deserialize, Serialize};

use super::corpus::{ROWS_AT_ONCE, layer_weights};
use super::ranges::{HIDDEN_MARGIN, variance_range};
use crate::CircuitError;

/// The products of a weight and an activation that the survey may take: enough for all of GPT-2's vocabulary, and
/// about two minutes on two cores. A larger model is surveyed on a sample of its tokens.
const MOST_PRODUCTS: usize = 5_500_000_000_000;
const FEWEST_TOKENS: usize = 2048;

/// Room for the circuit's own error beyond an MLP's input, when no token is left unseen.
const EXACT_HIDDEN_MARGIN: f64 = 1.1;

/// The ranges at position 0, margins included. Its softmax has one entry, and needs none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpeningRanges {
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

impl OpeningRanges {
    /// `progress` gets the share that is done.
    pub(super) fn survey(
        config: &Config,
        forward: &Forward,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, CircuitError> {
        let (tokens, nothing) = (surveyed_tokens(config), Interval::enclosing([]));
        let mut seen = Seen {
            ranges: Self {
                variances: vec![nothing; 2 * config.layers + 1],
                hidden: vec![Interval::new(-1.0, 1.0); config.layers],
                key_squares: vec![
                    vec![nothing; config.kv_heads];
                    config.layers * usize::from(config.head_norms)
                ],
            },
            is_finite: true,
        };
        for (index, batch) in tokens.chunks(ROWS_AT_ONCE).enumerate() {
            let mut caches = vec![Cache::new(config); batch.len()];
            forward.final_states(&mut caches.iter_mut().zip(batch.chunks(1)).collect::<Vec<_>>(), &mut seen);
            progress((index * ROWS_AT_ONCE + batch.len()) as f64 / tokens.len() as f64);
        }
        let Seen { mut ranges, is_finite: true } = seen else { return Err(CircuitError::NotFinite) };

        let margin = if tokens.len() == config.vocabulary { EXACT_HIDDEN_MARGIN } else { HIDDEN_MARGIN };
        for range in &mut ranges.hidden {
            *range = Interval::new(range.low * margin, range.high * margin);
        }
        // Even an exact variance keeps its margin. A narrower range would scale the largest channel up, to where a
        // bootstrap bends it.
        for range in ranges.variances.iter_mut().chain(ranges.key_squares.iter_mut().flatten()) {
            *range = variance_range(config, [range.low as f32, range.high as f32].into_iter());
        }
        Ok(ranges)
    }
}

/// The extremes so far.
struct Seen {
    ranges: OpeningRanges,
    is_finite: bool,
}

fn enclose(range: &mut Interval, values: impl Iterator<Item = f32>) {
    let (low, high) =
        values.fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)));
    *range = Interval::new(range.low.min(low.into()), range.high.max(high.into()));
}

impl Observer for Seen {
    fn variance(&mut self, site: usize, rows: &[f32]) {
        self.is_finite &= rows.iter().all(|variance| variance.is_finite());
        enclose(&mut self.ranges.variances[site], rows.iter().copied());
    }

    fn head_squares(&mut self, layer: usize, _: &Matrix, key: &Matrix) {
        for (head, range) in self.ranges.key_squares[layer].iter_mut().enumerate() {
            enclose(range, key.data[head..].iter().step_by(key.columns).copied());
        }
    }

    fn hidden(&mut self, layer: usize, values: &Matrix) {
        enclose(&mut self.ranges.hidden[layer], values.data.iter().copied());
    }
}
