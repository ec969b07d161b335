//! The private text of a command: one prompt, or a file of several.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use hushloop::{Answers, Input};
use hushloop_base::terminal_excerpt;
use hushloop_client::{ClientError, KeyFolder};
use hushloop_text::{TextError, read_prompt};
use serde_json::Value;

use crate::cli::console::Console;
use crate::cli::failure::Failure;
use crate::cli::options::Request;
use crate::cli::prompt_files::{Batch, messages_of};

/// Far beyond the context of any model that can run, and quick to tokenise.
const MAX_PROMPT_BYTES: usize = 1 << 20;

pub enum Asked {
    One(Input),
    Batch(Batch),
}

impl Asked {
    /// Records a batch's own ids in the folder `keys`, under the id of its request.
    pub fn save_ids(&self, keys: &Path, request_id: &str) -> Result<(), hushloop::Error> {
        match (self, request_id.parse()) {
            (Self::Batch(batch), Ok(request)) if batch.has_ids() => {
                Ok(KeyFolder(keys).save_ids(request, &batch.ids)?)
            }
            _ => Ok(()),
        }
    }
}

/// The ids that were recorded for the prompts of `answers`, if any.
pub fn saved_ids(keys: &Path, answers: &Answers) -> Result<Vec<Value>, hushloop::Error> {
    let request = answers.request_id.as_deref().filter(|_| answers.is_batch).and_then(|id| id.parse().ok());
    Ok(request.map(|request| KeyFolder(keys).saved_ids(request)).transpose()?.unwrap_or_default())
}

/// An empty prompt is refused here already, so that it costs no download.
pub fn read(request: &Request, console: &Console) -> Result<Asked, Failure> {
    if let Some(path) = &request.messages {
        let input = messages_of(&read_file(path)?).map_err(|flaw| Failure::NoMessages(path.clone(), flaw))?;
        return Ok(Asked::One(input));
    }
    let prompt = match (&request.prompt, &request.file, &request.prompts) {
        (Some(text), ..) => text.clone(),
        (_, Some(path), _) => read_file(path)?,
        (.., Some(path)) => return read_batch(path, console).map(Asked::Batch),
        (None, None, None) => {
            if io::stdin().is_terminal() {
                console.note("Type the prompt, then Ctrl-D on a line of its own");
            }
            read_prompt(io::stdin().lock(), MAX_PROMPT_BYTES)?
        }
    };
    if prompt.is_empty() {
        Err(Failure::Library(ClientError::EmptyPrompt.into()))
    } else {
        Ok(Asked::One(Input::Text(prompt)))
    }
}

fn read_file(path: &Path) -> Result<String, Failure> {
    match File::open(path).map_err(TextError::Read).and_then(|file| read_prompt(file, MAX_PROMPT_BYTES)) {
        Err(TextError::Read(error)) => Err(Failure::PromptFile(path.into(), error)),
        other => Ok(other?),
    }
}

fn read_batch(path: &Path, console: &Console) -> Result<Batch, Failure> {
    let text = read_file(path)?;
    let misread = |(place, flaw)| Failure::NoPrompt(path.into(), place, flaw);
    let is_plain = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("txt"));
    let batch = if is_plain { Batch::of_lines(&text) } else { Batch::of_json(&text).map_err(misread)? };
    if is_plain && text.starts_with(['"', '{', '[']) && Batch::of_json(&text).is_ok() {
        console.note(
            "note: a .txt file has one prompt a line, with any quotes and braces as part of it. To read it as JSON, name it *.jsonl",
        );
    }
    if !batch.unread.is_empty() {
        let names = Value::from_iter(batch.unread.iter().cloned()).to_string();
        console.note(&format!(
            "note: only prompt, messages and id are read, and not {}",
            terminal_excerpt(&names)
        ));
    }
    if batch.prompts.is_empty() { Err(Failure::EmptyText(path.into())) } else { Ok(batch) }
}
