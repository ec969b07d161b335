//! Attention of one position over the cache.
//!
//! With `H` heads and period `A`, channel `j` of head `h` at a block's place `p` is in slot `p·A + j·H + h`.
//! A block's scores take one slot in each `head_width`, so that many blocks pack into one vector (AR-HE's
//! packing): block `b` of a group goes to the slots `p·A + h - b·H`.

use std::sync::Arc;

use hushloop_approx::Interval;
use hushloop_model::{Cache, Config, Layer, Linear, Matrix};

use super::kv_cache::CacheTable;
use super::norm::{Norm, Normed};
use super::softmax::{Entries, Precision, Slot, Softmax};
use super::weights::{Reading, finish_reading, from_rows, periodic_patterns, row_pattern, to_rows};
use crate::calibration::{LayerRanges, Window};
use crate::graph::{Graph, Op, Pattern, Stage, Value, fold_steps};
use crate::linear::LinearMap;
use crate::{CircuitError, Layout};

const PRECISION: Precision = Precision {
    exponential: 1.0 / (1 << 22) as f64,
    first_sum_bits: 20.0,
    total: Interval::new(0.999, 1.001),
    boosts: [8, 2],
};

/// A key meets the query and a mask before the exponential. A value meets its weight and the output matrix.
const SCORE_DEPTH: usize = 2;
const VALUE_DEPTH: usize = 3;

/// The layer that an [`Attention`] is built for.
pub(super) struct Source<'a> {
    pub config: &'a Config,
    pub layout: Layout,
    pub layer: usize,
    /// The cache after the public prefix.
    pub public: &'a Cache,
    pub context: usize,
}

pub(super) struct Attention {
    layer: usize,
    layout: Layout,
    heads: usize,
    /// Makes the query, the key and the value.
    projection: Arc<LinearMap>,
    query_bias: Pattern,
    keys: CacheTable,
    values: CacheTable,
    softmax: Softmax,
    output: Arc<LinearMap>,
    output_bias: Pattern,
}

