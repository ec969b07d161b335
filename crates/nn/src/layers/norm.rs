//! Layer and RMS normalisation, as one factor that is applied after the next matrix.

use hushloop_approx::Interval;
use hushloop_graph::{Graph, Op, Stage, StageKind, Value};
use hushloop_model::{Config, NormKind};

use super::inverse::{Inverse, Root};
use super::packing::PackingLayout;
use crate::CircuitError;

/// The relative error of the factor. It enters an attention score twice, and scores reach the hundreds.
const TOLERANCE: f64 = 1.0 / 4096.0;

/// Most channels are far under 1, but a few outliers come near it.
pub(crate) const PRESCALE: u32 = 4;

/// The residual stream and the factor that would normalise it.
#[derive(Clone, Copy)]
pub(crate) struct Normed {
    pub residual: Value,
    /// In every slot of a position: `sqrt(lowest variance / variance)`, which is at most 1. At position 0 it also
    /// makes up for that position's unit.
    pub factor: Value,
}

/// How a vector is scaled so that its sum of squares spans a series' interval as it is.
#[derive(Clone, Copy)]
pub(crate) struct ActivationScale {
    /// The vector arrives multiplied by this.
    pub scale: f64,
    /// Turns its sum of squares into the series' argument.
    pub constant: f64,
    /// The vector times the series times this has unit variance.
    pub gain: f64,
}

impl ActivationScale {
    /// For `hidden_size` channels whose variance plus `epsilon` lies in `variance`.
    pub fn new(hidden_size: usize, epsilon: f32, variance: Interval) -> Self {
        let scale = (2.0 / (hidden_size as f64 * variance.width())).sqrt();
        let constant = 2.0 * (f64::from(epsilon) - variance.low) / variance.width() - 1.0;
        Self { scale, constant, gain: 1.0 / (scale * variance.low.sqrt()) }
    }
}

/// `top · sqrt(low / variance)`.
pub(crate) fn inverse_root(stage: Stage, variance: Interval, top: f64) -> Result<Inverse, CircuitError> {
    Inverse::new(Root::Square, variance, top, TOLERANCE).map_err(|error| CircuitError::range(stage, error))
}

pub(crate) struct Norm {
    stage: Stage,
    hidden_size: usize,
    kind: NormKind,
    /// The matrices are scaled for this one.
    scaling: ActivationScale,
    inverse_root: Inverse,
    /// The same two for position 0, if that is private.
    position_zero: Option<(ActivationScale, Inverse)>,
}

impl Norm {
    /// The norm at `norm_index`, in the model's order, for a variance plus epsilon in `variance`, or at position 0 in `position_zero`.
    pub fn new(
        config: &Config,
        norm_index: usize,
        variance: Interval,
        position_zero: Option<Interval>,
    ) -> Result<Self, CircuitError> {
        let stage = match (norm_index / 2, norm_index % 2) {
            (layer, _) if layer == config.layers => StageKind::FinalNorm.outside_layers(),
            (layer, half) => [StageKind::AttentionNorm, StageKind::MlpNorm][half].in_layer(layer),
        };
        let scaling = ActivationScale::new(config.hidden_size, config.norm_epsilon, variance);
        let at_position_zero = |variance: Interval| {
            let own = ActivationScale::new(config.hidden_size, config.norm_epsilon, variance);
            inverse_root(stage, variance, own.gain / scaling.gain).map(|inverse| (own, inverse))
        };
        Ok(Self {
            stage,
            hidden_size: config.hidden_size,
            kind: config.norm,
            scaling,
            inverse_root: inverse_root(stage, variance, 1.0)?,
            position_zero: position_zero
                .map(at_position_zero)
                .transpose()
                .map_err(CircuitError::at_position_zero)?,
        })
    }

    fn at(&self, packing: PackingLayout) -> (&ActivationScale, &Inverse) {
        match &self.position_zero {
            Some((scaling, inverse_root)) if packing.is_position_zero() => (scaling, inverse_root),
            _ => (&self.scaling, &self.inverse_root),
        }
    }

    pub fn hidden_size(&self) -> usize {
        self.hidden_size
    }

    pub fn gain(&self) -> f64 {
        self.scaling.gain
    }

    /// Brings a change of the residual stream to this norm's unit.
    ///
    /// If every norm subtracts the mean, the stream may as well never have one.
    pub fn convert(&self, channels: &mut [f32]) {
        if self.kind == NormKind::Layer {
            centre(channels);
        }
        channels.iter_mut().for_each(|x| *x = (f64::from(*x) * self.scaling.scale) as f32);
    }

    /// Brings what a matrix wrote for this norm to the unit of the frame's positions.
    pub fn received(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Value {
        if packing.is_position_zero() {
            g.apply(Op::Scale(self.at(packing).0.scale / self.scaling.scale), &[x])
        } else {
            x
        }
    }

    /// Adds a change that a matrix wrote for this norm to the stream that passed `previous`.
    pub fn add(
        &self,
        g: &mut Graph,
        packing: PackingLayout,
        previous: &Norm,
        residual: Value,
        change: Value,
    ) -> Value {
        let residual =
            g.apply(Op::Scale(self.at(packing).0.scale / previous.at(packing).0.scale), &[residual]);
        let change = self.received(g, packing, change);
        g.sum(&[residual, change])
    }

    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Normed {
        g.enter(self.stage);
        let (scaling, inverse_root) = self.at(packing);
        let variance = |g: &mut Graph, x: Value| {
            let squares = packing.channels().of_squares(g, &[x]);
            packing.add_constant(g, squares, scaling.constant)
        };
        let by_series = |g: &mut Graph, series: &_| {
            let residual = g.bootstrap_candidate(&[x], PRESCALE)[0];
            let t = variance(g, residual);
            let factor = g.checked_series(series, t, 1);
            vec![g.fallback_candidate(&[factor])[0], residual]
        };
        // The trip refreshes the stream too. The check then reads that, so the input needs no level for it.
        let by_table = |g: &mut Graph| {
            let (x, owners) = (g.bootstrap_candidate(&[x], PRESCALE)[0], packing.each_position());
            let t = variance(g, x);
            let results = g.push(inverse_root.lookup(&owners, PRESCALE), &[t, x]);
            let t = variance(g, results[1]);
            inverse_root.check(g, &owners, t, results[0]);
            results
        };
        let results = inverse_root.either(g, by_series, by_table);
        Normed { factor: results[0], residual: results[1] }
    }
}

/// Subtracts the mean.
pub(crate) fn centre(values: &mut [f32]) {
    let mean = values.iter().map(|&x| f64::from(x)).sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|x| *x = (f64::from(*x) - mean) as f32);
}
