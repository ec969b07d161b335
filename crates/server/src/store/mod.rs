//! The data folder: rows in SQLite, and the large things as files beside it.
//!
//! A file is on the disk before the row that names it, and is removed after that row. So a crash can
//! leave a file too many, which the next start removes, but no row without its file.
//! Whatever a client can reach is looked up by owner and id together.

mod caches;
mod jobs;
mod keys;
mod requests;
mod reserve;
mod schema;
mod upkeep;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use hushloop_protocol::{Hex, PublicParams};
use rusqlite::Connection;

pub(crate) use self::caches::CacheError;
pub(crate) use self::jobs::{JobRow, NewJob};
pub(crate) use self::keys::Upload;
use crate::lock::lock;
use crate::owner::Owner;
use crate::{Limits, StartError};

const DATABASE: &str = "queue.sqlite";
const FOLDERS: [&str; 3] = ["keys", "uploads", "jobs"];
/// What uploads and requests leave free, so that the database can still grow.
const SPARE_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error("the quota of key sets is used up")]
    KeyQuota,
    #[error("the queue is full")]
    QueueFull,
    #[error("too many requests are being uploaded")]
    ManyRequests,
    #[error("the keys are not stored")]
    NoKeys,
    #[error("unfinished jobs need the keys")]
    KeysInUse,
    #[error("other keys have the same id")]
    KeyIdTaken,
    #[error("the idempotency key was used for something else")]
    IdempotencyKeyReused,
}

pub(crate) type Stored<T> = Result<T, StoreError>;

pub(crate) struct Store {
    folder: PathBuf,
    limits: Limits,
    database: Mutex<Connection>,
    /// Locked for as long as this process lives.
    claim: File,
}

/// The files of one job.
pub(crate) struct JobFiles {
    pub request: PathBuf,
    pub checkpoint: PathBuf,
    pub response: PathBuf,
    pub cache: PathBuf,
}

impl Store {
    /// Opens or makes the folder, and tidies what a crash left.
    pub fn open(folder: &Path, public: &PublicParams, limits: Limits) -> Result<Self, StartError> {
        let unusable = |error: &dyn std::fmt::Display| StartError::Data(folder.into(), error.to_string());
        let claim = prepare(folder).map_err(|error| unusable(&error))?;
        claim.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StartError::InUse(folder.into()),
            TryLockError::Error(error) => unusable(&error),
        })?;
        let connected = reserve::drawing_on(folder, || Ok(schema::connect(&folder.join(DATABASE))?));
        let (database, version) = connected.map_err(|error| unusable(&error))?;
        if !(1..=schema::VERSION).contains(&version) {
            return Err(StartError::Version(folder.into(), version));
        }
        let store = Self { folder: folder.into(), limits, database: Mutex::new(database), claim };
        if let Some(earlier) = store.params_of_unfinished_jobs().map_err(|error| unusable(&error))? {
            earlier
                .require_suited(public)
                .map_err(|mismatch| StartError::OtherParams(folder.into(), mismatch))?;
        }
        // The upgrade comes after the checks, so that a start which is refused changes nothing.
        let upgrade = || Ok(schema::upgrade(&mut store.database(), version)?);
        store.making_room(upgrade).map_err(|error| unusable(&error))?;
        store.making_room(|| store.recover(public)).map_err(|error| unusable(&error))?;
        // A disk that is too full for it now is tried again whenever things expire.
        let _ = store.refill_reserve();
        Ok(store)
    }

    pub fn keys_file(&self, owner: &Owner, digest: &str) -> PathBuf {
        self.folder.join(format!("keys/keys_{digest}.{}", owner.0))
    }

    pub fn upload_file(&self, id: &str) -> PathBuf {
        self.folder.join("uploads").join(id)
    }

    pub fn job_files(&self, id: &str) -> JobFiles {
        let [request, checkpoint, response, cache] = ["request", "checkpoint", "response", "cache"]
            .map(|part| self.folder.join(format!("jobs/{id}.{part}")));
        JobFiles { request, checkpoint, response, cache }
    }

    pub fn free_bytes(&self) -> Option<u64> {
        hushloop_protocol::free_bytes(&self.claim)
    }

    /// Fails if the disk is known to be too small for `bytes` more.
    pub fn require_space(&self, bytes: u64) -> io::Result<()> {
        match self.free_bytes() {
            Some(free) if free < bytes.saturating_add(SPARE_BYTES) => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        lock(&self.database)
    }
}

/// Makes the folders, and opens the file that is locked.
fn prepare(folder: &Path) -> io::Result<File> {
    let in_use = |name: &&str| fs::read_dir(folder.join(name)).is_ok_and(|mut all| all.next().is_some());
    if !fs::metadata(folder.join(DATABASE)).is_ok_and(|database| database.len() > 0)
        && let Some(name) = FOLDERS.into_iter().find(in_use)
    {
        return Err(io::Error::other(format!("it has files in {name}, but no {DATABASE} that names them")));
    }
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    FOLDERS.iter().try_for_each(|name| builder.recursive(true).create(folder.join(name)))?;
    File::options().append(true).create(true).open(folder.join("lock"))
}

/// An id that nobody can guess.
pub(crate) fn new_id(kind: &str) -> String {
    format!("{kind}_{}", Hex::<16>(rand::random()))
}

pub(crate) fn now() -> i64 {
    seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Capped, so that sums of times cannot overflow.
pub(crate) fn seconds(duration: Duration) -> i64 {
    duration.as_secs().min(1 << 40) as i64
}

/// Removes a file that no row names. If that fails, the next start tries again.
pub(crate) fn discard(path: &Path) {
    let _ = fs::remove_file(path);
}

/// Makes a new name durable. Not every system can synchronise a folder.
fn sync_name(path: &Path) {
    if let Some(Ok(folder)) = path.parent().map(File::open) {
        let _ = folder.sync_all();
    }
}
