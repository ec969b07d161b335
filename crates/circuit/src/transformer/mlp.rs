//! The feed-forward block, with one Chebyshev series for its function.

use std::sync::Arc;

use hushloop_approx::Series;
use hushloop_model::Linear;

use super::Source;
use super::frame::Frame;
use super::norm::{Norm, Normed};
use super::weights::{Reading, Writing};
use crate::CircuitError;
use crate::graph::{Graph, Stage, Value};

/// The series' absolute error, and that of a gate's, which the other factor multiplies.
const TOLERANCE: f64 = 1.0 / 1024.0;
const GATE_TOLERANCE: f64 = 1.0 / 4096.0;

pub(super) struct Mlp {
    stage: Stage,
    /// The series' argument.
    input: Reading,
    function: Arc<Series>,
    /// What a gate multiplies.
    gated: Option<Reading>,
    down: Writing,
}

impl Mlp {
    pub fn new(source: &Source, norm: &Norm, next: &Norm) -> Result<Self, CircuitError> {
        let &Source { config, layer, weights, .. } = source;
        let (stage, hidden) = (Stage { layer: Some(layer), name: "MLP" }, source.ranges.hidden);
        let tolerance = if config.gated { GATE_TOLERANCE } else { TOLERANCE };
        let function = Series::fit(|x| config.activation.apply(x), hidden, tolerance)
            .map_err(|error| CircuitError::range(stage, error))?;
        let read = |linear: Option<&Linear>, factor: f64, constant: f64| {
            Reading::new(
                norm,
                config.hidden,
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
            function: Arc::new(function),
            gated: config.gated.then(|| read(weights.map(|layer| &layer.up), 1.0, 0.0)),
            down: Writing::new(next, config.hidden, weights.map(|layer| layer.down.clone())),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, frame: Frame, x: Normed) -> Value {
        g.enter(self.stage);
        let t = self.input.apply(g, frame, x); // [hidden]
        let t = g.site(&t, 1);
        let hidden: Vec<_> = t.iter().map(|&t| g.watched_series(&self.function, t, 1)).collect();
        let hidden: Vec<_> = match &self.gated {
            Some(up) => {
                up.apply(g, frame, x).into_iter().zip(hidden).map(|(up, gate)| g.multiply(gate, up)).collect()
            }
            None => {
                hidden.into_iter().map(|piece| frame.clear_empty(g, piece, self.function.at(0.0))).collect()
            }
        };
        self.down.apply(g, frame, &hidden) // [width]
    }
}
