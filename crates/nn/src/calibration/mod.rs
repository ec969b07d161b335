//! Finds where a model's activations lie, so that polynomials can stand in for its nonlinear functions.
//!
//! The text is public and made on the spot from a fixed seed: see [`corpus`]. No prompt takes part.

mod adjusting;
mod assumed;
mod corpus;
mod cutmax;
mod position_zero;
mod profile;
mod ranges;
mod record;
mod sketch;
mod snippets;
mod store;

use std::path::Path;

use hushloop_approx::Interval;
use hushloop_model::{Config, Forward, Model};
use serde::{Deserialize, Serialize};

pub(crate) use self::cutmax::CutMaxRanges;
pub(crate) use self::position_zero::PositionZeroRanges;
pub(crate) use self::store::Entry;
use crate::{CircuitError, Selection};

/// Contexts are rounded up to this times a power of four, so that most jobs share one calibration.
const SHORTEST_CONTEXT: usize = 64;

/// The context under which an operator's calibration is filed. No other has it.
pub(crate) const TUNED: usize = 0;

/// The ranges of a model's activations after one public prefix, margins included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub(crate) prefix: Vec<u32>,
    /// The positions that are covered, the prefix's included.
    pub(crate) context: usize,
    /// Variance plus epsilon at each norm, in the model's order.
    pub(crate) variances: Vec<Interval>,
    pub(crate) layers: Vec<LayerRanges>,
    #[serde(rename = "selection")]
    pub(crate) argmax: ArgmaxRanges,
    /// Only if CutMax was chosen, which then takes the place of the squares.
    pub(crate) cutmax: Option<CutMaxRanges>,
    /// Only if there is no prefix, so that position 0 is private. All ranges above but the argmax's are for later ones.
    #[serde(rename = "opening")]
    pub(crate) position_zero: Option<PositionZeroRanges>,
    /// Each end token that blows up when it is fed back, or leads to text that does, with the ordinary token that is
    /// fed back in its place.
    #[serde(default)]
    pub(crate) replacements: Vec<(u32, u32)>,
    /// What `argmax` was before it was widened for sampling, if it was.
    #[serde(skip)]
    pub(crate) greedy: Option<ArgmaxRanges>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerRanges {
    /// Subtracted from every key. Softmax does not notice, and the scores then stay in a narrower range.
    pub key_shift: Vec<f64>,
    /// The shifted scores, at each temperature that a softmax could start from.
    pub scores: Vec<ScoreRange>,
    /// With head norms: mean square plus epsilon of each head of the query, and of the key.
    pub head_squares: Option<[Vec<Interval>; 2]>,
    /// The input of the MLP's function.
    pub hidden: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArgmaxRanges {
    /// The sampling temperature that the ranges allow for. Zero is greedy.
    pub temperature: f64,
    /// The centred logits, at each temperature that the encrypted argmax could start from, hottest first.
    pub logits: Vec<ScoreRange>,
    /// The sum of the squared probabilities at the same temperatures.
    pub squares: Vec<Interval>,
}

/// Where the input of a softmax lies once its offset is subtracted: between `lowest` and zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScoreRange {
    /// A power of two, `T`.
    pub temperature: f64,
    /// For each head, the offset as weights of [`length_features`].
    pub offsets: Vec<[f64; 3]>,
    /// `T · ln Σ exp(z/T)` lies in `[-span, 0]`.
    pub span: f64,
    pub lowest: f64,
}

impl ScoreRange {
    /// A softmax's input is `slope() · (score - offset) + 1`, which maps this range to [-1, 1].
    pub fn slope(&self) -> f64 {
        -2.0 / self.lowest
    }

    /// The offset of a head whose softmax has `length` entries.
    pub fn offset(&self, head: usize, length: usize) -> f64 {
        self.offsets[head].iter().zip(length_features(length)).map(|(weight, x)| weight * x).sum()
    }
}

impl Calibration {
    /// The positions that are covered, the prefix's included.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The method of the encrypted argmax that it was made for.
    pub fn selection(&self) -> Selection {
        if self.cutmax.is_some() { Selection::CutMax } else { Selection::Square }
    }

    /// The same as it was before any widening for sampling, which each turn of a conversation chooses anew.
    pub fn unsampled(&self) -> Self {
        Self { argmax: self.greedy.as_ref().unwrap_or(&self.argmax).clone(), greedy: None, ..self.clone() }
    }

    /// The JSON in which a kept cache holds it.
    pub fn pinned(&self) -> Vec<u8> {
        serde_json::to_vec(&self.unsampled()).expect("numbers and lists can be written")
    }

    /// Reads what [`Self::pinned`] wrote for this model and prefix.
    pub fn from_pinned(json: &[u8], config: &Config, prefix: &[u32]) -> std::io::Result<Self> {
        let own: Self = serde_json::from_slice(json)?;
        let fits = own.prefix == prefix
            && own.context <= config.positions
            && [own.layers.len(), own.variances.len()] == [config.layers, 2 * config.layers + 1];
        if fits { Ok(own) } else { Err(std::io::Error::other("its ranges are for another model or prefix")) }
    }

