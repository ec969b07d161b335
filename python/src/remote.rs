//! The client of `hushloop serve`.

use std::env;
use std::path::PathBuf;

use hushloop::{Answers, Error, JobStatus, Options};
use pyo3::prelude::*;

use crate::caller::{Caller, call};
use crate::client::Client;
use crate::errors::{exception, misuse, raised};
use crate::options::{self, History, Keywords};
use crate::prompts;
use crate::results::{self, Object, Objects};

/// What a server said of a job. Wherever a call takes one, it also takes its id.
#[pyclass(frozen, get_all, module = "hushloop")]
pub struct Job {
    /// The name by which to ask for it again.
    id: String,
    /// "queued", "in_progress", "completed", "failed" or "cancelled".
    status: &'static str,
    /// The id of its request, which its response must repeat.
    request_id: Option<String>,
    /// The tokens that were asked for.
    new_tokens: usize,
    /// The tokens that can be fetched.
    tokens_done: usize,
    /// The share of the work that is done, from 0 to 1.
    progress: f64,
    /// An estimate, while it is computing.
    seconds_left: Option<f64>,
    /// 0 while it runs, 1 if it is next, and None once it has ended.
    queue_position: Option<usize>,
    /// The size of its kept cache, once it has one.
    cache_bytes: Option<u64>,
    /// Why it failed.
    error: Option<String>,
}

#[pymethods]
impl Job {
    fn __repr__(&self) -> String {
        format!(
            "<hushloop.Job {} {}: {} of {} tokens>",
            self.id, self.status, self.tokens_done, self.new_tokens
        )
    }
}

impl From<hushloop::Job> for Job {
    fn from(job: hushloop::Job) -> Self {
        let hushloop::Job {
            id,
            request_id,
            new_tokens,
            tokens_done,
            progress,
            seconds_left,
            queue_position,
            cache_bytes,
            error,
            ..
        } = job;
        Self {
            id,
            status: job.status.name(),
            request_id,
            new_tokens,
            tokens_done,
            progress,
            seconds_left,
            queue_position,
            cache_bytes,
            error,
        }
    }
}

/// The argument `job`.
struct Named {
    id: String,
    request_id: Option<String>,
}

impl Named {
    fn new(given: &Bound<PyAny>) -> PyResult<Self> {
        if let Ok(job) = given.cast::<Job>() {
            return Ok(Self { id: job.get().id.clone(), request_id: job.get().request_id.clone() });
        }
        let id = given.extract().map_err(|_| misuse(given.py(), "give a job as a Job or as its id"))?;
        Ok(Self { id, request_id: None })
    }

    /// What the server says `now`, still held to the request that was submitted.
    fn updated(&self, mut now: hushloop::Job) -> hushloop::Job {
        now.request_id = self.request_id.clone().or(now.request_id);
        now
    }
}

/// A connection to `hushloop serve`. Each call tries again, with growing pauses, while the link fails.
///
/// The token is `api_key`, or else HUSHLOOP_API_KEY. Plain HTTP is refused unless it leads to loopback, or with `allow_http`.
#[pyclass(frozen, module = "hushloop")]
pub struct Remote(hushloop::Remote);

impl Remote {
    fn call<T: Send + 'static>(
        &self,
        py: Python,
        options: Option<&Keywords>,
        work: impl FnOnce(hushloop::Remote, &Options, &Caller) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let (remote, (options, watcher)) = (self.0.clone(), options::read(py, options)?);
        call(py, watcher, move |caller| work(remote, &options, caller))
    }

    fn answers(&self, client: &Client, job: &Bound<PyAny>, options: Option<&Keywords>) -> PyResult<Answers> {
        let (py, client) = (job.py(), client.0.clone());
        let (answers, job) = self.about(job, options, move |remote, job, options, caller| {
            Ok((remote.fetch_all(&client, &job, options, caller.events())?, job))
        })?;
        let reason = job.error.map(|error| format!(" ({error})")).unwrap_or_default();
        let state = format!(
            "the job is {}{reason}, with {} of {} tokens",
            job.status.name(),
            job.tokens_done,
            job.new_tokens
        );
        if answers.each.is_empty() {
            return Err(exception(py, "server", state));
        }
        if job.status != JobStatus::Completed {
            py.import("hushloop._results")?.call_method1("warn", (state,))?;
        }
        Ok(answers)
    }

    fn about<T: Send + 'static>(
        &self,
        job: &Bound<PyAny>,
        options: Option<&Keywords>,
        work: impl FnOnce(hushloop::Remote, hushloop::Job, &Options, &Caller) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let named = Named::new(job)?;
        self.call(job.py(), options, move |remote, options, caller| {
            let job = named.updated(remote.status(&named.id, caller.events())?);
            work(remote, job, options, caller)
        })
    }
}

fn labelled(remote: hushloop::Remote, label: Option<String>) -> Result<hushloop::Remote, Error> {
    label.iter().try_fold(remote, |remote, label| remote.labelling(label))
}

