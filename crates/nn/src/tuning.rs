//! A calibration that an operator makes on text of their own, which then takes the default's place.

use std::path::Path;

use hushloop_model::Model;

use crate::calibration::{Entry, TUNED, covered_context, measure};
use crate::{CircuitError, Selection, Transformer};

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
    let entry = Entry::new(cache, model, prefix, TUNED, selection);
    entry.draft().map_err(CircuitError::Unkept)?;
    let calibration = measure(selection, model, prefix, covered, tuning.text, Some(cache), progress)?
        .with_margin(tuning.margin);
    // Ranges that no circuit can be built on would fail every later job.
    Transformer::check_ranges(model.config(), &calibration)?;
    progress(1.0);
    entry.write(&calibration).map_err(CircuitError::Unkept)
}
