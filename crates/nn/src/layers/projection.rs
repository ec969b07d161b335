//! The query, the key and the value of a pass, with their head norms and rotary embedding.
//!
//! Every query head gets its own copy of the key and the value that it shares, so that all three line up.

use std::sync::Arc;

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, Op, StageKind, Value};
use hushloop_model::{Layer, Linear, Matrix};

use super::inverse::Inverse;
use super::norm::{ActivationScale, Norm, Normed, inverse_root};
use super::packing::PackingLayout;
use super::source::Source;
use super::weights::InputProjection;
use crate::CircuitError;
use crate::layout::attention_order;

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

pub(crate) struct QkvProjection {
    /// Three periods: the query, the key and the value.
    matrix: InputProjection,
    /// For each entry of a period, the angle by which each position turns it. Empty if none does.
    angles: Arc<[f64]>,
    head_norms: Option<[HeadNorm; 2]>,
    /// The key's norm at a private position 0, and for each entry of a period its scale over the matrix's.
    first_key_norm: Option<(HeadNorm, Arc<[f64]>)>,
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
        let head_norm = |part: usize, squares: &[Interval]| {
            let ratio = squares.iter().map(|range| range.high / range.low).fold(1.0, f64::max);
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
            Some([query, key]) => Some([head_norm(QUERY, query)?, head_norm(KEY, key)?]),
            None => None,
        };
        let first_key_norm = match head_norms.as_ref().zip(source.position_zero) {
            Some(([_, later], ranges)) => {
                let own =
                    head_norm(KEY, &ranges.key_squares[layer]).map_err(CircuitError::at_position_zero)?;
                let ratios = arranged(&|head, _| own.scales[head] / later.scales[head]);
                Some((own, ratios))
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
        Ok(Self {
            matrix: InputProjection::new(norm, 3 * order.len(), linear, 1.0, 0.0),
            angles: config.rotary.as_ref().map_or_else(Default::default, |angles| {
                arranged(&|_, channel| angles[channel % angles.len()])
            }),
            head_norms,
            first_key_norm,
            key_shift: arranged(&|head, channel| ranges.key_shift[head * head_dim + channel]),
        })
    }

    /// The query, and the key and the value in their stripes with zeros around them.
    ///
    /// Position 0 attends only to itself, so it has no use for a query. It gets its value in that form instead.
    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, x: Normed) -> [Value; 3] {
        let period = packing.layout.period();
        let mut parts = packing.read(g, x.residual, &self.matrix.weights, period);
        let mut factors = [x.factor; 3];
        if self.head_norms.is_some() {
            let normed = if packing.is_position_zero() { KEY..VALUE } else { QUERY..VALUE };
            let roots =
                normed.clone().map(|part| self.head_factor(g, packing, part, &mut parts[part], x.factor));
            let roots: Vec<Value> = roots.collect();
            factors[normed].copy_from_slice(&g.fallback_candidate(&roots));
        }
        let first = if packing.is_position_zero() { VALUE } else { QUERY };
        [(first, packing), (KEY, packing.as_token_block()), (VALUE, packing.as_token_block())].map(
            |(part, target)| {
                // Masks go on before the factor, which is still being computed, so they add no depth.
                let turned = self.turn(g, packing, target, part, parts[part]);
                let normed = g.multiply(turned, factors[part]);
                g.add_plaintext(normed, target.plaintext(period, self.bias(packing, part, period)))
            },
        )
    }

    fn head_norm(&self, packing: PackingLayout, part: usize) -> Option<&HeadNorm> {
        match &self.first_key_norm {
            Some((norm, _)) if packing.is_position_zero() && part == KEY => Some(norm),
            _ => self.head_norms.as_ref()?.get(part),
        }
    }

