//! Attention of a pass over the KV cache, which it first extends. [`Pairing`] says where scores lie.

use std::sync::{Arc, OnceLock};

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, KvTensor, Layout, Op, Owners, Pairing, Plaintext, Slot, StageKind, Value};
use hushloop_model::{Layer, Linear, Matrix};

use super::length::HiddenLength;
use super::norm::{Norm, Normed};
use super::packing::{PackingLayout, Sums, regrouped};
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

    /// The products that its stored keys can bear.
    pub fn key_depth(&self) -> usize {
        self.keys.depth
    }

    /// The change to the residual stream of each block. Each has its own pairing.
    pub fn apply(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        pairings: &[Arc<Pairing>],
        x: &[Normed],
        mut hidden: Option<&mut HiddenLength>,
    ) -> Vec<Value> {
        g.enter(StageKind::AttentionScores.in_layer(self.layer));
        let projected = self.projection.apply(g, blocks, x, hidden.as_deref_mut());
        for (&block, &[_, key, value]) in blocks.iter().zip(&projected) {
            append(g, block, &self.keys, key);
            append(g, block, &self.values, value);
        }
        let masks = hidden.map(|hidden| hidden.masks(g, &pairings[0])).unwrap_or_default();
        let of_block = |(pairing, &[query, ..]): (&Arc<Pairing>, &[Value; 3])| {
            Vec::from_iter(
                (0..pairing.groups()).map(|group| self.scores(g, pairing, group, query, masks.get(group))),
            )
        };
        let mut scores: Vec<Vec<Value>> = pairings.iter().zip(&projected).map(of_block).collect();

        g.enter(StageKind::Softmax.in_layer(self.layer));
        if blocks[0].form == Form::Prefill {
            // A prefill has so many pairs that it can pay to score them at the lowest levels.
            scores = regrouped(g.bootstrap_candidate(&scores.concat(), 1), &scores);
        }
        let length = pairings[pairings.len() - 1].longest().next_power_of_two();
        let recipe = self.recipes[length.ilog2() as usize]
            .get_or_init(|| self.softmax.recipe(&later_sums(&self.softmax.score_range, length)));
        let entries = |(&block, pairing): (&PackingLayout, &Arc<Pairing>)| {
            let (softmaxes, slots) = (pairing.clone(), pairing.clone());
            Entries {
                sums: rows_of_scores(block),
                owners: Owners::new(pairing.softmaxes(), move |at| softmaxes.softmax_of(at)),
                slot: Arc::new(move |group, at| slots.slot(group, at)),
                masks: masks.iter().map(|masks| masks[0]).collect(),
            }
        };
        let weights = recipe.apply(g, &scores, &Vec::from_iter(blocks.iter().zip(pairings).map(entries)));

        g.enter(StageKind::AttentionOutput.in_layer(self.layer));
        let mix = |(pairing, weights): (&Arc<Pairing>, &Vec<Value>)| {
            g.push(Op::Mix { pairing: pairing.clone(), cache: self.values.clone() }, weights)
        };
        let mixed = pairings.iter().zip(&weights).map(mix).collect();
        self.output.apply(g, blocks, mixed)
    }

    /// The packed scores of one group, as the softmax's input. After a padded prompt it has [masks](HiddenLength::masks).
    fn scores(
        &self,
        g: &mut Graph,
        pairing: &Arc<Pairing>,
        group: usize,
        query: Value,
        masks: Option<&[Value; 3]>,
    ) -> Value {
        let (pairing, slope, score_range) =
            (pairing.clone(), self.softmax.slope(), self.softmax.score_range.clone());
        let op = Op::Scores { pairing: pairing.clone(), cache: self.keys.clone(), group, slope };
        if let Some(masks) = masks {
            // A key of the padding may score far outside the range, so the mask comes before the exponential.
            let mut terms = vec![g.apply(op, &[query, masks[0]])];
            for (feature, &mask) in masks.iter().enumerate() {
                let (score_range, heads) = (score_range.clone(), pairing.layout.heads);
                let weight = move |slot: usize| {
                    let offset =
                        score_range.offsets.get(slot % heads).map_or(0.0, |offsets| offsets[feature]);
                    f64::from(feature == 0) - slope * offset
                };
                terms.push(g.multiply_plaintext(mask, Plaintext::new(weight)));
            }
            return g.sum(&terms);
        }
        let scores = g.apply(op, &[query]);
        let (heads, shifts) = (self.heads, OnceLock::<Vec<Vec<f64>>>::new());
        let shift = move |slot: usize| {
            let of_stripe = |stripe| {
                let offset = |head: usize| match pairing.query(stripe) {
                    // Position 0 has no score, and stands in the middle of the range.
                    None | Some(0) => score_range.span / 2.0,
                    Some(query) => score_range.offset(head, pairing.length(query)),
                };
                (0..heads).map(|head| 1.0 - slope * offset(head)).collect()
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
    let (state, depth, layout) = (cache.state(packing.block()), cache.depth, packing.layout);
    let block = if layout.position_at(packing.block(), 0) == Some(packing.first) {
        entries
    } else if packing.first == cache.prefix {
        g.add_plaintext(entries, cache.public_block(packing.block(), layout))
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
