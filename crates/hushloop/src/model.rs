//! A loaded model, and what it offers to a client.

use std::cell::RefCell;

use hushloop_circuit::Layout;
use hushloop_model::Config;
use hushloop_params::Preset;
use hushloop_protocol::{Hex, MAX_CONTEXT, Manifest, ManifestHeader, Terms, presentable_name};
use hushloop_text::Chat;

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

    /// The manifest that offers `context` positions, with the preset and the choice of template in `options`.
    pub(crate) fn manifest(&self, options: &Options, context: usize) -> Result<Manifest, Cause> {
        let config = self.0.config();
        let header = ManifestHeader {
            terms: Terms { tables: options.offers_tables(), ..self.terms(options.preset(), context)? },
            prefix: vec![config.start_token],
            end_tokens: config.end_tokens.clone(),
            chat: if options.chat_template { self.0.chat()? } else { None },
        };
        // Keys for a manifest that no templated prompt fits would be made in vain.
        let (least, most) = (self.public_prefix(options)?.len() + 2, self.max_context());
        if context < least {
            return Err(Cause::Context { context, least, most });
        }
        Ok(Manifest { header, tokenizer_json: self.0.tokenizer_json().to_owned() })
    }

    /// The tokens before a prompt that comes with no system text.
    pub(crate) fn public_prefix(&self, options: &Options) -> Result<Vec<u32>, Cause> {
        Ok(if options.chat_template { self.0.public_prefix()? } else { vec![self.0.config().start_token] })
    }

    /// Whether a client of this model could have sent `prefix`: it opens with the start token, or as the chat
    /// template does.
    pub(crate) fn opens_with(&self, prefix: &[u32]) -> bool {
        let templated = |chat: Chat| {
            let opening = |system| chat.prefix(self.0.tokenizer(), system).ok()?.first().copied();
            // A template that opens with the system text may start with any token.
            chat.with_system.as_ref().is_some_and(|(slot, _)| slot.before.is_empty())
                || [opening(""), opening("system")].contains(&prefix.first().copied())
        };
        prefix.first() == Some(&self.0.config().start_token)
            || self.0.chat().ok().flatten().is_some_and(templated)
    }

    /// What every file of a key set for `context` positions under `preset` repeats.
    pub(crate) fn terms(&self, preset: &'static Preset, context: usize) -> Result<Terms, Cause> {
        // The smallest job has the start token, one token of prompt and one of answer.
        let (least, most) = (3, self.max_context());
        if !(least..=most).contains(&context) {
            return Err(Cause::Context { context, least, most });
        }
        Ok(Terms {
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
    let attention = 2 * (config.heads + config.kv_heads) * config.head_width;
    let mlp = (2 + usize::from(config.gated)) * config.hidden;
    let positions = if config.rotary.is_some() { 0 } else { config.positions };
    let rows = config.layers * (attention + mlp) + 2 * config.vocabulary + positions;
    size_of::<f32>() as u64 * rows as u64 * config.width as u64
}

/// The same as the circuit holds them: heads are padded, and each has its own copy of a shared key and value.
pub(crate) fn circuit_weight_bytes(config: &Config, layout: Layout) -> u64 {
    let added = 4 * layout.period() - 2 * (config.heads + config.kv_heads) * config.head_width;
    weight_bytes(config) + (size_of::<f32>() * config.layers * added * config.width) as u64
}
