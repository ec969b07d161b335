//! Attention of a pass over the KV cache, which it first extends. [`Pairing`] says where scores lie.

use std::sync::{Arc, OnceLock};

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, KvTensor, Layout, Op, Owners, Pairing, Plaintext, Slot, StageKind, Value};
use hushloop_model::{Layer, Linear, Matrix};

use super::length::{HiddenLength, Masks};
use super::norm::Norm;
use super::packing::{PackingLayout, Sums, regrouped};
use super::pool::Pool;
use super::pooled_softmax::PooledSoftmax;
use super::projection::QkvProjection;
use super::skewed;
use super::softmax::{Entries, Precision, Recipe, Softmax};
use super::source::Source;
use super::stream::Stream;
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

/// A key meets the query and a mask before the exponential. A value meets the output matrix after its weight.
const SCORE_DEPTH: usize = 2;
const VALUE_DEPTH: usize = skewed::VALUE_DEPTH + 1;

/// With fewer vectors of scores, a pooled softmax would take more bootstraps than it saves.
const FEWEST_POOLED: usize = 4;

/// The two parts of a layer's public cache.
const KEYS: usize = 0;
const VALUES: usize = 1;

/// What is made at its first use, for lengths up to each power of two.
type ByLength<T> = [OnceLock<T>; usize::BITS as usize];

