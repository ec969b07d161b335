//! The feed-forward block, with one Chebyshev series for its function.

use std::sync::Arc;

use hushloop_approx::{Interval, Series};
use hushloop_graph::{Graph, Op, Stage, StageKind, Value};
use hushloop_model::Linear;

use super::norm::{Norm, Normed};
use super::packing::PackingLayout;
use super::source::Source;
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
    /// The same function on the range of position 0, if that is private.
    position_zero: Option<PositionZeroSeries>,
    /// What a gate multiplies.
    gated: Option<InputProjection>,
    down: OutputProjection,
}

/// A series whose argument is `slope · t + shift`, where `t` is that of the later positions.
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
        Ok(Self {
            stage,
            input: read(
                weights.map(|layer| layer.gate.as_ref().unwrap_or(&layer.up)),
                1.0 / half,
                -hidden.middle() / half,
            ),
            function: fit(hidden)?,
            position_zero: source
                .position_zero
                .map(|ranges| at_position_zero(ranges.hidden[layer]))
                .transpose()?,
            gated: config.gated.then(|| read(weights.map(|layer| &layer.up), 1.0, 0.0)),
            down: OutputProjection::new(
                next,
                config.intermediate_size,
                weights.map(|layer| layer.down.clone()),
            ),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, x: Normed) -> Value {
        g.enter(self.stage);
        let (mut t, mut function) = (self.input.apply(g, packing, x), &self.function); // [intermediate_size]
        if let Some(position_zero) = self.position_zero.as_ref().filter(|_| packing.is_position_zero()) {
            // Entries past the last hold zero, which is in every range, so they are not shifted.
            let (intermediate_size, shift) = (self.input.weights.columns, position_zero.shift);
            let period = packing.period(intermediate_size);
            for (piece, t) in t.iter_mut().enumerate() {
                let shifts =
                    move |_, entry| if piece * period + entry < intermediate_size { shift } else { 0.0 };
                let scaled = g.apply(Op::Scale(position_zero.slope), &[*t]);
                *t = g.add_plaintext(scaled, packing.plaintext(period, shifts));
            }
            function = &position_zero.function;
        }
        let t = g.bootstrap_candidate(&t, 1);
        let hidden: Vec<_> = t.iter().map(|&t| g.checked_series(function, t, 1)).collect();
        let hidden: Vec<_> = match &self.gated {
            Some(up) => up
                .apply(g, packing, x)
                .into_iter()
                .zip(hidden)
                .map(|(up, gate)| g.multiply(gate, up))
                .collect(),
            None => hidden.into_iter().map(|piece| packing.clear_empty(g, piece, function.at(0.0))).collect(),
        };
        self.down.apply(g, packing, &hidden) // [hidden_size]
    }
}
