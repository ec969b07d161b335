//! Layer normalisation, as one factor that is applied after the next matrix.

use std::sync::Arc;

use hushloop_approx::{Interval, Series};
use hushloop_model::Config;

use crate::graph::{Graph, Op, Stage, Value, fold_steps};
use crate::{CircuitError, Layout};

/// The relative error of the factor. It enters an attention score twice, and scores reach the hundreds.
const TOLERANCE: f64 = 1.0 / 4096.0;

/// Most channels are far under 1, but a few outliers come near it.
const BOOST: u32 = 4;

/// The residual stream and the factor that would normalise it.
#[derive(Clone, Copy)]
pub(super) struct Normed {
    pub residual: Value,
    /// In every slot: `sqrt(lowest variance / variance)`, which is at most 1.
    pub factor: Value,
}

pub(super) struct Norm {
    stage: Stage,
    layout: Layout,
    scale: f64,
    gain: f64,
    /// Turns the stream's sum of squares into the series' argument.
    constant: f64,
    inverse_root: Arc<Series>,
}

impl Norm {
    /// The norm at `site`, in the model's order, for a variance plus epsilon in `variance`.
    pub fn new(
        config: &Config,
        layout: Layout,
        site: usize,
        variance: Interval,
    ) -> Result<Self, CircuitError> {
        let stage = match (site / 2, site % 2) {
            (layer, _) if layer == config.layers => Stage { layer: None, name: "final norm" },
            (layer, half) => Stage { layer: Some(layer), name: ["attention norm", "MLP norm"][half] },
        };
        let inverse_root = Series::fit_relative(|x| (variance.low / x).sqrt(), variance, TOLERANCE)
            .map_err(|error| CircuitError::range(stage, error))?;
        let scale = (2.0 / (config.width as f64 * variance.width())).sqrt();
        Ok(Self {
            stage,
            layout,
            scale,
            gain: 1.0 / (scale * variance.low.sqrt()),
            constant: 2.0 * (f64::from(config.norm_epsilon) - variance.low) / variance.width() - 1.0,
            inverse_root: Arc::new(inverse_root),
        })
    }

    /// The stream arrives multiplied by this, so that its sum of squares spans the series' interval as it is.
    pub fn scale(&self) -> f64 {
        self.scale
    }

    /// Residual times factor times this has unit variance.
    pub fn gain(&self) -> f64 {
        self.gain
    }

    /// `x` is in row form and has mean zero.
    pub fn apply(&self, g: &mut Graph, x: Value) -> Normed {
        g.enter(self.stage);
        let residual = g.site(&[x], BOOST)[0];
        let channels = fold_steps(self.layout.lanes as isize, self.layout.slots / self.layout.lanes);
        let squares = g.apply(Op::Products(channels), &[residual, residual]);
        let t = g.apply(Op::Affine { factor: 1, constant: self.constant }, &[squares]);
        let factor = g.apply(Op::Series(self.inverse_root.clone()), &[t]);
        Normed { residual, factor: g.fallback_site(&[factor])[0] }
    }
}
