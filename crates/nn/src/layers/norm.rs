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
//! product, and the two are computed side by side. In decode, a [carrier](super::carrier) takes the series' place if it fits.
//!
//! A private position 0 has a far larger variance than the others of its block. Its stripe is therefore kept at a scale of
//! its own, at which the top of its range meets theirs. A norm ignores scale, so nothing else changes.

use hushloop_approx::Interval;
use hushloop_graph::{Form, Graph, Op, Plaintext, Stage, StageKind, Value};
use hushloop_model::{Config, NormKind};

use super::inverse::{Inverse, Root};
use super::packing::PackingLayout;
use super::pool::Pool;
use crate::CircuitError;

/// The relative error of the factor. It enters an attention score twice, and scores reach the hundreds.
pub(crate) const TOLERANCE: f64 = 1.0 / 4096.0;

/// The pre-bootstrap scale of the residual stream. Most channels are far under 1, but a few outliers come near it.
pub(crate) const PRESCALE: u32 = 4;

/// The gains that a steady stream may have. Under these, it would come near the noise of a rescale. Over these, the weights that
/// undo the gain would come near the rounding of their encoding.
const STEADY_GAINS: Interval = Interval::new(1.0 / 8.0, 2048.0);

/// The residual stream and the factor that would normalise it.
#[derive(Clone, Copy)]
pub(crate) struct Normed {
    pub residual: Value,
    /// `sqrt(low / v)` in every slot of a position. It is at most 1, except at position 0.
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

/// The way from the stream's sum of squares to a norm's factor.
struct Factor {
    /// The series' argument is `slope` times the sum, plus the first constant at position 0 and the second elsewhere.
    slope: f64,
    constants: [f64; 2],
    /// It gives the factor over `multiple`, so that its results are small enough for a bootstrap.
    inverse_root: Inverse,
    multiple: i64,
}

/// One norm on the residual stream.
pub(crate) struct Norm {
    stage: Stage,
    hidden_size: usize,
    kind: NormKind,
    /// The scale of ordinary positions, for which the matrices are prepared.
    scaling: ActivationScale,
    variance: Interval,
    /// In a model whose decode passes keep their stream [steady](super::stream), its scale over that.
    steady_gain: Option<f64>,
    /// The scale of a private position 0 over the ordinary one.
    first_scale: f64,
    factor: Factor,
    /// That of a pass with position 0, whose range may reach lower.
    first_factor: Option<Factor>,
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
        let first_scale = position_zero.map_or(1.0, |own| (variance.high / own.high).sqrt());
        let factor_from = |low: f64| {
            let (range, top) = (Interval::new(low, variance.high), (variance.low / low).sqrt());
            let constant = |scale: f64| {
                2.0 * (f64::from(config.norm_epsilon) * scale * scale - range.low) / range.width() - 1.0
            };
            Ok::<_, CircuitError>(Factor {
                slope: variance.width() / range.width(),
                constants: [first_scale, 1.0].map(constant),
                inverse_root: inverse_root(stage, range, top / top.ceil())?,
                multiple: top.ceil() as i64,
            })
        };
        let first_factor =
            position_zero.map(|own| factor_from(variance.low.min(own.low * first_scale.powi(2))));
        Ok(Self {
            stage,
            hidden_size: config.hidden_size,
            kind: config.norm,
            scaling,
            variance,
            steady_gain: None,
            first_scale,
            factor: factor_from(variance.low)?,
            first_factor: first_factor.transpose().map_err(CircuitError::at_position_zero)?,
        })
    }

    /// Has decode passes keep the stream at the scale of the first of a model's `norms`, unless theirs lie too far apart.
    pub fn make_steady(norms: &mut [Self]) {
        let first = norms[0].scaling.scale;
        if norms.iter().all(|norm| STEADY_GAINS.contains(first / norm.scaling.scale)) {
            norms.iter_mut().for_each(|norm| norm.steady_gain = Some(first / norm.scaling.scale));
        }
    }

