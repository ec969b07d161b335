//! The query, the key and the value of a pass, with their head norms and rotary embedding.
//!
//! Every query head gets its own copy of the key and the value that it shares, so that all three line up.

use std::sync::Arc;

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, Op, StageKind, Value, sum_rotations};
use hushloop_model::{Layer, Linear, Matrix};

use super::carrier::{Carried, Carrier};
use super::inverse::Inverse;
use super::length::HiddenLength;
use super::norm::{ActivationScale, Norm, Normed, inverse_root};
use super::packing::PackingLayout;
use super::source::Source;
use super::stream::Stream;
use super::weights::InputProjection;
use crate::CircuitError;
use crate::layout::attention_order;

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

pub(crate) struct QkvProjection {
    /// Three periods: the query, the key and the value.
    matrix: InputProjection,
    /// The same in decode. Head norms are too deep to follow one.
    carrier: Option<Carrier>,
    layer: usize,
    /// For each entry of a period, the angle by which each position turns it. Empty if none does.
    angles: Arc<[f64]>,
    head_norms: Option<[HeadNorm; 2]>,
    /// In the pass with a private position 0: the key's norm at that position, and at the others. They have one series.
    first_key_norms: Option<[HeadNorm; 2]>,
    /// One period, subtracted from every key.
    key_shift: Arc<[f64]>,
}

/// An RMS norm over each head's channels.
struct HeadNorm {
    /// Each head's [`ActivationScale::scale`].
    scales: Vec<f64>,
    inverse_root: Inverse,
    /// For each entry of a period: its [`ActivationScale::constant`], and all that multiplies it after the norm.
    constants: Arc<[f64]>,
    gains: Arc<[f64]>,
}

impl QkvProjection {
    pub fn new(source: &Source, norm: &Norm) -> Result<Self, CircuitError> {
        let &Source { config, layout, layer, weights, ranges, .. } = source;
        let (order, head_dim) = (attention_order(config, layout), config.head_dim);
        let arranged = |entry: &dyn Fn(usize, usize) -> f64| {
            order
                .iter()
                .map(|at| at.map_or(0.0, |(head, channel)| entry(head, channel)))
                .collect::<Arc<[f64]>>()
        };
        let owner = |part: usize, head: usize| if part == QUERY { head } else { source.shared_head(head) };
        let scale = |part: usize| if part == QUERY { config.score_scale(layer).into() } else { 1.0 };

        // One series serves all heads: each is scaled so that its range ends where the widest does.
        let widest =
            |squares: &[Interval]| squares.iter().map(|range| range.high / range.low).fold(1.0, f64::max);
        let head_norm = |part: usize, squares: &[Interval], ratio: f64| {
            let scaling = |head: usize| {
                let high = squares[owner(part, head)].high;
                ActivationScale::new(head_dim, config.norm_epsilon, Interval::new(high / ratio, high))
            };
            let learnt = weights.and_then(|layer| [&layer.query_norm, &layer.key_norm][part].as_ref());
            let gain = |head, channel: usize| {
                scaling(head).gain * scale(part) * learnt.map_or(0.0, |gain| gain[channel].into())
            };
            let constant = |entry: usize| {
                if entry % layout.heads < config.heads { scaling(entry % layout.heads).constant } else { 0.0 }
            };
            let stage = StageKind::HeadNorm.in_layer(layer);
            Ok::<_, CircuitError>(HeadNorm {
                scales: (0..config.heads).map(|head| scaling(head).scale).collect(),
                inverse_root: inverse_root(stage, Interval::new(1.0, ratio), 1.0)?,
                constants: (0..order.len()).map(constant).collect(),
                gains: arranged(&gain),
            })
        };
        let head_norms = match &ranges.head_squares {
            Some([query, key]) => {
                Some([head_norm(QUERY, query, widest(query))?, head_norm(KEY, key, widest(key))?])
            }
            None => None,
        };
        let first_key_norms = match ranges.head_squares.as_ref().zip(source.position_zero) {
            Some(([_, later], ranges)) => {
                let first = &ranges.key_squares[layer];
                let norm = |squares: &[Interval]| {
                    head_norm(KEY, squares, widest(first).max(widest(later)))
                        .map_err(CircuitError::at_position_zero)
                };
                Some([norm(first)?, norm(later)?])
            }
            None => None,
        };

        let joined = |layer: &Layer| {
            let parts = [&layer.query, &layer.key, &layer.value];
            let row = |of: &dyn Fn(&Linear) -> &[f32]| {
                let entries = (0..3).flat_map(|part| order.iter().map(move |at| (part, *at)));
                let entry = |(part, at): (usize, Option<(usize, usize)>)| {
                    at.map_or(0.0, |(head, channel)| {
                        let norm = head_norms.as_ref().and_then(|norms| norms.get(part));
                        let factor = norm.map_or(scale(part), |norm| norm.scales[head]);
                        of(parts[part])[owner(part, head) * head_dim + channel] * factor as f32
                    })
                };
                entries.map(entry).collect::<Vec<f32>>()
            };
            let data = (0..config.hidden_size).flat_map(|at| row(&|linear| linear.weight.row(at))).collect();
            Linear {
                weight: Matrix { rows: config.hidden_size, columns: 3 * order.len(), data },
                bias: row(&|linear| &linear.bias),
            }
        };
        let linear = weights.map(|layer| (joined(layer), &layer.attention_norm));
        let matrix = InputProjection::new(norm, 3 * order.len(), linear, 1.0, 0.0);
        Ok(Self {
            carrier: Carrier::new(norm, layout, &[&matrix.weights]).filter(|_| head_norms.is_none()),
            matrix,
            layer,
            angles: config.rotary.as_ref().map_or_else(Default::default, |angles| {
                arranged(&|_, channel| angles[channel % angles.len()])
            }),
            head_norms,
            first_key_norms,
            key_shift: arranged(&|head, channel| ranges.key_shift[head * head_dim + channel]),
        })
    }

