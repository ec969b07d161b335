//! A chat in the JSON that transformers and OpenAI's API have for one. No error quotes its text.

use hushloop_base::{Cause, ErrorKind};
use serde_json::Value;

use crate::{Message, Role};

/// The fields of OpenAI's messages that are most often left in by mistake. Any other name could be private.
const KNOWN_FIELDS: [&str; 7] =
    ["annotations", "audio", "function_call", "name", "refusal", "tool_call_id", "tool_calls"];

/// What is wrong with a list of messages. They count from 1.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum MessageError {
    #[error("write one list that is not empty, such as [{{\"role\": \"user\", \"content\": \"Hello\"}}]")]
    NoList,
    #[error("message {0} needs a \"role\" of system, developer, user, assistant or tool")]
    Role(usize),
    #[error("message {0} needs text as its \"content\"")]
    Content(usize),
    #[error("message {0} has {1}, which would not reach the model. Remove it")]
    Field(usize, String),
}

impl Cause for MessageError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Prompt
    }
}

/// The chat in a list of objects with `role` and `content`. Their other fields must be null or empty lists.
pub fn read_messages(list: &Value) -> Result<Vec<Message>, MessageError> {
    let list = list.as_array().filter(|list| !list.is_empty()).ok_or(MessageError::NoList)?;
    (1..).zip(list).map(|(number, value)| message(number, value)).collect()
}

fn message(number: usize, value: &Value) -> Result<Message, MessageError> {
    let fields = value.as_object().ok_or(MessageError::NoList)?;
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let unread =
        fields.iter().find(|(name, value)| *name != "role" && *name != "content" && !is_empty(value));
    let role = value["role"].as_str().and_then(Role::named).ok_or(MessageError::Role(number))?;
    match unread.map(|(name, _)| name.as_str()) {
        Some(name) if KNOWN_FIELDS.contains(&name) => Err(MessageError::Field(number, format!("\"{name}\""))),
        Some(_) => Err(MessageError::Field(number, "a field other than \"role\" and \"content\"".into())),
        None => Ok(Message::new(role, text_of(&value["content"]).ok_or(MessageError::Content(number))?)),
    }
}

/// A string, or OpenAI's list of parts if all are text.
fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().filter(|_| part["type"] == "text")).collect()
        }
        other => other.as_str().map(String::from),
    }
}
