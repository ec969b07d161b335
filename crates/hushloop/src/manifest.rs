//! What a server tells its clients about its model.

use std::io::Write;
use std::path::Path;

use hushloop_nn::check_fit;
use hushloop_protocol::{Fault, Kind, Manifest, Output};

use crate::tables::needs_tables;
use crate::{Error, Event, Model, Options};

pub(crate) const DEFAULT_CONTEXT: usize = 256;

/// Writes what a client must know of `model`: the preset, the context, the tokenizer and the chat template, but no
/// weights.
///
/// Unless [`Options::schemes`] decides, the manifest asks for the keys for tables only if the model cannot run without
/// them. To learn that, the model is calibrated as for a short job, into the [cache](Options::cache).
pub fn write_manifest(model: &Model, manifest: impl AsRef<Path>, options: &Options) -> Result<(), Error> {
    write_manifest_with(model, manifest, options, |_| {})
}

/// The same, with the calibration's progress.
pub fn write_manifest_with(
    model: &Model,
    manifest: impl AsRef<Path>,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<(), Error> {
    let mut content = offered_manifest(model, options)?;
    let mut output = Output::create(manifest.as_ref(), Kind::Manifest)?;
    complete_manifest(&mut content, model, options, &mut on_event);
    content.write(&mut output).map_err(|error| output.failed(error))?;
    Ok(output.commit()?)
}

/// The same into any writer.
pub fn write_manifest_to(
    model: &Model,
    manifest: impl Write,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<(), Error> {
    let mut content = offered_manifest(model, options)?;
    complete_manifest(&mut content, model, options, &mut on_event);
    Ok(content.write(manifest).map_err(|error| Fault::Write(error).of("the manifest"))?)
}

/// Has `manifest` ask for the keys for tables if the model needs them, and warns if clients will refuse it.
pub(crate) fn complete_manifest(
    manifest: &mut Manifest,
    model: &Model,
    options: &Options,
    on_event: &mut dyn FnMut(Event),
) {
    let tokenizer = hushloop_client::Client::tokenizer_of(manifest);
    if let Err(error) = tokenizer.and_then(|tokenizer| Ok(tokenizer.require_encoder()?)) {
        on_event(Event::Notice(&format!(
            "warning: no client can encrypt for this model. Each will say: {error}"
        )));
    }
    manifest.header.public.tables = needs_tables(model, options, on_event);
}

/// It asks for the keys for tables only if `options` do.
pub(crate) fn offered_manifest(model: &Model, options: &Options) -> Result<Manifest, Error> {
    check_fit(model.0.config(), options.run.preset().slots())?;
    model.manifest(options, options.context.unwrap_or(DEFAULT_CONTEXT.min(model.max_context())))
}
