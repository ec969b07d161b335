//! The server's steps. An engine and its conversations, which borrow it, live on a thread of their own.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};

use hushloop::Error;
use hushloop_protocol::Kind;
use pyo3::prelude::*;

use crate::caller::{Caller, call, delegate, spawn};
use crate::errors::misuse;
use crate::files::{Sink, Source};
use crate::model::Chosen;
use crate::options::{self, Keywords};
use crate::results::{self, Object};
use crate::watcher::Watcher;

type Open<'e> = HashMap<u64, hushloop::Conversation<'e>>;
type Order = Box<dyn for<'e> FnOnce(&'e hushloop::Engine, &mut Open<'e>) + Send>;

thread_local! {
    /// Whether this thread is in a call to an engine.
    static WAITS: Cell<bool> = const { Cell::new(false) };
}

/// Ends such a call when it is dropped.
struct Wait;

impl Drop for Wait {
    fn drop(&mut self) {
        WAITS.set(false);
    }
}

/// A model with one client's evaluation keys in memory. It answers any number of that client's requests, one at a time.
#[pyclass(frozen, module = "hushloop")]
pub struct Engine {
    /// The thread ends with the last of these, and frees the keys.
    orders: Sender<Order>,
    /// As given to `open`, for calls that name none.
    progress: Option<Py<PyAny>>,
}

impl Engine {
    fn order<T: Send + 'static>(
        &self,
        py: Python,
        progress: Option<Bound<PyAny>>,
        work: impl for<'e> FnOnce(&'e hushloop::Engine, &mut Open<'e>, &Caller) -> Result<T, Error>
        + Send
        + 'static,
    ) -> PyResult<T> {
        let watcher = Watcher::new(py, progress.or(self.progress.as_ref().map(|own| own.bind(py).clone())))?;
        if WAITS.replace(true) {
            return Err(misuse(
                py,
                "a progress function or a file object cannot call an engine, which is waiting for it",
            ));
        }
        let _wait = Wait;
        delegate(py, watcher, |assignment| {
            let order: Order =
                Box::new(|engine, open| assignment.carry_out(|caller| work(engine, open, caller)));
            self.orders.send(order).expect("the thread outlasts its senders");
            Ok(())
        })
    }
}

#[pymethods]
impl Engine {
    /// Loads `eval_keys`. The options apply to every request.
    #[staticmethod]
    #[pyo3(signature = (model, eval_keys, **options))]
    fn open(
        py: Python,
        model: &Bound<PyAny>,
        eval_keys: &Bound<PyAny>,
        options: Option<&Keywords>,
    ) -> PyResult<Self> {
        let given = |name| options.and_then(|all| all.get_item(name).ok()?).filter(|value| !value.is_none());
        if given("read_cache").or(given("save_cache")).is_some() {
            return Err(misuse(
                py,
                "a kept cache belongs to one request. Use start and write_cache, or hushloop.run",
            ));
        }
        let progress = given("progress").map(Bound::unbind);
        let (model, keys, (options, watcher)) =
            (Chosen::new(Some(model))?, Source::new(eval_keys)?, options::read(py, options)?);
        let engine = call(py, watcher, move |caller| match (&model.load(caller)?, keys) {
            (model, Source::Path(path)) => hushloop::Engine::open(model, path, &options, caller.events()),
            (model, other) => hushloop::Engine::load(model, other.open(caller)?, &options, caller.events()),
        })?;
        let (orders, inbox) = mpsc::channel::<Order>();
        spawn(py, move || {
            let mut open = Open::new();
            inbox.iter().for_each(|order| order(&engine, &mut open));
        })?;
        Ok(Self { orders, progress })
    }

    /// Answers a request. It returns the response's bytes, unless `response` says where to write them.
    ///
    /// It saves no checkpoint, as a conversation and `hushloop.run` can.
    #[pyo3(signature = (request, response = None, *, progress = None))]
    fn run(
        &self,
        request: &Bound<PyAny>,
        response: Option<&Bound<PyAny>>,
        progress: Option<Bound<PyAny>>,
    ) -> PyResult<Option<Vec<u8>>> {
        let (py, request, sink) = (request.py(), Source::new(request)?, Sink::new(response)?);
        self.order(py, progress, |engine, _, caller| {
            sink.fill(Kind::Response, caller, |file| {
                engine.run(request.open(caller)?, file, caller.events()).map(drop)
            })
        })
    }

