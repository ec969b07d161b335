//! Applies a chat template so that the text around a private message tells nothing about that message.
//!
//! The fixed text comes from a run on stand-in messages. A run on the real ones can only confirm it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::jinja::Program;
use crate::rendered::Slot;
use crate::{Message, Rendered, TextError, Variables};

/// A model's chat template, which need not be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// Its Jinja text.
    pub source: String,
    /// The variables that spell special tokens, such as `bos_token`.
    pub tokens: BTreeMap<String, String>,
}

impl Template {
    /// What transformers' `apply_chat_template` writes with `add_generation_prompt`.
    pub fn apply(&self, messages: &[Message], variables: &Variables) -> Result<Rendered, TextError> {
        let program = Program::new(&self.source, &self.tokens, variables)?;
        let stand_ins: Vec<String> = (0..messages.len()).map(stand_in).collect();
        let skeleton = Skeleton::find(&program, messages, |_| true).map_err(|error| {
            // A template may refuse a system message, or drop it.
            let others: Vec<_> =
                messages.iter().copied().filter(|message| message.role != "system").collect();
            Skeleton::find(&program, &others, |_| true).map_or(error, |_| TextError::NoSystemMessage)
        })?;

        // What the template makes of a public message becomes part of the fixed text.
        let is_private = |message: &Message| message.is_private;
        let public = replaced(messages, &stand_ins, is_private);
        let copies_public = skeleton.fill(&public).text == program.run(&public)?;
        let skeleton = if copies_public { skeleton } else { Skeleton::find(&program, messages, is_private)? };

        let rendered = skeleton.fill(messages);
        // The cause of a failure is left out, since it could quote a private message.
        let is_confirmed = program.run(messages).is_ok_and(|text| text == rendered.text);
        if is_confirmed { Ok(rendered) } else { Err(TextError::ReadsMessage) }
    }
}

/// A text that any escaping, change of case or of line ends would alter.
fn stand_in(index: usize) -> String {
    format!("Stand-in \"{index}\" <&>\n\n'text'\\ é")
}

/// The messages, with the text of the same index in each that is `chosen`.
fn replaced<'a>(
    messages: &[Message<'a>],
    texts: &'a [String],
    chosen: impl Fn(&Message) -> bool,
) -> Vec<Message<'a>> {
    let replace = |(&message, content): (&Message<'a>, &'a String)| match chosen(&message) {
        true => Message { content, ..message },
        false => message,
    };
    messages.iter().zip(texts).map(replace).collect()
}

/// A template's fixed text.
struct Skeleton {
    /// The index and the place of each message, in the order of the text.
    slots: Vec<(usize, Slot)>,
    after: String,
}

impl Skeleton {
    /// The text around the `chosen` messages, whose content is not read.
    fn find(
        program: &Program,
        messages: &[Message],
        chosen: fn(&Message) -> bool,
    ) -> Result<Self, TextError> {
        let altered = || {
            TextError::Template(
                "it does not write the prompt exactly once, with at most its ends trimmed".into(),
            )
        };
        // Bare stand-ins show the fixed text. Padded ones then show what is trimmed.
        let bare: Vec<String> = (0..messages.len()).map(stand_in).collect();
        let padded: Vec<String> = bare.iter().map(|text| format!("\t \n{text}\n \t")).collect();
        let with_padded = replaced(messages, &padded, chosen);
        let (text, padded_text) =
            (program.run(&replaced(messages, &bare, chosen))?, program.run(&with_padded)?);

        let place = |index: usize| match Vec::from_iter(text.match_indices(&bare[index]))[..] {
            [(at, _)] => Ok((at, index)),
            _ => Err(altered()),
        };
        let mut places: Vec<_> = (0..messages.len())
            .filter(|&index| chosen(&messages[index]))
            .map(place)
            .collect::<Result<_, _>>()?;
        places.sort_unstable();

        let (mut slots, mut done) = (Vec::new(), 0);
        for (at, index) in places {
            let slot = Slot {
                before: text[done..at].to_owned(),
                trim_start: !padded_text.contains(padded[index].trim_end()),
                trim_end: !padded_text.contains(padded[index].trim_start()),
            };
            slots.push((index, slot));
            done = at + bare[index].len();
        }
        let skeleton = Self { slots, after: text[done..].to_owned() };
        if skeleton.fill(&with_padded).text == padded_text { Ok(skeleton) } else { Err(altered()) }
    }

    fn fill(&self, messages: &[Message]) -> Rendered {
        Rendered::new(self.slots.iter().map(|(index, slot)| (slot, messages[*index])), &self.after)
    }
}