    /// A hash of every range.
    pub(crate) fn digest(&self) -> [u8; 32] {
        blake3::hash(&serde_json::to_vec(self).expect("numbers and lists can be written")).into()
    }
}

/// What the server knows of a softmax without seeing it.
pub(crate) fn length_features(length: usize) -> [f64; 3] {
    [1.0, (length as f64).ln(), 1.0 / length as f64]
}

/// Calibrates `model` for up to `context` positions that begin with `prefix`.
///
/// The result is kept in `cache`, if that folder can be written, and read from there the next time. Only a
/// fresh calibration calls `progress`, with the share that is done.
pub fn calibrate(
    model: &Model,
    prefix: &[u32],
    context: usize,
    cache: Option<&Path>,
    progress: &mut dyn FnMut(f64),
) -> Result<Calibration, CircuitError> {
    calibrate_for(Selection::default(), model, prefix, context, cache, progress)
}

/// The same as [`calibrate`], for a circuit that chooses its tokens by `selection`.
pub fn calibrate_for(
    selection: Selection,
    model: &Model,
    prefix: &[u32],
    context: usize,
    cache: Option<&Path>,
    progress: &mut dyn FnMut(f64),
) -> Result<Calibration, CircuitError> {
    let covered = covered_context(model.config(), prefix, context)?;
    let tuned = cache.map(|folder| Entry::new(folder, model, prefix, TUNED, selection));
    if let Some(entry) = tuned.filter(|entry| entry.path().exists()) {
        // Unlike the default, an operator's ranges cannot be made again here.
        let calibration: Calibration =
            entry.read().ok_or_else(|| CircuitError::TunedUnreadable(entry.path()))?;
        if calibration.context >= context {
            return Ok(calibration);
        }
    }
    let entry = cache.map(|folder| Entry::new(folder, model, prefix, covered, selection));
    if let Some(calibration) = entry.as_ref().and_then(Entry::read) {
        return Ok(calibration);
    }
    let calibration = measure(selection, model, prefix, covered, &[], cache, progress)?;
    progress(1.0);
    if let Some(entry) = entry {
        // A cache that cannot be written costs only time.
        entry.write(&calibration).ok();
    }
    Ok(calibration)
}

/// Runs the model over the default text and an operator's `text`.
pub(crate) fn measure(
    selection: Selection,
    model: &Model,
    prefix: &[u32],
    context: usize,
    text: &[u32],
    cache: Option<&Path>,
    progress: &mut dyn FnMut(f64),
) -> Result<Calibration, CircuitError> {
    progress(0.0);
    let config = model.config();
    let forward = if corpus::is_streamed(config) { Forward::streaming(model) } else { Forward::new(model) };
    // Position 0 depends on nothing but the model, so all calibrations share one survey of it.
    let entry = cache.filter(|_| prefix.is_empty()).map(|folder| Entry::position_zero(folder, model));
    let (mut position_zero, mut done) = (entry.as_ref().and_then(Entry::read), 0.0);
    if prefix.is_empty() && position_zero.is_none() {
        let tokens = position_zero::surveyed_tokens(config).len() as f64;
        done = tokens / (tokens + corpus::most_rows(config, context) as f64);
        let ranges = PositionZeroRanges::survey(config, &forward, &mut |share| progress(done * share))?;
        entry.iter().for_each(|entry| drop(entry.write(&ranges)));
        position_zero = Some(ranges);
    }
    let progress = &mut |share: f64| progress(done + (1.0 - done) * share);
    let rows = corpus::run(model, forward, prefix, context, selection, text, progress)?;
    Ok(Calibration { position_zero, ..ranges::derive(config, prefix, context, selection, rows)? })
}

/// Checks that the prefix and the context suit the model, and rounds the context up.
pub(crate) fn covered_context(
    config: &Config,
    prefix: &[u32],
    context: usize,
) -> Result<usize, CircuitError> {
    if context <= prefix.len().max(1) || context > config.positions {
        return Err(CircuitError::Context { context, prefix: prefix.len(), limit: config.positions });
    }
    if let Some(&token) = prefix.iter().find(|&&token| token as usize >= config.vocabulary) {
        return Err(CircuitError::UnknownToken(token));
    }
    Ok(rounded(config, context))
}

fn rounded(config: &Config, context: usize) -> usize {
    let mut covered = SHORTEST_CONTEXT;
    while covered < context.min(config.positions) {
        covered *= 4;
    }
    covered.min(config.positions)
}

/// An upper estimate of the memory that [`calibrate`] takes for `context` positions, its copy of the weights included.
pub fn calibration_bytes(config: &Config, context: usize) -> u64 {
    let context = rounded(config, context);
    let channels = config.layers * config.heads * config.head_dim;
    let sketches = cutmax::SKETCHES_A_ROW * sketch::Sketch::FLOATS;
    let row = channels + config.layers * config.heads * record::FLOATS_A_HEAD + sketches;
    let caches =
        2 * channels / (config.heads / config.kv_heads) * corpus::most_cached_positions(config, context);
    let logits = 2 * corpus::ROWS_AT_ONCE * (config.vocabulary + config.intermediate_size);
    4 * (corpus::held_weights(config) + corpus::most_rows(config, context) * row + caches + logits) as u64
}
