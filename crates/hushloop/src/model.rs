//! A loaded model, and what it offers to a client.

use std::cell::RefCell;

use hushloop_params::Preset;
use hushloop_protocol::{Hex, MAX_CONTEXT, Manifest, ManifestHeader, Terms, presentable_name};

use crate::error::Cause;
use crate::{Error, Event, Stage};

/// A checked checkpoint. Only the server needs one.
#[derive(Debug)]
pub struct Model(pub(crate) hushloop_model::Model);

impl Model {
    /// The small model that is built in, trained on Tiny Shakespeare.
    pub fn bundled() -> Result<Self, Error> {
        Ok(Self(hushloop_model::Model::load(None, &|_| {})?))
    }

    /// Loads a folder, or a Hugging Face id through the standard cache and `HF_*` settings.
    pub fn load(folder_or_id: &str, mut on_event: impl FnMut(Event)) -> Result<Self, Error> {
        let progress = RefCell::new(Stage::Download.reporter(&mut on_event));
        Ok(Self(hushloop_model::Model::load(Some(folder_or_id), &|share| progress.borrow_mut()(share))?))
    }

    /// The Hugging Face id, the folder's own name, or `bundled`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The most positions that the model can take.
    pub fn max_context(&self) -> usize {
        self.0.config().positions.min(MAX_CONTEXT)
    }

    /// The manifest that offers `context` positions under `preset`.
    pub(crate) fn manifest(&self, preset: &'static Preset, context: usize) -> Result<Manifest, Cause> {
        let config = self.0.config();
        let prefix = vec![config.start_token];
        // The smallest job has one token of prompt and one of answer.
        let (least, most) = (prefix.len() + 2, self.max_context());
        if !(least..=most).contains(&context) {
            return Err(Cause::Context { context, least, most });
        }
        let terms = Terms {
            preset,
            secure: preset.is_secure(),
            model_name: presentable_name(self.name()),
            model_digest: Hex(self.0.digest()),
            vocabulary: config.vocabulary,
            context,
        };
        let header = ManifestHeader { terms, prefix, end_tokens: config.end_tokens.clone() };
        Ok(Manifest { header, tokenizer_json: self.0.tokenizer_json().to_owned() })
    }

    /// The memory of the weights in single precision, with the embedding and the head apart.
    pub(crate) fn weight_bytes(&self) -> u64 {
        let config = self.0.config();
        let attention = 2 * (config.heads + config.kv_heads) * config.head_width;
        let mlp = (2 + usize::from(config.gated)) * config.hidden;
        let positions = if config.rotary.is_some() { 0 } else { config.positions };
        let rows = config.layers * (attention + mlp) + 2 * config.vocabulary + positions;
        size_of::<f32>() as u64 * rows as u64 * config.width as u64
    }
}
