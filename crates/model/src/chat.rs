//! Where a checkpoint keeps its chat template.

use hushloop_text::{Template, TextError};
use serde_json::Value;

use crate::ModelError;
use crate::source::Source;
use crate::tokenizer::TokenizerConfig;

const TEMPLATE: &str = "chat_template.jinja";

/// A template that has not been run yet, so that one that fails does not keep its model from loading.
pub(crate) enum Chat {
    None,
    /// There are only named templates, and none is the default.
    NoDefault,
    Template(Template),
}

impl Chat {
    /// As in transformers, a template in a file of its own wins over one in the tokenizer's settings.
    pub fn find(files: &Source, config: &TokenizerConfig) -> Result<Self, ModelError> {
        let file = files.optional(TEMPLATE)?;
        let source = match (&file, config.get("chat_template")) {
            (Some(file), _) => Some(file.text()?),
            (None, Value::Null) => return Ok(Self::None),
            (None, Value::Array(named)) => named
                .iter()
                .find(|entry| entry["name"] == "default")
                .and_then(|entry| entry["template"].as_str()),
            (None, other) => other.as_str(),
        };
        let Some(source) = source else { return Ok(Self::NoDefault) };
        // Jinja reads every line end as a newline, so a checkout with Windows line ends gives the same tokens.
        Ok(Self::Template(Template { source: source.replace("\r\n", "\n"), tokens: config.named_tokens() }))
    }

    pub fn template(&self) -> Result<Option<&Template>, TextError> {
        match self {
            Self::None => Ok(None),
            Self::NoDefault => Err(TextError::Template("there is no default one".into())),
            Self::Template(template) => Ok(Some(template)),
        }
    }
}
