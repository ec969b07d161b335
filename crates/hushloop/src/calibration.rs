//! Ranges of an operator's own choosing.

use hushloop_nn::{CircuitError, Tuning, calibrate_tuned, calibration_bytes};

use crate::manifest::offered_manifest;
use crate::{Error, Event, Model, Options, Stage};
use hushloop_memory as memory;

/// Measures the model's ranges on `text` as well as on the default text, and makes them `margin` times as wide.
/// Wider ranges take more bootstraps.
///
/// The result is kept in the [cache](Options::cache), where it replaces the default for every job with the same
/// public prefix and selection that fits the [context](Options::context), and for [`evaluate`](crate::evaluate).
pub fn calibrate(
    model: &Model,
    text: &str,
    margin: f64,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<(), Error> {
    let (manifest, tokenizer) = (offered_manifest(model, options)?.header, model.0.tokenizer());
    // A scored text may have more public tokens before it than a prompt has, such as the start token.
    let mut prefixes = vec![model.public_prefix(options)?, model.opening(options)?];
    prefixes.dedup();
    let cache =
        options.run.cache.as_deref().ok_or(CircuitError::Unkept(std::io::ErrorKind::NotFound.into()))?;
    let (context, tuning) = (manifest.public.context, Tuning { text: &tokenizer.encode(text)?, margin });
    memory::require(calibration_bytes(model.0.config(), context))?;
    let mut report = Stage::Calibration.reporter(&mut on_event);
    for (done, prefix) in prefixes.iter().enumerate() {
        let progress = &mut |share: f64| report((done as f64 + share) / prefixes.len() as f64);
        calibrate_tuned(options.run.selection, &model.0, prefix, context, &tuning, cache, progress)?;
    }
    Ok(())
}
