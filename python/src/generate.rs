//! The whole job in one process.

use hushloop::{Cancellation, Error, Event, Options, Status};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::caller::call;
use crate::errors::{exception, misuse};
use crate::model::Chosen;
use crate::options::{self, Keywords};
use crate::prompts;
use crate::results::{self, Object, Objects};

fn with_model<T: Send + 'static>(
    py: Python,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
    work: impl FnOnce(&hushloop::Model, &Options, &mut dyn FnMut(Event)) -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let (model, (options, watcher)) = (Chosen::new(model)?, options::read(py, options)?);
    // A plain run reports no progress at which to unwind.
    let switch = Cancellation::new();
    let options = options.cancellation(&switch);
    call(py, watcher, move |caller| work(&model.load(caller)?, &options, &mut caller.events()))
        .inspect_err(|_| switch.cancel())
}

/// Continues `prompt` as both client and server, by default under encryption at 128 bits with the bundled model.
///
/// The prompt is a string, or a list of dicts with "role" and "content". The keys are made for this call, and never reach the disk.
#[pyfunction]
#[pyo3(signature = (prompt, *, model = None, **options))]
pub fn generate<'py>(
    prompt: &Bound<'py, PyAny>,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> Object<'py> {
    let (py, prompt) = (prompt.py(), prompts::prompt(prompt)?);
    let made = with_model(py, model, options, move |model, options, events| {
        hushloop::generate(model, &prompt, options, events)
    })?;
    results::generation(py, &made)
}

/// Continues up to 64 prompts in one request, which costs less than one by one.
#[pyfunction]
#[pyo3(signature = (prompts, *, model = None, **options))]
pub fn generate_batch<'py>(
    prompts: &Bound<'py, PyAny>,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> Objects<'py> {
    let (py, all) = (prompts.py(), prompts::prompts(prompts)?);
    let made = with_model(py, model, options, move |model, options, events| {
        hushloop::generate_batch(model, &all, options, events)
    })?;
    made.iter().map(|own| results::generation(py, own)).collect()
}

/// Answers each of `turns` in one conversation. Each goes on from the encrypted cache of the one before.
///
/// The list ends early at a turn that nothing can follow, because a value left its range.
#[pyfunction]
#[pyo3(signature = (turns, *, model = None, **options))]
pub fn generate_chat<'py>(
    turns: &Bound<'py, PyAny>,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> Objects<'py> {
    let (py, all) = (turns.py(), prompts::prompts(turns)?);
    let made = with_model(py, model, options, move |model, options, events| {
        hushloop::generate_chat(model, &all, options, events)
    })?;
    made.iter().map(|own| results::generation(py, own)).collect()
}

/// The probability of each of `choices` as the continuation of `prompt`. A classifier takes none, and gives its own labels.
///
/// It raises OutOfRangeError if a value left the range that the circuit covers.
#[pyfunction]
#[pyo3(signature = (prompt, choices = None, *, model = None, **options))]
pub fn classify<'py>(
    prompt: &Bound<'py, PyAny>,
    choices: Option<&Bound<PyAny>>,
    model: Option<&Bound<PyAny>>,
    options: Option<&Keywords>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, prompt) = (prompt.py(), prompts::prompt(prompt)?);
    let choices = choices.map_or(Ok(Vec::new()), |list| list.extract::<Vec<String>>());
    let choices = choices.map_err(|_| misuse(py, "give the choices as a list of strings"))?;
    let scores = with_model(py, model, options, move |model, options, events| {
        hushloop::classify(
            model,
            &prompt,
            &Vec::from_iter(choices.iter().map(String::as_str)),
            options,
            events,
        )
    })?;
    if scores.status == Status::OutOfRange {
        let message = "a value left the range that the circuit covers, so there are no probabilities";
        return Err(exception(py, scores.status.name(), message));
    }
    scores.choices.into_iter().map(|choice| (choice.text, choice.probability)).into_py_dict(py)
}