    /// Finishes the query or the key `x` with the stream's `factor` and its bias, and gives its head norm's factor.
    fn head_factor(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        part: usize,
        x: &mut Value,
        factor: Value,
    ) -> Value {
        let (period, norm) =
            (packing.layout.period(), self.head_norm(packing, part).expect("the part has a norm"));
        let mut bias: Arc<[f64]> =
            self.matrix.bias.iter().skip(part * period).take(period).copied().collect();
        if let Some((_, ratios)) = self.first_key_norm.as_ref().filter(|_| packing.is_position_zero()) {
            *x = g.multiply_plaintext(*x, packing.piece(period, 0, ratios));
            bias = bias.iter().zip(ratios.iter()).map(|(bias, ratio)| bias * ratio).collect();
        }
        let normed = g.multiply(*x, factor);
        *x = g.add_plaintext(normed, packing.piece(period, 0, &bias));
        let squares = packing.within_stripes(packing.layout.heads).of_squares(g, &[*x]);
        let t = g.add_plaintext(squares, packing.piece(period, 0, &norm.constants));
        norm.inverse_root.apply(g, &packing.each_head(norm.scales.len()), t, 1)
    }

    /// At a position and an entry: the factors of the entry itself and of the one half a period away.
    fn turning(
        &self,
        packing: PackingLayout,
        part: usize,
        period: usize,
    ) -> impl Fn(usize, usize) -> [f64; 2] + Clone + use<> {
        let angles = if part == VALUE { Default::default() } else { self.angles.clone() };
        let gains = self.head_norm(packing, part).map(|norm| norm.gains.clone());
        move |position, entry| {
            let gain = |entry: usize| gains.as_ref().map_or(1.0, |gains| gains[entry]);
            let (sin, cos) =
                angles.get(entry).map_or((0.0, 1.0), |angle| (angle * position as f64).sin_cos());
            [cos * gain(entry), if entry < period / 2 { -sin } else { sin } * gain(entry ^ (period / 2))]
        }
    }

    /// `x` after its gains and its rotary embedding, in the stripes of `target`.
    fn turn(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        target: PackingLayout,
        part: usize,
        x: Value,
    ) -> Value {
        let (period, is_rotary) = (packing.layout.period(), part != VALUE && !self.angles.is_empty());
        if part == QUERY && !is_rotary && self.head_norms.is_none() {
            return x;
        }
        let (turning, half) = (self.turning(packing, part, period), period / 2);
        let mut term = |step: isize, side: usize, entries: std::ops::Range<usize>| {
            let (x, turning) = (if step == 0 { x } else { g.apply(Op::Rotate(step), &[x]) }, turning.clone());
            let at = move |position, entry| {
                if entries.contains(&entry) { turning(position, entry)[side] } else { 0.0 }
            };
            g.multiply_plaintext(x, target.plaintext(period, at))
        };
        let mut terms = vec![term(0, 0, 0..period)];
        match packing.form {
            Form::Decode if is_rotary => terms.push(term(half as isize, 1, 0..period)),
            Form::Prefill if is_rotary => {
                terms.extend([term(half as isize, 1, 0..half), term(-(half as isize), 1, half..period)])
            }
            _ => {}
        }
        g.sum(&terms)
    }

    /// What is still to be added to a part at a position and an entry.
    fn bias(
        &self,
        packing: PackingLayout,
        part: usize,
        period: usize,
    ) -> impl Fn(usize, usize) -> f64 + use<> {
        let is_added = part != VALUE && self.head_norms.is_some();
        let bias = if is_added { Default::default() } else { self.matrix.bias.clone() };
        let (turning, shift) =
            (self.turning(packing, part, period), (part == KEY).then(|| self.key_shift.clone()));
        move |position, entry| {
            let bias = |entry: usize| bias.get(part * period + entry).copied().unwrap_or(0.0);
            let [own, other] = turning(position, entry);
            own * bias(entry) + other * bias(entry ^ (period / 2))
                - shift.as_ref().map_or(0.0, |shift| shift[entry])
        }
    }
}
