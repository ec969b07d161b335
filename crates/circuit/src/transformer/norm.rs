//! Layer and RMS normalisation, as one factor that is applied after the next matrix.

use hushloop_approx::Interval;
use hushloop_model::{Config, NormKind};

use super::frame::Frame;
use super::inverse::{Inverse, Root};
use super::weights::centre;
use crate::CircuitError;
use crate::graph::{Graph, Op, Stage, Value};

/// The relative error of the factor. It enters an attention score twice, and scores reach the hundreds.
const TOLERANCE: f64 = 1.0 / 4096.0;

/// Most channels are far under 1, but a few outliers come near it.
pub(super) const PRESCALE: u32 = 4;

/// The residual stream and the factor that would normalise it.
#[derive(Clone, Copy)]
pub(super) struct Normed {
    pub residual: Value,
    /// In every slot of a position: `sqrt(lowest variance / variance)`, which is at most 1. At position 0 it also
    /// makes up for that position's unit.
    pub factor: Value,
}

/// How a vector is scaled so that its sum of squares spans a series' interval as it is.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    /// The vector arrives multiplied by this.
    pub scale: f64,
    /// Turns its sum of squares into the series' argument.
    pub constant: f64,
    /// The vector times the series times this has unit variance.
    pub gain: f64,
}

impl Unit {
    /// For `width` channels whose variance plus `epsilon` lies in `variance`.
    pub fn new(width: usize, epsilon: f32, variance: Interval) -> Self {
        let scale = (2.0 / (width as f64 * variance.width())).sqrt();
        let constant = 2.0 * (f64::from(epsilon) - variance.low) / variance.width() - 1.0;
        Self { scale, constant, gain: 1.0 / (scale * variance.low.sqrt()) }
    }
}

/// `top · sqrt(low / variance)`.
pub(super) fn inverse_root(stage: Stage, variance: Interval, top: f64) -> Result<Inverse, CircuitError> {
    Inverse::new(Root::Square, variance, top, TOLERANCE).map_err(|error| CircuitError::range(stage, error))
}

pub(super) struct Norm {
    stage: Stage,
    width: usize,
    kind: NormKind,
    /// The matrices are scaled for this one.
    unit: Unit,
    inverse_root: Inverse,
    /// The same two for position 0, if that is private.
    opening: Option<(Unit, Inverse)>,
}

impl Norm {
    /// The norm at `site`, in the model's order, for a variance plus epsilon in `variance`, or at position 0 in `opening`.
    pub fn new(
        config: &Config,
        site: usize,
        variance: Interval,
        opening: Option<Interval>,
    ) -> Result<Self, CircuitError> {
        let stage = match (site / 2, site % 2) {
            (layer, _) if layer == config.layers => Stage { layer: None, name: "final norm" },
            (layer, half) => Stage { layer: Some(layer), name: ["attention norm", "MLP norm"][half] },
        };
        let unit = Unit::new(config.hidden_size, config.norm_epsilon, variance);
        let at_opening = |variance: Interval| {
            let own = Unit::new(config.hidden_size, config.norm_epsilon, variance);
            inverse_root(stage, variance, own.gain / unit.gain).map(|inverse| (own, inverse))
        };
        Ok(Self {
            stage,
            width: config.hidden_size,
            kind: config.norm,
            unit,
            inverse_root: inverse_root(stage, variance, 1.0)?,
            opening: opening.map(at_opening).transpose().map_err(CircuitError::at_opening)?,
        })
    }

    fn at(&self, frame: Frame) -> (&Unit, &Inverse) {
        match &self.opening {
            Some((unit, inverse_root)) if frame.is_opening() => (unit, inverse_root),
            _ => (&self.unit, &self.inverse_root),
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn gain(&self) -> f64 {
        self.unit.gain
    }

    /// Brings a change of the residual stream to this norm's unit.
    ///
    /// If every norm subtracts the mean, the stream may as well never have one.
    pub fn convert(&self, channels: &mut [f32]) {
        if self.kind == NormKind::Layer {
            centre(channels);
        }
        channels.iter_mut().for_each(|x| *x = (f64::from(*x) * self.unit.scale) as f32);
    }

    /// Brings what a matrix wrote for this norm to the unit of the frame's positions.
    pub fn received(&self, g: &mut Graph, frame: Frame, x: Value) -> Value {
        if frame.is_opening() {
            g.apply(Op::Scale(self.at(frame).0.scale / self.unit.scale), &[x])
        } else {
            x
        }
    }

    /// Adds a change that a matrix wrote for this norm to the stream that passed `previous`.
    pub fn add(&self, g: &mut Graph, frame: Frame, previous: &Norm, residual: Value, change: Value) -> Value {
        let residual = g.apply(Op::Scale(self.at(frame).0.scale / previous.at(frame).0.scale), &[residual]);
        let change = self.received(g, frame, change);
        g.sum(&[residual, change])
    }

    pub fn apply(&self, g: &mut Graph, frame: Frame, x: Value) -> Normed {
        g.enter(self.stage);
        let (unit, inverse_root) = self.at(frame);
        let variance = |g: &mut Graph, x: Value| {
            let squares = frame.channels().of_squares(g, &[x]);
            frame.add_constant(g, squares, unit.constant)
        };
        let by_series = |g: &mut Graph, series: &_| {
            let residual = g.site(&[x], PRESCALE)[0];
            let t = variance(g, residual);
            let factor = g.watched_series(series, t, 1);
            vec![g.fallback_site(&[factor])[0], residual]
        };
        // The trip refreshes the stream too. The check then reads that, so the input needs no level for it.
        let by_table = |g: &mut Graph| {
            let (x, owners) = (g.site(&[x], PRESCALE)[0], frame.each_position());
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
