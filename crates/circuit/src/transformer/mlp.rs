//! The feed-forward block, with one Chebyshev series for its function.

use std::sync::Arc;

use hushloop_approx::{Interval, Series};
use hushloop_model::{Config, Layer};

use super::norm::{Norm, Normed};
use super::weights::{Reading, finish_reading, from_rows, periodic_patterns, row_pattern, to_rows};
use crate::graph::{Graph, Op, Pattern, Stage, Value};
use crate::linear::LinearMap;
use crate::{CircuitError, Layout};

/// The series' absolute error.
const TOLERANCE: f64 = 1.0 / 1024.0;

pub(super) struct Mlp {
    stage: Stage,
    up: Arc<LinearMap>,
    up_bias: Vec<Pattern>,
    function: Arc<Series>,
    down: Arc<LinearMap>,
    down_bias: Pattern,
}

impl Mlp {
    /// `hidden` holds the function's input.
    pub fn new(
        config: &Config,
        layout: Layout,
        layer: usize,
        weights: &Layer,
        hidden: Interval,
        norm: &Norm,
        next: &Norm,
    ) -> Result<Self, CircuitError> {
        let stage = Stage { layer: Some(layer), name: "MLP" };
        let function = Series::fit(|x| config.activation.apply(x), hidden, TOLERANCE)
            .map_err(|error| CircuitError::range(stage, error))?;
        let half = hidden.width() / 2.0;
        let mut up = Reading::new(&weights.up, &weights.mlp_norm, norm, 1.0 / half);
        up.bias.iter_mut().for_each(|bias| *bias -= hidden.middle() / half);
        Ok(Self {
            stage,
            up: from_rows(layout, layout.period(config.hidden), up.weights),
            up_bias: periodic_patterns(layout, &up.bias),
            function: Arc::new(function),
            down: to_rows(layout, weights.down.weight.clone(), next),
            down_bias: row_pattern(layout, weights.down.bias.clone(), next.scale()),
        })
    }

    /// The change to the residual stream.
    pub fn apply(&self, g: &mut Graph, x: Normed) -> Value {
        g.enter(self.stage);
        let up = g.push(Op::Linear(self.up.clone()), &[x.residual]); // periodic [hidden]
        let t: Vec<_> =
            up.iter().zip(&self.up_bias).map(|(&up, bias)| finish_reading(g, up, x.factor, bias)).collect();
        let t = g.site(&t, 1);
        let hidden: Vec<_> = t.iter().map(|&t| g.apply(Op::Series(self.function.clone()), &[t])).collect();
        let down = g.apply(Op::Linear(self.down.clone()), &hidden); // rows [width]
        g.apply(Op::AddPattern(self.down_bias.clone()), &[down])
    }
}
