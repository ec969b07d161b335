//! LayerNorm and RMSNorm.
//!
//! Both compute `γ ⊙ x / sqrt(v) + β`, where `v = Σ x² / hidden_size + ε`. LayerNorm first subtracts the mean of `x`.
//! Nearly all of that is moved into the weights, where it costs no depth:
//!
//! - Every matrix that writes to the residual stream has its mean removed beforehand, so the stream never has one.
//! - `γ` and `β` are merged into the matrix that reads the result: see [`super::weights`].
//! - The stream is kept multiplied by an [`ActivationScale`]. Its sum of squares plus a constant is then already
//!   the point `t` of [-1, 1] that stands for `v` in its calibrated range `[low, high]`.
//!
//! What is left to do under encryption is one factor for each position, `sqrt(low / v)`, from a Chebyshev series in
//! `t` or from a lookup table. A scalar commutes with a matrix, so the factor is applied after the next matrix
//! product, and the two are computed side by side.

use hushloop_approx::Interval;
use hushloop_graph::{Graph, Op, Stage, StageKind, Value};
use hushloop_model::{Config, NormKind};

use super::inverse::{Inverse, Root};
use super::packing::PackingLayout;
use crate::CircuitError;

/// The relative error of the factor. It enters an attention score twice, and scores reach the hundreds.
const TOLERANCE: f64 = 1.0 / 4096.0;

/// The pre-bootstrap scale of the residual stream. Most channels are far under 1, but a few outliers come near it.
pub(crate) const PRESCALE: u32 = 4;

/// The residual stream and the factor that would normalise it.
#[derive(Clone, Copy)]
pub(crate) struct Normed {
    pub residual: Value,
    /// `sqrt(low / v)` in every slot of a position, which is at most 1. At position 0 it also makes up for that
    /// position's different activation scale.
    pub factor: Value,
}

/// The scale at which a vector reaches its norm.
///
/// With `scale = sqrt(2 / (hidden_size · (high - low)))`, the sum of the scaled squares plus `constant` runs from -1
/// to 1 as `v` runs from `low` to `high`. So the series' argument takes no multiplication, which saves a level.
#[derive(Clone, Copy)]
pub(crate) struct ActivationScale {
    /// The vector arrives multiplied by this.
    pub scale: f64,
    /// Turns its sum of squares into the series' argument.
    pub constant: f64,
    /// The scaled vector times `sqrt(low / v)` times this is the normalised vector. It is merged into the next
    /// matrix.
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

/// The function `top · sqrt(low / v)` for `v` in `variance`.
pub(crate) fn inverse_root(stage: Stage, variance: Interval, top: f64) -> Result<Inverse, CircuitError> {
    Inverse::new(Root::Square, variance, top, TOLERANCE).map_err(|error| CircuitError::range(stage, error))
}

/// One norm on the residual stream.
pub(crate) struct Norm {
    stage: Stage,
    hidden_size: usize,
    kind: NormKind,
    /// The scale of ordinary positions, for which the matrices are prepared.
    scaling: ActivationScale,
    inverse_root: Inverse,
    /// The same two for position 0, if that is private.
    position_zero: Option<(ActivationScale, Inverse)>,
}

impl Norm {
    /// Norm number `norm_index`, counted in the model's order. `variance` is the calibrated range of `v`, and
    /// `position_zero` is its range at a private position 0.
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

    /// The scale and the factor's function for the positions of this pass.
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

    /// Prepares weights that write to the residual stream before this norm: removes their mean if the norm would,
    /// and multiplies them by its activation scale.
    pub fn convert(&self, channels: &mut [f32]) {
        if self.kind == NormKind::Layer {
            centre(channels);
        }
        channels.iter_mut().for_each(|x| *x = (f64::from(*x) * self.scaling.scale) as f32);
    }

    /// Rescales a matrix's output for position 0, whose activation scale is not the one that is merged into the
    /// weights. Other positions need nothing.
    pub fn received(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Value {
        if packing.is_position_zero() {
            g.apply(Op::Scale(self.at(packing).0.scale / self.scaling.scale), &[x])
        } else {
            x
        }
    }

    /// The residual connection `residual + change`, at this norm's activation scale. `residual` still has the scale
    /// of the `previous` norm, and `change` comes from [converted](Self::convert) weights.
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

    /// Computes the factor that normalises the residual stream `x`, in whichever of two ways the planner chooses.
    pub fn apply(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Normed {
        g.enter(self.stage);
        let (scaling, inverse_root) = self.at(packing);
        let series_argument = |g: &mut Graph, x: Value| {
            let squares = packing.channels().of_squares(g, &[x]);
            packing.add_constant(g, squares, scaling.constant)
        };
        let by_series = |g: &mut Graph, series: &_| {
            let residual = g.bootstrap_candidate(&[x], PRESCALE)[0];
            let t = series_argument(g, residual);
            let factor = g.checked_series(series, t, 1);
            vec![g.fallback_candidate(&[factor])[0], residual]
        };
        // The scheme switch ends in a bootstrap, which the stream shares. The range check reads that bootstrapped
        // copy, so the incoming stream needs no level for it.
        let by_table = |g: &mut Graph| {
            let (x, owners) = (g.bootstrap_candidate(&[x], PRESCALE)[0], packing.each_position());
            let t = series_argument(g, x);
            let results = g.push(inverse_root.lookup(&owners, PRESCALE), &[t, x]);
            let t = series_argument(g, results[1]);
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