pub(crate) struct Attention {
    layer: usize,
    projection: QkvProjection,
    keys: Arc<KvTensor>,
    values: Arc<KvTensor>,
    softmax: Softmax,
    recipes: ByLength<Recipe>,
    pooled: ByLength<Option<PooledSoftmax>>,
    by_waves: ByLength<Option<(Arc<ScoreRange>, Recipe)>>,
    /// At each temperature.
    score_ranges: Vec<ScoreRange>,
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
            projection: QkvProjection::new(source, norm)?,
            keys: cache(2 * layer, SCORE_DEPTH + softmax.exponential_depth(), KEYS, Some(&ranges.key_shift)),
            values: cache(2 * layer + 1, VALUE_DEPTH, VALUES, None),
            softmax,
            recipes: std::array::from_fn(|_| OnceLock::new()),
            pooled: std::array::from_fn(|_| OnceLock::new()),
            by_waves: std::array::from_fn(|_| OnceLock::new()),
            score_ranges: ranges.scores.clone(),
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
        stream: &Stream,
        mut hidden: Option<&mut HiddenLength>,
    ) -> Vec<Value> {
        let projected = self.projection.apply(g, blocks, stream, hidden.as_deref_mut());
        let written = |g: &mut Graph, cache: &KvTensor, part: usize| {
            Vec::from_iter(
                blocks.iter().zip(&projected).map(|(&block, parts)| append(g, block, cache, parts[part])),
            )
        };
        let (keys, values) = (written(g, &self.keys, 1), written(g, &self.values, 2));
        let queries = Vec::from_iter(projected.iter().map(|parts| parts[0]));

        let (layout, is_skewed) = (blocks[0].layout, !pairings[0].skewed_blocks().is_empty());
        let length = pairings[pairings.len() - 1].longest().next_power_of_two();
        let pooled = self.pooled(blocks, pairings, length);
        let by_waves = self.by_waves(&pairings[0], length);
        let score_range = by_waves.map_or(&self.softmax.score_range, |(score_range, _)| score_range);
        let score_range = pooled.map_or(score_range, |pooled| &pooled.score_range);
        let hidden_of = |(&block, pairing)| hidden.as_mut().map(|hidden| hidden.masks(g, block, pairing));
        let hidden: Vec<Option<Masks>> = blocks.iter().zip(pairings).map(hidden_of).collect();
        let masks_of =
            |own: &Option<Masks>| own.iter().flat_map(|own| &own.groups).map(|masks| masks[0]).collect();
        let masks: Vec<Vec<Value>> = hidden.iter().map(masks_of).collect();
        let mut scores = if is_skewed {
            let keys = |g: &mut Graph, block| cached(g, blocks[0], &self.keys, &keys, block);
            skewed::scores(g, pairings, &queries, score_range.slope(), &masks, keys)
        } else {
            self.scores_by_pairs(g, pairings, &queries, score_range.slope(), &masks)
        };
        for ((pairing, scores), hidden) in pairings.iter().zip(&mut scores).zip(&hidden) {
            for (group, scores) in scores.iter_mut().enumerate() {
                *scores = match hidden {
                    Some(masks) => add_hidden_offsets(g, pairing, group, score_range, masks, *scores),
                    None => g.add_plaintext(*scores, offsets(pairing, group, score_range)),
                };
            }
        }

        g.enter(StageKind::Softmax.in_layer(self.layer));
        if blocks[0].form == Form::Prefill {
            // A prefill has so many scores that it can pay to compute them at the lowest levels.
            scores = regrouped(g.bootstrap_candidate(&scores.concat(), 1), &scores);
        }
        let entries = |((&block, pairing), masks): ((&PackingLayout, &Arc<Pairing>), Vec<Value>)| {
            let (softmaxes, slots) = (pairing.clone(), pairing.clone());
            Entries {
                sums: rows_of_scores(block),
                owners: Owners::new(pairing.softmaxes(), move |at| softmaxes.softmax_of(at)),
                slot: Arc::new(move |group, at| slots.slot(group, at)),
                masks,
            }
        };
        let sets = Vec::from_iter(blocks.iter().zip(pairings).zip(masks).map(entries));
        let weights = match pooled {
            Some(pooled) => {
                let pool =
                    Pool::new(layout, layout.heads, 0, sets.iter().map(|set| set.owners.clone()).collect());
                pooled.apply(g, &scores, &sets, &pool)
            }
            None => {
                let plain = || self.softmax.recipe(&later_sums(score_range, length));
                let plain = || self.recipes[length.ilog2() as usize].get_or_init(plain);
                by_waves.map_or_else(plain, |(_, recipe)| recipe).apply(g, &scores, &sets)
            }
        };

        g.enter(StageKind::AttentionOutput.in_layer(self.layer));
        let mixed = if is_skewed {
            skewed::mix(g, pairings, &weights, |g, block| cached(g, blocks[0], &self.values, &values, block))
        } else {
            let mix = |(pairing, weights): (&Arc<Pairing>, &Vec<Value>)| {
                g.apply(Op::Mix { pairing: pairing.clone(), cache: self.values.clone() }, weights)
            };
            pairings.iter().zip(&weights).map(mix).collect()
        };
        self.output.apply(g, blocks, mixed.into_iter().map(|mixed| vec![mixed]).collect())
    }

    /// The pooled softmax, if it suits a pass whose queries attend to at most `length` positions.
    fn pooled(
        &self,
        blocks: &[PackingLayout],
        pairings: &[Arc<Pairing>],
        length: usize,
    ) -> Option<&PooledSoftmax> {
        let vectors: usize = pairings.iter().map(|pairing| pairing.groups()).sum();
        if blocks[0].form == Form::Decode
            || vectors < FEWEST_POOLED
            || blocks.len() > blocks[0].layout.head_dim
        {
            return None;
        }
        let fit = || PooledSoftmax::new(&self.score_ranges, &PRECISION, length);
        self.pooled[length.ilog2() as usize].get_or_init(fit).as_ref()
    }

    /// The softmax whose first round goes by waves, if that suits a query which attends to at most `length` positions.
    fn by_waves(&self, pairing: &Pairing, length: usize) -> Option<&(Arc<ScoreRange>, Recipe)> {
        // Passes that share their placement must agree in this, so it may depend on the length alone.
        let (layout, columns) = (pairing.layout, length / pairing.layout.tokens_per_block() + 1);
        if pairing.form != Form::Decode || pairing.groups() > 1 || pairing.pairs().len() > columns {
            return None;
        }
        let recipe = |score_range: &ScoreRange| {
            // The stored keys have the levels for the usual exponential, and no more.
            let softmax = Softmax::within(self.softmax.exponential_depth(), score_range, &PRECISION)?;
            let recipe = softmax.wave_recipe(&later_sums(score_range, length), layout, columns)?;
            Some((softmax.score_range, recipe))
        };
        let shallowest = || {
            let usual = self.softmax.recipe(&later_sums(&self.softmax.score_range, length)).depth();
            let best = self.score_ranges.iter().filter_map(recipe).min_by_key(|(_, recipe)| recipe.depth());
            best.filter(|(_, recipe)| recipe.depth() < usual)
        };
        self.by_waves[length.ilog2() as usize].get_or_init(shallowest).as_ref()
    }

    /// For each block of `queries`, `slope` times its packed scores in each group.
    ///
    /// A key of the padding may score far outside the range, so its encrypted mask comes here, before the exponential.
    fn scores_by_pairs(
        &self,
        g: &mut Graph,
        pairings: &[Arc<Pairing>],
        queries: &[Value],
        slope: f64,
        masks: &[Vec<Value>],
    ) -> Vec<Vec<Value>> {
        let of_block = |((pairing, &query), masks): ((&Arc<Pairing>, &Value), &Vec<Value>)| {
            let of_group = |group: usize| {
                let inputs = Vec::from_iter([query].into_iter().chain(masks.get(group).copied()));
                g.apply(
                    Op::Scores { pairing: pairing.clone(), cache: self.keys.clone(), group, slope },
                    &inputs,
                )
            };
            (0..pairing.groups()).map(of_group).collect()
        };
        pairings.iter().zip(queries).zip(masks).map(of_block).collect()
    }
}

