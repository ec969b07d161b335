//! Long work on another thread, while the calling one waits without the GIL.
//!
//! The worker never enters the interpreter. It sends the caller *errands*, such as to read from a file object. So Ctrl-C
//! returns at once, even if the worker is blocked. The worker then unwinds at its next event.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use hushloop::cli::console::note_of;
use hushloop::{Error, Event, Stage};
use hushloop_base::SystemError;
use pyo3::prelude::*;

use crate::errors::raised;
use crate::watcher::{News, Watcher};

/// The time between two looks for a signal, and between two reports of one stage.
const TICK: Duration = Duration::from_millis(100);
/// That of a program's main thread.
const STACK_BYTES: usize = 8 << 20;

type Errand = Box<dyn FnOnce(Python, &mut Watcher) -> PyResult<()> + Send>;

/// A worker's way to the thread that waits for it.
pub struct Caller {
    errands: Sender<Errand>,
    presence: Weak<()>,
    last_progress: Cell<Option<(Stage, Instant)>>,
}

impl Caller {
    /// What `errand` gives on the waiting thread. There is nothing if that has left, as it does with an errand's exception.
    pub fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(Python, &mut Watcher) -> PyResult<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.errands
            .send(Box::new(move |py, watcher| errand(py, watcher).map(|value| drop(sender.send(value)))))
            .ok()?;
        answer.recv().ok()
    }

    /// The last argument of the library's calls.
    pub fn events(&self) -> impl FnMut(Event) {
        |event| {
            let is_heard = match self.news_of(event) {
                Some(news) => self.ask(|py, watcher| watcher.show(py, news)).is_some(),
                None => self.is_waiting(),
            };
            if !is_heard {
                panic::resume_unwind(Box::new("the caller has left"));
            }
        }
    }

    fn is_waiting(&self) -> bool {
        self.presence.strong_count() > 0
    }

    fn news_of(&self, event: Event) -> Option<News> {
        match (event, self.last_progress.get()) {
            (Event::Progress { stage, share, .. }, Some((last, at)))
                if stage == last && share < 1.0 && at.elapsed() < TICK =>
            {
                None
            }
            (Event::Progress { stage, share, .. }, _) => {
                self.last_progress.set(Some((stage, Instant::now())));
                Some(News::Progress(stage, share))
            }
            (Event::Text(text), _) => Some(News::Text(text.into())),
            _ => note_of(event).map(News::Note),
        }
    }
}

/// One piece of work, for whichever thread is to do it.
pub struct Assignment<T> {
    caller: Caller,
    outcome: Sender<thread::Result<Result<T, Error>>>,
}

impl<T> Assignment<T> {
    pub fn carry_out(self, work: impl FnOnce(&Caller) -> Result<T, Error>) {
        if self.caller.is_waiting() {
            // Only a conversation outlives an unwinding, and it knows when a pass was left unfinished.
            let _ = self.outcome.send(panic::catch_unwind(AssertUnwindSafe(|| work(&self.caller))));
        }
    }
}

pub fn spawn(py: Python, work: impl FnOnce() + Send + 'static) -> PyResult<()> {
    let thread = thread::Builder::new().name("hushloop".into()).stack_size(STACK_BYTES);
    thread.spawn(work).map(drop).map_err(|error| raised(py, SystemError(error)))
}

/// Does `work` on a new thread.
pub fn call<T: Send + 'static>(
    py: Python,
    watcher: Watcher,
    work: impl FnOnce(&Caller) -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    delegate(py, watcher, |assignment| spawn(py, || assignment.carry_out(work)))
}

/// Waits for the assignment that `hand_over` gives to another thread.
pub fn delegate<T>(
    py: Python,
    mut watcher: Watcher,
    hand_over: impl FnOnce(Assignment<T>) -> PyResult<()>,
) -> PyResult<T> {
    let ((errands, inbox), (outcome, result), presence) = (mpsc::channel(), mpsc::channel(), Arc::new(()));
    let caller = Caller { errands, presence: Arc::downgrade(&presence), last_progress: Cell::new(None) };
    hand_over(Assignment { caller, outcome })?;
    let served = run_errands(py, inbox, &mut watcher);
    drop(presence);
    served.and(watcher.end(py))?;
    let outcome = result.try_recv().expect("an assignment is carried out while its caller waits");
    outcome.unwrap_or_else(|cause| panic::resume_unwind(cause)).map_err(|error| raised(py, error))
}

fn run_errands(py: Python, mut inbox: Receiver<Errand>, watcher: &mut Watcher) -> PyResult<()> {
    loop {
        let inbox = &mut inbox;
        match py.detach(move || inbox.recv_timeout(TICK)) {
            Ok(errand) => py.check_signals().and_then(|()| errand(py, watcher))?,
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
