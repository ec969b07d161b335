//! Brings one file from the hub into the cache.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::Repository;
use super::http::{Answer, Failure, Identity};
use super::names::Segment;
use crate::file_names::CONFIG;

/// A download is flushed this often, so that no flush is so long that a waiting process takes it for a stall.
const FLUSH_BYTES: u64 = 1 << 26;

impl Repository<'_> {
    /// The file's new place in the cache, or `None` if the model lacks it.
    pub(super) fn download(&self, file: &str, progress: &dyn Fn(f64)) -> Result<Option<PathBuf>, Failure> {
        let store = &self.store;
        let Some((identity, mut response)) = self.locate(file)? else { return Ok(None) };
        let commit = self.commit.get_or_init(|| identity.commit.clone());
        if *commit != identity.commit {
            return Err("the hub sent the file of another commit".into());
        }

        let size = identity.size.or(response.header("content-length").and_then(|length| length.parse().ok()));
        let (_lock, waited) = match store.lock(&identity.etag).map_err(Failure::Cache)? {
            Some(lock) => (lock, false),
            None => (self.await_lock(&identity.etag, size, progress)?, true),
        };
        if let Some(mut partial) = store.partial(&identity.etag).map_err(Failure::Cache)? {
            let mut done = partial.metadata().map_err(Failure::Cache)?.len();
            let first = if size.is_some_and(|size| done < size) { done } else { 0 };
            // The hub may have closed a connection that lay idle during the wait.
            if first > 0 || waited {
                drop(response);
                let (again, rest) = self.get_file(file, first)?;
                if again != identity {
                    return Err("the file changed on the hub meanwhile".into());
                }
                response = rest;
            }
            match response.header("content-range").filter(|_| response.status() == 206) {
                Some(range) if range.starts_with(&format!("bytes {done}-")) => {}
                Some(range) if !range.starts_with("bytes 0-") => {
                    return Err("the hub sent another part of the file".into());
                }
                _ => done = partial.set_len(0).map(|()| 0).map_err(Failure::Cache)?,
            }
            self.copy(response.into_reader(), &mut partial, done, size, progress)?;
            store.complete(&identity.etag, partial).map_err(Failure::Cache)?;
        }
        let path = store.publish(commit, file, &identity.etag).map_err(Failure::Cache)?;
        store.remember(&self.revision, commit).map_err(Failure::Cache)?;
        Ok(Some(path))
    }

    /// Starts the download, unless the hub says that the model has no such file.
    fn locate(&self, file: &str) -> Result<Option<(Identity, ureq::Response)>, Failure> {
        let code = match self.get_file(file, 0) {
            Err(Failure::Status(404, code)) => code,
            outcome => return outcome.map(Some),
        };
        let partly_cached = self.cached(CONFIG).is_some();
        match code.as_str() {
            // A mirror's bare 404 may mean that it lacks the whole commit.
            "" if partly_cached && !self.serves_commit()? => Err(Failure::Withdrawn),
            "RevisionNotFound" if partly_cached => Err(Failure::Withdrawn),
            "" | "EntryNotFound" => Ok(None),
            _ => Err(Failure::Status(404, code)),
        }
    }

    fn serves_commit(&self) -> Result<bool, Failure> {
        match self.hub.request("HEAD", &self.path(CONFIG), 0) {
            Err(Failure::Status(404, _)) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// The file's address under the endpoint. It names the commit once that is known, since a branch can move.
    fn path(&self, file: &str) -> String {
        format!("{}/resolve/{}/{file}", self.id, self.version())
    }

    fn get_file(&self, file: &str, first: u64) -> Result<(Identity, ureq::Response), Failure> {
        let path = self.path(file);
        let Answer { mut identity, response } = self.hub.request("GET", &path, first)?;
        // Some mirrors name the version only where the Python client looks for it.
        if identity.is_none() {
            identity = self.hub.request("HEAD", &path, 0)?.identity;
        }
        Ok((identity.ok_or("the answer names no commit or ETag, so it is not from a hub")?, response))
    }

    /// Waits for another process that is fetching the blob, for as long as it gets on.
    fn await_lock(&self, etag: &Segment, size: Option<u64>, progress: &dyn Fn(f64)) -> Result<File, Failure> {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            if let Some(lock) = self.store.lock(etag).map_err(Failure::Cache)? {
                return Ok(lock);
            }
            match self.store.arrived(etag) {
                Some(done) if done != seen => {
                    (seen, since) = (done, Instant::now());
                    progress(share(done, size));
                }
                _ if since.elapsed() > self.hub.patience => return Err(Failure::Busy),
                _ => {}
            }
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Appends `body` to the `done` bytes of `file`, and reports each thousandth of `size`.
    fn copy(
        &self,
        mut body: impl Read,
        file: &mut File,
        mut done: u64,
        size: Option<u64>,
        progress: &dyn Fn(f64),
    ) -> Result<(), Failure> {
        let (mut buffer, mut reported) = (vec![0; 1 << 18], -1.0);
        loop {
            let share = share(done, size);
            if share > reported {
                reported = share;
                progress(share);
            }
            let count = match body.read(&mut buffer) {
                Ok(0) if size.is_some_and(|size| done < size) => return Err("the file ended early".into()),
                Ok(0) => return Ok(()),
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(self.hub.broken(&error)),
            };
            done += count as u64;
            if size.is_some_and(|size| done > size) {
                return Err("the file is longer than the hub said".into());
            }
            file.write_all(&buffer[..count]).map_err(Failure::Cache)?;
            if done % FLUSH_BYTES < count as u64 {
                file.sync_data().map_err(Failure::Cache)?;
            }
        }
    }
}

/// In whole thousandths.
fn share(done: u64, size: Option<u64>) -> f64 {
    size.map_or(0.0, |size| (1000.0 * done.min(size) as f64 / size.max(1) as f64).floor() / 1000.0)
}
