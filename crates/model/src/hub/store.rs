//! One model's folder in Hugging Face's standard cache.
//!
//! `refs/main` names a commit, `snapshots/COMMIT/FILE` links to `blobs/ETAG`, and a blob is written as
//! `blobs/ETAG.incomplete` under a lock in `.locks`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A name that is safe as one segment of both a path and an address. Nothing else becomes part of a path.
#[derive(Clone, PartialEq)]
pub(super) struct Segment(String);

impl Segment {
    pub fn new(name: &str) -> Option<Self> {
        super::is_plain_name(name).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub(super) struct Store {
    folder: PathBuf,
    locks: PathBuf,
}

impl Store {
    pub fn new(cache: &Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// The commit that the cached files come from.
    pub fn commit(&self) -> Option<Segment> {
        Segment::new(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim())
    }

    pub fn get(&self, file: &str) -> Option<PathBuf> {
        Some(self.snapshot(&self.commit()?).join(file)).filter(|path| path.is_file())
    }

    /// Keeps other clients from writing the blob until the result is dropped. `None` if one of them is.
    pub fn lock(&self, etag: &Segment) -> io::Result<Option<File>> {
        fs::create_dir_all(&self.locks)?;
        let file = File::create(self.locks.join(format!("{}.lock", etag.0)))?;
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
            let linked = std::os::unix::fs::symlink(Path::new("../../blobs").join(&etag.0), &path);
            #[cfg(not(unix))]
            let linked = fs::hard_link(self.blob(etag, ""), &path);
            linked.or_else(|_| fs::rename(self.blob(etag, ""), &path))?;
        }
        if self.commit().as_ref() != Some(commit) {
            fs::create_dir_all(self.folder.join("refs"))?;
            let draft = self.folder.join(format!("main.{}", std::process::id()));
            File::create(&draft)?.write_all(commit.0.as_bytes())?;
            fs::rename(draft, self.folder.join("refs/main"))?;
        }
        Ok(path)
    }

    fn snapshot(&self, commit: &Segment) -> PathBuf {
        self.folder.join("snapshots").join(&commit.0)
    }

    fn blob(&self, etag: &Segment, suffix: &str) -> PathBuf {
        self.folder.join("blobs").join(format!("{}{suffix}", etag.0))
    }
}
