//! A user's own ids for the prompts of a batch. They are kept in the key folder, as `ids/REQUEST.json`, and never sent.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use hushloop_protocol::{Fault, FileError, Hex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::KeyFolder;

const FOLDER: &str = "ids";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    ids: Vec<Value>,
}

impl KeyFolder<'_> {
    fn ids_file(self, request: Hex<16>) -> PathBuf {
        self.0.join(FOLDER).join(format!("{request}.json"))
    }

    /// Records an id, or null, for each prompt of a request. Only the folder's owner can read them.
    pub fn save_ids(self, request: Hex<16>, ids: &[Value]) -> Result<(), FileError> {
        let (folder, path) = (self.0.join(FOLDER), self.ids_file(request));
        let write = || {
            fs::create_dir_all(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&serde_json::to_vec(&Record { version: VERSION, ids: ids.to_vec() })?)?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(|error| Fault::Write(error).of(path.display()))
    }

    /// What was recorded for a request, which is nothing if its prompts had no ids.
    pub fn saved_ids(self, request: Hex<16>) -> Result<Vec<Value>, FileError> {
        let path = self.ids_file(request);
        let read = |json: Vec<u8>| match serde_json::from_slice(&json) {
            Ok(Record { version: VERSION, ids }) => Ok(ids),
            _ => Err(io::Error::other(
                "it is damaged or of a later release; delete it to go on without those ids",
            )),
        };
        match fs::read(&path).and_then(read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            other => other.map_err(|error| Fault::Read(error).of(path.display())),
        }
    }
}
