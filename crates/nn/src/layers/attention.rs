//! Attention of a pass over the KV cache, which it first extends. [`Pairing`] says where scores lie.

use std::sync::{Arc, OnceLock};

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, KvTensor, Layout, Op, Owners, Pairing, Plaintext, Slot, StageKind, Value};
use hushloop_model::{Layer, Linear, Matrix};

use super::norm::{Norm, Normed};
use super::packing::{PackingLayout, Sums};
use super::projection::QkvProjection;
use super::softmax::{Entries, Precision, Recipe, Softmax};
use super::source::Source;
use super::weights::OutputProjection;
use crate::CircuitError;
use crate::calibration::ScoreRange;
use crate::layout::attention_order;

/// An error in the weights' total scales a whole head, and a sensitive step turns 0.1% of it into 0.1 logits.
const TOTAL_ERROR: f64 = 1.0 / 16384.0;

const PRECISION: Precision = Precision {
    exponential: 1.0 / (1 << 22) as f64,
    first_sum_bits: 20.0,
    total: Interval::new(1.0 - TOTAL_ERROR, 1.0 + TOTAL_ERROR),
    prescales: [8, 2],
};

/// A key meets the query and a mask before the exponential. A value meets its weight and the output matrix.
const SCORE_DEPTH: usize = 2;
const VALUE_DEPTH: usize = 3;

/// The two parts of a layer's public cache.
const KEYS: usize = 0;
const VALUES: usize = 1;

pub(crate) struct Attention {
    layer: usize,
    heads: usize,
    projection: QkvProjection,
    keys: Arc<KvTensor>,
    values: Arc<KvTensor>,
    softmax: Softmax,
    /// For lengths up to each power of two.
    recipes: [OnceLock<Recipe>; usize::BITS as usize],
    output: OutputProjection,
}

