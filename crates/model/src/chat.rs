//! Where a checkpoint keeps its chat template.

use std::collections::BTreeMap;

use hushloop_text::{Chat, TextError};
use serde_json::{Map, Value};

use crate::ModelError;
use crate::source::Source;

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";

/// A template that has not been run yet, so that one that fails does not keep its model from loading.
pub(crate) struct Template {
    /// `None` if there are only named templates, and none is the default.
    source: Option<String>,
    tokens: BTreeMap<String, String>,
}

impl Template {
    /// As in transformers, a template in a file of its own wins over one in the tokenizer's settings.
    pub fn find(files: &Source) -> Result<Option<Self>, ModelError> {
        let json = |name| files.optional(name)?.map_or(Ok(Map::new()), |file| file.json());
        let settings = json(TOKENIZER_CONFIG)?;
        let file = files.optional(TEMPLATE)?;
        let source = match (&file, settings.get("chat_template")) {
            (Some(file), _) => Some(file.text()?),
            (None, None | Some(Value::Null)) => return Ok(None),
            (None, Some(Value::Array(named))) => named
                .iter()
                .find(|entry| entry["name"] == "default")
                .and_then(|entry| entry["template"].as_str()),
            (None, Some(other)) => other.as_str(),
        };
        // Jinja reads every line end as a newline, so a checkout with Windows line ends gives the same tokens.
        let source = source.map(|source| source.replace("\r\n", "\n"));
        let spelling = |(name, token): (String, Value)| {
            let text = token.as_str().or(token["content"].as_str())?.to_owned();
            name.ends_with("_token").then_some((name, text))
        };
        Ok(Some(Self {
            source,
            tokens: json(SPECIAL_TOKENS)?.into_iter().chain(settings).filter_map(spelling).collect(),
        }))
    }

    pub fn reduce(&self) -> Result<Chat, TextError> {
        let source = self.source.as_ref().ok_or(TextError::Template("there is no default one".into()))?;
        Chat::from_template(source, &self.tokens)
    }
}
