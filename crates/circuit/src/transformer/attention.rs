//! Attention of a pass over the cache, which it first extends. [`crate::attending`] says where scores lie.

use std::sync::{Arc, OnceLock};

use hushloop_approx::Interval;
use hushloop_model::{Layer, Linear, Matrix};

use super::Source;
use super::frame::{Frame, Sums};
use super::norm::{Norm, Normed};
use super::projection::Projection;
use super::softmax::{Entries, Precision, Recipe, Softmax};
use super::weights::Writing;
use crate::attending::{Pairing, Slot, Table};
use crate::calibration::Window;
use crate::graph::{Graph, Op, Pattern, Stage, Value};
use crate::lookup::Owners;
use crate::{CircuitError, Form, Layout};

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

pub(super) struct Attention {
    layer: usize,
    heads: usize,
    projection: Projection,
    keys: Arc<Table>,
    values: Arc<Table>,
    softmax: Softmax,
    /// For lengths up to each power of two.
    recipes: [OnceLock<Recipe>; usize::BITS as usize],
    output: Writing,
}

impl Attention {
    pub fn new(source: &Source, norm: &Norm, next: &Norm) -> Result<Self, CircuitError> {
        let &Source { config, layout, layer, weights, ranges, public, prefix, context, .. } = source;
        let stage = Stage { layer: Some(layer), name: "softmax" };
        let longest = config.window(layer).unwrap_or(context).min(context);
        let softmax =
            Softmax::new(stage, &ranges.scores, &PRECISION, |at| later_sums(&ranges.scores[at], longest))?;

        let (order, width) = (layout.attention_order(config), config.head_dim);
        let table = |id, depth, part: usize, shift: Option<&[f64]>| {
            let entry = |entries: &[f32], (head, channel): (usize, usize)| {
                f64::from(entries[source.shared_head(head) * width + channel])
                    - shift.map_or(0.0, |shift| shift[head * width + channel])
            };
            let positions = public.into_iter().flat_map(|cache| cache[part].chunks(config.kv_heads * width));
            let public = positions
                .flat_map(|entries| order.iter().map(move |at| at.map_or(0.0, |at| entry(entries, at))));
            Arc::new(Table { id, depth, prefix, public: public.collect() })
        };
        let arranged = |layer: &Layer| {
            let mut weight = Matrix::zeros(order.len(), config.hidden_size);
            for (entry, (head, channel)) in
                order.iter().enumerate().filter_map(|(entry, at)| Some((entry, (*at)?)))
            {
                weight.row_mut(entry).copy_from_slice(layer.output.weight.row(head * width + channel));
            }
            Linear { weight, bias: layer.output.bias.clone() }
        };
        Ok(Self {
            layer,
            heads: config.heads,
            projection: Projection::new(source, norm)?,
            keys: table(2 * layer, SCORE_DEPTH + softmax.exponential_depth(), KEYS, Some(&ranges.key_shift)),
            values: table(2 * layer + 1, VALUE_DEPTH, VALUES, None),
            softmax,
            recipes: std::array::from_fn(|_| OnceLock::new()),
            output: Writing::new(next, order.len(), weights.map(arranged)),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, frame: Frame, pairing: &Arc<Pairing>, x: Normed) -> Value {
        let stage = |name| Stage { layer: Some(self.layer), name };
        g.enter(stage("attention scores"));
        let [query, key, value] = self.projection.apply(g, frame, x);
        append(g, frame, &self.keys, key);
        append(g, frame, &self.values, value);
        if frame.is_opening() {
            // The only weight is 1, and the projection gave the value in the query's place.
            g.enter(stage("attention output"));
            return self.output.apply(g, frame, &[query]);
        }
        let scores: Vec<_> =
            (0..pairing.groups()).map(|group| self.scores(g, pairing, group, query)).collect();

        g.enter(stage("softmax"));
        let length = pairing.longest().next_power_of_two();
        let recipe = self.recipes[length.ilog2() as usize]
            .get_or_init(|| self.softmax.recipe(&later_sums(&self.softmax.window, length)));
        let slot = |group| {
            let pairing = pairing.clone();
            Arc::new(move |at| pairing.slot(group, at)) as _
        };
        let softmaxes = pairing.clone();
        let owners = Owners::new(pairing.softmaxes(), move |at| softmaxes.softmax_of(at));
        let weights = recipe.apply(g, &scores, &Entries { sums: rows_of_scores(frame), owners, slot: &slot });

        g.enter(stage("attention output"));
        let mixed = g.apply(Op::Mix { pairing: pairing.clone(), table: self.values.clone() }, &weights);
        self.output.apply(g, frame, &[mixed])
    }

    /// The packed scores of one group, as the softmax's input.
    fn scores(&self, g: &mut Graph, pairing: &Arc<Pairing>, group: usize, query: Value) -> Value {
        let (pairing, slope, window) = (pairing.clone(), self.softmax.slope(), self.softmax.window.clone());
        let scores = g
            .apply(Op::Scores { pairing: pairing.clone(), table: self.keys.clone(), group, slope }, &[query]);
        let (heads, shifts) = (self.heads, OnceLock::<Vec<Vec<f64>>>::new());
        let shift = move |slot: usize| {
            let of_place = |place| {
                let length = pairing.query(place).map_or(1, |query| pairing.length(query));
                (0..heads).map(|head| 1.0 - slope * window.offset(head, length)).collect()
            };
            let shifts = shifts.get_or_init(|| (0..pairing.layout.places()).map(of_place).collect());
            let is_live = pairing.slot(group, slot) == Slot::Live;
            if is_live { shifts[pairing.place_and_column(slot).0][slot % pairing.layout.heads] } else { 0.0 }
        };
        g.add_pattern(scores, Pattern::new(shift))
    }
}

/// Writes entries, which are zero outside their places, into their block.
fn append(g: &mut Graph, frame: Frame, table: &Table, entries: Value) {
    let (state, depth) = (table.state(frame.block()), table.depth);
    let block = if frame.first.is_multiple_of(frame.layout.places()) {
        entries
    } else if frame.first == table.prefix {
        g.add_pattern(entries, table.public_block(frame.block(), frame.layout.slots))
    } else {
        let earlier = g.apply(Op::Load { state, depth }, &[]);
        g.sum(&[earlier, entries])
    };
    g.push(Op::Store { state, depth }, &[block]);
}

/// The slots of each query's scores in one head.
fn rows_of_scores(frame: Frame) -> Sums {
    let (Layout { slots, heads, head_dim, .. }, period) = (frame.layout, frame.layout.period());
    match frame.form {
        Form::Decode => Sums { stride: heads, count: slots / heads, ends: None },
        Form::Prefill => Sums {
            stride: heads,
            count: head_dim,
            ends: Some(Pattern::mask(1.0, move |slot| slot % period < heads)),
        },
    }
}

/// The rounds from the window's temperature down to 1. Their range needs no calibration: the squares of
/// `length` probabilities sum to between `1/length` and 1.
fn later_sums(window: &Window, length: usize) -> Vec<Interval> {
    vec![Interval::new(1.0 / length as f64, 1.0); window.temperature.log2() as usize]
}
