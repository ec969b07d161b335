//! A loaded model, and what it offers to a client.

use std::cell::RefCell;

use hushloop_circuit::Layout;
use hushloop_client::{ClientError, Wording};
use hushloop_model::{Config, Hub};
use hushloop_params::Preset;
use hushloop_protocol::{Hex, MAX_CONTEXT, Manifest, ManifestHeader, PublicParams, presentable_name};

use crate::error::Cause;
use crate::{Error, Event, Options, Stage};

/// A checked checkpoint. Only the server needs one.
#[derive(Debug)]
pub struct Model(pub(crate) hushloop_model::Model);

impl Model {
    /// The small model that is built in, trained on Tiny Shakespeare.
    pub fn bundled() -> Result<Self, Error> {
        Ok(Self(hushloop_model::Model::load(None, &|_| {})?))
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
        let progress = RefCell::new(Stage::Download.reporter(on_event));
        Ok(Self(hushloop_model::Model::load_with(Some(name), hub, &|share| progress.borrow_mut()(share))?))
    }

    /// The Hugging Face id, the folder's own name, or `bundled`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The most positions that the model can take.
    pub fn max_context(&self) -> usize {
        self.0.config().positions.min(MAX_CONTEXT)
    }

    /// The manifest that offers `context` positions, with the preset and the choice of template in `options`.
    pub(crate) fn manifest(&self, options: &Options, context: usize) -> Result<Manifest, Cause> {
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
            return Err(Cause::Context { context, least, most });
        }
        Ok(Manifest { header, tokenizer_json: self.0.tokenizer_json().to_owned() })
    }

    fn manifest_header(&self, options: &Options, context: usize) -> Result<ManifestHeader, Cause> {
        let config = self.0.config();
        Ok(ManifestHeader {
            terms: PublicParams { tables: options.offers_tables(), ..self.terms(options.preset(), context)? },
            prefix: vec![config.start_token],
            start_token: options.start_token,
            end_tokens: config.end_tokens.clone(),
            template: if options.chat_template { self.0.template()?.cloned() } else { None },
            chat: None,
        })
    }

    /// The tokens that the server reads in a request with these options.
    pub(crate) fn public_prefix(&self, options: &Options) -> Result<Vec<u32>, Cause> {
        let header = self.manifest_header(options, self.max_context())?;
        Ok(options.wording()?.public_prefix(self.0.tokenizer(), &header)?)
    }

    /// All the tokens before a text that is scored or timed. There is at least the start token.
    pub(crate) fn opening(&self, options: &Options) -> Result<Vec<u32>, Cause> {
        let header = self.manifest_header(options, self.max_context())?;
        Ok(Wording { start_token: true, ..options.wording()? }.opening(self.0.tokenizer(), &header)?)
    }

    /// The encrypted tokens that a private system text adds to a request.
    pub(crate) fn system_tokens(&self, options: &Options) -> Result<usize, Cause> {
        let (tokenizer, header) = (self.0.tokenizer(), self.manifest_header(options, self.max_context())?);
        let encrypted = |wording: &Wording| -> Result<usize, Cause> {
            let public = wording.public_prefix(tokenizer, &header)?.len();
            Ok(wording.opening(tokenizer, &header)?.len().saturating_sub(public))
        };
        let wording = options.wording()?;
        Ok(encrypted(&wording)?.saturating_sub(encrypted(&Wording { system: "", ..wording }).unwrap_or(0)))
    }

    /// What every file of a key set for `context` positions under `preset` repeats.
    pub(crate) fn terms(&self, preset: &'static Preset, context: usize) -> Result<PublicParams, Cause> {
        // The smallest job has the start token, one token of prompt and one of answer.
        let (least, most) = (3, self.max_context());
        if !(least..=most).contains(&context) {
            return Err(Cause::Context { context, least, most });
        }
        Ok(PublicParams {
            preset,
            secure: preset.is_secure(),
            model_name: presentable_name(self.name()),
            model_digest: Hex(self.0.digest()),
            vocabulary: self.0.config().vocabulary,
            context,
            tables: false,
        })
    }
}

/// The memory of the weights in single precision, with the embedding and the head apart.
pub(crate) fn weight_bytes(config: &Config) -> u64 {
    let attention = 2 * (config.heads + config.kv_heads) * config.head_dim;
    let mlp = (2 + usize::from(config.gated)) * config.intermediate_size;
    let positions = if config.rotary.is_some() { 0 } else { config.positions };
    let rows = config.layers * (attention + mlp) + 2 * config.vocabulary + positions;
    size_of::<f32>() as u64 * rows as u64 * config.hidden_size as u64
}

/// The same as the circuit holds them: heads are padded, and each has its own copy of a shared key and value.
pub(crate) fn circuit_weight_bytes(config: &Config, layout: Layout) -> u64 {
    let added = 4 * layout.period() - 2 * (config.heads + config.kv_heads) * config.head_dim;
    weight_bytes(config) + (size_of::<f32>() * config.layers * added * config.hidden_size) as u64
}
