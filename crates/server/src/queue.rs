//! Running the jobs, one at a time, since one job uses every processor.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use hushloop_protocol::wire::JobStatus;

use crate::board::Progress;
use crate::log;
use crate::shared::Shared;
use crate::store::{JobFiles, JobRow, Stored, discard};

/// Why a job did not complete.
#[derive(Debug)]
pub enum Halt {
    /// It cannot start yet, for want of what is named. Jobs behind it may go first.
    Waits(String),
    /// It can never complete. Its owner is told this reason.
    Failed(String),
    /// A method of its [`Task`] said so: it was cancelled, or the service is stopping.
    Interrupted,
}

/// One job, as the function that runs it sees it.
pub struct Task<'a> {
    shared: &'a Shared,
    job: &'a JobRow,
    keys: PathBuf,
    earlier_cache: Option<PathBuf>,
    files: JobFiles,
    log: &'a mut dyn FnMut(&str),
}

impl Task<'_> {
    /// The evaluation keys.
    pub fn keys(&self) -> &Path {
        &self.keys
    }

    /// The request.
    pub fn request(&self) -> &Path {
        &self.files.request
    }

    /// Where its checkpoint belongs.
    pub fn checkpoint(&self) -> &Path {
        &self.files.checkpoint
    }

    /// Where the response belongs, and until then a response with the finished tokens. It is served at
    /// any time, so it must be replaced atomically.
    pub fn response(&self) -> &Path {
        &self.files.response
    }

    /// For a follow-up, the kept cache that it goes on from.
    pub fn earlier_cache(&self) -> Option<&Path> {
        self.earlier_cache.as_deref()
    }

    /// Where its own cache belongs, if it keeps one. The file must be on the disk when the job completes.
    pub fn cache(&self) -> Option<&Path> {
        self.job.cache_bytes.is_some().then_some(self.files.cache.as_path())
    }

    /// Writes a line about this job to the log.
    pub fn log(&mut self, line: &str) {
        self.shared.board.flush(self.log);
        (self.log)(&log::line(Some(&self.job.owner), format_args!("{}: {line}", self.job.id)));
    }

    /// The job fits, and its work begins.
    pub fn started(&mut self) -> Result<(), Halt> {
        self.shared.turns.begin(self.job);
        self.record(|task| task.shared.store.start_job(&task.job.id))?;
        self.log("started");
        self.report(Progress::default())
    }

    /// Tells how far the job is, and asks whether to go on.
    pub fn progress(&mut self, share: f64, seconds_left: f64) -> Result<(), Halt> {
        self.report(Progress { share: Some(share), seconds_left: Some(seconds_left), waiting_for: None })
    }

    /// A checkpoint is on the disk, and so is a response with `tokens_done` tokens, unless that is none.
    pub fn saved(&mut self, tokens_done: usize) -> Result<(), Halt> {
        self.record(|task| task.shared.store.advance_job(&task.job.id, tokens_done))
    }

    /// Something could not be written. Returns when it is time to try again.
    pub fn pause(&mut self, error: &dyn std::fmt::Display) -> Result<(), Halt> {
        self.wait_for("space on the server's disk", &format!("paused: {error}"))?;
        self.shared.board.rest();
        Ok(())
    }

    fn wait_for(&mut self, want: &str, line: &str) -> Result<(), Halt> {
        let progress = self.shared.board.progress(&self.job.id);
        if progress.waiting_for.is_none() {
            self.log(line);
        }
        self.report(Progress { seconds_left: None, waiting_for: Some(want.into()), ..progress })
    }

    fn report(&mut self, progress: Progress) -> Result<(), Halt> {
        self.shared.board.flush(self.log);
        if self.shared.board.report(&self.job.id, progress) { Ok(()) } else { Err(Halt::Interrupted) }
    }

    /// Makes a change to the store, waiting for as long as the disk refuses it.
    fn record(&mut self, change: impl Fn(&Self) -> Stored<()>) -> Result<(), Halt> {
        while let Err(error) = change(self) {
            self.pause(&error)?;
        }
        Ok(())
    }
}

pub(crate) fn work(
    shared: &Shared,
    run: &mut dyn FnMut(&mut Task) -> Result<(), Halt>,
    log: &mut dyn FnMut(&str),
) {
    while !shared.board.is_stopping() {
        let jobs = shared.turns.lineup(&shared.store, &shared.board).unwrap_or_else(|error| {
            log(&log::line(None, format_args!("cannot read the queue: {error}")));
            Vec::new()
        });
        shared.board.flush(log);
        // A job that is newly found to wait passes its turn to its client's next, which changes the order.
        let starts_to_wait = |job: &JobRow, before: &Progress| {
            before.waiting_for.is_none() && shared.board.progress(&job.id).waiting_for.is_some()
        };
        let moved = jobs
            .iter()
            .any(|(job, progress)| attempt(shared, job, run, log) || starts_to_wait(job, progress));
        shared.turns.end();
        shared.board.hold(None);
        if !moved {
            shared.board.rest();
        }
    }
}

/// Runs `job` unless it must wait, and says whether it did.
fn attempt(
    shared: &Shared,
    job: &JobRow,
    run: &mut dyn FnMut(&mut Task) -> Result<(), Halt>,
    log: &mut dyn FnMut(&str),
) -> bool {
    let (store, id) = (&shared.store, &job.id[..]);
    // From here a cancellation reaches the task. An earlier one shows in the store.
    shared.board.hold(Some(id));
    if !store.job(&job.owner, id).is_ok_and(|job| job.is_some_and(|job| !job.status.has_ended())) {
        return false;
    }
    let keys = store.keys_file(&job.owner, &job.keys_digest);
    let earlier_cache = job.parent.as_ref().map(|parent| store.job_files(parent).cache);
    let mut task = Task { shared, job, keys, earlier_cache, files: store.job_files(id), log };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(&mut task))).unwrap_or_else(|_| {
        Err(Halt::Failed(
            "the server met an internal error. Tell its operator, whose log has the cause".into(),
        ))
    });

    let cancelled = shared.board.is_cancelled();
    let (status, reason) = match outcome {
        _ if cancelled => (JobStatus::Cancelled, None),
        Err(Halt::Waits(want)) => return task.wait_for(&want, &format!("waits for {want}")).is_err(),
        Err(Halt::Interrupted) => return true,
        Err(Halt::Failed(reason)) => (JobStatus::Failed, Some(reason)),
        Ok(()) => (JobStatus::Completed, None),
    };
    // For a cancelled job this only removes what the task wrote before it noticed.
    if task.record(|_| store.end_job(id, status, reason.as_deref())).is_ok() {
        task.log(&reason.map_or(status.name().into(), |reason| format!("failed: {reason}")));
    }
    if matches!(store.job(&job.owner, id), Ok(None)) {
        discard(task.response());
    }
    shared.board.forget(id);
    true
}
