//! Decoding token by token, when a character may span several tokens.

use crate::{TextError, Tokenizer};

/// Yields text as tokens arrive, and only whole characters.
///
/// Everything from [`push`](Self::push) and then [`finish`](Self::finish) adds up to [`Tokenizer::decode`]
/// of the same ids in the middle of a text: a first token that opens a word keeps its space.
#[derive(Debug)]
pub struct StreamDecoder<'a> {
    tokenizer: &'a Tokenizer,
    ids: Vec<u32>,
    characters_given: usize,
}

impl<'a> StreamDecoder<'a> {
    /// A decoder that has seen no token yet.
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, ids: Vec::new(), characters_given: 0 }
    }

    /// Adds a token and returns the text that it completes, which may be empty.
    pub fn push(&mut self, id: u32) -> Result<String, TextError> {
        self.ids.push(id);
        // A token's text can depend on its neighbours, so the whole answer is decoded again.
        let text = self.tokenizer.decode_continuation(&self.ids)?;
        Ok(self.fresh_part(text.trim_end_matches(char::REPLACEMENT_CHARACTER)))
    }

    /// Returns what was held back: U+FFFD for a character that was never completed.
    pub fn finish(mut self) -> Result<String, TextError> {
        let text = self.tokenizer.decode_continuation(&self.ids)?;
        Ok(self.fresh_part(&text))
    }

    fn fresh_part(&mut self, text: &str) -> String {
        let fresh: String = text.chars().skip(self.characters_given).collect();
        self.characters_given += fresh.chars().count();
        fresh
    }
}