impl Attention {
    pub fn new(source: &Source, norm: &Norm, next: &Norm) -> Result<Self, CircuitError> {
        let &Source { config, layout, layer, weights, ranges, public, prefix, context, .. } = source;
        let stage = StageKind::Softmax.in_layer(layer);
        let longest = config.sliding_window(layer).unwrap_or(context).min(context);
        let softmax =
            Softmax::new(stage, &ranges.scores, &PRECISION, |at| later_sums(&ranges.scores[at], longest))?;

        let (order, head_dim) = (attention_order(config, layout), config.head_dim);
        let cache = |id, depth, part: usize, shift: Option<&[f64]>| {
            let entry = |entries: &[f32], (head, channel): (usize, usize)| {
                f64::from(entries[source.shared_head(head) * head_dim + channel])
                    - shift.map_or(0.0, |shift| shift[head * head_dim + channel])
            };
            let positions =
                public.into_iter().flat_map(|cache| cache[part].chunks(config.kv_heads * head_dim));
            let public = positions
                .flat_map(|entries| order.iter().map(move |at| at.map_or(0.0, |at| entry(entries, at))));
            Arc::new(KvTensor { id, depth, prefix, public: public.collect() })
        };
        let arranged = |layer: &Layer| {
            let mut weight = Matrix::zeros(order.len(), config.hidden_size);
            for (entry, (head, channel)) in
                order.iter().enumerate().filter_map(|(entry, at)| Some((entry, (*at)?)))
            {
                weight.row_mut(entry).copy_from_slice(layer.output.weight.row(head * head_dim + channel));
            }
            Linear { weight, bias: layer.output.bias.clone() }
        };
        Ok(Self {
            layer,
            heads: config.heads,
            projection: QkvProjection::new(source, norm)?,
            keys: cache(2 * layer, SCORE_DEPTH + softmax.exponential_depth(), KEYS, Some(&ranges.key_shift)),
            values: cache(2 * layer + 1, VALUE_DEPTH, VALUES, None),
            softmax,
            recipes: std::array::from_fn(|_| OnceLock::new()),
            output: OutputProjection::new(next, order.len(), weights.map(arranged)),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, pairing: &Arc<Pairing>, x: Normed) -> Value {
        g.enter(StageKind::AttentionScores.in_layer(self.layer));
        let [query, key, value] = self.projection.apply(g, packing, x);
        append(g, packing, &self.keys, key);
        append(g, packing, &self.values, value);
        if packing.is_position_zero() {
            // The only weight is 1, and the projection gave the value instead of a query.
            g.enter(StageKind::AttentionOutput.in_layer(self.layer));
            return self.output.apply(g, packing, &[query]);
        }
        let scores: Vec<_> =
            (0..pairing.groups()).map(|group| self.scores(g, pairing, group, query)).collect();

        g.enter(StageKind::Softmax.in_layer(self.layer));
        let length = pairing.longest().next_power_of_two();
        let recipe = self.recipes[length.ilog2() as usize]
            .get_or_init(|| self.softmax.recipe(&later_sums(&self.softmax.score_range, length)));
        let slot = |group| {
            let pairing = pairing.clone();
            Arc::new(move |at| pairing.slot(group, at)) as _
        };
        let softmaxes = pairing.clone();
        let owners = Owners::new(pairing.softmaxes(), move |at| softmaxes.softmax_of(at));
        let weights =
            recipe.apply(g, &scores, &Entries { sums: rows_of_scores(packing), owners, slot: &slot });

        g.enter(StageKind::AttentionOutput.in_layer(self.layer));
        let mixed = g.apply(Op::Mix { pairing: pairing.clone(), cache: self.values.clone() }, &weights);
        self.output.apply(g, packing, &[mixed])
    }

    /// The packed scores of one group, as the softmax's input.
    fn scores(&self, g: &mut Graph, pairing: &Arc<Pairing>, group: usize, query: Value) -> Value {
        let (pairing, slope, score_range) =
            (pairing.clone(), self.softmax.slope(), self.softmax.score_range.clone());
        let scores = g
            .apply(Op::Scores { pairing: pairing.clone(), cache: self.keys.clone(), group, slope }, &[query]);
        let (heads, shifts) = (self.heads, OnceLock::<Vec<Vec<f64>>>::new());
        let shift = move |slot: usize| {
            let of_stripe = |stripe| {
                let length = pairing.query(stripe).map_or(1, |query| pairing.length(query));
                (0..heads).map(|head| 1.0 - slope * score_range.offset(head, length)).collect()
            };
            let shifts =
                shifts.get_or_init(|| (0..pairing.layout.tokens_per_block()).map(of_stripe).collect());
            let is_live = pairing.slot(group, slot) == Slot::Live;
            if is_live { shifts[pairing.stripe_and_column(slot).0][slot % pairing.layout.heads] } else { 0.0 }
        };
        g.add_plaintext(scores, Plaintext::new(shift))
    }
}

/// Writes entries, which are zero outside their stripes, into their block of the KV cache.
fn append(g: &mut Graph, packing: PackingLayout, cache: &KvTensor, entries: Value) {
    let (state, depth) = (cache.state(packing.block()), cache.depth);
    let block = if packing.first.is_multiple_of(packing.layout.tokens_per_block()) {
        entries
    } else if packing.first == cache.prefix {
        g.add_plaintext(entries, cache.public_block(packing.block(), packing.layout.slots))
    } else {
        let earlier = g.apply(Op::Load { state, depth }, &[]);
        g.sum(&[earlier, entries])
    };
    g.push(Op::Store { state, depth }, &[block]);
}

/// The slots of each query's scores in one head.
fn rows_of_scores(packing: PackingLayout) -> Sums {
    let (Layout { slots, heads, head_dim, .. }, period) = (packing.layout, packing.layout.period());
    match packing.form {
        Form::Decode => Sums { stride: heads, count: slots / heads, ends: None },
        Form::Prefill => Sums {
            stride: heads,
            count: head_dim,
            ends: Some(Plaintext::mask(1.0, move |slot| slot % period < heads)),
        },
    }
}

/// The rounds from the starting temperature down to 1. Their range needs no calibration: the squares of
/// `length` probabilities sum to between `1/length` and 1.
fn later_sums(score_range: &ScoreRange, length: usize) -> Vec<Interval> {
    vec![Interval::new(1.0 / length as f64, 1.0); score_range.temperature.log2() as usize]
}
