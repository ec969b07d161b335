//! The JSON in which people keep prompts and messages. No error quotes their text.

use std::collections::BTreeSet;

use hushloop::Input;
use hushloop_client::{MessageError, read_messages};
use serde_json::{Deserializer, Map, Value};

/// What is wrong with a prompt or with a list of messages.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it is not valid JSON at line {0}, column {1}. Correct it")]
    Syntax(usize, usize),
    #[error(
        "it is not valid JSON. Write each prompt as one JSON string, such as \"Hello\", or name a file of plain lines *.txt"
    )]
    NotJson,
    #[error(
        "write a JSON string that is not empty, or an object with either such a \"prompt\" or \"messages\""
    )]
    Shape,
    #[error("its id is a number too large to come back unchanged. Write it as a string")]
    Id,
    #[error("it has more than one JSON value. Put all the messages into one list")]
    Several,
    #[error(transparent)]
    Messages(#[from] MessageError),
}

/// The prompts of a file.
#[derive(Default)]
pub struct Batch {
    pub prompts: Vec<Input>,
    /// One for each prompt, which is null if it has none.
    pub ids: Vec<Value>,
    /// The names of its objects' other fields.
    pub unread: BTreeSet<String>,
}

impl Batch {
    /// One prompt for each line that is not blank.
    pub fn of_lines(text: &str) -> Self {
        let lines = text.split('\n').filter(|line| !line.trim().is_empty());
        let prompts = Vec::from_iter(lines.map(|line| Input::Text(line.into())));
        Self { ids: vec![Value::Null; prompts.len()], prompts, ..Self::default() }
    }

    /// One JSON array, or JSON Lines. An error comes after the place that it is about.
    pub fn of_json(text: &str) -> Result<Self, (String, Flaw)> {
        let (mut stream, mut values) = (Deserializer::from_str(text).into_iter::<Value>(), Vec::new());
        loop {
            let start = text.len() - text[stream.byte_offset()..].trim_start().len();
            let place = || format!("line {}", 1 + text[..start].matches('\n').count());
            match stream.next() {
                Some(Ok(value)) => values.push((place(), value)),
                Some(Err(error)) if text[start..].starts_with(['[', '{']) => {
                    return Err((place(), syntax(&error)));
                }
                Some(Err(_)) => return Err((place(), Flaw::NotJson)),
                None => break,
            }
        }
        if let [(_, Value::Array(items))] = &values[..] {
            values = (1..).map(|number| format!("item {number}")).zip(items.clone()).collect();
        }
        let mut batch = Self::default();
        values.into_iter().try_for_each(|(place, value)| batch.push(value).map_err(|flaw| (place, flaw)))?;
        Ok(batch)
    }

    fn push(&mut self, value: Value) -> Result<(), Flaw> {
        let mut fields = match value {
            Value::Object(fields) => given(fields),
            other => Map::from_iter([("prompt".into(), other)]),
        };
        self.prompts.push(match (fields.remove("prompt"), fields.remove("messages")) {
            (Some(Value::String(text)), None) if !text.is_empty() => Input::Text(text),
            (None, Some(list)) => Input::Messages(read_messages(&list)?),
            _ => return Err(Flaw::Shape),
        });
        self.ids.push(Some(fields.remove("id").unwrap_or_default()).filter(is_exact).ok_or(Flaw::Id)?);
        self.unread.extend(fields.into_iter().map(|(name, _)| name));
        Ok(())
    }

    pub fn has_ids(&self) -> bool {
        self.ids.iter().any(|id| !id.is_null())
    }
}

/// A list of messages, or an object that has nothing but such a list as its `messages`.
pub fn messages_of(text: &str) -> Result<Input, Flaw> {
    let values: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    Ok(Input::Messages(match &values.map_err(|error| syntax(&error))?[..] {
        [whole @ Value::Object(fields)] if fields.len() == 1 => read_messages(&whole["messages"])?,
        [list] => read_messages(list)?,
        [] => return Err(MessageError::NoList.into()),
        _ => return Err(Flaw::Several),
    }))
}

/// Whether reading `id` has kept every digit. A whole number beyond 64 bits becomes a float.
fn is_exact(id: &Value) -> bool {
    match id {
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(fields) => fields.values().all(is_exact),
        _ => !id.is_f64() || id.as_f64().is_some_and(|number| number.abs() < i64::MAX as f64),
    }
}

/// The fields that are not null, as a table's empty cells are when it is exported.
fn given(mut fields: Map<String, Value>) -> Map<String, Value> {
    fields.retain(|_, value| !value.is_null());
    fields
}

fn syntax(error: &serde_json::Error) -> Flaw {
    Flaw::Syntax(error.line(), error.column())
}