    /// Reads and plans a request, to be run token by token.
    ///
    /// A follow-up needs the `cache` of the turn before. With a `checkpoint`, it goes on from what `Conversation.save` wrote.
    #[pyo3(signature = (request, *, cache = None, checkpoint = None, progress = None))]
    fn start(
        this: Bound<Self>,
        request: &Bound<PyAny>,
        cache: Option<&Bound<PyAny>>,
        checkpoint: Option<&Bound<PyAny>>,
        progress: Option<Bound<PyAny>>,
    ) -> PyResult<Conversation> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (request, cache, checkpoint) =
            (Source::new(request)?, Source::optional(cache)?, Source::optional(checkpoint)?);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        // It comes first, so that it frees what an interrupted call has left on the engine's thread.
        let conversation = Conversation { engine: this.clone().unbind(), number };
        this.get().order(this.py(), progress, move |engine, open, caller| {
            let (request, events) = (request.open(caller)?, caller.events());
            let [cache, checkpoint] =
                [cache, checkpoint].map(|file| file.map(|file| file.open(caller)).transpose());
            let started = match (cache?, checkpoint?) {
                (None, None) => engine.start(request, events),
                (Some(cache), None) => engine.follow_up(request, cache, events),
                (None, Some(checkpoint)) => engine.resume(request, checkpoint, events),
                (Some(cache), Some(checkpoint)) => {
                    engine.resume_follow_up(request, cache, checkpoint, events)
                }
            };
            started.map(|started| drop(open.insert(number, started)))
        })?;
        Ok(conversation)
    }
}

/// One request under way, with its encrypted KV cache and its finished tokens.
///
/// If Ctrl-C stops it within a pass, its finished tokens can still be written, and `Engine.start` goes on from the latest checkpoint.
#[pyclass(frozen, module = "hushloop")]
pub struct Conversation {
    engine: Py<Engine>,
    number: u64,
}

impl Conversation {
    fn order<T: Send + 'static>(
        &self,
        py: Python,
        progress: Option<Bound<PyAny>>,
        work: impl FnOnce(&mut hushloop::Conversation, &Caller) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let number = self.number;
        self.engine.get().order(py, progress, move |_, open, caller| {
            work(open.get_mut(&number).expect("it has started"), caller)
        })
    }

    fn write(
        &self,
        py: Python,
        kind: Kind,
        sink: Option<&Bound<PyAny>>,
        write: fn(&hushloop::Conversation, &mut dyn Write) -> Result<(), Error>,
    ) -> PyResult<Option<Vec<u8>>> {
        let sink = Sink::new(sink)?;
        self.order(py, None, move |own, caller| sink.fill(kind, caller, |file| write(own, file)))
    }
}

#[pymethods]
impl Conversation {
    /// Runs the prompt through the model, unless that is done, and returns the step of the first token.
    #[pyo3(signature = (*, progress = None))]
    fn prefill<'py>(&self, py: Python<'py>, progress: Option<Bound<PyAny>>) -> Object<'py> {
        results::steps(py, &[self.order(py, progress, |own, caller| own.prefill(caller.events()))?])?
            .get_item(0)
    }

    /// Computes the next token and returns its step, or None if the request has all its tokens.
    #[pyo3(signature = (*, progress = None))]
    fn decode<'py>(
        &self,
        py: Python<'py>,
        progress: Option<Bound<PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let step = self.order(py, progress, |own, caller| own.decode(caller.events()))?;
        step.map(|step| results::steps(py, &[step])?.get_item(0)).transpose()
    }

    /// Whether the request has all the tokens that it asked for.
    #[getter]
    fn is_done(&self, py: Python) -> PyResult<bool> {
        self.order(py, None, |own, _| Ok(own.is_done()))
    }

    /// One step for each finished token.
    #[getter]
    fn steps<'py>(&self, py: Python<'py>) -> Object<'py> {
        results::steps(py, &self.order(py, None, |own, _| Ok(own.steps()))?)
    }

    /// Writes a checkpoint of an unfinished conversation, or returns its bytes.
    #[pyo3(signature = (checkpoint = None))]
    fn save(&self, py: Python, checkpoint: Option<&Bound<PyAny>>) -> PyResult<Option<Vec<u8>>> {
        self.write(py, Kind::Checkpoint, checkpoint, |own, file| own.save(file))
    }

    /// Writes the finished tokens as a response, or returns its bytes.
    #[pyo3(signature = (response = None))]
    fn write_response(&self, py: Python, response: Option<&Bound<PyAny>>) -> PyResult<Option<Vec<u8>>> {
        self.write(py, Kind::Response, response, |own, file| own.write_response(file))
    }

    /// Writes the KV cache of a finished conversation, or returns its bytes. Encrypt its first request with keep=True.
    #[pyo3(signature = (cache = None))]
    fn write_cache(&self, py: Python, cache: Option<&Bound<PyAny>>) -> PyResult<Option<Vec<u8>>> {
        self.write(py, Kind::Cache, cache, |own, file| own.write_cache(file))
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        let number = self.number;
        let _ = self.engine.get().orders.send(Box::new(move |_, open| drop(open.remove(&number))));
    }
}

/// Answers the file `request` into the file `response`, with a checkpoint beside it. The same call, made again, goes on from there.
#[pyfunction]
#[pyo3(signature = (model, eval_keys, request, response, **options))]
pub fn run<'py>(
    model: &Bound<'py, PyAny>,
    eval_keys: PathBuf,
    request: PathBuf,
    response: PathBuf,
    options: Option<&Keywords>,
) -> Object<'py> {
    let (py, model) = (model.py(), Chosen::new(Some(model))?);
    let (options, watcher) = options::read(py, options)?;
    let run = move |caller: &Caller| {
        hushloop::run(&model.load(caller)?, eval_keys, request, response, &options, caller.events())
    };
    results::steps(py, &call(py, watcher, run)?)
}
