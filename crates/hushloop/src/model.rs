//! A loaded model, and what it offers to a client.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use hushloop_client::{ClientError, Wording};
use hushloop_engine::{EngineError, max_context, public_params, require_kernel};
use hushloop_model::{Config, Hub};
use hushloop_nn::most_sequences;
use hushloop_protocol::{Classifier, Manifest, ManifestHeader, PublicParams};

use crate::{Error, Event, Options, Stage};

/// A checked checkpoint. Only the server needs one. Its clones share their weights.
#[derive(Clone, Debug)]
pub struct Model(pub(crate) Arc<hushloop_model::Model>);

impl Model {
    /// The small model that is built in, trained on Tiny Shakespeare.
    pub fn bundled() -> Result<Self, Error> {
        require_kernel()?;
        Ok(Self(hushloop_model::Model::load(None, &|_| {})?.into()))
    }

    /// Loads a folder, `random:SHAPE`, or a Hugging Face id through the standard cache and `HF_*` settings.
    pub fn load(folder_or_id: &str, mut on_event: impl FnMut(Event)) -> Result<Self, Error> {
        Self::from_hub(folder_or_id, &Hub::from_env(), &mut on_event)
    }

    /// Loads a Hugging Face id at a branch, a tag or a commit.
    pub fn load_revision(id: &str, revision: &str, mut on_event: impl FnMut(Event)) -> Result<Self, Error> {
        Self::from_hub(id, &Hub::from_env().revision(revision), &mut on_event)
    }

    fn from_hub(name: &str, hub: &Hub, on_event: &mut dyn FnMut(Event)) -> Result<Self, Error> {
        require_kernel()?;
        let progress = RefCell::new(Stage::Download.reporter(on_event));
        Ok(Self(
            hushloop_model::Model::load_with(Some(name), hub, &|share| progress.borrow_mut()(share))?.into(),
        ))
    }

    /// The Hugging Face id, the folder's own name, or `bundled`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The most positions that the model can take.
    pub fn max_context(&self) -> usize {
        max_context(&self.0)
    }

    /// The manifest that offers `context` positions, with the preset and the choice of template in `options`.
    pub(crate) fn manifest(&self, options: &Options, context: usize) -> Result<Manifest, Error> {
        let header = self.manifest_header(options, context)?;
        // Keys for a manifest that no templated prompt fits would be made in vain.
        let prefix = options.wording()?.public_prefix(self.0.tokenizer(), &header)?;
        let (least, most) = (prefix.len() + 2, self.max_context());
        if least > most {
            return Err(
                ClientError::TooLong { prefix: prefix.len(), prompt: 1, new: 1, context: most }.into()
            );
        }
        if context < least {
            return Err(EngineError::Context { context, least, most }.into());
        }
        Ok(Manifest { header, tokenizer_json: self.0.tokenizer_json().to_owned() })
    }

    fn manifest_header(&self, options: &Options, context: usize) -> Result<ManifestHeader, Error> {
        let config = self.0.config();
        Ok(ManifestHeader {
            public: PublicParams {
                tables: options.run.offers_tables(),
                ..public_params(&self.0, options.run.preset(), context)?
            },
            prefix: vec![config.start_token],
            start_token: options.start_token,
            end_tokens: config.end_tokens.clone(),
            template: if options.chat_template { self.0.template()?.cloned() } else { None },
            chat: None,
            classifier: config.classifier.as_ref().map(|own| Classifier {
                labels: own.labels.clone(),
                multi_label: own.is_multi_label,
                pad_token: own.pad_token,
            }),
            most_lanes: most_lanes(config, options),
        })
    }

    /// The tokens that the server reads in a request with these options.
    pub(crate) fn public_prefix(&self, options: &Options) -> Result<Vec<u32>, Error> {
        let header = self.manifest_header(options, self.max_context())?;
        Ok(options.wording()?.public_prefix(self.0.tokenizer(), &header)?)
    }

    /// All the tokens before a text that is scored or timed. There is at least the start token.
    pub(crate) fn opening(&self, options: &Options) -> Result<Vec<u32>, Error> {
        let header = self.manifest_header(options, self.max_context())?;
        Ok(Wording { start_token: true, ..options.wording()? }.opening(self.0.tokenizer(), &header)?)
    }

    /// The encrypted tokens that a private system text adds to a request.
    pub(crate) fn system_tokens(&self, options: &Options) -> Result<usize, Error> {
        let (tokenizer, header) = (self.0.tokenizer(), self.manifest_header(options, self.max_context())?);
        let encrypted = |wording: &Wording| -> Result<usize, Error> {
            let public = wording.public_prefix(tokenizer, &header)?.len();
            Ok(wording.opening(tokenizer, &header)?.len().saturating_sub(public))
        };
        let wording = options.wording()?;
        Ok(encrypted(&wording)?.saturating_sub(encrypted(&Wording { system: "", ..wording }).unwrap_or(0)))
    }
}

/// The most prompts that can share a ciphertext of such a model.
pub(crate) fn most_lanes(config: &Config, options: &Options) -> Option<NonZeroUsize> {
    NonZeroUsize::new(most_sequences(config, options.run.preset().slots()))
}
