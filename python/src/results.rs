//! Results as the dataclasses of `hushloop/_results.py`, which have the fields of the program's JSON.

use hushloop::cli::report;
use hushloop::{Answers, Generation, Step};
use hushloop_client::ClientError;
use pyo3::prelude::*;
use serde_json::Value;

use crate::errors::raised;

pub type Object<'py> = PyResult<Bound<'py, PyAny>>;
pub type Objects<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

fn built<'py>(py: Python<'py>, builder: &str, fields: &Value) -> Object<'py> {
    py.import("hushloop._results")?.call_method1(builder, (fields.to_string(),))
}

pub fn answers<'py>(py: Python<'py>, answers: &Answers) -> Objects<'py> {
    answers.each.iter().map(|own| built(py, "answer", &report::answer(own))).collect()
}

pub fn one_answer<'py>(py: Python<'py>, all: &Answers) -> Object<'py> {
    if all.is_batch { Err(raised(py, ClientError::Batched)) } else { Ok(answers(py, all)?.remove(0)) }
}

pub fn generation<'py>(py: Python<'py>, generation: &Generation) -> Object<'py> {
    built(py, "answer", &report::generation(generation))
}

pub fn steps<'py>(py: Python<'py>, steps: &[Step]) -> Object<'py> {
    built(py, "steps", &report::steps(steps))
}
