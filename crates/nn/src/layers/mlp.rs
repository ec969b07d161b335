//! The feed-forward block, with one Chebyshev series for its function.

use std::sync::Arc;

use hushloop_approx::{Interval, Series};
use hushloop_graph::{Graph, Stage, StageKind, Value};
use hushloop_model::Linear;

use super::carrier::{Carried, Carrier};
use super::norm::{Norm, Normed};
use super::packing::{PackingLayout, regrouped};
use super::source::Source;
use super::stream::Stream;
use super::weights::{InputProjection, OutputProjection};
use crate::CircuitError;

/// The series' absolute error, and that of a gate's, which the other factor multiplies.
const TOLERANCE: f64 = 1.0 / 1024.0;
const GATE_TOLERANCE: f64 = 1.0 / 4096.0;

pub(crate) struct Mlp {
    stage: Stage,
    /// The series' argument.
    input: InputProjection,
    function: Arc<Series>,
    /// The same function for the block with a private position 0, if that position has a range which reaches further.
    position_zero: Option<PositionZeroSeries>,
    /// What a gate multiplies.
    gated: Option<InputProjection>,
    /// Both of those in decode.
    carrier: Option<Carrier>,
    down: OutputProjection,
}

/// A series whose argument is `slope · t + shift`, where `t` is that of the other blocks.
struct PositionZeroSeries {
    slope: f64,
    shift: f64,
    function: Arc<Series>,
}

impl Mlp {
    pub fn new(source: &Source, norm: &Norm, next: &Norm) -> Result<Self, CircuitError> {
        let &Source { config, layer, weights, .. } = source;
        let (stage, hidden) = (StageKind::Mlp.in_layer(layer), source.ranges.hidden);
        let tolerance = if config.gated { GATE_TOLERANCE } else { TOLERANCE };
        let fit = |range: Interval| {
            let series = Series::fit(|x| config.activation.apply(x), range, tolerance);
            series.map(Arc::new).map_err(|error| CircuitError::range(stage, error))
        };
        let at_position_zero = |range: Interval| {
            let (slope, shift) =
                (hidden.width() / range.width(), 2.0 * (hidden.middle() - range.middle()) / range.width());
            fit(range)
                .map(|function| PositionZeroSeries { slope, shift, function })
                .map_err(CircuitError::at_position_zero)
        };
        let read = |linear: Option<&Linear>, factor: f64, constant: f64| {
            InputProjection::new(
                norm,
                config.intermediate_size,
                linear.cloned().zip(weights.map(|layer| &layer.mlp_norm)),
                factor,
                constant,
            )
        };
        let half = hidden.width() / 2.0;
        let first = weights.map(|layer| layer.gate.as_ref().unwrap_or(&layer.up));
        let input = read(first, 1.0 / half, -hidden.middle() / half);
        let gated = config.gated.then(|| read(weights.map(|layer| &layer.up), 1.0, 0.0));
        let matrices = Vec::from_iter([&input].into_iter().chain(&gated).map(|matrix| &matrix.weights));
        Ok(Self {
            stage,
            carrier: Carrier::new(norm, source.layout, &matrices),
            input,
            function: fit(hidden)?,
            position_zero: source
                .position_zero
                .map(|ranges| ranges.hidden[layer])
                .map(|own| Interval::enclosing([own.low, own.high, hidden.low, hidden.high]))
                .filter(|both| both.width() > hidden.width())
                .map(at_position_zero)
                .transpose()?,
            gated,
            down: OutputProjection::new(
                next,
                config.intermediate_size,
                weights.map(|layer| layer.down.clone()),
            ),
        })
    }

    /// The change to the residual stream of each block.
    pub fn apply(&self, g: &mut Graph, blocks: &[PackingLayout], stream: &Stream) -> Vec<Value> {
        let wider = |block: PackingLayout| self.position_zero.as_ref().filter(|_| block.has_position_zero());
        let map = |block| wider(block).map(|series| (series.slope, series.shift));
        let carried = self.carried(g, blocks[0], stream);
        let x = if carried.is_some() { Vec::new() } else { stream.normed(g, blocks) };
        g.enter(self.stage);
        let t = match &carried {
            Some(products) => vec![vec![products[0]]],
            None => self.input.apply_mapped(g, blocks, &x, map),
        }; // [intermediate_size]
        let mut hidden = regrouped(g.bootstrap_candidate(&t.concat(), 1), &t);
        for (&block, pieces) in blocks.iter().zip(&mut hidden) {
            let function = wider(block).map_or(&self.function, |series| &series.function);
            for piece in pieces {
                *piece = g.checked_series(function, *piece, 1);
                if self.gated.is_none() {
                    *piece = block.clear_empty(g, *piece, function.at(0.0));
                }
            }
        }
        if let Some(up) = &self.gated {
            let up = carried.map_or_else(|| up.apply(g, blocks, &x).concat(), |products| vec![products[1]]);
            for (gate, up) in hidden.iter_mut().flatten().zip(up) {
                *gate = g.multiply(*gate, up);
            }
        }
        self.down.apply(g, blocks, hidden) // [hidden_size]
    }

    /// The series' argument, and what a gate multiplies, if they come by the carrier.
    fn carried(&self, g: &mut Graph, block: PackingLayout, stream: &Stream) -> Option<Vec<Value>> {
        let matrices = || [&self.input].into_iter().chain(&self.gated);
        let of_carried = |g: &mut Graph, carried: Carried| {
            matrices()
                .enumerate()
                .map(|(index, matrix)| matrix.apply_carried(g, block, carried, index))
                .collect()
        };
        let of_normed = |g: &mut Graph, x: Normed| {
            matrices().map(|matrix| matrix.apply(g, &[block], &[x])[0][0]).collect()
        };
        stream.carried(g, (block, self.stage), self.carrier.as_ref(), of_carried, of_normed)
    }
}