    /// For each block: the query, and the key and the value in their stripes with zeros around them.
    pub fn apply(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        stream: &Stream,
        hidden: Option<&mut HiddenLength>,
    ) -> Vec<[Value; 3]> {
        let stage = StageKind::AttentionScores.in_layer(self.layer);
        let mut hidden = hidden.filter(|_| !self.angles.is_empty());
        let mut turn =
            |g: &mut Graph, block| hidden.as_mut().map(|hidden| hidden.turn(g, block, &self.angles));
        if let (Stream::Steady { .. }, Some(carrier)) = (stream, &self.carrier) {
            // Layers share the angles, so they must not be part of a choice.
            g.enter(stage);
            let (block, turn) = (blocks[0], turn(g, blocks[0]));
            let of_carried = |g: &mut Graph, Carried { vector, factor, .. }: Carried| {
                self.finish(g, block, Some(carrier), [(vector, factor); 3], turn).to_vec()
            };
            let of_normed = |g: &mut Graph, x: Normed| self.of_normed(g, blocks, &[x], |_, _| turn).concat();
            if let Some(parts) = stream.carried(g, (block, stage), Some(carrier), of_carried, of_normed) {
                return parts.as_chunks().0.to_vec();
            }
        }
        let x = stream.normed(g, blocks);
        g.enter(stage);
        self.of_normed(g, blocks, &x, turn)
    }

    /// `turn` gives the cosines and the sines of a block whose positions are hidden.
    fn of_normed(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        x: &[Normed],
        mut turn: impl FnMut(&mut Graph, PackingLayout) -> Option<[Value; 2]>,
    ) -> Vec<[Value; 3]> {
        let period = blocks[0].layout.period();
        let residuals = Vec::from_iter(x.iter().map(|x| x.residual));
        let mut parts = blocks[0].read(g, &residuals, &self.matrix.weights, period);
        let mut factors = Vec::from_iter(x.iter().map(|x| [x.factor; 3]));
        if self.head_norms.is_some() {
            let roots = [QUERY, KEY].map(|part| self.head_factors(g, blocks, part, &mut parts, x)).concat();
            for (index, root) in g.fallback_candidate(&roots).into_iter().enumerate() {
                factors[index % blocks.len()][index / blocks.len()] = root;
            }
        }
        let of_block = |((&block, parts), factors): ((&PackingLayout, Vec<Value>), [Value; 3])| {
            let turn = turn(g, block);
            self.finish(g, block, None, [QUERY, KEY, VALUE].map(|part| (parts[part], factors[part])), turn)
        };
        blocks.iter().zip(parts).zip(factors).map(of_block).collect()
    }

