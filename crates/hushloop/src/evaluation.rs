//! Scoring a text with the simulated circuit, beside the plain model.

use crate::error::Refusal;
use crate::{Error, Evaluation, Event, Model, Options};

/// Scores the first `windows` pieces of `window` tokens of `text`, each after the public prefix, with the plain
/// model and with the simulated circuit. Every step reads the text's own tokens.
pub fn evaluate(
    model: &Model,
    text: &str,
    window: usize,
    windows: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Evaluation, Error> {
    crate::tables::if_needed(options, |options| score(model, text, window, windows, options, &mut on_event))
}

fn score(
    model: &Model,
    text: &str,
    window: usize,
    windows: usize,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) -> Result<Evaluation, Error> {
    let manifest = model.manifest(options, options.context.unwrap_or(model.max_context()))?.header;
    let prefix = model.opening(options)?;
    let most = manifest.public.context.saturating_sub(prefix.len());
    if !(2..=most).contains(&window) || windows == 0 {
        return Err(Refusal::Window { most }.into());
    }
    let tokens = model.0.tokenizer().encode(text)?;
    if tokens.len() / window < windows {
        return Err(Refusal::ShortText { tokens: tokens.len(), window, windows }.into());
    }
    let pieces = Vec::from_iter(tokens.chunks_exact(window).take(windows));
    hushloop_accuracy::evaluate(&model.0, &options.run, &prefix, &pieces, on_event)
}
