//! Text to token ids and back, as a model's `tokenizer.json` defines.

use std::fmt;

use serde_json::{Map, Value};

use crate::contain::contain;
use crate::{StreamDecoder, TextError};

/// A model's tokenizer.
#[derive(Clone)]
pub struct Tokenizer {
    inner: Box<tokenizers::Tokenizer>,
    id_limit: usize,
}

impl Tokenizer {
    /// Builds a tokenizer from the text of a `tokenizer.json`, which need not be trusted.
    pub fn from_json(json: &str) -> Result<Self, TextError> {
        contain(|| {
            let mut settings: Map<String, Value> = serde_json::from_str(json)?;
            // Settings left over from training would cut, pad, extend or randomise a prompt.
            for name in ["truncation", "padding", "post_processor"] {
                settings.remove(name);
            }
            if let Some(Value::Object(model)) = settings.get_mut("model") {
                model.remove("dropout");
            }
            // A position in this rewritten text would mean nothing in the user's file.
            let mut inner: tokenizers::Tokenizer = serde_json::from_str(&serde_json::to_string(&settings)?)
                .map_err(|error| {
                error.to_string().replace(&format!(" at line 1 column {}", error.column()), "")
            })?;
            inner.set_encode_special_tokens(true);
            let highest = inner.get_vocab(true).into_values().max().ok_or("it has no tokens")?;
            Ok(Self { inner: Box::new(inner), id_limit: (highest as usize).saturating_add(1) })
        })
    }

    /// One more than the highest id that [`encode`](Self::encode) can return.
    pub fn id_limit(&self) -> usize {
        self.id_limit
    }

    /// The ids of `text` and nothing else. A special token's spelling is treated as ordinary text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, TextError> {
        contain(|| Ok(self.inner.encode_fast(text, false)?.get_ids().to_vec()))
    }

    /// The text of `ids`, with special tokens spelled out.
    ///
    /// Bytes that form no character become U+FFFD. So does an id with no token, which a model with a padded
    /// vocabulary can choose.
    pub fn decode(&self, ids: &[u32]) -> Result<String, TextError> {
        contain(|| {
            let runs = ids.split(|&id| self.inner.id_to_token(id).is_none());
            let texts: tokenizers::Result<Vec<_>> = runs.map(|run| self.inner.decode(run, false)).collect();
            Ok(texts?.join("\u{fffd}"))
        })
    }

    /// A decoder for tokens that arrive one at a time.
    pub fn stream(&self) -> StreamDecoder<'_> {
        StreamDecoder::new(self)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("id_limit", &self.id_limit).finish_non_exhaustive()
    }
}