    /// Turns each part, multiplies it by its factor and adds its bias. With a `carrier`, each is the whole carried vector.
    fn finish(
        &self,
        g: &mut Graph,
        block: PackingLayout,
        carrier: Option<&Carrier>,
        parts: [(Value, Value); 3],
        turn: Option<[Value; 2]>,
    ) -> [Value; 3] {
        [(QUERY, block), (KEY, block.as_token_block()), (VALUE, block.as_token_block())].map(
            |(part, target)| {
                // Masks go on before the factor, which is still being computed, so they add no depth.
                let ((x, factor), turn) = (parts[part], turn.filter(|_| part != VALUE));
                let turned = self.turn(g, [block, target], part, (x, carrier), turn);
                let period = block.layout.period();
                let copies = carrier.filter(|_| part == QUERY).map_or(1, |carrier| carrier.period() / period);
                let normed = g.apply(Op::Products(sum_rotations(period as isize, copies)), &[turned, factor]);
                self.add_bias(g, target, part, normed, turn)
            },
        )
    }

    /// A part's norm at position 0, and at the other positions of the pass that `block` is in. A pass has one series.
    fn head_norms(&self, block: PackingLayout, part: usize) -> Option<[&HeadNorm; 2]> {
        match &self.first_key_norms {
            Some(norms) if block.pass_has_position_zero && part == KEY => Some(norms.each_ref()),
            _ => self.head_norms.as_ref()?.get(part).map(|norm| [norm; 2]),
        }
    }

    /// Finishes the query or the key of each block with the stream's factor and its bias, and gives the factors of its head
    /// norm.
    fn head_factors(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        part: usize,
        parts: &mut [Vec<Value>],
        x: &[Normed],
    ) -> Vec<Value> {
        let (period, heads) = (blocks[0].layout.period(), blocks[0].layout.heads);
        let norms = self.head_norms(blocks[0], part).expect("the part has a norm");
        let in_matrix = &self.head_norms.as_ref().expect("the part has a norm")[part].scales;
        let ratio =
            |norm: &HeadNorm| Vec::from_iter(norm.scales.iter().zip(in_matrix).map(|(own, base)| own / base));
        let (mut ratios, mut constants) = (norms.map(ratio), norms.map(|norm| norm.constants.clone()));
        if part == QUERY {
            // Position 0 has no use for its query, whose range is unknown. It becomes zero, in the middle of the series.
            (ratios[0], constants[0]) = (Vec::new(), Arc::new([]));
        }
        let ratios = Arc::new(ratios);
        let mut arguments = Vec::new();
        for ((&block, parts), x) in blocks.iter().zip(parts).zip(x) {
            let (ratios, constants, bias) = (ratios.clone(), constants.clone(), self.matrix.bias.clone());
            let ratio = move |position: usize, entry: usize| {
                ratios[usize::from(position > 0)].get(entry % heads).copied().unwrap_or(0.0)
            };
            if blocks[0].has_position_zero() {
                parts[part] = g.multiply_plaintext(parts[part], block.plaintext(period, ratio.clone()));
            }
            let normed = g.multiply(parts[part], x.factor);
            let bias = move |position, entry| ratio(position, entry) * bias[part * period + entry];
            parts[part] = g.add_plaintext(normed, block.plaintext(period, bias));
            let squares = block.within_stripes(heads, 1.0).of_squares(g, &[parts[part]]);
            let constant = move |position: usize, entry: usize| {
                constants[usize::from(position > 0)].get(entry).copied().unwrap_or(0.0)
            };
            let t = g.add_plaintext(squares, block.plaintext(period, constant));
            arguments.push((block.each_head(in_matrix.len()), t));
        }
        norms[1].inverse_root.apply_all(g, &arguments, 1)
    }

    /// At a position and an entry: the factors of the entry itself and of the one half a period away. If the position
    /// `is_hidden`, they lack its cosine and its sine.
    fn turning(
        &self,
        target: PackingLayout,
        part: usize,
        is_hidden: bool,
    ) -> impl Fn(usize, usize) -> [f64; 2] + Clone + use<> {
        let angles = if part == VALUE { Default::default() } else { self.angles.clone() };
        let half = target.layout.period() / 2;
        let gains = self.head_norms(target, part).map(|norms| norms.map(|norm| norm.gains.clone()));
        move |position, entry| {
            let gain =
                |entry: usize| gains.as_ref().map_or(1.0, |gains| gains[usize::from(position > 0)][entry]);
            let (sin, cos) = match angles.get(entry) {
                Some(_) if is_hidden => (1.0, 1.0),
                Some(angle) => (angle * position as f64).sin_cos(),
                None => (0.0, 1.0),
            };
            [cos * gain(entry), if entry < half { -sin } else { sin } * gain(entry ^ half)]
        }
    }

