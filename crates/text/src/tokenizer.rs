//! Text to token ids and back, as a model's `tokenizer.json` defines.

use std::fmt;
use std::sync::OnceLock;

use serde_json::{Map, Value};

use crate::contain::contain;
use crate::post_processor::Around;
use crate::{TextError, allow_list};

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
    /// The same without the added tokens.
    own_id_limit: usize,
    around: Around,
    /// A plain word, after which any tokens are decoded as in the middle of a text.
    anchor: Option<u32>,
    /// Why it may only decode, if so.
    refusal: Option<String>,
}

impl Tokenizer {
    /// Builds a tokenizer from the text of a model's own `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self, TextError> {
        Self::new(contain(|| Ok(serde_json::from_str(json)?))?)
    }

    /// The same for one that a server wrote. If only its way of encoding is refused, it still decodes, so that
    /// stored answers stay readable.
    pub fn from_manifest(json: &str) -> Result<Self, TextError> {
        allow_list::check_size(json).map_err(TextError::Refused)?;
        let mut settings: Map<String, Value> = contain(|| Ok(serde_json::from_str(json)?))?;
        allow_list::check_decoder(&settings).map_err(TextError::Refused)?;
        let refusal = allow_list::check_encoder(&settings).err();
        if refusal.is_some() {
            settings.retain(|name, _| name != "normalizer" && name != "pre_tokenizer");
        }
        Ok(Self { refusal, ..Self::new(settings)? })
    }

    /// Fails if it may only decode.
    pub fn require_encoder(&self) -> Result<(), TextError> {
        self.refusal.clone().map_or(Ok(()), |reason| Err(TextError::Refused(reason)))
    }

    fn new(mut settings: Map<String, Value>) -> Result<Self, TextError> {
        contain(|| {
            let mut around = Around::default();
            around.add(&settings.remove("post_processor").unwrap_or_default())?;
            // Settings left over from training would cut, pad or randomise a prompt.
            for name in ["truncation", "padding"] {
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
            let (vocabulary, added) = (inner.get_vocab(true), inner.get_added_tokens_decoder());
            let own = || vocabulary.iter().filter(|(_, id)| !added.contains_key(id));
            let limit = |highest: &u32| (*highest as usize).saturating_add(1);
            let is_word =
                |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphabetic());
            Ok(Self {
                inner: Box::new(inner),
                markup: OnceLock::new(),
                id_limit: vocabulary.values().max().map(limit).ok_or("it has no tokens")?,
                own_id_limit: own().map(|(_, id)| limit(id)).fold(0, usize::max),
                around,
                refusal: None,
                anchor: own().filter(|(token, _)| is_word(token)).map(|(_, &id)| id).min(),
            })
        })
    }

    /// The tokenizer of a model with `vocabulary` ids. Tokens that were added beyond them, such as one for padding,
    /// are refused only in a text that has them. For any other token beyond them, the highest id is the error.
    pub fn within(self, vocabulary: usize) -> Result<Self, usize> {
        if self.own_id_limit > vocabulary {
            return Err(self.own_id_limit - 1);
        }
        Ok(Self { id_limit: self.id_limit.min(vocabulary), ..self })
    }

    /// Whether `id` is a marker, such as the start token, that no user's text can spell.
    pub fn is_special(&self, id: u32) -> bool {
        self.inner
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .get(&id)
            .is_some_and(|token| token.special)
    }

    /// The ids that transformers puts before a text: the start token, if this tokenizer adds one.
    pub fn added_before(&self) -> &[u32] {
        &self.around.before
    }

    /// The ids that it puts after a text.
    pub fn added_after(&self) -> &[u32] {
        &self.around.after
    }

    /// One more than the highest id that [`encode`](Self::encode) can return.
    pub fn id_limit(&self) -> usize {
        self.id_limit
    }

    /// The ids of `text` and nothing else. A special token's spelling is treated as ordinary text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, TextError> {
        self.known(self.encode_if_covered(text)?.ok_or_else(|| {
            let before = &text[..text.find(|character| !self.covers(character)).unwrap_or(0)];
            let column = 1 + before.chars().rev().take_while(|&character| character != '\n').count();
            TextError::NoToken { line: 1 + before.matches('\n').count(), column }
        })?)
    }

    /// Like [`encode`](Self::encode), but leaves out what the model has no token for.
    pub fn encode_lossy(&self, text: &str) -> Result<Vec<u32>, TextError> {
        let ids = match self.encode_if_covered(text)? {
            Some(ids) => ids,
            None => self
                .encode_if_covered(&text.replace(|character| !self.covers(character), ""))?
                .unwrap_or_default(),
        };
        Ok(ids.into_iter().filter(|&id| (id as usize) < self.id_limit).collect())
    }

    /// The ids of the [joined](Self::encode_joined) pieces, or else of each by itself.
    pub(crate) fn encode_pieces(&self, pieces: &[Piece]) -> Result<Vec<u32>, TextError> {
        self.encode_joined(pieces)?.map_or_else(|| self.encode_apart(pieces), Ok)
    }

    /// The ids of the joined pieces, as transformers gives them, unless a user's text would make a special token.
    pub(crate) fn encode_joined(&self, pieces: &[Piece]) -> Result<Option<Vec<u32>>, TextError> {
        let specials = |ids: &[u32]| Vec::from_iter(ids.iter().copied().filter(|&id| self.is_special(id)));
        let apart = self.encode_apart(pieces)?;
        let joined = String::from_iter(pieces.iter().map(|(Piece::Markup(text) | Piece::Text(text))| *text));
        let together = self.encode_markup(&joined)?;
        (specials(&together) == specials(&apart)).then(|| self.known(together)).transpose()
    }

    fn encode_apart(&self, pieces: &[Piece]) -> Result<Vec<u32>, TextError> {
        let encode = |piece: &Piece| match piece {
            Piece::Markup(text) => self.known(self.encode_markup(text)?),
            Piece::Text(text) => self.encode(text),
        };
        Ok(pieces.iter().map(encode).collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn encode_markup(&self, text: &str) -> Result<Vec<u32>, TextError> {
        self.require_encoder()?;
        let markup = self.markup.get_or_init(|| {
            let mut copy = self.inner.clone();
            copy.set_encode_special_tokens(false);
            copy
        });
        contain(|| Ok(markup.encode_fast(text, false)?.get_ids().to_vec()))
    }

    fn known(&self, ids: Vec<u32>) -> Result<Vec<u32>, TextError> {
        if ids.iter().all(|&id| (id as usize) < self.id_limit) {
            Ok(ids)
        } else {
            Err(TextError::BeyondVocabulary)
        }
    }

    /// The places in `text`, from last to first, that no token crosses whatever follows the text.
    ///
    /// Published tokenizers all split after an added token, before a space that follows anything else, and between
    /// a letter or digit and white space or punctuation. An apostrophe may continue a word.
    pub(crate) fn word_ends<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> + 'a {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let spellings = move || added.values().map(|token| token.content.as_str());
        // What follows could complete an added token.
        let begun = |token: &str| {
            let starts = token.char_indices().map(|(length, _)| &token[..length]);
            starts.filter(|start| text.ends_with(start)).map(str::len).max()
        };
        let settled = text.len() - spellings().filter_map(begun).fold(0, usize::max);
        (1..=settled).rev().filter(move |&at| {
            let Some((before, after)) = text.split_at_checked(at) else { return false };
            let last = before.chars().next_back().unwrap_or(' ');
            let ends_word = |next: char| next.is_whitespace() || next.is_ascii_punctuation() && next != '\'';
            after.starts_with(' ') && !last.is_whitespace()
                || after.starts_with(ends_word) && last.is_alphanumeric()
                || !last.is_whitespace()
                    && spellings().any(|token| !token.is_empty() && before.ends_with(token))
        })
    }

    fn covers(&self, character: char) -> bool {
        !matches!(self.encode_if_covered(character.encode_utf8(&mut [0; 4])), Ok(None))
    }

    fn encode_if_covered(&self, text: &str) -> Result<Option<Vec<u32>>, TextError> {
        self.require_encoder()?;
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
        self.decode_after(None, ids)
    }

    /// The same for ids that continue a text. Some decoders drop the space that a text opens with.
    pub(crate) fn decode_continuation(&self, ids: &[u32]) -> Result<String, TextError> {
        self.decode_after(self.anchor, ids)
    }

    fn decode_after(&self, anchor: Option<u32>, ids: &[u32]) -> Result<String, TextError> {
        contain(|| {
            let skipped = self.inner.decode(anchor.as_slice(), false)?;
            let decode = |run: &[u32]| {
                let text = self.inner.decode(&[anchor.as_slice(), run].concat(), false)?;
                text.strip_prefix(&skipped)
                    .map_or_else(|| self.inner.decode(run, false), |own| Ok(own.to_owned()))
            };
            let runs = ids.split(|&id| self.inner.id_to_token(id).is_none());
            Ok(runs.map(decode).collect::<tokenizers::Result<Vec<_>>>()?.join("\u{fffd}"))
        })
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("id_limit", &self.id_limit).finish_non_exhaustive()
    }
}
