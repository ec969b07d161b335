//! Finds where a model's activations lie, so that polynomials can stand in for its nonlinear functions.
//!
//! The text is public and made on the spot from a fixed seed: see [`corpus`]. No prompt takes part.

mod adjusting;
mod assumed;
mod corpus;
mod cutmax;
mod opening;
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
pub(crate) use self::opening::OpeningRanges;
use crate::{CircuitError, Selection, Transformer};

/// Contexts are rounded up to this times a power of four, so that most jobs share one calibration.
const SHORTEST_CONTEXT: usize = 64;

/// The context under which an operator's calibration is filed. No other has it.
const TUNED: usize = 0;

/// The ranges of a model's activations after one public prefix, margins included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub(crate) prefix: Vec<u32>,
    /// The positions that are covered, the prefix's included.
    pub(crate) context: usize,
    /// Variance plus epsilon at each norm, in the model's order.
    pub(crate) variances: Vec<Interval>,
    pub(crate) layers: Vec<LayerRanges>,
    pub(crate) selection: SelectionRanges,
    /// Only if CutMax was chosen, which then takes the place of the squares.
    pub(crate) cutmax: Option<CutMaxRanges>,
    /// Only if there is no prefix, so that position 0 is private. All ranges above but selection's are for later ones.
    pub(crate) opening: Option<OpeningRanges>,
    /// Each end token that blows up when it is fed back, or leads to text that does, with the ordinary token that is fed back in its place.
    #[serde(default)]
    pub(crate) replacements: Vec<(u32, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerRanges {
    /// Subtracted from every key. Softmax does not notice, and the scores then stay in a narrower range.
    pub key_shift: Vec<f64>,
    /// The shifted scores, at each temperature that a softmax could start from.
    pub scores: Vec<Window>,
    /// With head norms: mean square plus epsilon of each head of the query, and of the key.
    pub head_squares: Option<[Vec<Interval>; 2]>,
    /// The input of the MLP's function.
    pub hidden: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SelectionRanges {
    /// The sampling temperature that the ranges allow for. Zero is greedy.
    pub temperature: f64,
    /// The centred logits, at each temperature that selection could start from, hottest first.
    pub logits: Vec<Window>,
    /// The sum of the squared probabilities at the same temperatures.
    pub squares: Vec<Interval>,
}

/// Where the input of a softmax lies once its offset is subtracted: between `lowest` and zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    /// A power of two, `T`.
    pub temperature: f64,
    /// For each head, the offset as weights of [`length_features`].
    pub offsets: Vec<[f64; 3]>,
    /// `T · ln Σ exp(z/T)` lies in `[-span, 0]`.
    pub span: f64,
    pub lowest: f64,
}

impl Window {
    /// The offset of a head whose softmax has `length` entries.
    pub fn offset(&self, head: usize, length: usize) -> f64 {
        self.offsets[head].iter().zip(length_features(length)).map(|(weight, x)| weight * x).sum()
    }
}

impl Calibration {
    /// A hash of every range.
    pub(crate) fn digest(&self) -> [u8; 32] {
        blake3::hash(&serde_json::to_vec(self).expect("numbers and lists can be written")).into()
    }
}

/// What the server knows of a softmax without seeing it.
fn length_features(length: usize) -> [f64; 3] {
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
    let tuned = cache.map(|folder| store::Entry::new(folder, model, prefix, TUNED, selection));
    if let Some(entry) = tuned.filter(|entry| entry.path().exists()) {
        // Unlike the default, an operator's ranges cannot be made again here.
        let calibration: Calibration =
            entry.read().ok_or_else(|| CircuitError::TunedUnreadable(entry.path()))?;
        if calibration.context >= context {
            return Ok(calibration);
        }
    }
    let entry = cache.map(|folder| store::Entry::new(folder, model, prefix, covered, selection));
    if let Some(calibration) = entry.as_ref().and_then(store::Entry::read) {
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
fn measure(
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
    let entry = cache.filter(|_| prefix.is_empty()).map(|folder| store::Entry::opening(folder, model));
    let (mut opening, mut done) = (entry.as_ref().and_then(store::Entry::read), 0.0);
    if prefix.is_empty() && opening.is_none() {
        let tokens = opening::surveyed_tokens(config).len() as f64;
        done = tokens / (tokens + corpus::most_rows(config, context) as f64);
        let ranges = OpeningRanges::survey(config, &forward, &mut |share| progress(done * share))?;
        entry.iter().for_each(|entry| drop(entry.write(&ranges)));
        opening = Some(ranges);
    }
    let progress = &mut |share: f64| progress(done + (1.0 - done) * share);
    let rows = corpus::run(model, forward, prefix, context, selection, text, progress)?;
    Ok(Calibration { opening, ..ranges::derive(config, prefix, context, selection, rows)? })
}

/// What an operator adds to a calibration.
pub struct Tuning<'a> {
    /// Text of the kind that prompts will be.
    pub text: &'a [u32],
    /// Multiplies the width of every range.
    pub margin: f64,
}

/// Calibrates afresh, and leaves the result in `cache` for every job that it covers, in place of the default.
pub fn calibrate_tuned(
    selection: Selection,
    model: &Model,
    prefix: &[u32],
    context: usize,
    tuning: &Tuning,
    cache: &Path,
    progress: &mut dyn FnMut(f64),
) -> Result<(), CircuitError> {
    if !(0.1..=16.0).contains(&tuning.margin) {
        return Err(CircuitError::Margin(tuning.margin));
    }
    let covered = covered_context(model.config(), prefix, context)?;
    let entry = store::Entry::new(cache, model, prefix, TUNED, selection);
    entry.draft().map_err(CircuitError::Unkept)?;
    let calibration = measure(selection, model, prefix, covered, tuning.text, Some(cache), progress)?
        .with_margin(tuning.margin);
    // Ranges that no circuit can be built on would fail every later job.
    Transformer::check_ranges(model.config(), &calibration)?;
    progress(1.0);
    entry.write(&calibration).map_err(CircuitError::Unkept)
}

/// Checks that the prefix and the context suit the model, and rounds the context up.
fn covered_context(config: &Config, prefix: &[u32], context: usize) -> Result<usize, CircuitError> {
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
