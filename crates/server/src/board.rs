//! Where the worker and the HTTP handlers leave word for each other: progress, cancellations and lines for the log.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::lock::lock;

/// How often a job that waits for memory or for the disk tries again.
const RETRY: Duration = Duration::from_secs(2);
/// Lines beyond these are dropped until the worker has logged the earlier ones.
const MAX_NOTES: usize = 100;

/// How an unfinished job is doing. This changes too often to be stored, and means nothing after a restart.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// The share of the work that is done.
    pub share: Option<f64>,
    pub seconds_left: Option<f64>,
    pub waiting_for: Option<String>,
}

#[derive(Default)]
pub(crate) struct Board {
    news: Mutex<News>,
    changed: Condvar,
}

#[derive(Default)]
struct News {
    progress: HashMap<String, Progress>,
    /// The job that the worker has in hand, until it is cancelled.
    wanted: Option<String>,
    notes: Vec<String>,
    unseen: bool,
    stopping: bool,
}

impl Board {
    pub fn progress(&self, id: &str) -> Progress {
        lock(&self.news).progress.get(id).cloned().unwrap_or_default()
    }

    /// Leaves a line for the log, and has the worker look at the queue.
    pub fn note(&self, line: String) {
        self.tell(|news| news.notes.extend((news.notes.len() < MAX_NOTES).then_some(line)));
    }

    /// To be called once the cancellation is stored. Says whether the worker had the job in hand.
    pub fn cancel(&self, id: &str) -> bool {
        self.tell(|news| {
            news.progress.remove(id);
            news.wanted.take_if(|wanted| wanted == id).is_some()
        })
    }

    pub fn stop(&self) {
        self.tell(|news| news.stopping = true);
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.news).stopping
    }

    /// Records which job the worker has in hand, if any, so that a cancellation reaches it.
    pub fn hold(&self, id: Option<&str>) {
        lock(&self.news).wanted = id.map(Into::into);
    }

    /// Whether the job that the worker has in hand was cancelled.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.news).wanted.is_none()
    }

    /// Records how the job in hand is doing, and says whether it should go on.
    pub fn report(&self, id: &str, progress: Progress) -> bool {
        let mut news = lock(&self.news);
        let goes_on = !news.stopping && news.wanted.is_some();
        if goes_on {
            news.progress.insert(id.into(), progress);
        }
        goes_on
    }

    /// Drops what was reported of a job that has ended.
    pub fn forget(&self, id: &str) {
        lock(&self.news).progress.remove(id);
    }

    fn tell<T>(&self, change: impl FnOnce(&mut News) -> T) -> T {
        let mut news = lock(&self.news);
        news.unseen = true;
        self.changed.notify_all();
        change(&mut news)
    }

    /// Waits until there is news, or until it is time to try a waiting job again.
    pub fn rest(&self) {
        let woken = self.changed.wait_timeout_while(lock(&self.news), RETRY, |news| !news.unseen);
        woken.unwrap_or_else(|poison| poison.into_inner()).0.unseen = false;
    }

    /// Hands the waiting notes to `log`.
    pub fn flush(&self, log: &mut dyn FnMut(&str)) {
        let notes = std::mem::take(&mut lock(&self.news).notes);
        notes.iter().for_each(|line| log(line));
    }
}
