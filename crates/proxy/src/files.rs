//! The files that batches read and write. They are plain text, and never leave this machine.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ProxyError;
use crate::refusal::Refusal;
use crate::store::{Store, is_id, now};

pub const ID_PREFIX: &str = "file-";
/// The purpose of a batch's input.
pub const INPUT: &str = "batch";
pub const MOST_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct StoredFile {
    pub id: String,
    filename: String,
    pub purpose: String,
    bytes: usize,
    created_at: u64,
}

impl StoredFile {
    /// Its record comes last, so that a kill leaves no file without content.
    pub fn create(
        store: &Store,
        id: String,
        filename: &str,
        purpose: &str,
        content: &[u8],
    ) -> Result<Self, ProxyError> {
        let file = Self {
            id,
            filename: filename.into(),
            purpose: purpose.into(),
            bytes: content.len(),
            created_at: now(),
        };
        store.write_bytes(&file.content_name(), content)?;
        store.write(&file.id, &file).map(|()| file)
    }

    pub fn find(store: &Store, id: &str) -> Result<Self, Refusal> {
        let found = is_id(id, ID_PREFIX).then(|| store.read(id)).transpose()?;
        found.flatten().ok_or_else(|| Refusal::not_found("file"))
    }

    pub fn content(&self, store: &Store) -> Result<Vec<u8>, Refusal> {
        store.read_bytes(&self.content_name())?.ok_or_else(|| Refusal::not_found("file"))
    }

    /// Its content goes first, so that a kill leaves no text that nobody can find.
    pub fn delete(&self, store: &Store) -> Result<(), ProxyError> {
        store.remove(&self.content_name())?;
        store.remove(&format!("{}.json", self.id))
    }

    pub fn json(&self) -> Value {
        let mut fields = json!(self);
        (fields["object"], fields["status"]) = (json!("file"), json!("processed"));
        fields
    }

    fn content_name(&self) -> String {
        format!("{}.jsonl", self.id)
    }
}
