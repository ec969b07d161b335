//! What manifests of format versions 1 and 2 hold in place of a chat template: the fixed text that it wrote around
//! a system message and a prompt.

use serde::{Deserialize, Serialize};

use crate::rendered::Slot;
use crate::{Message, Rendered, TextError};

/// What a template wrote for one question, up to where the model's answer starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixedChat {
    /// The turn when no system message is given.
    plain: Turn,
    /// The turn with a system message, if the template takes one.
    with_system: Option<(Slot, Turn)>,
}

/// The place of the prompt, and the text that closes it and opens the answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    prompt: Slot,
    after: String,
}

impl FixedChat {
    /// Writes the fixed text around the messages.
    pub fn apply(&self, system: Option<Message>, prompt: Message) -> Result<Rendered, TextError> {
        match (system, &self.with_system) {
            (None, _) => Ok(Rendered::new([(&self.plain.prompt, prompt)], &self.plain.after)),
            (Some(system), Some((slot, turn))) => {
                Ok(Rendered::new([(slot, system), (&turn.prompt, prompt)], &turn.after))
            }
            (Some(_), None) => Err(TextError::NoSystemMessage),
        }
    }
}