#[pymethods]
impl Remote {
    #[new]
    #[pyo3(signature = (url, *, api_key = None, allow_http = false))]
    fn new(py: Python, url: &str, api_key: Option<String>, allow_http: bool) -> PyResult<Self> {
        let token = api_key.or(env::var("HUSHLOOP_API_KEY").ok()).unwrap_or_default();
        let remote =
            if allow_http { hushloop::Remote::allowing_http(url) } else { hushloop::Remote::new(url) };
        let with_token = |remote: hushloop::Remote| {
            if token.trim().is_empty() { Ok(remote) } else { remote.api_key(token.trim()) }
        };
        remote.and_then(with_token).map(Self).map_err(|error| raised(py, error))
    }

    /// Encrypts `prompt` and queues it. Keys are made in the folder `keys` if it has none, and uploaded unless the server has them.
    ///
    /// A `label` stays in that folder, where `find` looks for it.
    #[pyo3(signature = (keys, prompt, *, label = None, **options))]
    fn submit(
        &self,
        keys: PathBuf,
        prompt: &Bound<PyAny>,
        label: Option<String>,
        options: Option<&Keywords>,
    ) -> PyResult<Job> {
        let (py, prompt) = (prompt.py(), prompts::prompt(prompt)?);
        self.call(py, options, move |remote, options, caller| {
            labelled(remote, label)?.submit(keys, &prompt, options, caller.events())
        })
        .map(Job::from)
    }

    /// The same for up to 64 prompts in one job. `fetch_all` reads their answers.
    #[pyo3(signature = (keys, prompts, *, label = None, **options))]
    fn submit_batch(
        &self,
        keys: PathBuf,
        prompts: &Bound<PyAny>,
        label: Option<String>,
        options: Option<&Keywords>,
    ) -> PyResult<Job> {
        let (py, all) = (prompts.py(), prompts::prompts(prompts)?);
        self.call(py, options, move |remote, options, caller| {
            labelled(remote, label)?.submit_batch(keys, &all, options, caller.events())
        })
        .map(Job::from)
    }

    /// All jobs that the server keeps for this token, newest first.
    fn jobs(&self, py: Python) -> PyResult<Vec<Job>> {
        Ok(self
            .call(py, None, |remote, _, caller| remote.jobs(caller.events()))?
            .into_iter()
            .map(Job::from)
            .collect())
    }

    /// The job that has this label in the folder `keys`.
    fn find(&self, py: Python, keys: PathBuf, label: String) -> PyResult<Job> {
        self.call(py, None, move |remote, _, caller| remote.find(keys, &label, caller.events()))
            .map(Job::from)
    }

    /// Where the job stands now.
    fn status(&self, job: &Bound<PyAny>) -> PyResult<Job> {
        self.about(job, None, |_, job, _, _| Ok(job.into()))
    }

    /// Waits until the job has ended, in whichever way. Ctrl-C ends the waiting, and not the job.
    #[pyo3(signature = (job, **options))]
    fn wait(&self, job: &Bound<PyAny>, options: Option<&Keywords>) -> PyResult<Job> {
        let named = Named::new(job)?;
        self.call(job.py(), options, move |remote, _, caller| {
            Ok(named.updated(remote.wait(&named.id, caller.events())?).into())
        })
    }

    /// Downloads and decrypts the job's tokens. It raises if there are none yet, and warns if they are not all.
    ///
    /// Let nothing that the server can observe depend on the answer, not even `cancel` after an end token.
    #[pyo3(signature = (client, job, **options))]
    fn fetch<'py>(
        &self,
        client: &Client,
        job: &Bound<'py, PyAny>,
        options: Option<&Keywords>,
    ) -> Object<'py> {
        results::one_answer(job.py(), &self.answers(client, job, options)?)
    }

    /// The same for any job, a batch included. It has one answer for each prompt.
    #[pyo3(signature = (client, job, **options))]
    fn fetch_all<'py>(
        &self,
        client: &Client,
        job: &Bound<'py, PyAny>,
        options: Option<&Keywords>,
    ) -> Objects<'py> {
        results::answers(job.py(), &self.answers(client, job, options)?)
    }

    /// Reads a completed job that was submitted with keep=True, for the option `after`.
    #[pyo3(signature = (client, job, **options))]
    fn history(&self, client: &Client, job: &Bound<PyAny>, options: Option<&Keywords>) -> PyResult<History> {
        let client = client.0.clone();
        self.about(job, options, move |remote, job, options, caller| {
            remote.history(&client, &job, options, caller.events())
        })
        .map(History)
    }

    /// Stops a job for good. Its finished tokens can still be fetched.
    fn cancel(&self, job: &Bound<PyAny>) -> PyResult<Job> {
        let named = Named::new(job)?;
        self.call(job.py(), None, move |remote, _, caller| {
            Ok(named.updated(remote.cancel(&named.id, caller.events())?).into())
        })
    }

    /// Removes a job that has ended from the server, with its result and its kept cache.
    fn delete(&self, job: &Bound<PyAny>) -> PyResult<()> {
        let named = Named::new(job)?;
        self.call(job.py(), None, move |remote, _, caller| remote.delete(&named.id, caller.events()))
    }
}
