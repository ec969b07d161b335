//! A chat template reduced to data: the fixed text around a system message and a prompt.
//!
//! Only this form travels in a manifest, so a client never runs a program that the server wrote.

use serde::{Deserialize, Serialize};

use crate::tokenizer::Piece;
use crate::{TextError, Tokenizer};

/// What a template writes for one question, up to where the model's answer starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    /// The turn when no system message is given.
    pub plain: Turn,
    /// The turn with a system message, if the template takes one.
    pub with_system: Option<(Slot, Turn)>,
}

/// The place of the prompt, and what follows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    /// The prompt's place.
    pub prompt: Slot,
    /// The text that closes the prompt and opens the answer.
    pub after: String,
}

/// The place of one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    /// The text since the start, or since the message before.
    pub before: String,
    /// Whether white space is removed from the message's start.
    pub trim_start: bool,
    /// The same for its end.
    pub trim_end: bool,
}

impl Slot {
    pub(crate) fn fit<'a>(&self, text: &'a str) -> &'a str {
        let text = if self.trim_start { text.trim_start() } else { text };
        if self.trim_end { text.trim_end() } else { text }
    }
}

impl Chat {
    /// The ids of all that comes before the prompt. An empty `system` is none.
    pub fn prefix(&self, tokenizer: &Tokenizer, system: &str) -> Result<Vec<u32>, TextError> {
        tokenizer.encode_pieces(&self.opening(system)?.0)
    }

    /// The ids of `prompt` and of the text after it. With the [prefix](Self::prefix) before them they are those of
    /// the whole text, unless a token of that would span both.
    pub fn prompt(&self, tokenizer: &Tokenizer, system: &str, prompt: &str) -> Result<Vec<u32>, TextError> {
        let (turn, (mut whole, space)) = (self.turn(system)?, self.opening(system)?);
        let own = || [Piece::Markup(space), Piece::Text(turn.prompt.fit(prompt)), Piece::Markup(&turn.after)];
        let prefix = tokenizer.encode_pieces(&whole)?;
        whole.extend(own());
        match tokenizer.encode_pieces(&whole)?.strip_prefix(&prefix[..]) {
            Some(ids) => Ok(ids.to_vec()),
            None => tokenizer.encode_pieces(&own()),
        }
    }

    /// The ids of the text that closes the prompt and opens the answer.
    pub fn tail(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>, TextError> {
        tokenizer.encode_pieces(&[Piece::Markup(&self.plain.after)])
    }

    /// The text before the prompt, and apart from it a final space, which belongs to the prompt's first word.
    fn opening<'a>(&'a self, system: &'a str) -> Result<(Vec<Piece<'a>>, &'a str), TextError> {
        let mut pieces = Vec::new();
        if let Some((slot, _)) = self.with_system.as_ref().filter(|_| !system.is_empty()) {
            pieces.extend([Piece::Markup(&slot.before), Piece::Text(slot.fit(system))]);
        }
        let before = &self.turn(system)?.prompt.before;
        let (before, space) = before.strip_suffix(' ').map_or((&before[..], ""), |before| (before, " "));
        pieces.push(Piece::Markup(before));
        Ok((pieces, space))
    }

    fn turn(&self, system: &str) -> Result<&Turn, TextError> {
        match &self.with_system {
            _ if system.is_empty() => Ok(&self.plain),
            Some((_, turn)) => Ok(turn),
            None => Err(TextError::NoSystemMessage),
        }
    }
}
