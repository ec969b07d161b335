//! One model on the hub, at one commit.

use std::cell::{Cell, OnceCell};
use std::io::Read;
use std::path::PathBuf;

use hushloop_base::{terminal_excerpt, terminal_safe};
use serde_json::Value;

use super::Hub;
use super::http::Failure;
use super::names::{Revision, Segment};
use super::store::Store;
use crate::ModelError;

const MOST_LISTING_BYTES: u64 = 16 << 20;

/// The files of one model, from the cache or else from the hub.
pub(crate) struct Repository<'a> {
    pub id: &'a str,
    pub(super) hub: &'a Hub,
    pub(super) revision: Revision,
    pub(super) store: Store,
    /// What the revision stands for. It is settled once, so that no two files come from different commits.
    pub(super) commit: OnceCell<Segment>,
    /// Whether asking for an optional file has failed, so that the next one costs no further wait.
    unreachable: Cell<bool>,
}

impl<'a> Repository<'a> {
    pub fn new(hub: &'a Hub, id: &'a str) -> Result<Self, ModelError> {
        let name = hub.revision.as_deref().unwrap_or(Revision::DEFAULT);
        let revision = Revision::new(name).ok_or_else(|| ModelError::BadRevision(terminal_excerpt(name)))?;
        let store = Store::new(&hub.cache, id);
        let commit = store.commit(&revision).map_or_else(OnceCell::new, OnceCell::from);
        Ok(Self { id, hub, revision, store, commit, unreachable: Cell::new(false) })
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        self.store.get(self.commit.get()?, file)
    }

    /// The file's place in the cache, after downloading it if need be, or `None` if the model lacks it.
    pub fn fetch(&self, file: &str, progress: &dyn Fn(f64)) -> Result<Option<PathBuf>, ModelError> {
        self.find(file, progress).map_err(|failure| self.explain(file, failure))
    }

    /// Like [`fetch`](Self::fetch), for a small file that a model may lack. Another client may have skipped it,
    /// so `None` needs the word of the hub or a record in the cache.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>, ModelError> {
        if self.unreachable.get() && self.cached(file).is_none() && self.was_passed_over(file) {
            return Ok(None);
        }
        let failure = match self.find(file, &|_| {}) {
            Ok(None) => {
                self.commit.get().inspect(|commit| self.store.mark_absent(commit, file));
                return Ok(None);
            }
            Ok(found) => return Ok(found),
            Err(failure) => failure,
        };
        self.unreachable.set(true);
        if self.was_passed_over(file) {
            return Ok(None);
        }
        let cause = match &failure {
            Failure::Offline => "HF_HUB_OFFLINE forbids asking the hub".to_owned(),
            Failure::Network(cause) => format!("asking the hub failed: {}", terminal_excerpt(cause)),
            _ => return Err(self.explain(file, failure)),
        };
        let Some(commit) = self.commit.get() else { return Err(self.explain(file, failure)) };
        let folder = terminal_safe(&self.store.snapshot(commit).to_string_lossy());
        Err(ModelError::Unconfirmed { model: self.id.to_owned(), file: file.to_owned(), cause, folder })
    }

    /// The names of the model's files, if the hub tells them.
    pub fn listing(&self) -> Option<Vec<String>> {
        let listing = self.describe(&format!("/revision/{}", self.version()))?;
        let files = listing["siblings"].as_array()?.iter();
        files.map(|file| Some(file["rfilename"].as_str()?.to_owned())).collect()
    }

    /// Why a mirror that gives no error codes has no file of this model at all.
    pub fn not_found(&self) -> ModelError {
        if self.hub.revision.is_some() && self.describe("").is_some() {
            self.unknown_revision()
        } else {
            ModelError::Unknown { model: self.id.to_owned(), status: 404 }
        }
    }

    /// The commit, or else the revision, as one segment of an address.
    pub(super) fn version(&self) -> String {
        self.commit.get().map_or_else(|| self.revision.encoded(), |commit| commit.as_str().to_owned())
    }

    fn describe(&self, suffix: &str) -> Option<Value> {
        let answer = self.hub.request("GET", &format!("api/models/{}{suffix}", self.id), 0).ok()?;
        serde_json::from_reader(answer.response.into_reader().take(MOST_LISTING_BYTES)).ok()
    }

    fn find(&self, file: &str, progress: &dyn Fn(f64)) -> Result<Option<PathBuf>, Failure> {
        if let Some(path) = self.cached(file) {
            return Ok(Some(path));
        }
        if self.commit.get().is_some_and(|commit| self.store.exists(commit, file) == Some(false)) {
            return Ok(None);
        }
        self.download(file, progress)
    }

    /// Whether the model was cached by a download that would have brought `file`, if there were one.
    fn was_passed_over(&self, file: &str) -> bool {
        self.commit.get().is_some_and(|commit| {
            self.store.exists(commit, file).is_none() && self.store.is_own_download(commit)
        })
    }

    fn unknown_revision(&self) -> ModelError {
        let revision = terminal_excerpt(self.revision.as_str());
        ModelError::UnknownRevision { model: self.id.to_owned(), revision }
    }

    fn explain(&self, file: &str, failure: Failure) -> ModelError {
        let (model, mut file) = (self.id.to_owned(), file.to_owned());
        if let Some(revision) = &self.hub.revision {
            file = format!("{file} (revision `{}`)", terminal_excerpt(revision));
        }
        let folder = || terminal_excerpt(&self.hub.cache.to_string_lossy());
        match failure {
            Failure::Offline => ModelError::Offline { model, file },
            Failure::Status(_, code) if code == "GatedRepo" => ModelError::Gated(model),
            Failure::Status(_, code) if code == "RevisionNotFound" => self.unknown_revision(),
            // The hub does not reveal whether a model that it refuses exists.
            Failure::Status(status @ (401 | 403 | 404), _) => ModelError::Unknown { model, status },
            Failure::Status(status, _) | Failure::Overloaded { status, .. } => {
                ModelError::Network { model, file, cause: format!("the hub answered HTTP {status}") }
            }
            Failure::Token => ModelError::TokenRefused(model),
            Failure::Withdrawn => ModelError::Withdrawn { model, file, folder: folder() },
            Failure::Network(cause) => ModelError::Network { model, file, cause: terminal_excerpt(&cause) },
            Failure::Busy => ModelError::Busy(model),
            Failure::Cache(cause) => ModelError::Cache { file, folder: folder(), cause },
        }
    }
}