    /// What a steady stream is multiplied by, beyond the scale that is merged into the weights.
    pub fn steady_gain(&self) -> Option<f64> {
        self.steady_gain
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// The calibrated range of `v`.
    pub fn variance(&self) -> Interval {
        self.variance
    }

    /// See [`ActivationScale::constant`].
    pub fn sum_constant(&self) -> f64 {
        self.scaling.constant
    }

    /// What the stream is multiplied by at a private position 0, beyond the scale that is merged into the weights.
    pub fn first_scale(&self) -> f64 {
        self.first_scale
    }

    /// The length of the stream times its factor, which no channel of that exceeds.
    pub fn largest(&self) -> f64 {
        (self.hidden_size as f64).sqrt() / self.scaling.gain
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

    /// The residual connection `residual + change` of each block, at this norm's activation scale. The residual still has
    /// the scale of the `previous` norm, and the change comes from [converted](Self::convert) weights.
    pub fn add(
        &self,
        g: &mut Graph,
        blocks: &[PackingLayout],
        previous: &Norm,
        residuals: &[Normed],
        changes: &[Value],
    ) -> Vec<Value> {
        let ratio = self.scaling.scale / previous.scaling.scale;
        let add = |((block, x), &change): ((&PackingLayout, &Normed), &Value)| {
            let residual = if block.has_position_zero() {
                let first = ratio * self.first_scale / previous.first_scale;
                g.multiply_plaintext(x.residual, block.by_position(first, ratio))
            } else {
                g.apply(Op::Scale(ratio), &[x.residual])
            };
            g.sum(&[residual, change])
        };
        blocks.iter().zip(residuals).zip(changes).map(add).collect()
    }

    /// Computes the factor that normalises the residual stream `x` of each block.
    pub fn factors(&self, g: &mut Graph, blocks: &[PackingLayout], x: &[Value]) -> Vec<Normed> {
        g.enter(self.stage);
        let first_factor = self.first_factor.as_ref().filter(|_| blocks[0].has_position_zero());
        let factor = first_factor.unwrap_or(&self.factor);
        if let ([block], [x]) = (blocks, x) {
            vec![factor.of_one(g, *block, *x)]
        } else {
            factor.of_many(g, blocks, x)
        }
    }

    /// The same for a decode pass, through a lookup table.
    pub fn by_table(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Normed {
        let results = self.factor.by_table(g, packing, x);
        self.factor.whole(g, &results)
    }
}

impl Factor {
    /// For a lone block or position, in whichever of two ways the planner chooses.
    fn of_one(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Normed {
        let by_series = |g: &mut Graph, series: &_| {
            let residual = g.bootstrap_candidate(&[x], PRESCALE)[0];
            let t = self.series_argument(g, packing, residual);
            let factor = g.checked_series(series, t, 1);
            // In prefill, one bootstrap here can spare those of several pieces of the MLP.
            let factor = match packing.form {
                Form::Decode => g.fallback_candidate(&[factor]),
                Form::Prefill => g.bootstrap_candidate(&[factor], 1),
            };
            vec![factor[0], residual]
        };
        let results = self.inverse_root.either(g, by_series, |g| self.by_table(g, packing, x));
        self.whole(g, &results)
    }

    fn series_argument(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Value {
        let (squares, [first, later]) = (packing.channels(self.slope).of_squares(g, &[x]), self.constants);
        match packing.form {
            Form::Decode => g.apply(Op::Affine { factor: 1, constant: later }, &[squares]),
            Form::Prefill => g.add_plaintext(squares, packing.by_position(first, later)),
        }
    }

    /// The table's result, and the stream. The scheme switch ends in a bootstrap, which the stream shares. The range check
    /// reads that bootstrapped copy, so the incoming stream needs no level for it.
    fn by_table(&self, g: &mut Graph, packing: PackingLayout, x: Value) -> Vec<Value> {
        let (x, owners) = (g.bootstrap_candidate(&[x], PRESCALE)[0], packing.each_position());
        let t = self.series_argument(g, packing, x);
        let results = g.push(self.inverse_root.lookup(&owners, PRESCALE), &[t, x]);
        let t = self.series_argument(g, packing, results[1]);
        self.inverse_root.check(g, &owners, t, results[0]);
        results
    }

    /// From the inverse root and the stream, as either way gives them.
    fn whole(&self, g: &mut Graph, results: &[Value]) -> Normed {
        let whole =
            |g: &mut Graph| g.apply(Op::Affine { factor: self.multiple, constant: 0.0 }, &results[..1]);
        Normed { factor: if self.multiple == 1 { results[0] } else { whole(g) }, residual: results[1] }
    }

    /// For several blocks, whose sums are [pooled](Pool).
    fn of_many(&self, g: &mut Graph, blocks: &[PackingLayout], x: &[Value]) -> Vec<Normed> {
        let (layout, owners) = (blocks[0].layout, blocks.iter().map(|block| block.each_position()).collect());
        let (pool, residuals) =
            (Pool::new(layout, 1, layout.period() - 1, owners), g.bootstrap_candidate(x, PRESCALE));
        let sums = pool.sums_of_squares(g, &Vec::from_iter(residuals.iter().map(|&x| vec![x])), self.slope);
        // The sums go through a bootstrap before their constant is added, so that the smallest are bent least.
        let sums = g.bootstrap_candidate(&[sums], PRESCALE)[0];
        let (owners, first, constants) = (pool.owners(), blocks[0].first, self.constants);
        let constant = move |slot| owners.of(slot).map_or(0.0, |at| constants[usize::from(first + at > 0)]);
        let t = g.add_plaintext(sums, Plaintext::new(constant));
        let factors = self.inverse_root.apply(g, &pool.owners(), t, 1);
        let factors = g.bootstrap_candidate(&[factors], 1)[0];
        let factors = pool.spread(g, factors, self.multiple as f64);
        residuals.into_iter().zip(factors).map(|(residual, factor)| Normed { residual, factor }).collect()
    }
}

/// Subtracts the mean.
pub(crate) fn centre(values: &mut [f32]) {
    let mean = values.iter().map(|&x| f64::from(x)).sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|x| *x = (f64::from(*x) - mean) as f32);
}
