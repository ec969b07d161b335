//! The public parameters that a model offers, and the check that keys were made for them.

use hushloop_model::Model;
use hushloop_params::Preset;
use hushloop_protocol::{Hex, MAX_CONTEXT, PublicParams, presentable_name};

use crate::EngineError;

/// The most positions that a job of this model can take.
pub fn max_context(model: &Model) -> usize {
    model.config().positions.min(MAX_CONTEXT)
}

/// What every file of a key set for `context` positions under `preset` repeats.
pub fn public_params(
    model: &Model,
    preset: &'static Preset,
    context: usize,
) -> Result<PublicParams, EngineError> {
    // The smallest job has the start token, one token of prompt and one of answer.
    let (least, most) = (3, max_context(model));
    if !(least..=most).contains(&context) {
        return Err(EngineError::Context { context, least, most });
    }
    Ok(PublicParams {
        preset,
        secure: preset.is_secure(),
        model_name: presentable_name(model.name()),
        model_digest: Hex(model.digest()),
        vocabulary: model.config().vocabulary,
        context,
        tables: false,
    })
}

/// Fails unless keys with these public parameters were made for `model`.
pub fn require_model(model: &Model, keys: &PublicParams) -> Result<(), EngineError> {
    // Keys for a longer context than this model has are for another model, which the comparison says.
    let offered = public_params(model, keys.preset, keys.context.min(max_context(model)))?;
    keys.require_same(&offered).map_err(EngineError::ForeignModel)
}
