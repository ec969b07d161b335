//! Brings one file from the hub into the cache.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::Hub;
use super::http::{Answer, Failure, Identity};
use super::store::{Segment, Store};

/// A download is flushed this often, so that no flush is so long that a waiting process takes it for a stall.
const FLUSH_BYTES: u64 = 1 << 26;

impl Hub {
    pub(super) fn download(
        &self,
        model: &str,
        file: &str,
        progress: &dyn Fn(f64),
    ) -> Result<PathBuf, Failure> {
        let store = Store::new(&self.cache, model);
        let mut path = format!("{model}/resolve/main/{file}");
        let (mut identity, mut response) = self.get_file(&path, 0)?;
        // The files of one model must come from one commit, even if its main branch has moved on.
        if let Some(commit) = store.commit().filter(|commit| *commit != identity.commit) {
            path = format!("{model}/resolve/{}/{file}", commit.as_str());
            (identity, response) = match self.get_file(&path, 0) {
                Ok(found) if found.0.commit == commit => found,
                Err(Failure::Status(404, code)) if code == "EntryNotFound" => {
                    return Err(Failure::Status(404, code));
                }
                Ok(_) | Err(Failure::Status(404, _)) => {
                    return Err("the hub no longer has the revision that is partly cached, so delete the model's folder in the cache".into());
                }
                Err(failure) => return Err(failure),
            };
        }

        let size = identity.size.or(response.header("content-length").and_then(|length| length.parse().ok()));
        let (_lock, waited) = match store.lock(&identity.etag).map_err(Failure::Cache)? {
            Some(lock) => (lock, false),
            None => (self.await_lock(&store, &identity.etag, size, progress)?, true),
        };
        if let Some(mut partial) = store.partial(&identity.etag).map_err(Failure::Cache)? {
            let mut done = partial.metadata().map_err(Failure::Cache)?.len();
            let first = if size.is_some_and(|size| done < size) { done } else { 0 };
            // The hub may have closed a connection that lay idle during the wait.
            if first > 0 || waited {
                drop(response);
                let (again, rest) = self.get_file(&path, first)?;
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
        store.publish(&identity.commit, file, &identity.etag).map_err(Failure::Cache)
    }

    fn get_file(&self, path: &str, first: u64) -> Result<(Identity, ureq::Response), Failure> {
        let Answer { mut identity, response } = self.request("GET", path, first)?;
        // Some mirrors name the version only where the Python client looks for it.
        if identity.is_none() {
            identity = self.request("HEAD", path, 0)?.identity;
        }
        Ok((identity.ok_or("the answer names no commit or ETag, so it is not from a hub")?, response))
    }

    /// Waits for another process that is fetching the blob, for as long as it gets on.
    fn await_lock(
        &self,
        store: &Store,
        etag: &Segment,
        size: Option<u64>,
        progress: &dyn Fn(f64),
    ) -> Result<File, Failure> {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            if let Some(lock) = store.lock(etag).map_err(Failure::Cache)? {
                return Ok(lock);
            }
            match store.arrived(etag) {
                Some(done) if done != seen => {
                    (seen, since) = (done, Instant::now());
                    progress(share(done, size));
                }
                _ if since.elapsed() > self.patience => return Err(Failure::Busy),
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
                Err(error) => return Err(self.broken(&error)),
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