    /// `x` after its gains and its rotary embedding, in the stripes of `target`. `turn` has the cosines and the sines of a
    /// hidden position. A carried query is left in the first stripe of each of the carrier's periods.
    fn turn(
        &self,
        g: &mut Graph,
        [packing, target]: [PackingLayout; 2],
        part: usize,
        (x, carrier): (Value, Option<&Carrier>),
        turn: Option<[Value; 2]>,
    ) -> Value {
        let (period, is_rotary) = (packing.layout.period(), part != VALUE && !self.angles.is_empty());
        // Only a decode pass must confine its key and its value to one stripe.
        let is_masked = is_rotary || carrier.is_some() || self.head_norms(packing, part).is_some();
        if packing.form == target.form && !is_masked {
            return x;
        }
        let (turning, half) = (self.turning(target, part, turn.is_some()), period / 2);
        let mut term = |step: isize, side: usize, entries: std::ops::Range<usize>| {
            // Where the first entry's source lies in a period of the carrier, and the stripe that it must reach.
            let source = (part * period) as isize + step;
            let stripe = if part == QUERY { 0 } else { packing.first + packing.layout.gap };
            let to_stripe =
                |own: &Carrier| (source - (stripe * period) as isize).rem_euclid(own.period() as isize);
            let step = carrier.map_or(step, to_stripe);
            let x = if step == 0 { x } else { g.apply(Op::Rotate(step), &[x]) };

            let (turning, lengths) = (turning.clone(), carrier.map(|carrier| carrier.lengths().clone()));
            let length = move |entry: usize| {
                lengths.as_ref().map_or(1.0, |all| all[entry.wrapping_add_signed(source)])
            };
            let at = move |position, entry| {
                if entries.contains(&entry) { turning(position, entry)[side] * length(entry) } else { 0.0 }
            };
            let repeat = carrier.filter(|_| part == QUERY).map_or(period, Carrier::period);
            g.multiply_plaintext(x, target.plaintext(repeat, at))
        };
        let mut terms = vec![term(0, 0, 0..period)];
        // A replicated vector wraps around by itself.
        if is_rotary && packing.form == Form::Decode && carrier.is_none() {
            terms.push(term(half as isize, 1, 0..period));
        } else if is_rotary {
            terms.extend([term(half as isize, 1, 0..half), term(-(half as isize), 1, half..period)]);
        }
        match turn {
            Some([cos, sin]) => {
                let partners = g.sum(&terms[1..]);
                g.apply(Op::Products(Vec::new()), &[terms[0], cos, partners, sin])
            }
            None => g.sum(&terms),
        }
    }

    /// Adds to a part its bias, which turns as the part does, and takes the shift from a key.
    fn add_bias(
        &self,
        g: &mut Graph,
        target: PackingLayout,
        part: usize,
        x: Value,
        turn: Option<[Value; 2]>,
    ) -> Value {
        let period = target.layout.period();
        let is_added = part != VALUE && self.head_norms.is_some();
        let bias = if is_added { Default::default() } else { self.matrix.bias.clone() };
        let turning = self.turning(target, part, turn.is_some());
        let turned = move |position: usize, entry: usize| {
            let bias = |entry: usize| bias.get(part * period + entry).copied().unwrap_or(0.0);
            let [own, other] = turning(position, entry);
            [own * bias(entry), other * bias(entry ^ (period / 2))]
        };
        let mut terms = vec![x];
        for (side, function) in turn.into_iter().flatten().enumerate() {
            let turned = turned.clone();
            let factors = target.plaintext(period, move |position, entry| turned(position, entry)[side]);
            terms.push(g.multiply_plaintext(function, factors));
        }
        let (shift, is_public) = ((part == KEY).then(|| self.key_shift.clone()), turn.is_none());
        let rest = move |position: usize, entry: usize| {
            let bias: f64 = if is_public { turned(position, entry).iter().sum() } else { 0.0 };
            bias - shift.as_ref().map_or(0.0, |shift| shift[entry])
        };
        let sum = g.sum(&terms);
        g.add_plaintext(sum, target.plaintext(period, rest))
    }
}
