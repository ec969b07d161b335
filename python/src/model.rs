//! Models and their manifests.

use std::path::PathBuf;

use hushloop::Error;
use hushloop_protocol::Kind;
use pyo3::prelude::*;

use crate::caller::{Caller, call};
use crate::errors::misuse;
use crate::files::Sink;
use crate::options::{self, Keywords};
use crate::watcher::Watcher;

/// A loaded model. Wherever a call takes one, it also takes a name, which it then loads each time.
#[pyclass(frozen, module = "hushloop")]
pub struct Model(hushloop::Model);

#[pymethods]
impl Model {
    /// Loads a folder, a Hugging Face id, "random:SHAPE" or "bundled". `revision` is a branch, tag or commit of an id.
    #[staticmethod]
    #[pyo3(signature = (name, *, revision = None, progress = None))]
    fn load(
        py: Python,
        name: PathBuf,
        revision: Option<String>,
        progress: Option<Bound<PyAny>>,
    ) -> PyResult<Self> {
        let name = name.to_string_lossy().into_owned();
        let load = move |caller: &Caller| match revision {
            Some(revision) => hushloop::Model::load_revision(&name, &revision, caller.events()),
            None => hushloop::Model::load(&name, caller.events()),
        };
        call(py, Watcher::new(py, progress)?, load).map(Self)
    }

    /// The Hugging Face id, the folder's own name, or "bundled".
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The most positions that the model can take.
    #[getter]
    fn max_context(&self) -> usize {
        self.0.max_context()
    }

    fn __repr__(&self) -> String {
        format!("<hushloop.Model {:?}>", self.name())
    }
}

/// The argument `model`.
#[derive(Clone)]
pub enum Chosen {
    Bundled,
    Loaded(hushloop::Model),
    Named(String),
}

impl Chosen {
    pub fn new(given: Option<&Bound<PyAny>>) -> PyResult<Self> {
        let Some(given) = given else { return Ok(Self::Bundled) };
        if let Ok(model) = given.cast::<Model>() {
            return Ok(Self::Loaded(model.get().0.clone()));
        }
        let name = given
            .extract::<PathBuf>()
            .map_err(|_| misuse(given.py(), "give a model as a name, a folder or a Model"))?;
        Ok(Self::Named(name.to_string_lossy().into()))
    }

    pub fn load(&self, caller: &Caller) -> Result<hushloop::Model, Error> {
        match self {
            Self::Bundled => hushloop::Model::bundled(),
            Self::Loaded(model) => Ok(model.clone()),
            Self::Named(name) => hushloop::Model::load(name, caller.events()),
        }
    }
}

/// Describes a model for its clients, with no weights. It returns the bytes unless `manifest` says where to write them.
#[pyfunction]
#[pyo3(signature = (model, manifest = None, **options))]
pub fn write_manifest(
    py: Python,
    model: &Bound<PyAny>,
    manifest: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> PyResult<Option<Vec<u8>>> {
    let (model, sink, (options, watcher)) =
        (Chosen::new(Some(model))?, Sink::new(manifest)?, options::read(py, options)?);
    call(py, watcher, move |caller| {
        sink.fill(Kind::Manifest, caller, |file| {
            hushloop::write_manifest_to(&model.load(caller)?, file, &options, caller.events())
        })
    })
}