/// What turns a group's sloped scores into the softmax's input.
fn offsets(pairing: &Arc<Pairing>, group: usize, score_range: &Arc<ScoreRange>) -> Plaintext {
    let (pairing, score_range, shifts) =
        (pairing.clone(), score_range.clone(), OnceLock::<Vec<Vec<f64>>>::new());
    Plaintext::new(move |slot| {
        let of_stripe = |stripe| {
            let offset = |head: usize| match pairing.query(stripe) {
                // Position 0 has no score, and stands in the middle of the range.
                None | Some(0) => score_range.span / 2.0,
                Some(query) => score_range.offset(head, pairing.length(query)),
            };
            (0..pairing.heads()).map(|head| 1.0 - score_range.slope() * offset(head)).collect()
        };
        let shifts = shifts.get_or_init(|| (0..pairing.layout.tokens_per_block()).map(of_stripe).collect());
        let is_live = pairing.slot(group, slot) == Slot::Live;
        if is_live { shifts[pairing.stripe_and_column(slot).0][slot % pairing.layout.heads] } else { 0.0 }
    })
}

/// Adds the same where the number of scores is secret.
fn add_hidden_offsets(
    g: &mut Graph,
    pairing: &Pairing,
    group: usize,
    score_range: &Arc<ScoreRange>,
    masks: &Masks,
    scores: Value,
) -> Value {
    let (mut terms, heads, padded_heads) = (vec![scores], pairing.heads(), pairing.layout.heads);
    for (function, &mask) in masks.groups[group].iter().enumerate() {
        let (score_range, basis) = (score_range.clone(), masks.basis.clone());
        let weights = Plaintext::written_by(move |slots| {
            let of_head = |head| {
                basis.weight(function, |count| 1.0 - score_range.slope() * score_range.offset(head, count))
            };
            let weights = Vec::from_iter((0..heads).map(of_head));
            slots.chunks_exact_mut(padded_heads).for_each(|slots| slots[..heads].copy_from_slice(&weights));
        });
        terms.push(g.multiply_plaintext(mask, weights));
    }
    g.sum(&terms)
}

/// A block of the cache as a value, in a pass that begins with the block `first` and has `written` those of its own.
fn cached(g: &mut Graph, first: PackingLayout, cache: &KvTensor, written: &[Value], block: usize) -> Value {
    let own = block.checked_sub(first.block());
    if let Some(&written) = own.and_then(|own| written.get(own)) {
        return written;
    }
    if own.is_none() && block >= first.layout.block_of(cache.prefix) {
        return g.apply(Op::Load { state: cache.state(block), depth: cache.depth }, &[]);
    }
    // It holds only the public prefix, or nothing yet.
    let zero = g.apply(Op::Affine { factor: 0, constant: 0.0 }, &written[..1]);
    g.add_plaintext(zero, cache.public_block(block, first.layout))
}

/// Writes entries, which are zero outside their stripes, into their block of the KV cache, and gives that block.
fn append(g: &mut Graph, packing: PackingLayout, cache: &KvTensor, entries: Value) -> Value {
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
    block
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
