//! The client's steps.

use std::path::PathBuf;
use std::sync::Arc;

use hushloop::{Answers, Error, Options};
use hushloop_protocol::{Kind, Reader, RequestReader};
use pyo3::prelude::*;

use crate::caller::{Caller, call};
use crate::files::{Sink, Source};
use crate::options::{self, History, Keywords};
use crate::prompts;
use crate::results::{self, Object, Objects};

/// The holder of a secret key. It never sees weights, and cannot be pickled.
#[pyclass(frozen, module = "hushloop")]
pub struct Client(pub Arc<hushloop::Client>);

#[pymethods]
impl Client {
    /// Makes keys for `manifest`. `folder` gets secret.key, eval.keys for the server, and a copy of the manifest.
    #[staticmethod]
    #[pyo3(signature = (manifest, folder, **options))]
    fn create(
        py: Python,
        manifest: &Bound<PyAny>,
        folder: PathBuf,
        options: Option<&Keywords>,
    ) -> PyResult<Self> {
        let (manifest, (options, watcher)) = (Source::new(manifest)?, options::read(py, options)?);
        let create = move |caller: &Caller| match manifest {
            Source::Path(path) => hushloop::Client::create(path, folder, &options, caller.events()),
            other => hushloop::Client::create_from(other.open(caller)?, folder, &options, caller.events()),
        };
        call(py, watcher, create).map(|client| Self(client.into()))
    }

    /// Opens a folder that `create` or `hushloop keygen` wrote.
    #[staticmethod]
    #[pyo3(signature = (folder, **options))]
    fn open(py: Python, folder: PathBuf, options: Option<&Keywords>) -> PyResult<Self> {
        let (options, watcher) = options::read(py, options)?;
        call(py, watcher, move |_| hushloop::Client::open_with(folder, &options))
            .map(|client| Self(client.into()))
    }

    /// The name of the keys' preset.
    #[getter]
    fn params(&self) -> &str {
        self.0.params().name()
    }

    /// Encrypts `prompt`. It returns the request's bytes, unless `request` says where to write them.
    #[pyo3(signature = (prompt, request = None, **options))]
    fn encrypt(
        &self,
        prompt: &Bound<PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Option<Vec<u8>>> {
        let (py, client, prompt, sink) =
            (prompt.py(), self.0.clone(), prompts::prompt(prompt)?, Sink::new(request)?);
        let (options, watcher) = options::read(py, options)?;
        call(py, watcher, move |caller| {
            sink.fill(Kind::Request, caller, |file| {
                client.encrypt_to(&prompt, file, &options, caller.events())
            })
        })
    }

    /// The same for up to 64 prompts in one request. `decrypt_all` reads their answers.
    #[pyo3(signature = (prompts, request = None, **options))]
    fn encrypt_batch(
        &self,
        prompts: &Bound<PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Option<Vec<u8>>> {
        let (py, client, all, sink) =
            (prompts.py(), self.0.clone(), prompts::prompts(prompts)?, Sink::new(request)?);
        let (options, watcher) = options::read(py, options)?;
        call(py, watcher, move |caller| {
            sink.fill(Kind::Request, caller, |file| {
                client.encrypt_batch_to(&all, file, &options, caller.events())
            })
        })
    }

    /// Decrypts the response to one prompt. With `request`, it refuses the response to any other.
    ///
    /// Let nothing that the server can observe depend on the answer: a dishonest one could learn about the key from it.
    #[pyo3(signature = (response, *, request = None, **options))]
    fn decrypt<'py>(
        &self,
        response: &Bound<'py, PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> Object<'py> {
        results::one_answer(response.py(), &self.answers(response, request, options)?)
    }

    /// The same for any response, a batch's included. It has one answer for each prompt.
    #[pyo3(signature = (response, *, request = None, **options))]
    fn decrypt_all<'py>(
        &self,
        response: &Bound<'py, PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> Objects<'py> {
        results::answers(response.py(), &self.answers(response, request, options)?)
    }

    /// Reads a response as the latest turn of a conversation, for the option `after`.
    #[pyo3(signature = (response, *, request = None, **options))]
    fn history(
        &self,
        response: &Bound<PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<History> {
        self.read(response, request, options, |client, response, options, caller| match response {
            Source::Path(path) => client.history(path, options),
            other => client.history_from(other.open(caller)?, options),
        })
        .map(History)
    }
}

impl Client {
    fn answers(
        &self,
        response: &Bound<PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
    ) -> PyResult<Answers> {
        self.read(response, request, options, |client, response, options, caller| match response {
            Source::Path(path) => client.decrypt_all(path, options),
            other => client.decrypt_from(other.open(caller)?, options),
        })
    }

    fn read<T: Send + 'static>(
        &self,
        response: &Bound<PyAny>,
        request: Option<&Bound<PyAny>>,
        options: Option<&Keywords>,
        read: fn(&hushloop::Client, Source, &Options, &Caller) -> Result<T, Error>,
    ) -> PyResult<T> {
        let (py, client, response, request) =
            (response.py(), self.0.clone(), Source::new(response)?, Source::optional(request)?);
        let (mut options, watcher) = options::read(py, options)?;
        call(py, watcher, move |caller| {
            if let Some(request) = request {
                let id =
                    RequestReader::new(Reader::new(request.open(caller)?, "the request")?)?.job().request_id;
                // A request of format version 1 or 2 has no id, and so no response can be shown to answer it.
                options = options.answering(id.map_or("without an id".into(), |id| id.to_string()));
            }
            read(&client, response, &options, caller)
        })
    }
}
