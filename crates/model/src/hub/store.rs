//! One model's folder in Hugging Face's standard cache.
//!
//! `refs/REVISION` names a commit, `snapshots/COMMIT/FILE` links to `blobs/ETAG`, and a blob is written as
//! `blobs/ETAG.incomplete` under a lock in `.locks`. An empty `.no_exist/COMMIT/FILE` says that the commit has no
//! such file, and Python's `snapshot_download` lists all that it has in `trees/COMMIT.json`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::names::{Revision, Segment};
use crate::file_names::{CONFIG, TOKENIZER};

/// Ample time to fetch a model's settings and tokenizer in one go.
const ONE_DOWNLOAD: Duration = Duration::from_secs(60);

pub(super) struct Store {
    folder: PathBuf,
    locks: PathBuf,
}

impl Store {
    pub fn new(cache: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// The commit that the cached files of `revision` come from.
    pub fn commit(&self, revision: &Revision) -> Option<Segment> {
        revision.commit().or_else(|| Segment::new(fs::read_to_string(self.reference(revision)).ok()?.trim()))
    }

    /// Records the commit of a branch or tag, unless another client has recorded one meanwhile.
    pub fn remember(&self, revision: &Revision, commit: &Segment) -> io::Result<()> {
        if self.commit(revision).is_some() {
            return Ok(());
        }
        let (path, draft) =
            (self.reference(revision), self.folder.join(format!("ref.{}", std::process::id())));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(&draft)?.write_all(commit.as_str().as_bytes())?;
        fs::rename(draft, path)
    }

    pub fn get(&self, commit: &Segment, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(file)).filter(|path| path.is_file())
    }

    /// Whether `commit` has `file` on the hub, if the cache records that.
    pub fn exists(&self, commit: &Segment, file: &str) -> Option<bool> {
        // A link whose blob was deleted still tells that there is such a file.
        if self.snapshot(commit).join(file).is_symlink() {
            return Some(true);
        }
        if self.absences(commit).join(file).is_file() {
            return Some(false);
        }
        let tree = fs::read(self.folder.join(format!("trees/{}.json", commit.as_str()))).ok()?;
        let tree: Value = serde_json::from_slice(&tree).ok()?;
        Some(tree["files"].as_object().filter(|_| tree["format_version"] == 1)?.contains_key(file))
    }

    /// Records that `commit` has no `file`. A cache that cannot be written only costs the same question again.
    pub fn mark_absent(&self, commit: &Segment, file: &str) {
        if self.exists(commit, file) != Some(false) {
            let folder = self.absences(commit);
            let _ = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(file)));
        }
    }

    /// Whether Hushloop downloaded this snapshot. It asks for every optional file before the tokenizer, but
    /// version 0.1.0 kept no record of those that were absent.
    ///
    /// The order of its writes tells: `refs/main` comes after `config.json` and before `tokenizer.json`. Python's
    /// client writes it before any file, and the `hf-hub` crate after each one.
    pub fn is_own_download(&self, commit: &Segment) -> bool {
        let written =
            |path: PathBuf| path.symlink_metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok();
        let link = |file| written(Some(self.snapshot(commit).join(file)).filter(|path| path.is_symlink())?);
        let (Some(config), Some(main), Some(tokenizer)) =
            (link(CONFIG), written(self.folder.join("refs/main")), link(TOKENIZER))
        else {
            return false;
        };
        // Times that an archive cut to whole seconds no longer show the order.
        main.subsec_nanos() != 0 && (config..tokenizer).contains(&main) && tokenizer - config < ONE_DOWNLOAD
    }

    /// Keeps other clients from writing the blob until the result is dropped. `None` if one of them is.
    pub fn lock(&self, etag: &Segment) -> io::Result<Option<File>> {
        fs::create_dir_all(&self.locks)?;
        let file = File::create(self.locks.join(format!("{}.lock", etag.as_str())))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The part of the blob that has arrived, open for appending, or `None` if it is whole.
    pub fn partial(&self, etag: &Segment) -> io::Result<Option<File>> {
        if self.blob(etag, "").is_file() {
            return Ok(None);
        }
        fs::create_dir_all(self.folder.join("blobs"))?;
        File::options().append(true).create(true).open(self.blob(etag, ".incomplete")).map(Some)
    }

    /// The length of that part, if there is one.
    pub fn arrived(&self, etag: &Segment) -> Option<u64> {
        // On NFS, only opening a file is sure to refresh its length.
        Some(File::open(self.blob(etag, ".incomplete")).ok()?.metadata().ok()?.len())
    }

    pub fn complete(&self, etag: &Segment, partial: File) -> io::Result<()> {
        partial.sync_all()?;
        drop(partial);
        fs::rename(self.blob(etag, ".incomplete"), self.blob(etag, ""))
    }

    /// Lists a whole blob as `file` of `commit`, and returns that path.
    pub fn publish(&self, commit: &Segment, file: &str, etag: &Segment) -> io::Result<PathBuf> {
        let path = self.snapshot(commit).join(file);
        fs::create_dir_all(self.snapshot(commit))?;
        if !path.is_file() {
            // There may be a link whose blob was deleted.
            let _ = fs::remove_file(&path);
            #[cfg(unix)]
            let linked = std::os::unix::fs::symlink(Path::new("../../blobs").join(etag.as_str()), &path);
            #[cfg(not(unix))]
            let linked = fs::hard_link(self.blob(etag, ""), &path);
            linked.or_else(|_| fs::rename(self.blob(etag, ""), &path))?;
        }
        Ok(path)
    }

    pub fn snapshot(&self, commit: &Segment) -> PathBuf {
        self.folder.join("snapshots").join(commit.as_str())
    }

    fn absences(&self, commit: &Segment) -> PathBuf {
        self.folder.join(".no_exist").join(commit.as_str())
    }

    fn reference(&self, revision: &Revision) -> PathBuf {
        self.folder.join("refs").join(revision.as_str())
    }

    fn blob(&self, etag: &Segment, suffix: &str) -> PathBuf {
        self.folder.join("blobs").join(format!("{}{suffix}", etag.as_str()))
    }
}