impl Attention {
    pub fn new(
        source: &Source,
        weights: &Layer,
        ranges: &LayerRanges,
        norm: &Norm,
        next: &Norm,
    ) -> Result<Self, CircuitError> {
        let &Source { config, layout, layer, public, context } = source;
        let stage = Stage { layer: Some(layer), name: "softmax" };
        let softmax = Softmax::new(stage, &ranges.scores, &PRECISION, |index| {
            later_sums(&ranges.scores[index], context)
        })?;

        let order = layout.attention_order(config);
        let arranged =
            |entry: &dyn Fn(usize) -> f64| order.iter().map(|at| at.map_or(0.0, entry)).collect::<Vec<_>>();
        let read =
            |linear: &Linear, factor: f32| Reading::new(linear, &weights.attention_norm, norm, factor.into());
        let [query, key, value] = [
            read(&weights.query, config.score_scale(layer)),
            read(&weights.key, 1.0),
            read(&weights.value, 1.0),
        ];
        let rows = (0..config.width).flat_map(|row| [&query, &key, &value].map(|part| part.weights.row(row)));
        let data = rows.flat_map(|row| order.iter().map(|at| at.map_or(0.0, |at| row[at]))).collect();
        let projection = Matrix { rows: config.width, columns: 3 * order.len(), data };

        let table = |table, depth, bias: &[f64], shift: &[f64], entries: &dyn Fn(usize) -> Vec<f32>| {
            let period = |entry: Vec<f32>| arranged(&|at| f64::from(entry[at]) - shift[at]);
            let public = (0..public.len()).map(entries).flat_map(period).collect();
            CacheTable { layout, table, depth, public, bias: arranged(&|at| bias[at] - shift[at]).into() }
        };
        let (key_depth, no_shift) = (SCORE_DEPTH + softmax.exponential_depth(), vec![0.0; value.bias.len()]);

        let mut output = Matrix::zeros(order.len(), config.width);
        for (entry, at) in order.iter().enumerate() {
            if let Some(at) = at {
                output.row_mut(entry).copy_from_slice(weights.output.weight.row(*at));
            }
        }
        Ok(Self {
            layer,
            layout,
            heads: config.heads,
            projection: from_rows(layout, order.len(), projection),
            query_bias: periodic_patterns(layout, &arranged(&|at| query.bias[at])).remove(0),
            keys: table(2 * layer, key_depth, &key.bias, &ranges.key_shift, &|at| {
                public.key(layer, at).to_vec()
            }),
            values: table(2 * layer + 1, VALUE_DEPTH, &value.bias, &no_shift, &|at| {
                public.value(layer, at).to_vec()
            }),
            softmax,
            output: to_rows(layout, output, next),
            output_bias: row_pattern(layout, weights.output.bias.clone(), next.scale()),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, x: Normed, position: usize) -> Value {
        let Layout { slots, heads, head_width, .. } = self.layout;
        let stage = |name| Stage { layer: Some(self.layer), name };
        let packing = Packing { layout: self.layout, heads: self.heads, length: position + 1 };

        g.enter(stage("attention scores"));
        let parts = g.push(Op::Linear(self.projection.clone()), &[x.residual]);
        let query = finish_reading(g, parts[0], x.factor, &self.query_bias);
        let keys = self.keys.append(g, parts[1], x.factor, position);
        let values = self.values.append(g, parts[2], x.factor, position);
        let groups = keys.chunks(head_width).enumerate();
        let scores: Vec<_> =
            groups.map(|(group, keys)| self.scores(g, query, keys, group, packing)).collect();

        g.enter(stage("softmax"));
        let entries = Entries {
            fold: fold_steps(heads as isize, slots / heads),
            slot: &|group| Arc::new(move |at| packing.slot(group, at)),
        };
        let weights =
            self.softmax.apply(g, &scores, &entries, &later_sums(&self.softmax.window, packing.length));

        g.enter(stage("attention output"));
        let groups = weights.iter().zip(values.chunks(head_width));
        let pairs: Vec<_> =
            groups.flat_map(|(&weights, values)| self.pair_with_values(g, weights, values)).collect();
        let places = fold_steps(self.layout.attention_period() as isize, self.layout.block_positions());
        let mixed = g.apply(Op::Products(places), &pairs);
        let output = g.apply(Op::Linear(self.output.clone()), &[mixed]);
        g.apply(Op::AddPattern(self.output_bias.clone()), &[output])
    }

    /// The packed scores of one group of blocks, as the softmax's input.
    fn scores(&self, g: &mut Graph, query: Value, keys: &[Value], group: usize, packing: Packing) -> Value {
        let Layout { heads, head_width, .. } = self.layout;
        let (period, places, slope) =
            (self.layout.attention_period(), self.layout.block_positions(), self.softmax.slope());
        let mut packed = None;
        for (block, &keys) in keys.iter().enumerate().rev() {
            let sums = g.apply(Op::Products(fold_steps(heads as isize, head_width)), &[query, keys]);
            let filled = packing.length - (group * head_width + block) * places;
            let whole =
                Pattern::mask(slope, move |slot| slot % period < packing.heads && slot / period < filled);
            let scores = g.apply(Op::MultiplyPattern(whole), &[sums]);
            packed = Some(packed.map_or(scores, |later| {
                let later = g.apply(Op::Rotate(heads as isize), &[later]);
                g.apply(Op::Add, &[scores, later])
            }));
        }
        let shift = |head| 1.0 - slope * self.softmax.window.offset(head, packing.length);
        let shifts: Vec<f64> = (0..self.heads).map(shift).collect();
        let shifts =
            Pattern::new(
                move |at| if packing.slot(group, at) == Slot::Live { shifts[at % heads] } else { 0.0 },
            );
        g.apply(Op::AddPattern(shifts), &[packed.expect("a group has a block")])
    }

    /// Each block's weights, copied to every channel, followed by the block.
    fn pair_with_values(&self, g: &mut Graph, mut packed: Value, values: &[Value]) -> Vec<Value> {
        let (Layout { heads, head_width, .. }, period) = (self.layout, self.layout.attention_period());
        let mut pairs = Vec::new();
        for (block, &block_values) in values.iter().enumerate() {
            if block > 0 {
                packed = g.apply(Op::Rotate(-(heads as isize)), &[packed]);
            }
            let own = Pattern::mask(1.0, move |slot| slot % period < heads);
            let weights =
                if values.len() > 1 { g.apply(Op::MultiplyPattern(own), &[packed]) } else { packed };
            pairs.extend([
                g.apply(Op::Fold(fold_steps(-(heads as isize), head_width)), &[weights]),
                block_values,
            ]);
        }
        pairs
    }
}

/// The rounds from the window's temperature down to 1. Their range needs no calibration: the squares of
/// `length` probabilities sum to between `1/length` and 1.
fn later_sums(window: &Window, length: usize) -> Vec<Interval> {
    vec![Interval::new(1.0 / length as f64, 1.0); window.temperature.log2() as usize]
}

/// The packed scores over `length` positions.
#[derive(Clone, Copy)]
struct Packing {
    layout: Layout,
    /// The model's, without padding.
    heads: usize,
    length: usize,
}

impl Packing {
    fn slot(self, group: usize, slot: usize) -> Slot {
        let Layout { slots, heads, head_width, .. } = self.layout;
        let block = (head_width - slot / heads % head_width) % head_width;
        let place = (slot + block * heads) % slots / self.layout.attention_period();
        let position = (group * head_width + block) * self.layout.block_positions() + place;
        match (slot % heads < self.heads, position) {
            (true, position) if position < self.length => Slot::Live,
            (false, 0) => Slot::Filler,
            _ => Slot::Dead,
        }
    }
}
