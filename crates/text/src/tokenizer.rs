//! Text to token ids and back, as a model's `tokenizer.json` defines.

use std::fmt;
use std::sync::OnceLock;

use serde_json::{Map, Value};

use crate::contain::contain;
use crate::{StreamDecoder, TextError};

/// A name that no vocabulary has, so that needing it is an error that can be told from others.
const NO_TOKEN: &str = "<no token for this character>";

/// Part of a text that is tokenised as a whole.
pub(crate) enum Piece<'a> {
    /// A template's own text, in which special tokens are recognised.
    Markup(&'a str),
    /// A user's text, in which they are not.
    Text(&'a str),
}

/// A model's tokenizer.
#[derive(Clone)]
pub struct Tokenizer {
    inner: Box<tokenizers::Tokenizer>,
    /// A copy that recognises special tokens, made on first use.
    markup: OnceLock<Box<tokenizers::Tokenizer>>,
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
                // Byte-pair encoding silently drops what it has no token for, unless a token stands for that.
                if model.contains_key("merges") && model.get("unk_token").is_none_or(Value::is_null) {
                    model.insert("unk_token".into(), NO_TOKEN.into());
                }
            }
            // A position in this rewritten text would mean nothing in the user's file.
            let mut inner: tokenizers::Tokenizer = serde_json::from_str(&serde_json::to_string(&settings)?)
                .map_err(|error| {
                error.to_string().replace(&format!(" at line 1 column {}", error.column()), "")
            })?;
            inner.set_encode_special_tokens(true);
            let highest = inner.get_vocab(true).into_values().max().ok_or("it has no tokens")?;
            Ok(Self {
                inner: Box::new(inner),
                markup: OnceLock::new(),
                id_limit: (highest as usize).saturating_add(1),
            })
        })
    }

    /// One more than the highest id that [`encode`](Self::encode) can return.
    pub fn id_limit(&self) -> usize {
        self.id_limit
    }

    /// The ids of `text` and nothing else. A special token's spelling is treated as ordinary text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, TextError> {
        self.encode_if_covered(text)?.ok_or_else(|| {
            let before = &text[..text.find(|character| !self.covers(character)).unwrap_or(0)];
            let column = 1 + before.chars().rev().take_while(|&character| character != '\n').count();
            TextError::NoToken { line: 1 + before.matches('\n').count(), column }
        })
    }

    /// Like [`encode`](Self::encode), but leaves out the characters that have no token.
    pub fn encode_lossy(&self, text: &str) -> Result<Vec<u32>, TextError> {
        match self.encode_if_covered(text)? {
            Some(ids) => Ok(ids),
            None => self.encode(&text.replace(|character| !self.covers(character), "")),
        }
    }

    /// The ids of the joined pieces, as transformers gives them if no user's text spells a special token.
    pub(crate) fn encode_pieces(&self, pieces: &[Piece]) -> Result<Vec<u32>, TextError> {
        let markup = self.markup.get_or_init(|| {
            let mut copy = self.inner.clone();
            copy.set_encode_special_tokens(false);
            copy
        });
        let encode = |text: &str| contain(|| Ok(markup.encode_fast(text, false)?.get_ids().to_vec()));
        let (mut apart, mut joined) = (Vec::new(), String::new());
        for piece in pieces {
            let (Piece::Markup(text) | Piece::Text(text)) = piece;
            apart.extend(if let Piece::Markup(_) = piece { encode(text)? } else { self.encode(text)? });
            joined.push_str(text);
        }
        let together = encode(&joined)?;
        let added = markup.get_added_vocabulary().get_added_tokens_decoder();
        let specials = |ids: &[u32]| -> Vec<u32> {
            ids.iter().copied().filter(|id| added.get(id).is_some_and(|token| token.special)).collect()
        };
        Ok(if specials(&together) == specials(&apart) { together } else { apart })
    }

    fn covers(&self, character: char) -> bool {
        !matches!(self.encode_if_covered(character.encode_utf8(&mut [0; 4])), Ok(None))
    }

    fn encode_if_covered(&self, text: &str) -> Result<Option<Vec<u32>>, TextError> {
        contain(|| match self.inner.encode_fast(text, false) {
            Err(error) if error.to_string().contains(NO_TOKEN) => Ok(None),
            encoding => Ok(Some(encoding?.get_ids().to_vec())),
        })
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
