//! A batch as it is stored, and as a caller sees it.

use std::collections::{BTreeMap, BTreeSet};

use hushloop_text::read_prompt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ProxyError;
use crate::call::{Endpoint, Parameters};
use crate::files::{self, StoredFile};
use crate::refusal::Refusal;
use crate::store::{Store, new_id, now};

pub const ID_PREFIX: &str = "batch_";
/// The only `completion_window` that OpenAI's clients can send. No batch here expires.
pub const WINDOW: &str = "24h";
/// As in OpenAI's API.
const MOST_LINES: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchStatus {
    InProgress,
    Cancelling,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    custom_id: String,
    pub body: Value,
    /// The HTTP status and the body of its reply, once it has one.
    pub reply: Option<(u16, Value)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub id: String,
    pub endpoint: Endpoint,
    pub status: BatchStatus,
    /// The tokens of a line that names no number.
    pub tokens: usize,
    /// Empty once it has ended, so that deleting its files deletes all its text.
    pub lines: Vec<Line>,
    /// Why it cannot go on at present.
    #[serde(skip)]
    pub waiting_for: Option<String>,
    input_file_id: String,
    metadata: Option<BTreeMap<String, String>>,
    created_at: u64,
    cancelling_at: Option<u64>,
    ended_at: Option<u64>,
    /// Why its input is refused.
    flaw: Option<Value>,
    total: usize,
    /// The lines that were answered, and those that failed. They go into the output file and the error file.
    counts: [usize; 2],
    file_ids: [String; 2],
}

impl Batch {
    /// A file that is not a list of calls makes a batch that has failed.
    pub fn new(
        input: &StoredFile,
        content: &[u8],
        endpoint: Endpoint,
        tokens: usize,
        metadata: Option<BTreeMap<String, String>>,
    ) -> Self {
        let (lines, flaw) = match lines_of(content, endpoint) {
            Ok(lines) => (lines, None),
            Err((line, message)) => {
                (Vec::new(), Some(json!({ "code": "invalid_file", "line": line, "message": message })))
            }
        };
        Self {
            id: new_id(ID_PREFIX),
            endpoint,
            status: if flaw.is_some() { BatchStatus::Failed } else { BatchStatus::InProgress },
            tokens,
            total: lines.len(),
            lines,
            waiting_for: None,
            input_file_id: input.id.clone(),
            metadata,
            created_at: now(),
            cancelling_at: None,
            ended_at: flaw.is_some().then(now),
            flaw,
            counts: [0; 2],
            file_ids: [(); 2].map(|()| new_id(files::ID_PREFIX)),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    pub fn answer(&mut self, line: usize, reply: Result<Value, Refusal>) {
        self.counts[usize::from(reply.is_err())] += 1;
        self.lines[line].reply =
            Some(reply.map_or_else(|refusal| (refusal.status.as_u16(), refusal.body()), |body| (200, body)));
    }

    pub fn cancel(&mut self) {
        if self.status == BatchStatus::InProgress {
            (self.status, self.cancelling_at) = (BatchStatus::Cancelling, Some(now()));
        }
    }

    /// Moves the replies into its files. To do that again after a kill writes the same files.
    pub fn end(&mut self, store: &Store) -> Result<(), ProxyError> {
        let mut texts = [String::new(), String::new()];
        for (number, Line { custom_id, reply, .. }) in (1..).zip(&self.lines) {
            let Some((status, body)) = reply else { continue };
            let id = format!("{}_{number}", self.id);
            let response = json!({ "status_code": status, "request_id": id, "body": body });
            let line = json!({ "id": id, "custom_id": custom_id, "response": response, "error": null });
            texts[usize::from(*status != 200)] += &format!("{line}\n");
        }
        for ((text, id), name) in texts.iter().zip(&self.file_ids).zip(["output", "error"]) {
            if !text.is_empty() {
                StoredFile::create(
                    store,
                    id.clone(),
                    &format!("{}_{name}.jsonl", self.id),
                    "batch_output",
                    text.as_bytes(),
                )?;
            }
        }
        self.status = if self.status == BatchStatus::Cancelling {
            BatchStatus::Cancelled
        } else {
            BatchStatus::Completed
        };
        (self.lines, self.ended_at) = (Vec::new(), Some(now()));
        Ok(())
    }

    pub fn json(&self) -> Value {
        let ended_as = |status| self.ended_at.filter(|_| self.status == status);
        let file = |at: usize| (self.has_ended() && self.counts[at] > 0).then(|| &self.file_ids[at]);
        json!({
            "id": self.id,
            "object": "batch",
            "endpoint": self.endpoint,
            "input_file_id": self.input_file_id,
            "completion_window": WINDOW,
            "status": self.status,
            "errors": self.flaw.as_ref().map(|flaw| json!({ "object": "list", "data": [flaw] })),
            "output_file_id": file(0),
            "error_file_id": file(1),
            "created_at": self.created_at,
            "in_progress_at": self.flaw.is_none().then_some(self.created_at),
            "expires_at": null,
            "cancelling_at": self.cancelling_at,
            "completed_at": ended_as(BatchStatus::Completed),
            "failed_at": ended_as(BatchStatus::Failed),
            "cancelled_at": ended_as(BatchStatus::Cancelled),
            "request_counts": { "total": self.total, "completed": self.counts[0], "failed": self.counts[1] },
            "metadata": self.metadata,
            "hushloop": { "waiting_for": self.waiting_for },
        })
    }
}

/// An error has the number of the line that it is about, if there is one.
fn lines_of(content: &[u8], endpoint: Endpoint) -> Result<Vec<Line>, (Option<usize>, String)> {
    let text = read_prompt(content, files::MOST_BYTES)
        .map_err(|error| (None, error.to_string().replace("the prompt", "the file")))?;
    let (mut lines, mut ids) = (Vec::new(), BTreeSet::new());
    let mut read = |text: &str| {
        let not_json =
            |refusal| Refusal { message: "this line is not one whole JSON object".into(), ..refusal };
        // Each of several files that were joined may have a byte-order mark.
        let mut given =
            Parameters::parse(text.trim_start_matches('\u{feff}').as_bytes()).map_err(not_json)?;
        let custom_id =
            given.require("custom_id", "a string that no other line has", |id: &String| !ids.contains(id))?;
        given.take("method", "POST", |method: &String| method == "POST")?;
        given.take("url", "the batch's endpoint", |url: &Endpoint| *url == endpoint)?;
        let body = given.require("body", "an object", Value::is_object)?;
        ids.insert(custom_id.clone());
        given.finish(|_, _| false).map(|()| Line { custom_id, body, reply: None })
    };
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        lines.push(read(line).map_err(|refusal| (Some(number), refusal.message))?);
    }
    if (1..=MOST_LINES).contains(&lines.len()) {
        Ok(lines)
    } else {
        Err((None, format!("the file must have from 1 to {MOST_LINES} calls")))
    }
}
