//! Which file each request of a key folder was written to, so that a stale response is known as one.
//!
//! `KEYS/requests` has one JSON object a line, oldest first. It may be deleted, and a folder that cannot be written goes
//! without it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use hushloop_protocol::Hex;
use serde::{Deserialize, Serialize};

use crate::KeyFolder;

const FILE: &str = "requests";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    id: Hex<16>,
    file: PathBuf,
}

/// What a key folder knows of a request.
pub struct LoggedRequest {
    /// Where it was written.
    pub file: PathBuf,
    /// Whether a later request was written to the same file.
    pub is_replaced: bool,
    /// Whether no later request was written at all.
    pub is_latest: bool,
}

impl KeyFolder<'_> {
    /// Records that the request `id` was written to `file`.
    pub fn log_request(self, id: Hex<16>, file: &Path) {
        let append = || {
            let line =
                serde_json::to_string(&Entry { version: VERSION, id, file: file.canonicalize()? })? + "\n";
            // One write keeps the lines of several processes apart.
            File::options().append(true).create(true).open(self.0.join(FILE))?.write_all(line.as_bytes())
        };
        let _ = append();
    }

    /// What was recorded for the request `id`, if anything.
    pub fn logged_request(self, id: Hex<16>) -> Option<LoggedRequest> {
        let log = fs::read_to_string(self.0.join(FILE)).ok()?;
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        let mut entries = entries.filter(|entry| entry.version == VERSION);
        let file = entries.find(|entry| entry.id == id)?.file;
        let later = Vec::from_iter(entries);
        Some(LoggedRequest {
            is_replaced: later.iter().any(|entry| entry.file == file),
            is_latest: later.is_empty(),
            file,
        })
    }
}
