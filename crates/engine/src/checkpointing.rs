//! Saving a conversation after each pass, so that a crash costs at most one.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use hushloop_base::{Error, Event};
use hushloop_protocol::{CheckpointHeader, FileError, JobHeader, Kind, Output, Reader, ResponseReader};

use crate::{Conversation, Files, Supervisor, device_status};

/// Where a job in a server's queue differs from one that runs alone. An error from any method ends the run.
pub trait Monitor {
    /// Whether the finished tokens are written as a response after each step.
    const SHOWS_TOKENS: bool = false;

    /// Called before each pass, with its number from 1.
    fn begins(&self, _pass: usize, _passes: usize) {}

    /// Called after each operation, with the share of the job that is done.
    fn proceeds(&self, _share: f64) -> Result<(), Error> {
        Ok(())
    }

    /// Called once the work so far is on the disk.
    fn saved(&self, _tokens_done: usize) -> Result<(), Error> {
        Ok(())
    }

    /// Called when a file cannot be written. The write is tried again unless this fails.
    fn unwritable(&self, error: FileError) -> Result<(), Error> {
        Err(error.into())
    }
}

/// For a job that runs alone.
pub struct Unmonitored;

impl Monitor for Unmonitored {}

/// Writes a checkpoint after each pass but the last, and the response and any kept cache after that.
pub(crate) struct Checkpointing<'a, M> {
    checkpoint: &'a Path,
    response: &'a Path,
    cache: Option<&'a Path>,
    monitor: &'a M,
    /// The tokens of the response that is on the disk. A run that had to start again must not take any back.
    shown: usize,
}

impl<'a, M: Monitor> Checkpointing<'a, M> {
    pub fn new(Files { checkpoint, response, save_cache: cache, .. }: Files<'a>, monitor: &'a M) -> Self {
        let earlier = || Reader::open(response).and_then(ResponseReader::new).ok();
        let shown = M::SHOWS_TOKENS.then(earlier).flatten().map_or(0, |response| response.job().new_tokens);
        Self { checkpoint, response, cache, monitor, shown }
    }

    /// The cache may replace the one that the job began with. So it appears last, when nothing would need that one again.
    fn finish(&self, job: &Conversation) -> Result<(), FileError> {
        let written = |path| {
            let mut output = Output::create(path, Kind::Cache)?;
            job.write_cache(&mut output).map_err(|error| output.failed(error))?;
            Ok::<_, FileError>(output)
        };
        let cache = self.cache.map(written).transpose()?;
        job.save_response(self.response)?;
        cache.map_or(Ok(()), Output::commit)
    }

    fn persist(&self, job: &Conversation, write: impl Fn() -> Result<(), FileError>) -> Result<(), Error> {
        while let Err(error) = write() {
            // Waiting for space would not help if it was the device that failed.
            device_status(job.context())?;
            self.monitor.unwritable(error)?;
        }
        Ok(())
    }
}

impl<M: Monitor> Supervisor for Checkpointing<'_, M> {
    fn before_pass(&mut self, job: &Conversation) -> Result<(), Error> {
        if M::SHOWS_TOKENS && job.tokens_done() > self.shown {
            self.persist(job, || job.save_response(self.response))?;
            self.shown = job.tokens_done();
            self.monitor.saved(self.shown)?;
        }
        self.monitor.begins(job.passes_done() + 1, job.plan().passes().len());
        Ok(())
    }

    fn during_pass(&self, share: f64) -> Result<(), Error> {
        self.monitor.proceeds(share)
    }

    fn after_pass(&mut self, job: &Conversation, _: &mut dyn FnMut(Event)) -> Result<(), Error> {
        if job.is_done() {
            return self.persist(job, || self.finish(job));
        }
        self.persist(job, || job.checkpoint().save(self.checkpoint))?;
        self.monitor.saved(self.shown)
    }
}

/// Brings a conversation to the checkpoint at `path`, and returns a line that says what came of it, if there is one.
///
/// A checkpoint can be computed again, so a useless one is no error.
pub fn resume(conversation: &mut Conversation, path: &Path) -> Option<String> {
    let name = path.display();
    path.exists().then(|| match Reader::open(path).and_then(|file| conversation.restore(file)) {
        Ok(true) => {
            let (done, all) = (conversation.tokens_done(), conversation.job().new_tokens);
            format!("Resuming from {name}, with {done} of {all} tokens done")
        }
        Ok(false) => {
            format!("Starting from the beginning, since {name} is for another request or another plan")
        }
        Err(error) => format!("Starting from the beginning, since {error}"),
    })
}

/// The lanes with which `checkpoint` was saved, if it is one of `job`. They must not change when the free memory does.
pub(crate) fn lanes_of(checkpoint: &Reader<impl Read>, job: &JobHeader) -> Option<usize> {
    let saved = checkpoint.header::<CheckpointHeader>(Kind::Checkpoint).ok()?.job;
    saved.lanes.filter(|_| saved.request_id == job.request_id)
}

/// Where a job that runs alone keeps its checkpoint.
pub fn checkpoint_of(response: &Path) -> PathBuf {
    let mut path = response.as_os_str().to_owned();
    path.push(".checkpoint");
    path.into()
}

/// Removes the checkpoint of a job whose response is on the disk. One that stays does no harm.
pub fn forget(checkpoint: &Path) {
    let _ = fs::remove_file(checkpoint);
}
