//! Results as the dataclasses of `hushloop/_results.py`, which have the fields of the program's JSON.

use hushloop::cli::report;
use hushloop::{Answer, Generation, Step};
use pyo3::prelude::*;
use serde_json::Value;

pub type Object<'py> = PyResult<Bound<'py, PyAny>>;
pub type Objects<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

fn built<'py>(py: Python<'py>, builder: &str, fields: &Value) -> Object<'py> {
    py.import("hushloop._results")?.call_method1(builder, (fields.to_string(),))
}

pub fn answer<'py>(py: Python<'py>, answer: &Answer) -> Object<'py> {
    built(py, "answer", &report::answer(answer))
}

pub fn generation<'py>(py: Python<'py>, generation: &Generation) -> Object<'py> {
    built(py, "answer", &report::generation(generation))
}

pub fn steps<'py>(py: Python<'py>, steps: &[Step]) -> Object<'py> {
    built(py, "steps", &report::steps(steps))
}
