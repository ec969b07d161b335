//! A conversation as one text, and where its tokens stop being public.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::tokenizer::Piece;
use crate::{TextError, Tokenizer};

/// The places that are tried as the end of the public prefix. The last one serves every published tokenizer.
const MOST_CUTS: usize = 8;

/// One message of a conversation.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// Who speaks: `system`, `user`, `assistant` and so on.
    pub role: &'a str,
    /// What they say.
    pub content: &'a str,
    /// Whether the server must not learn the content.
    pub is_private: bool,
}

impl<'a> Message<'a> {
    /// A prompt, which is always private.
    pub fn user(content: &'a str) -> Self {
        Self { role: "user", content, is_private: true }
    }
}

/// The place of one message in a template's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slot {
    /// The text since the start, or since the message before.
    pub before: String,
    /// Whether white space is removed from the message's start.
    pub trim_start: bool,
    /// The same for its end.
    pub trim_end: bool,
}

/// What a chat template writes for some messages, up to where the model's answer starts.
#[derive(PartialEq)]
pub struct Rendered {
    pub(crate) text: String,
    /// Where each message stands, in the order of the text.
    messages: Vec<Range<usize>>,
    /// The bytes before the first private message.
    public: usize,
}

impl Rendered {
    pub(crate) fn new<'a>(messages: impl IntoIterator<Item = (&'a Slot, Message<'a>)>, after: &str) -> Self {
        let (mut text, mut places, mut public) = (String::new(), Vec::new(), None);
        for (slot, Message { content, is_private, .. }) in messages {
            text.push_str(&slot.before);
            public = public.or(is_private.then_some(text.len()));
            let content = if slot.trim_start { content.trim_start() } else { content };
            let content = if slot.trim_end { content.trim_end() } else { content };
            places.push(text.len()..text.len() + content.len());
            text.push_str(content);
        }
        text.push_str(after);
        Self { public: public.unwrap_or(text.len()), text, messages: places }
    }

    /// The same up to the end of the last message, which the model is to continue.
    pub fn continued(mut self) -> Self {
        self.text.truncate(self.messages.last().map_or(0, |last| last.end));
        Self { public: self.public.min(self.text.len()), ..self }
    }

    /// The ids of all that follows the first `count` messages, beginning with the text that closes the last of them.
    pub fn ids_after(&self, count: usize, tokenizer: &Tokenizer) -> Result<Vec<u32>, TextError> {
        tokenizer.encode_pieces(&self.pieces(self.messages[count - 1].end..self.text.len()))
    }

    /// The ids that the server may read. They depend on no private message, so they stop where no text that
    /// follows could change them.
    pub fn public_ids(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>, TextError> {
        Ok(self.cut(tokenizer)?.1)
    }

    /// The [public ids](Self::public_ids) and all the others. Together they are those of the whole text, unless a
    /// message spells a special token, which stays ordinary text.
    pub fn ids(&self, tokenizer: &Tokenizer) -> Result<(Vec<u32>, Vec<u32>), TextError> {
        let (cut, public) = self.cut(tokenizer)?;
        let private = match tokenizer.encode_joined(&self.pieces(0..self.text.len()))? {
            Some(whole) => whole.strip_prefix(&public[..]).ok_or(TextError::UnstablePrefix)?.to_vec(),
            None => tokenizer.encode_pieces(&self.pieces(cut..self.text.len()))?,
        };
        Ok((public, private))
    }

    /// The ids of all before the last message, but for a final space, which belongs to that message's first word.
    pub fn opening_ids(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>, TextError> {
        tokenizer.encode_pieces(&self.pieces(0..self.before(self.messages.last()).len()))
    }

    /// Whether the template writes nothing before the first message, or only such a space.
    pub fn opens_with_message(&self) -> bool {
        self.before(self.messages.first()).is_empty()
    }

    fn before(&self, message: Option<&Range<usize>>) -> &str {
        let text = &self.text[..message.map_or(0, |message| message.start)];
        text.strip_suffix(' ').unwrap_or(text)
    }

    /// The ids of the text that closes the last message and opens the answer.
    pub fn tail_ids(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>, TextError> {
        self.ids_after(self.messages.len(), tokenizer)
    }

    /// Where the public prefix ends, and its ids. It reads only the text before the first private message.
    fn cut(&self, tokenizer: &Tokenizer) -> Result<(usize, Vec<u32>), TextError> {
        let encode = |end| tokenizer.encode_pieces(&self.pieces(0..end));
        let all = encode(self.public)?;
        for cut in tokenizer.word_ends(&self.text[..self.public]).take(MOST_CUTS) {
            let ids = encode(cut)?;
            if all.starts_with(&ids) {
                return Ok((cut, ids));
            }
        }
        Ok((0, Vec::new()))
    }

    fn pieces(&self, part: Range<usize>) -> Vec<Piece<'_>> {
        let clip = |at: usize| at.clamp(part.start, part.end);
        let (mut pieces, mut done) = (Vec::new(), part.start);
        for message in &self.messages {
            let (start, end) = (clip(message.start), clip(message.end));
            pieces.extend([Piece::Markup(&self.text[done..start]), Piece::Text(&self.text[start..end])]);
            done = end;
        }
        pieces.push(Piece::Markup(&self.text[done..part.end]));
        pieces
    }
}
