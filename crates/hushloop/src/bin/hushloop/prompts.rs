//! The private text of a command: one prompt, or a file of several.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use hushloop_client::ClientError;
use hushloop_text::{TextError, read_prompt};

use crate::console::Console;
use crate::failure::Failure;
use crate::options::Request;

/// Far beyond the context of any model that can run, and quick to tokenise.
const MAX_PROMPT_BYTES: usize = 1 << 20;

pub enum Asked {
    One(String),
    Batch(Vec<String>),
}

/// An empty prompt is refused here already, so that it costs no download.
pub fn read(request: &Request, console: &Console) -> Result<Asked, Failure> {
    let prompt = match (&request.prompt, &request.file, &request.prompts) {
        (Some(text), ..) => text.clone(),
        (_, Some(path), _) => read_file(path)?,
        (.., Some(path)) => return read_batch(path).map(Asked::Batch),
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
        Ok(Asked::One(prompt))
    }
}

fn read_file(path: &Path) -> Result<String, Failure> {
    match File::open(path).map_err(TextError::Read).and_then(|file| read_prompt(file, MAX_PROMPT_BYTES)) {
        Err(TextError::Read(error)) => Err(Failure::PromptFile(path.into(), error)),
        other => Ok(other?),
    }
}

/// One JSON string on each line that is not blank. The parser's own message could quote the private text.
fn read_batch(path: &Path) -> Result<Vec<String>, Failure> {
    let text = read_file(path)?;
    let lines = (1..).zip(text.split('\n')).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line): (usize, &str)| match serde_json::from_str::<String>(line) {
        Ok(prompt) if !prompt.is_empty() => Ok(prompt),
        _ => Err(Failure::PromptLine(path.into(), number)),
    };
    let prompts: Vec<String> = lines.map(parse).collect::<Result<_, _>>()?;
    if prompts.is_empty() { Err(Failure::EmptyText(path.into())) } else { Ok(prompts) }
}
