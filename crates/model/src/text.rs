//! The part of a checkpoint that turns text into tokens.

use hushloop_text::Template;
use serde_json::{Map, Value};

use crate::chat::Chat;
use crate::file_names::{CONFIG, TOKENIZER};
use crate::settings::Settings;
use crate::source::{Origin, Source};
use crate::tokenizer::TokenizerConfig;
use crate::{Classifier, Config, Hub, ModelError, random};

/// A model's tokenizer and chat template, which can be had without its weights.
pub struct TextFiles {
    /// The content of `tokenizer.json`, without spacing and with sorted keys.
    pub stored_tokenizer: String,
    /// The same as transformers completes it.
    pub tokenizer: String,
    pub(crate) chat: Chat,
}

impl TextFiles {
    /// Reads those of a folder, a Hugging Face id, `random:SHAPE` or `bundled`.
    pub fn load(spec: &str, hub: &Hub) -> Result<Self, ModelError> {
        match Origin::find(Some(spec), hub)? {
            Origin::Files(source) => Self::read(&source, &Settings(source.open(CONFIG, &|_| {})?.json()?)),
            Origin::Random(shape) => {
                let tokenizer = random::tokenizer_json(&Config::shape(shape)?);
                Ok(Self { stored_tokenizer: tokenizer.clone(), tokenizer, chat: Chat::None })
            }
        }
    }

    /// `model` is the checkpoint's `config.json`.
    pub(crate) fn read(source: &Source, model: &Settings) -> Result<Self, ModelError> {
        let config = TokenizerConfig::read(source)?;
        // A classifier may keep the template of the model that it was tuned from, but transformers does not apply it.
        let chat = if Classifier::is_described_by(model) { Chat::None } else { Chat::find(source, &config)? };
        let mut tokenizer = source.open(TOKENIZER, &|_| {})?.json()?;
        let stored_tokenizer = canonical(tokenizer.clone());
        config.apply(&mut tokenizer, model);
        Ok(Self { stored_tokenizer, tokenizer: canonical(tokenizer), chat })
    }

    /// The chat template, if there is one. It has not been run.
    pub fn template(&self) -> Result<Option<&Template>, ModelError> {
        Ok(self.chat.template()?)
    }
}

/// The one spelling of a JSON object, whichever editor or checkout last wrote its file.
fn canonical(object: Map<String, Value>) -> String {
    let mut value = Value::Object(object);
    value.sort_all_objects();
    value.to_string()
}
